"""Makes a result from predictions. `import`, `ensemble`, `tune` and `evaluate` all end here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from fbpbench.analysis.ground_truth import GroundTruth
from fbpbench.api import Extra
from fbpbench.config.request import PathArgument, check_name
from fbpbench.data.blocks import deal_blocks
from fbpbench.data.record import by_image, copied_tests, data_in_id, data_record, raters_record
from fbpbench.data.splits import training_part
from fbpbench.results import folder
from fbpbench.results.bootstrap import TestPart, bootstrap
from fbpbench.results.ids import run_id
from fbpbench.results.means import summarise, summarise_validation
from fbpbench.results.predictions import Predictions, write_predictions, write_validation
from fbpbench.results.read import read_result
from fbpbench.results.result import Result
from fbpbench.results.schema import (
    SCHEMA,
    Answer,
    BackboneRecord,
    ConfigRecord,
    DataRecord,
    Record,
    Source,
    SplitRecord,
)
from fbpbench.results.scoring import MIN_IMAGES, Scorer, needs_pooling
from fbpbench.storage.files import digest

Answers = Mapping[tuple[int, int], Sequence[Answer]]
"""By seed and fold, the predictions in the order of the test samples."""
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


def save(derived: Derived, truth: GroundTruth, out: PathArgument) -> Result:
    """Score the predictions and write the result. A different one of this id is superseded."""
    check_name(derived.name)
    record = _record(derived, truth)
    run = Path(out).expanduser() / record["id"]
    with folder.locked_run(run):
        if folder.whole_stamp(run) == record["stamp"]:
            return folder.renamed(run, derived.name)
        version = folder.new_version(run)
        write_predictions(version, by_image(truth.dataset, truth.splits, derived.answers))
        if derived.validation:
            write_validation(version, derived.validation)
        if derived.write_models:
            derived.write_models(version)
        folder.seal(version, record)
        folder.make_current(run, version)
    return read_result(run)


def source_of(result: Result) -> Source:
    """What a derived result says of a run that it was made from. It holds no test score."""
    record = result.record
    return Source(
        id=result.id,
        name=record["name"],
        config=result.config,
        departures=record["departures"],
        stamp=record["stamp"] | {"numerics": str(record.get("numerics", 0))},
        finished=record.get("finished"),
        imported=result.imported,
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


def bootstrap_intervals(
    truth: GroundTruth, scorer: Scorer, answers: Sequence[Answer]
) -> dict[str, list[float]]:
    """For each metric of one set of predictions on one split, its 95% interval."""
    test, found = truth.split(1).test, {}
    predicted, rated = scorer.numbers(answers, test)
    groups = [truth.dataset.groups[sample.id] for sample in test]
    for name in scorer.names if len(set(groups)) >= MIN_IMAGES else ():
        if span := bootstrap([TestPart(rated, groups, predicted[None])], name).interval:
            found[name] = [round(end, 7) for end in span]
    return found


def _record(derived: Derived, truth: GroundTruth) -> Record:
    config, dataset, answers = derived.config, truth.dataset, derived.answers
    scorer = Scorer.of(config, dataset.data.scale)
    tests = [split.test for split in truth.splits.splits]
    fingerprint = truth.splits.fingerprint(config["task"], dataset.data.scale)
    pooled = needs_pooling(tests)
    splits = [_split(derived, truth, seed, fold, pooled) for seed, fold in sorted(answers)]
    data = data_record(dataset, truth.splits) | {
        "labels_read": sorted(derived.labels_read),
        "raters": raters_record(dataset, truth.splits),
    }
    record = Record(
        schema=SCHEMA,
        id=run_id(config, data_in_id(dataset, fingerprint)),
        name=None,
        config=config,
        departures=list(derived.departures),
        sources=list(derived.sources),
        fingerprint=fingerprint,
        metrics=scorer.pooled(answers, tests) if pooled else summarise(splits),
        pooled=pooled,
        blocks=scorer.blocks(answers, tests[0], deal_blocks(dataset, truth.splits, scorer.task)),
        without_copies=scorer.without_copies(answers, tests, copied_tests(dataset, truth.splits)),
        validation=summarise_validation(splits),
        data=TypeAdapter(DataRecord).validate_python(data),
        backbone=derived.backbone,
        versions={"fbpbench": metadata.version("fbpbench")},
        stamp={},
        splits=splits,
    )
    if config.get("origin") == "cross-dataset":
        record["intervals"] = bootstrap_intervals(truth, scorer, answers[0, 1])
    if derived.seconds is not None:
        record["seconds"] = derived.seconds
    record["stamp"] = {"content": digest(record, sorted(answers.items()))[:16]}
    for key in _PAIRED_ON if derived.sources else ():
        used = {str(source["stamp"].get(key)) for source in derived.sources}
        record["stamp"][key] = digest(sorted(used))[:16]
    made = (source for source in derived.sources if source["config"].get("origin") != "imported")
    if numerics := min((int(str(source["stamp"]["numerics"])) for source in made), default=0):
        record["numerics"] = numerics
    record["name"] = derived.name
    record["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
    return record


def _split(derived: Derived, truth: GroundTruth, seed: int, fold: int, pooled: bool) -> SplitRecord:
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
        **Scorer.of(config, scale).split(derived.answers[seed, fold], split.test, pooled),
    }
    return cast(SplitRecord, record)
