"""How the results of versions 0.1.0 and 0.2.0 differ from today's, and what follows for them.

Both call themselves 0.1.0, so they are told apart by the keys that they lack. Their models are
seen to in `analysis/apply/earlier.py`, and their tests for copies lie beside today's, in `data`.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from statistics import fmean
from typing import Any

from fbpbench import progress
from fbpbench.api import Sample
from fbpbench.results.schema import GENERATOR_CAVEAT, Answer, Metrics, Record, Scores, SplitRecord
from fbpbench.results.statistics.means import summarise, summarise_validation
from fbpbench.results.statistics.metrics import recalls
from fbpbench.results.statistics.scoring import Scorer, subgroup_rows

ADDED_METRIC = "balanced_accuracy"


def completed(record: Record) -> Record:
    """The record with every metric of today. Balanced accuracy follows from each split's confusion
    matrix. On the validation images it is undefined."""
    if record["config"]["task"] != "classification" or ADDED_METRIC in record["metrics"]:
        return record
    whole = deepcopy(record)
    for split in whole["splits"]:
        each = recalls(split.get("confusion", ())).values()
        split["metrics"][ADDED_METRIC] = round(fmean(each), 7) if each else None
        if split["validation"]:
            split["validation"][ADDED_METRIC] = None
    whole["metrics"][ADDED_METRIC] = summarise(whole["splits"])[ADDED_METRIC]
    whole["validation"] = summarise_validation(whole["splits"])
    return whole


def from_first_release(record: Record) -> bool:
    return "images_by_name" not in record["data"]


def same_images(data: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two records of data agree in the strictest hash of the images that both have."""
    key = "images_by_name" if "images_by_name" in data.keys() & other.keys() else "images"
    return data.get(key) == other.get(key)


def copy_test(record: Record) -> int:
    """The edition of the test for copies, from which the result's splits follow."""
    data = record["data"]
    return data.get("copy_test", 2 if data.get("faces_compared") else 1)


def split_source(record: Record) -> str:
    """Version 0.1.0 called the lists of a user's own folder official."""
    source, own = record["data"]["split_source"], record["config"]["dataset"]["name"] == "folder"
    return "listed" if source == "official" and own and from_first_release(record) else source


def caveats(record: Record, has_generator: bool) -> list[str | None]:
    """Version 0.1.0 recorded none. It validated on the images that stopped the training, and that
    the generator had seen."""
    stopped = record["config"]["train"].get("patience")
    epoch = "the validation images also chose the epoch" if stopped else None
    return [epoch, GENERATOR_CAVEAT if has_generator else None]


def code_of(record: Record, kinds: Sequence[str]) -> list[Any]:
    """What twins must share if they have no `numerics`: the hashes of all their code."""
    return [record["stamp"].get(key) for key in (*kinds, "weights", "harness")]


def as_stored(record: Record, derived: dict[str, Any], n_in_dataset: int) -> None:
    """Change keys that were derived afresh to what the record's version would have stored."""
    if not from_first_release(record):
        return
    data = derived["data"]
    del derived["pooled"], data["images_by_name"]
    data["n_samples"] = n_in_dataset
    if data["split_source"] == "listed" and split_source(record) == "official":
        progress.note("Version 0.1.0 called this split official, but its source is 'listed'.")
        del data["split_source"]


def scores_as_stored(
    record: Record,
    split: SplitRecord,
    scorer: Scorer,
    answers: Sequence[Answer],
    test: Sequence[Sample],
) -> Scores:
    """A split's scores, as the record's version would have stored them."""
    pooled, rows = bool(record.get("pooled")), subgroup_rows(test)
    if from_first_release(record):  # it stored every subgroup, and correlations of any few images
        scorer = replace(scorer, min_correlated=2)
        scores = scorer.split(answers, test, pooled)
        scores["subgroups"] = scorer.subgroups(answers, test, rows)
        _allow_for_ties(scores["metrics"], split["metrics"], len(test))
        for attribute, groups in scores["subgroups"].items():
            for value, group in groups.items():
                given = split["subgroups"].get(attribute, {}).get(value, {})
                _allow_for_ties(group, given, int(group["n"] or 0))
        return scores
    scores = scorer.split(answers, test, pooled)
    if "public_labels" not in record["data"]:  # version 0.2.0 left more subgroups out
        stored = {key: rows[key] for key in rows if key[1] in split["subgroups"].get(key[0], ())}
        scores["subgroups"] = scorer.subgroups(answers, test, stored)
    return scores


def _allow_for_ties(found: Metrics, claimed: Metrics, count: int) -> None:
    """Version 0.1.0 ranked two scores as a tie if they differed only in their last bit. Each such
    tie moves SRCC by up to 6 / count², and a few are allowed."""
    ours, theirs = found.get("srcc"), claimed.get("srcc")
    if ours is not None and theirs is not None and abs(ours - theirs) < min(30 / count**2, 0.005):
        found["srcc"] = theirs
