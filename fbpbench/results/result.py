"""A finished run, as Python sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fbpbench.api import Faces, UserError
from fbpbench.results import earlier, wording
from fbpbench.results.command import command
from fbpbench.results.predictions import COLUMNS, Predictions, read_predictions
from fbpbench.results.schema import (
    METRICS,
    RESULT,
    SUPERSEDED,
    ConfigRecord,
    Cost,
    Origin,
    Record,
    Source,
    SplitRecord,
    Summary,
    training_size,
)
from fbpbench.results.statistics.means import summarise
from fbpbench.results.statistics.metrics import recalls
from fbpbench.storage.files import read_json
from fbpbench.storage.provenance.stamp import NUMERICS, changes

if TYPE_CHECKING:
    import pandas as pd

    from fbpbench.analysis.apply.module import RunModel
    from fbpbench.results.statistics.comparison import Comparison


@dataclass(frozen=True, repr=False)
class Result:
    folder: Path
    record: Record
    """The content of result.json."""
    plugins: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """By kind, the Python objects that the run was given in place of installed plugins."""
    comparisons: Sequence["Comparison"] = field(default=(), compare=False)
    """The tests that `run` ended with: against the twin, and against any run that was named."""

    @property
    def command(self) -> str | None:
        """The command that makes this result again."""
        return command(self.record)

    @property
    def cost(self) -> Cost | None:
        """Its time from an empty cache, in all and by stage. Earlier results have none."""
        return self.record.get("cost")

    @property
    def id(self) -> str:
        return self.record["id"]

    @property
    def config(self) -> ConfigRecord:
        return self.record["config"]

    @property
    def metrics(self) -> Summary:
        """The `mean` and `std` of each metric on the test images."""
        return self._completed["metrics"]

    @property
    def validation(self) -> Summary | None:
        """The same on the validation images. Choose between methods by these."""
        return self._completed["validation"]

    @cached_property
    def _completed(self) -> Record:
        return earlier.completed(self.record)

    @property
    def recalls(self) -> dict[str, float]:
        """For each class, the share of its test images that were predicted to be in it."""
        matrices = [split["confusion"] for split in self.splits if "confusion" in split]
        total = [list(map(sum, zip(*rows, strict=True))) for rows in zip(*matrices, strict=True)]
        return {self.record["data"]["class_names"][n]: share for n, share in recalls(total).items()}

    @property
    def distribution(self) -> Summary | None:
        """The same for the predicted distributions of ratings, if the head gave any."""
        scored = all("distribution" in split for split in self.splits)
        return summarise(self.splits, "distribution") if scored else None

    @property
    def splits(self) -> list[SplitRecord]:
        return self._completed["splits"]

    @property
    def predictions(self) -> "pd.DataFrame":
        """A row for each test image and seed: `seed`, `fold`, `image` and `prediction`."""
        import pandas as pd

        found = self.predictions_by_split().items()
        rows = [(*split, *pair) for split, answers in found for pair in answers.items()]
        return pd.DataFrame(rows, columns=COLUMNS)

    def frame(self) -> "pd.DataFrame":
        """A row for each split, with its sizes and metrics."""
        import pandas as pd

        keys = ["seed", "fold", "n_train", "n_synthetic", "n_test", *self.headings]
        return pd.DataFrame([{**split, **split["metrics"]} for split in self.splits])[keys]

    def model(
        self, fold: int | None = None, seed: int | None = None, device: str = "cpu"
    ) -> "RunModel":
        """One differentiable torch module from pixels to predictions. See `fbpbench.model`."""
        from fbpbench.analysis.apply.module import model

        return model(self, fold, seed, device)

    def predictions_by_split(self) -> Predictions:
        return read_predictions(self.relocated().folder, self.record)

    def relocated(self) -> "Result":
        """This result, with the folder that holds its files now.

        If the run is made again with other code, the new result takes the run's folder, and this
        one's files move under `superseded` there.
        """
        run = self.folder.parents[1] if self.folder.parent.name == SUPERSEDED else self.folder
        folders = [self.folder, run, *run.glob(f"{SUPERSEDED}/*/")]
        for folder in folders:
            stored = read_json(folder / RESULT) or {}
            if all(stored.get(key) == self.record.get(key) for key in ("stamp", "finished")):
                return replace(self, folder=folder)
        if read_json(run / RESULT):
            raise UserError(f"{run} now holds another result, and this one's files are gone.")
        return self

    def options(self, kind: str) -> dict[str, Any]:
        """The recorded options of `dataset`, `backbone`, `augmenter`, `head` or `train`."""
        config: Mapping[str, Any] = self.config
        return dict(config[kind])

    @property
    def display_names(self) -> dict[str, list[str]]:
        """By kind, what each plugin calls itself in tables. A result that was made from runs keeps
        the names on which they all agree."""
        if not self.sources or self.origin == "ensemble":
            return self.record.get("display_names", {})
        first, *others = (source.get("display_names", {}) for source in self.sources)
        return {k: names for k, names in first.items() if all(o.get(k) == names for o in others)}

    @property
    def origin(self) -> Origin | None:
        """None for a result of `run`."""
        return self.config.get("origin")

    @property
    def sources(self) -> list[Source]:
        """The runs that an ensemble, a tuned result or a test on another dataset was made from."""
        return self.record.get("sources", [])

    @property
    def imported(self) -> bool:
        """Whether any of the predictions come from training that the harness did not guard."""
        return self.origin == "imported" or any(source["imported"] for source in self.sources)

    @cached_property
    def changed_sources(self) -> list[str]:
        """The ids of the runs beside this one that it was made from, and that have since been made
        again with other code. A tuned result has its cells' models, so it depends on none."""
        changed = []
        for source in self.sources if self.origin != "tuned" else ():
            now = read_json(self.folder.parent / source["id"] / RESULT)
            if isinstance(now, dict) and changes(source["stamp"], now.get("stamp", {})):
                changed.append(source["id"])
        return changed

    @property
    def outdated(self) -> bool:
        """Whether an older edition of fbpbench's arithmetic made the predictions."""
        return self.origin != "imported" and self.record.get("numerics", 0) < NUMERICS

    @property
    def faces(self) -> Faces:
        """Whether the method saw whole images, aligned faces, or both."""
        return self.config.get("faces", "whole")

    @property
    def train_fraction(self) -> float:
        return self.config.get("train_fraction", 1.0)

    @property
    def departures(self) -> list[str]:
        """The options that differ from the preset, such as `head.penalty`."""
        fraction = ["train_fraction"] if self.train_fraction < 1 else []
        return [*self.record["departures"], *fraction]

    def described_as(self, source: Source) -> "Result":
        """This result with the name and the options of one of its sources."""
        record = self.record.copy()
        record["name"], record["config"] = source["name"], source["config"]
        record["departures"], record["sources"] = source["departures"], []
        record["display_names"] = source.get("display_names", {})
        return replace(self, record=record)

    def maker_of(self, split: SplitRecord) -> "Result":
        """This result with the options that trained a split. Those of a tuned result vary."""
        taken = (source for source in self.sources if split["fold"] in source.get("folds", ()))
        return next(map(self.described_as, taken), self)

    @property
    def n_folds(self) -> int:
        return max(split["fold"] for split in self.splits)

    @property
    def n_images(self) -> int:
        """How many images the splits use. A split file may leave some of the dataset unused."""
        first = self.splits[0]
        if self.origin == "cross-dataset":
            return first["n_test"]
        return training_size(first) + first["n_test"] + first.get("n_dropped", 0)

    @property
    def table(self) -> tuple[str, str, str]:
        """Runs can be compared only if these agree: dataset, task and fingerprint."""
        return self.config["dataset"]["name"], self.config["task"], self.record["fingerprint"]

    @property
    def headings(self) -> Mapping[str, str]:
        """The task's metrics, the primary one first."""
        return METRICS[self.config["task"]]

    @property
    def primary(self) -> str:
        return next(iter(self.headings))

    @property
    def from_first_release(self) -> bool:
        return earlier.from_first_release(self.record)

    @property
    def ceiling(self) -> float | None:
        """The PCC that rater noise allows, for a regression whose single ratings are known."""
        raters = self.record["data"].get("raters")
        return raters["ceiling"] if raters and self.config["task"] == "regression" else None

    @property
    def split_source(self) -> str:
        return earlier.split_source(self.record)

    @property
    def validation_caveats(self) -> list[str]:
        """The reasons why the validation score may be too high."""
        if self.validation is None:
            return []
        reasons = [split.get("validation_caveat") for split in self.splits]
        if self.from_first_release:
            reasons = earlier.caveats(self.record, self.has_generator)
        return list(dict.fromkeys(filter(None, reasons)))

    @property
    def has_generator(self) -> bool:
        trained = self.splits[0]["augmenter"].get("training")
        return bool(trained or self.config["augmenter"].get("checkpoint"))

    def same_images(self, other: "Result") -> bool:
        return earlier.same_images(self.record["data"], other.record["data"])

    def __repr__(self) -> str:
        dataset = wording.dataset_name(self.config)
        return f"<Result {wording.label(self)} on {dataset}: {wording.headline(self)}>"

    def __str__(self) -> str:
        return wording.run_text(self)

    def _repr_html_(self) -> str:
        return wording.run_html(self)
