"""Scores without the test images that a given split lets training see."""

import json

import pandas as pd
import pytest
from PIL import Image

import fbpbench
from fbpbench.api import UserError
from support import cli, own_dataset, tiny


def with_copies(folder, count):
    """A run on listed folds, in which `count` images have a resized copy in the next fold."""
    table = pd.read_csv(own_dataset(folder, 75, fold=lambda n: n % 5 + 1) / "labels.csv")
    copies = table[:count].assign(image="copy" + table["image"], fold=table["fold"] % 5 + 1)
    for name in table["image"][:count]:
        Image.open(folder / name).resize((48, 48)).save(folder / f"copy{name}")
    table = pd.concat([table, copies])
    table.to_csv(folder / "labels.csv", index=False)
    return tiny(dataset="folder", data_dir=folder), table


def test_the_scores_without_copies_are_recorded_shown_and_verified(tmp_path):
    result, table = with_copies(tmp_path / "faces", 6)
    alone = table[6:75].drop(columns="fold").merge(result.predictions, on="image")
    mae = (alone["score"] - alone["prediction"]).abs().groupby(alone["fold"]).mean().mean()
    clean = result.record["without_copies"]
    assert (clean["n_left_out"], clean["metrics"]["mae"]) == (12, pytest.approx(mae))
    assert "Without the 12 test images" in str(result)
    cli("leaderboard", "--out=pages")
    assert any(f"/ {mae:.4f}" in page.read_text() for page in tmp_path.glob("pages/folder*.md"))

    fbpbench.verify(result, tmp_path / "faces")
    clean["metrics"]["mae"] /= 2
    (result.folder / "result.json").write_text(json.dumps(result.record))
    with pytest.raises(UserError, match="without_copies"):
        fbpbench.verify(result.folder, tmp_path / "faces")


def test_too_few_copies_would_reveal_their_labels(tmp_path):
    result, _ = with_copies(tmp_path / "faces", 4)
    assert result.record["data"]["near_identical_pairs_across_splits"] == 4
    assert result.record["without_copies"] is None
