"""Properties of splits, on seeded random datasets."""

import random
from collections import Counter
from pathlib import Path

import pytest

from fbpbench.api import Data, Sample, Scale, UserError
from fbpbench.data.load import LoadedDataset
from fbpbench.data.splits import deal
from fbpbench.data.splits.protocols import make_splits
from support import cli, own_dataset, predictions, tiny

SCALE = Scale((0, 5), tuple("01234"))


def random_dataset(seed):
    rng, samples, groups = random.Random(seed), [], {}
    for group in range(rng.randint(60, 400)):
        label = rng.choices(range(5), (2, 15, 60, 20, 3))[0]
        for member in range(rng.choices((1, 2, 3), (90, 7, 3))[0]):
            samples.append(Sample(f"{group}-{member}", Path(), label + rng.random(), label))
            groups[samples[-1].id] = str(group)
    return samples, groups


def splits_of(samples, groups, protocol):
    return make_splits(
        LoadedDataset(Data(samples, SCALE), {}, {}, (), (), groups, groups), protocol
    ).splits


@pytest.mark.parametrize("protocol", ["5fold", "8:2"])
@pytest.mark.parametrize("seed", range(25))
def test_generated_splits(seed, protocol):
    samples, groups = random_dataset(seed)
    splits, totals = splits_of(samples, groups, protocol), Counter(s.label for s in samples)
    for split in splits:
        assert sorted(s.id for s in (*split.train, *split.test)) == sorted(groups)
        assert not {groups[s.id] for s in split.train} & {groups[s.id] for s in split.test}
        tested = Counter(sample.label for sample in split.test)
        assert all(abs(tested[label] - total / 5) < 3 for label, total in totals.items())
    if protocol == "5fold":
        assert sorted(sample.id for split in splits for sample in split.test) == sorted(groups)
    random.Random(0).shuffle(samples)
    shuffled = splits_of(samples, groups, protocol)
    assert [{s.id for s in x.test} for x in shuffled] == [{s.id for s in x.test} for x in splits]


def test_the_deal_never_changes():
    """Published fingerprints depend on it."""
    names = [str(n) for n in range(12)]
    dealt = deal.deal({n: int(n) % 2 for n in names}, {n: n for n in names}, 5, "5fold")
    assert "".join(str(dealt[name]) for name in names) == "441123512235"


def test_row_order_changes_nothing(tmp_path):
    folder = own_dataset(tmp_path / "faces")
    first = tiny(dataset="folder", data_dir=folder, head="mlp")
    header, *rows = (folder / "labels.csv").read_text().splitlines()
    (folder / "labels.csv").write_text("\n".join([header, *reversed(rows)]))
    second = tiny(dataset="folder", data_dir=folder, head="mlp", out="other")
    assert (first.id, predictions(first)) == (second.id, predictions(second))


def split_file(column, value):
    Path("split.csv").write_text(
        f"image,{column}\n" + "".join(f"face{n:04},{value(n)}\n" for n in range(60))
    )
    return "split.csv"


def test_a_split_file_that_repeats_the_official_split_shares_its_table():
    own = tiny(split_file=split_file("split", lambda n: "Test" if n % 5 < 2 else "train"))
    assert len(own.splits) == 5
    assert own.table == tiny(protocol="official").table
    cli("verify", own.folder)


def test_a_split_file_with_folds_and_unused_images():
    result = tiny(split_file=split_file("fold", lambda n: n % 3 if n < 45 else "unused"))
    assert [(s["n_train"] + s["n_dropped"], s["n_test"]) for s in result.splits] == [(30, 15)] * 3
    assert result.record["data"]["n_samples"] == 45
    assert "45 images, a split from a file" in Path(
        cli("leaderboard").stdout.split()[-1]
    ).read_text("utf-8")
    assert "--split-file" in cli("verify", result.folder, fails=True).stderr
    cli("verify", result.folder, "--split-file=split.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("face0007,train\n", "", "leaves out 1"),
        ("face0007,train", "face0007,tset", "row 9.*'tset'"),
        ("face0007", "face9999", "row 9.*no such image"),
        ("face0007,train", "face0007,train\nface0007,test", "puts it elsewhere"),
        ("test", "train", "0 test samples"),
    ],
)
def test_a_split_file_that_does_not_fit_is_refused(old, new, message):
    path = Path(split_file("split", lambda n: "test" if n < 5 else "train"))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        tiny(split_file=path)
