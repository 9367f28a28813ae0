"""Scores without the test images that an official split lets training see."""

from dataclasses import dataclass, replace

import pandas as pd
import pytest
from PIL import Image

import fbpbench
from fbpbench.api import UserError
from fbpbench_datasets.folder.dataset import Folder
from support import cli, own_dataset, tiny


@dataclass(frozen=True)
class Official(Folder):
    def load(self, path, wanted, files):
        return replace(super().load(path, wanted, files), fold_source="official")


def with_copies(folder, count):
    """A run on official folds, in which `count` images have a resized copy in the next fold."""
    table = pd.read_csv(own_dataset(folder, 75, fold=lambda n: n % 5 + 1) / "labels.csv")
    copies = table[:count].assign(image="copy" + table["image"], fold=table["fold"] % 5 + 1)
    for name in table["image"][:count]:
        Image.open(folder / name).resize((48, 48)).save(folder / f"copy{name}")
    table = pd.concat([table, copies])
    table.to_csv(folder / "labels.csv", index=False)
    return tiny(dataset=Official(), data_dir=folder), table


def test_the_scores_without_copies_are_recorded_shown_and_verified(tmp_path):
    result, table = with_copies(tmp_path / "faces", 6)
    alone = table[6:75].drop(columns="fold").merge(result.predictions, on="image")
    mae = (alone["score"] - alone["prediction"]).abs().groupby(alone["fold"]).mean().mean()
    clean = result.record["without_copies"]
    assert (clean["n_left_out"], clean["metrics"]["mae"]) == (12, pytest.approx(mae))
    assert "Without the 12 test images" in str(result)
    cli("leaderboard", "--out=pages")
    assert any(f"/ {mae:.4f}" in page.read_text() for page in tmp_path.glob("pages/*5fold*.md"))

    fbpbench.verify(result, tmp_path / "faces")
    clean["metrics"]["mae"] /= 2
    with pytest.raises(UserError, match="without_copies"):
        fbpbench.verify(result, tmp_path / "faces")


def test_too_few_copies_would_reveal_their_labels(tmp_path):
    result, _ = with_copies(tmp_path / "faces", 4)
    assert result.record["data"]["near_identical_pairs_across_splits"] == 4
    assert result.record["without_copies"] is None


def test_a_split_file_may_repeat_the_official_folds_and_import_says_so(tmp_path, capsys):
    result, table = with_copies(tmp_path / "faces", 6)
    table[["image", "fold"]].to_csv("folds.csv", index=False)
    data = {"dataset": Official(), "data_dir": tmp_path / "faces", "split_file": "folds.csv"}
    capsys.readouterr()
    imported = fbpbench.import_predictions(result.predictions, name="mine", **data)
    assert "cross the official split: 6." in capsys.readouterr().err
    assert imported.record["fingerprint"] == result.record["fingerprint"]
    assert imported.record["without_copies"] == result.record["without_copies"]


def test_listed_folds_lose_their_copies_from_training(tmp_path):
    with_copies(tmp_path / "faces", 6)
    result = tiny(dataset="folder", data_dir=tmp_path / "faces")
    assert sum(split["n_dropped"] for split in result.splits) == 12
    assert result.record["without_copies"] is None
