"""Keeps a run's splits as they finish, finds work that can be reused, and writes the result."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from fbpbench import imports, progress
from fbpbench.api import UserError
from fbpbench.config.methods import ChosenMethod
from fbpbench.data.images.duplicates import signatures_of
from fbpbench.results import folder
from fbpbench.results.read import read_result
from fbpbench.results.result import Result
from fbpbench.results.schema import (
    METRICS,
    MODELS,
    UNFINISHED,
    Cost,
    MethodRecord,
    PublishedRecord,
)
from fbpbench.runner.prepare import Experiment, Fold
from fbpbench.runner.split import FinishedSplit
from fbpbench.storage import costs
from fbpbench.storage.files import read_json, write_json
from fbpbench.storage.provenance.stamp import NUMERICS, Stamp, changes
from fbpbench.storage.tensors import read_note
from fbpbench.training.model_files import (
    Seen,
    copy_model,
    load_model,
    model_file,
    save_model,
    save_seen,
)

_ORIGIN = Path(MODELS, "origin.json")
_LIBRARIES = ("fbpbench", "torch", "torchvision", "timm", "open-clip-torch", "numpy", "pillow")


class RunWriter:
    """A split is finished when its model file is there. That file's note holds the split's record
    and predictions, so any version with the same stamp can lend it."""

    def __init__(self, experiment: Experiment, stamp: Stamp, work: Path | None = None) -> None:
        self.experiment, self.stamp = experiment, stamp
        self.run = Path(experiment.config.request.out).expanduser() / experiment.id
        self.work = work or folder.new_version(self.run)
        self._external = experiment.context.external.signatures()

    def earlier_result(self) -> Result | None:
        """A whole result with this stamp, brought back to the top if it was superseded."""
        for version in filter(folder.whole_stamp, self._matching(self.run)):
            if version == self.run:
                progress.note(
                    "Nothing has changed since this run finished, so it is not run again."
                )
            else:
                progress.note(
                    "An earlier result was made with just this code, so it is brought back."
                )
            folder.make_current(self.run, version)
            return folder.renamed(self.run, self.experiment.config.request.name)
        return None

    def begin(self) -> list[tuple[Fold, int]]:
        """Gather the splits that are finished already. Returns each fold and seed that is left."""
        self._explain()
        half_done = (v for v in self._matching(self.run) if v.parent.name == UNFINISHED)
        self.work = next(half_done, self.work)
        write_json(self.work / _ORIGIN, {"family": self.experiment.family, "stamp": self.stamp})
        reusable = [self.work, *(version for version in self.reusable() if version != self.work)]
        return [
            (fold, seed)
            for fold in self.experiment.folds
            for seed in self.experiment.seeds
            if not any(self._take(version, fold.split.fold, seed) for version in reusable)
        ]

    def reusable(self) -> Iterator[Path]:
        """The versions with this stamp, of this run and of the same run with other seed counts."""
        for run in sorted(self.run.parent.glob(self.run.name.rpartition("_")[0] + "_*")):
            yield from self._matching(run)

    def checkpoint(self, fold: int, seed: int) -> Path:
        return self.work / f"seed{seed}-fold{fold}.safetensors"

    def save(self, split: FinishedSplit) -> None:
        fold, seed = split.record["fold"], split.record["seed"]
        # An augmenter may ask for other data that its plan did not, and a resumed run would not.
        seen = split.seen | (self.experiment.context.external.signatures() - self._external)
        note = {
            "split": split.record,
            "predictions": split.predictions,
            "validation": split.validation,
            "backbone": split.backbone,
            "bill": costs.bill(),
            "hardware": self.experiment.context.hardware.description,
            "seen": sorted(signature.hex() for signature in seen),
        }
        save_model(model_file(self.work, fold, seed), split.model, note)
        for checkpoint in self.work.glob(f"{self.checkpoint(fold, seed).stem}.*"):  # a refit's too
            checkpoint.unlink(missing_ok=True)

    def finish(self) -> Result:
        experiment, config, truth = self.experiment, self.experiment.config, self.experiment.truth
        notes = {
            (seed, fold): read_note(model_file(self.work, fold, seed)) or {}
            for seed in experiment.seeds
            for fold in range(1, len(experiment.folds) + 1)
        }
        splits = [note["split"] for note in notes.values()]
        answers = {key: note["predictions"] for key, note in notes.items()}
        record = truth.record(experiment.config_record, answers, splits, config.wanted)
        record |= {
            "name": config.request.name,
            "departures": config.departures,
            "backbone": notes[0, len(experiment.folds)]["backbone"],
            "seconds": round(sum(split["seconds"] for split in splits), 1),
            "cost": self._cost(notes),
            "display_names": {
                kind: [
                    each.plugin.display_name() for each in config.plugins if each.found.kind == kind
                ]
                for kind in ("backbone", "augmenter", "head")
            },
            "from_objects": config.from_objects,
            "versions": self._versions(),
            "numerics": NUMERICS,
            "stamp": dict(self.stamp),
        }
        record["data"] |= self._other_data()
        if config.method:
            record["method"] = self._method_record(config.method)
        if control := config.head.plugin.control:
            record["control"] = control
        added = {bytes.fromhex(text) for note in notes.values() for text in note["seen"]}
        save_seen(self.work, self._seen(added))
        validation = {key: note["validation"] for key, note in notes.items()}
        folder.finish(self.run, self.work, record, truth.by_image(answers), validation)
        return read_result(self.run)

    def _matching(self, run: Path) -> Iterator[Path]:
        for version in folder.versions(run):
            origin = read_json(version / _ORIGIN) or {}
            same_run = origin.get("family") == self.experiment.family
            if same_run and not changes(origin.get("stamp", {}), self.stamp):
                yield version

    def _take(self, version: Path, fold: int, seed: int) -> bool:
        """Whether the version has the split whole. If so, it is now in the work folder too."""
        file = model_file(version, fold, seed)
        with suppress(UserError, FileNotFoundError):
            if version == self.work:
                load_model(file)
            else:
                copy_model(file, self.work)
            return True
        return False

    def _explain(self) -> None:
        with suppress(UserError):
            changed = ", ".join(changes(read_result(self.run).record["stamp"], self.stamp))
            why = "Some of this run's files are lost or damaged."
            if changed:
                why = f"Changed since this run was made: {changed}."
            progress.note(f"{why} Running it again. The earlier result stays until then.")

    def _seen(self, added: set[bytes]) -> Seen:
        """A dataset that lists its copies has not been searched for faces, and is not now."""
        experiment, dataset = self.experiment, self.experiment.dataset
        trained = dataset.pinned([s for fold in experiment.folds for s in fold.split.train])
        later = dataset.has_faces and dataset.data.copies is not None
        own = signatures_of(trained, experiment.context.cache, dataset.has_faces and not later)
        signatures = {*own, *added, *self._external, *experiment.seen_by_checkpoints}
        data_dir = experiment.config.data_dir
        return Seen(signatures, later, str(data_dir.absolute()) if later and data_dir else None)

    def _cost(self, notes: Mapping[tuple[int, int], Mapping[str, Any]]) -> Cost:
        """Each split's note has the bill of the process that made it, as it stood then."""
        bills = [note["bill"] for note in notes.values()]
        own = {self.checkpoint(fold, seed).stem for seed, fold in notes}
        for bill in bills:  # a run with more seeds may have lent the split
            fits = bill.get(costs.FITTING, {})
            bill[costs.FITTING] = {split: fits[split] for split in own & fits.keys()}
        stages = costs.by_stage([{"Starting": {"imports": imports.seconds}}, *bills, costs.bill()])
        hardware = "; ".join(sorted({note["hardware"] for note in notes.values()}))
        return Cost(seconds=round(sum(stages.values()), 1), stages=stages, hardware=hardware)

    def _other_data(self) -> dict[str, Any]:
        experiment, external = self.experiment, self.experiment.context.external
        found: dict[str, Any] = {
            "corpora": {path.name: each.record() for path, each in external.corpora.items()},
            "auxiliary": {key[0]: each.record() for key, each in external.auxiliaries.items()},
        }
        if experiment.config.faces != "whole":
            face_counts, public = vars(experiment.face_counts).items(), experiment.dataset.public
            found["faces"] = {kind: list(map(public, names)) for kind, names in face_counts}
        return found

    def _method_record(self, chosen: ChosenMethod) -> MethodRecord:
        config = self.experiment.config
        published = (
            PublishedRecord(metrics=dict(found.metrics), setting=found.setting)
            for found in chosen.method.published
            if found.dataset == config.dataset.name
            and found.metrics.keys() <= METRICS[config.request.task].keys()
        )
        return MethodRecord(
            citation=chosen.method.citation,
            departures=list(chosen.recipe.departures),
            published=next(published, None),
        )

    def _versions(self) -> dict[str, str]:
        versions = {name: metadata.version(name) for name in _LIBRARIES}
        for plugin in self.experiment.config.plugins:
            versions |= plugin.found.versions
        if method := self.experiment.config.method:
            versions |= method.versions
        return versions | {"python": platform.python_version()}
