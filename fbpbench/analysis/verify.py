"""Derives a run's result again from its predictions and the dataset, and checks that they agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

from fbpbench.analysis.ground_truth import Labelled, ground_truth
from fbpbench.analysis.restore import restored_augmenters, restored_backbones, restored_plugin
from fbpbench.api import UserError
from fbpbench.config import options
from fbpbench.config.methods import choose_method
from fbpbench.config.plugins import from_recipe
from fbpbench.config.registry import PLUGIN_KINDS, discover
from fbpbench.config.request import PathArgument, path_of
from fbpbench.config.resolve import train_options_for
from fbpbench.data.record import GroundTruth
from fbpbench.data.splits.protocols import training_part
from fbpbench.errors import indented_list
from fbpbench.results import earlier
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import RESULT, Answer, SplitRecord
from fbpbench.results.statistics.scoring import Scorer
from fbpbench.storage.cache import using_cache
from fbpbench.storage.files import write_json
from fbpbench.training.samples.training_set import split_seed, training_set

_TOLERANCE = 2e-6
_DERIVED = ("id", "metrics", "intervals", "without_copies", "blocks")
# A plugin may declare these anew, or they are measured, or this copy may lack what they come from.
_MAY_DIFFER = ("credit", "folder", "public_labels", "face_place", "labels_read", "raters")
_BEYOND_REACH = (
    "that the named method made these predictions, and that no other seeds or options were tried",
    "the validation scores, the chosen hyperparameters, the curves and the added images",
    "what the backbone was trained on, its size, the stamp, the versions and the times",
)
_BY_ORIGIN = {
    "imported": "that the imported predictions come from training that kept the test images out",
    "ensemble": "that the predictions are those of the runs that it names, joined",
    "tuned": "that the predictions are those of the cells that it names",
    "cross-dataset": "that the images left out were trained on, and the run's own scores",
}


@dataclass(frozen=True)
class Verification:
    n_predictions: int
    unchecked: Sequence[str]
    """What the result says that cannot be derived from its predictions and the dataset."""

    def __str__(self) -> str:
        return (
            f"Verified: the result agrees with this copy of the dataset, and "
            f"{self.n_predictions:,} predictions give the recorded metrics.\n"
            f"Not checked, because the predictions and this copy cannot show it:"
            f"{indented_list(self.unchecked)}"
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


@using_cache()
def verify(
    run: Run, data_dir: Labelled = None, split_file: PathArgument | None = None
) -> Verification:
    """Check a run against your own copy of its dataset. Raises `UserError` if they disagree."""
    result = load(run)
    truth = ground_truth(result, data_dir, path_of(split_file))
    answers, unchecked = truth.answers(result), list(_BEYOND_REACH)
    found = truth.record(result.config, answers, result.splits, ())
    raters = found["data"]["raters"]
    derived_keys = _derived(result, truth, found)
    if not earlier.same_images(result.record["data"], found["data"]):
        unchecked.append("the id and the images, since the drawings' files have other bytes here")
        del derived_keys["id"], derived_keys["data"]["images"]
        derived_keys["data"].pop("images_by_name", None)
    faults = list(_differences("", _claimed(result), derived_keys))
    if result.origin:
        kinds = dict.fromkeys(["imported", result.origin] if result.imported else [result.origin])
        unchecked = [*(_BY_ORIGIN[kind] for kind in kinds), *unchecked]
    for record in result.splits:
        found = _derived_split(
            result.maker_of(record), truth, record, answers[record["seed"], record["fold"]]
        )
        claimed = {"n_held_out": 0, "n_unused": 0, **record}
        faults += _differences(f"seed {record['seed']}, fold {record['fold']}:", claimed, found)
    if claimed_raters := result.record["data"].get("raters"):
        if raters:
            faults += _differences("data raters", claimed_raters, raters)
        else:
            unchecked.append("the raters' agreement, since this copy lacks the single ratings")
    if result.distribution:
        unchecked.append("the scores of the predicted distributions, which are not kept")
    if "method" in result.record:
        unchecked.append("what the named method says of its paper")
    if result.origin == "tuned":
        faults += _wrong_choices(result)
    if result.origin:
        unchecked.append("the departures from the preset")
    else:
        try:
            listed, derived = sorted(result.record["departures"]), list(_departures(result))
            if not derived:
                unchecked.append("the departures from the method's recipe, which has since changed")
            elif listed not in derived:
                faults += _differences("the list of departures", listed, derived[0])
        except UserError:
            unchecked.append("the departures from the preset, since a plugin is not installed here")
    if faults:
        raise UserError(
            f"{result.folder} does not agree with its predictions and this copy of the dataset:"
            f"{indented_list(fault.strip() for fault in faults)}"
        )
    return Verification(sum(map(len, answers.values())), unchecked)


def _claimed(result: Result) -> dict[str, Any]:
    data = result.record["data"]
    counted = {"split_source": result.split_source, "n_skipped": len(data.get("skipped", ()))}
    return {**result.record, "data": {**data, **counted}}


def _derived(result: Result, truth: GroundTruth, record: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a record, derived afresh, that the result must agree with. The id is a hash of
    the whole configuration, with the names, the preset and the seeds."""
    data = {key: value for key, value in record["data"].items() if key not in _MAY_DIFFER}
    data["n_skipped"] = len(data.pop("skipped"))
    found = {key: record[key] for key in _DERIVED if key in result.record}
    found |= {"data": data, "pooled": record["pooled"]}
    earlier.as_stored(result.record, found, len(truth.dataset.data.samples))
    return found


