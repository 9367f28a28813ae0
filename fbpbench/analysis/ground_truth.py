"""Puts a run's predictions beside the labels in the user's own copy of the dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fbpbench.analysis import restore
from fbpbench.api import UserError
from fbpbench.data.load import DatasetNotFound, LoadedDataset, load_dataset, require_usable
from fbpbench.data.splits import Split, Splits, from_folds, make_splits, require_target
from fbpbench.errors import indented_list
from fbpbench.results.predictions import read_predictions
from fbpbench.results.read import PREDICTIONS, Result
from fbpbench.storage.cache import Cache


@dataclass(frozen=True)
class GroundTruth:
    loaded: LoadedDataset
    splits: Splits

    def answers(self, result: Result) -> dict[tuple[int, int], Sequence[float | str]]:
        """By seed and fold, the run's predictions in the order of the test samples."""
        answers: dict[tuple[int, int], Sequence[float | str]] = {}
        classes = self.loaded.data.scale.class_names
        for (seed, fold), given in read_predictions(result).items():
            names = [self.loaded.public(sample.id) for sample in self.split(fold).test]
            faults = [f"{name} is missing" for name in names if name not in given]
            faults += [f"{name} is not a test image" for name in sorted(given.keys() - set(names))]
            odd = {value for value in given.values() if isinstance(value, str)} - set(classes)
            if faults := faults + [f"{name!r} is not a class" for name in sorted(odd)]:
                path = result.folder / PREDICTIONS
                raise UserError(
                    f"{path} does not fit seed {seed}, fold {fold}:{indented_list(faults)}"
                )
            answers[seed, fold] = [given[name] for name in names]
        return answers

    def split(self, fold: int) -> Split:
        return self.splits.splits[fold - 1]


def rated(result: Result, data_dir: Path | None, split_file: Path | None = None) -> GroundTruth:
    """Refuses a copy whose images, labels or splits are not those of the run."""
    dataset, config = restore.plugin(result, "dataset", {}), result.config
    wanted = frozenset(result.record["data"]["labels_read"])
    checked = load_dataset(dataset.name, dataset.plugin, data_dir, wanted, Cache.default())
    require_usable(checked.data, dataset.plugin.skip_bad)
    require_target(checked, dataset.name, dataset.plugin, config["task"])
    if config["protocol"] != "split-file" and split_file:
        raise UserError(f"This run used the protocol {config['protocol']}, not a split file.")
    if config["protocol"] == "split-file" and split_file is None:
        tested = {n: fold for (_, fold), names in read_predictions(result).items() for n in names}
        folds = {s.id: tested.get(checked.public(s.id), 0) for s in checked.data.samples}
        splits = from_folds(checked, folds, "file")
    else:
        splits = make_splits(checked, config["protocol"], split_file)

    found = splits.fingerprint(config["task"], checked.data.scale)
    if found != result.record["fingerprint"] or len(splits.splits) != result.n_folds:
        hint = " If its split file left images unused, give that file to `verify --split-file`."
        raise UserError(
            f"{result.folder} was not made with this copy's images, labels and split: its "
            f"fingerprint is {result.record['fingerprint']} "
            f"({result.record['data']['n_samples']} samples), and this copy's {found} "
            f"({len(checked.data.samples)})." + hint * (splits.source == "file")
        )
    return GroundTruth(checked, splits)


def at_hand(result: Result, data_dir: Path | None) -> GroundTruth | None:
    """None if no folder is given and the dataset is not under FBPBENCH_DATA."""
    try:
        return rated(result, data_dir)
    except DatasetNotFound:
        if data_dir is not None:
            raise
        return None
