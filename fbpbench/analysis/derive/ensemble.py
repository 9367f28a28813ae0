"""Joins the predictions of several runs on one split."""

from collections import Counter
from collections.abc import Iterable, Sequence
from os import PathLike
from statistics import fmean
from typing import Any

from fbpbench import progress
from fbpbench.analysis.derive.save import (
    Derived,
    backbones_together,
    save,
    source_of,
    total_seconds,
    without_method,
)
from fbpbench.analysis.ground_truth import Labelled, ground_truth
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument, path_of
from fbpbench.data.record import GroundTruth
from fbpbench.results.predictions import Predictions, read_validation
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import Answer
from fbpbench.results.statistics.scoring import Scorer
from fbpbench.results.statistics.significance import OTHER_IMAGES, require_comparable
from fbpbench.storage.cache import using_cache


@using_cache()
def ensemble(
    runs: Iterable[Run],
    data_dir: Labelled = None,
    split_file: PathArgument | None = None,
    name: str | None = None,
    out: PathArgument = "results",
) -> Result:
    """Save the mean of some runs' predictions as a result. Classes are decided by a vote, in which
    a tie goes to the earliest run.

    The validation score comes from the runs' predictions for the validation images, joined in the
    same way. Choose between ensembles by it.
    """
    members = [] if isinstance(runs, Result | str | PathLike) else list(map(load, runs))
    _require_joinable(members)
    if members[0].config["task"] == "regression":  # a mean is the same in any order
        members.sort(key=lambda member: member.id)
    first, seeds = members[0], min(member.config["seeds"] for member in members)
    if any(member.config["seeds"] > seeds for member in members):
        progress.note(f"The runs have different numbers of seeds. The ensemble has {seeds}.")
    truth = ground_truth(first, data_dir, path_of(split_file))
    each = [truth.answers(member) for member in members]
    answers = {
        key: [_joined(said) for said in zip(*(found[key] for found in each), strict=True)]
        for key in each[0]
        if key[0] < seeds
    }
    validation = _validation(members, list(answers))
    config = {
        **first.config,
        "seeds": seeds,
        "origin": "ensemble",
        "made_from": [member.id for member in members],
    }
    if any(member.imported and member.sources for member in members):
        config["imported"] = True  # the members' ids do not show it, so the ensemble's own must
    derived = Derived(
        without_method(config, "ensemble"),
        name,
        answers,
        first.record["data"]["labels_read"],
        backbones_together(members, sum),
        [key for key in first.record["departures"] if key.startswith("dataset.")],
        list(map(source_of, members)),
        {key: _validated(members, truth, said) for key, said in (validation or {}).items()},
        validation,
        total_seconds(members),
    )
    own = {kind: given for kind, given in first.plugins.items() if kind == "dataset"}
    return load(save(derived, truth, out), **own)


def _require_joinable(members: Sequence[Result]) -> None:
    if len(members) < 2 or len({member.id for member in members}) < len(members):
        raise UserError("An ensemble needs two or more different runs, each given once.")
    first = members[0]
    for member in members:
        if member.origin == "cross-dataset":
            raise UserError(f"{member.folder} is a test on another dataset, not a run on a split.")
        require_comparable(first.table, member.table)
        if not first.same_images(member):
            raise UserError(f"{first.id} and {member.id} cannot be joined: {OTHER_IMAGES}.")
        if member.train_fraction != first.train_fraction:
            raise UserError(f"{first.id} and {member.id} differ in their --train-fraction.")
    if first.config["task"] == "classification" and len(members) < 3:
        raise UserError("Classes are decided by a vote, which needs three or more runs.")


def _joined(said: Sequence[Answer]) -> Answer:
    if isinstance(said[0], str):
        return Counter(said).most_common(1)[0][0]
    return float(f"{fmean(map(float, said)):.7g}")


def _validation(members: Sequence[Result], keys: Sequence[tuple[int, int]]) -> Predictions | None:
    each = [read_validation(member.folder) for member in members]
    for member, found in zip(members, each, strict=True):
        if not all(key in found and found[key].keys() == each[0][key].keys() for key in keys):
            progress.note(
                f"The ensemble has no validation score, because {member.id} has no predictions "
                "for its validation images. A run keeps them in its folder `models`."
            )
            return None
    return {
        key: {image: _joined([found[key][image] for found in each]) for image in each[0][key]}
        for key in keys
    }


def _validated(
    members: Sequence[Result], truth: GroundTruth, said: dict[str, Answer]
) -> dict[str, Any]:
    data = truth.dataset.data
    samples = {truth.dataset.public(sample.id): sample for sample in data.samples}
    scorer = Scorer(members[0].config["task"], data.scale)
    caveats = sorted({text for member in members for text in member.validation_caveats})
    return {
        "validation": scorer.metrics(list(said.values()), [samples[image] for image in said]),
        "validation_caveat": " and ".join(caveats) or None,
    }
