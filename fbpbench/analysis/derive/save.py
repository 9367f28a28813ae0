"""Makes a result from predictions. `import`, `ensemble`, `tune` and `evaluate` all end here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, cast

from fbpbench.api import Extra
from fbpbench.config.request import PathArgument, check_name
from fbpbench.data.record import Answers, GroundTruth
from fbpbench.data.splits.protocols import training_part
from fbpbench.results import folder
from fbpbench.results.predictions import Predictions
from fbpbench.results.read import read_result
from fbpbench.results.result import Result
from fbpbench.results.schema import (
    BackboneRecord,
    ConfigRecord,
    Source,
    SplitRecord,
)
from fbpbench.storage.files import digest

_PAIRED_ON = ("harness", "backbone", "weights", "head", "own backbone", "own head")


@dataclass(frozen=True)
class Derived:
    """Predictions, and what is known of how they were made."""

    config: ConfigRecord
    name: str | None
    answers: Answers
    labels_read: Sequence[Extra]
    backbone: BackboneRecord
    departures: Sequence[str]
    sources: Sequence[Source] = ()
    training: Mapping[tuple[int, int], Mapping[str, Any]] = field(default_factory=dict)
    """By seed and fold, any keys of the split's record that say how it was trained."""
    validation: Predictions | None = None
    """The predictions for the validation images."""
    seconds: float | None = None
    write_models: Callable[[Path], None] | None = None
    """Puts fitted models in the folder of the new version."""
    grid: str | None = None


def save(derived: Derived, truth: GroundTruth, out: PathArgument) -> Result:
    """Score the predictions and write the result. A different one of this id is superseded."""
    check_name(derived.name)
    record = _record(derived, truth)
    run = Path(out).expanduser() / record["id"]
    with folder.locked_run(run):
        if folder.whole_stamp(run) == record["stamp"]:
            return folder.renamed(run, derived.name)
        version = folder.new_version(run)
        if derived.write_models:
            derived.write_models(version)
        folder.finish(run, version, record, truth.by_image(derived.answers), derived.validation)
    return read_result(run)


def source_of(result: Result) -> Source:
    """What a derived result says of a run that it was made from. It holds no test score."""
    record = result.record
    return Source(
        id=result.id,
        name=record["name"],
        config=result.config,
        departures=record["departures"],
        stamp=record["stamp"],
        numerics=record.get("numerics", 0),
        display_names=result.display_names,
        finished=record.get("finished"),
        imported=result.imported,
        from_objects=record.get("from_objects", False),
        folder=record["data"].get("folder"),
    )


def without_method(config: Mapping[str, Any], name: str) -> ConfigRecord:
    """The configuration of a result that no backbone and head of its own have made."""
    method = {"backbone": {"name": name}, "augmenter": {"name": "none"}, "head": {"name": "none"}}
    kept = {key: value for key, value in config.items() if key not in ("faces", "method")}
    return cast(ConfigRecord, {**kept, **method, "train": {}, "tune": "frozen"})


def backbones_together(
    results: Sequence[Result], count: Callable[[list[int]], int]
) -> BackboneRecord:
    """What several runs' backbones were trained on and read. `count` joins their sizes."""
    each = [result.record["backbone"] for result in results]
    record = BackboneRecord(
        trained_on="; ".join(sorted({backbone["trained_on"] for backbone in each})),
        parameters=count([backbone["parameters"] for backbone in each]),
    )
    if inputs := sorted({name for backbone in each for name in backbone.get("inputs", ())}):
        record["inputs"] = inputs
    return record


def total_seconds(results: Sequence[Result]) -> float | None:
    if not all("seconds" in result.record for result in results):
        return None
    return round(sum(result.record["seconds"] for result in results), 1)


def _record(derived: Derived, truth: GroundTruth) -> dict[str, Any]:
    answers = derived.answers
    splits = [_split(derived, truth, seed, fold) for seed, fold in sorted(answers)]
    record = truth.record(derived.config, answers, splits, derived.labels_read)
    record |= {
        "departures": list(derived.departures),
        "sources": list(derived.sources),
        "backbone": derived.backbone,
        "versions": {"fbpbench": metadata.version("fbpbench")},
    }
    if derived.grid:
        record["grid"] = derived.grid
    if derived.seconds is not None:
        record["seconds"] = derived.seconds
    record["stamp"] = {"content": digest(record, sorted(answers.items()))[:16]}
    for key in _PAIRED_ON if derived.sources else ():
        used = {str(source["stamp"].get(key)) for source in derived.sources}
        record["stamp"][key] = digest(sorted(used))[:16]
    made = (source for source in derived.sources if source["config"].get("origin") != "imported")
    if numerics := min((source.get("numerics", 0) for source in made), default=0):
        record["numerics"] = numerics
    return record | {"name": derived.name}


def _split(derived: Derived, truth: GroundTruth, seed: int, fold: int) -> SplitRecord:
    config, scale = derived.config, truth.dataset.data.scale
    split = truth.trained_split(fold, config)
    part = training_part(split, scale, config["task"])
    labels = [sample.label for sample in part.samples]
    counts = {name: labels.count(label) for label, name in enumerate(part.scale.class_names)}
    record = {
        "seed": seed,
        "fold": fold,
        "n_train": len(split.train),
        "n_unused": split.n_unused,
        "n_test": len(split.test),
        "n_synthetic": 0,
        "n_dropped": split.n_dropped,
        "validation": None,
        "class_counts": {"real": counts, "synthetic": dict.fromkeys(counts, 0)},
        "augmenter": {"training": None},
        "pretraining": {},
        "curve": {},
        **derived.training.get((seed, fold), {}),
        **truth.scores(config, fold, derived.answers[seed, fold]),
    }
    return cast(SplitRecord, record)