def _derived_split(
    result: Result, truth: GroundTruth, record: SplitRecord, answers: Sequence[Answer]
) -> dict[str, Any]:
    config, scale = result.config, truth.dataset.data.scale
    split, scorer = truth.trained_split(record["fold"], config), Scorer.of(config, scale)
    scores = earlier.scores_as_stored(result.record, record, scorer, answers, split.test)
    if result.origin == "cross-dataset":
        return {**scores, "n_test": len(split.test)}
    part = training_part(split, scale, config["task"])
    learnt, train = part.samples, config["train"]
    held_out = config["tune"] == "full" and train.get("patience") and not train.get("refit")
    if held_out and not result.from_first_release:  # which counted them as trained on
        seed = split_seed(record["seed"], record["fold"])
        rows = training_set(part, (), truth.dataset.groups, seed).inner.fit
        learnt = [part.samples[row] for row in rows.tolist()]
    names = enumerate(part.scale.class_names)
    return {
        **scores,
        "n_train": len(learnt),
        "n_held_out": len(part.samples) - len(learnt),
        "n_unused": split.n_unused,
        "n_test": len(split.test),
        "n_dropped": split.n_dropped,
        "class_counts": {"real": {name: sum(s.label == n for s in learnt) for n, name in names}},
    }


def _wrong_choices(result: Result) -> Iterator[str]:
    cells = [dict(enumerate(source.get("validation", ()), 1)) for source in result.sources]
    for source, own in zip(result.sources, cells, strict=True):
        for fold in source.get("folds", ()):
            scores = [score for cell in cells if (score := cell.get(fold)) is not None]
            if own.get(fold) != max(scores, default=None):
                yield f"fold {fold} did not take the cell that validated best"


def _departures(result: Result) -> Iterator[list[str]]:
    """The departures from today's presets, then from those of the plugins' earlier versions.
    There are none if the run's method now describes its recipe in other words."""
    config, head = result.config, restored_plugin(result, "head", {})
    preset, tune = config["preset"], config["tune"]
    method = choose_method(config.get("method"), preset, discover())
    described = result.record.get("method")
    if method and described and list(method.recipe.departures) != described["departures"]:
        return
    dataset = restored_plugin(result, "dataset", {})
    owners = [("dataset.", dataset), ("head.", head)]
    for joined in (restored_backbones(result, {}), restored_augmenters(result, {})):
        names = [member.name for member in joined.members]
        owners += [(f"{m.found.kind}.{joined.prefix(names, m.name)}", m) for m in joined.members]
    found = []
    for prefix, each in owners:
        kind, editions = each.found.kind, (each.plugin.presets, *each.plugin.former_presets)
        recipe = from_recipe(each.found.cls, kind, method.options(each.found) if method else {})
        usual = ({**one.get(preset, {}), **recipe} for one in editions)
        lists = (options.departures(each.plugin, values) for values in usual)
        # A record has every option that departs, so it lacks only those that were added since.
        lists = ([name for name in changed if name in each.record] for changed in lists)
        own = [] if recipe else each.departures
        found.append([[prefix + name for name in own or changed] for changed in lists])
    train = method.train_options(tune) if method else None
    _, changed = train_options_for(head, tune, preset, config["train"], train)
    others = [f"train.{name}" for name in changed]
    if method:
        plugins = {kind: result.options(kind)["name"] for kind in PLUGIN_KINDS}
        others += method.replaced(plugins, tune, result.faces if dataset.plugin.has_faces else None)
    for parts in product(*found):
        yield sorted(chain(*parts, others))


def _differences(place: str, claimed: Any, found: Any) -> Iterator[str]:
    of_numbers = " blocks" in place or " intervals" in place
    if isinstance(found, Mapping) and isinstance(claimed, Mapping):
        for key, value in found.items():
            if key in claimed or key != earlier.ADDED_METRIC:
                yield from _differences(f"{place} {key}", claimed.get(key), value)
        if of_numbers or " subgroups" in place:
            yield from (
                f"{place} {key} is given, but is not there" for key in claimed.keys() - found
            )
    elif of_numbers and isinstance(found, list) and len(found) == len(claimed or ()):
        for number, pair in enumerate(zip(claimed, found, strict=True), 1):
            yield from _differences(f"{place} {number}", *pair)
    elif isinstance(found, float) and isinstance(claimed, int | float):
        if abs(found - claimed) > _TOLERANCE:
            yield f"{place} is given as {claimed}, but is {found}"
    elif found != claimed:
        yield f"{place} is given as {claimed}, but is {found}"


@using_cache()
def upgrade(run: Run, data_dir: Labelled = None, split_file: PathArgument | None = None) -> Result:
    """Give a result of an earlier version the scores that a verdict on one split needs.

    The result must pass `verify`. Nothing is trained, and nothing else in it changes.
    """
    result = load(run)
    verify(result, data_dir, split_file)
    truth = ground_truth(result, data_dir, path_of(split_file))
    blocks = truth.record(result.config, truth.answers(result), result.splits, ())["blocks"]
    stored = result.record.get("blocks")
    if blocks and not (stored and stored["left_out"].keys() >= blocks["left_out"].keys()):
        write_json(result.folder / RESULT, {**result.record, "blocks": blocks})
    return load(result.folder, **result.plugins)
