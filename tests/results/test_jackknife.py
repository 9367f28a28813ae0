"""The verdict on one split, from result files alone."""

import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import fbpbench
from fbpbench.api import Sample, Scale
from fbpbench.data.record import deal_blocks
from fbpbench.data.splits.protocols import Split, Splits
from fbpbench.leaderboard.boards import boards
from fbpbench.results.statistics.means import summarise
from fbpbench.results.statistics.scoring import Scorer
from fbpbench.results.statistics.significance import interval, paired
from records import result
from runs import on
from support import cli, cli_json, own_dataset

STUDIES = int(os.environ.get("FBPBENCH_STUDIES", 60))
SCALE = Scale(class_names=("0", "1", "2"))


def samples(labels):
    return [Sample(str(n), Path(), float(label), int(label)) for n, label in enumerate(labels)]


def scored(seeds, test, task="regression", augmenter="none", dealt=None):
    """A result with these predictions, a row for each seed."""
    scorer, made = Scorer(task, SCALE), result("m", [0] * len(seeds), folds=False)
    answers = {(seed, 1): found for seed, found in enumerate(seeds)}
    for split, found in zip(made.splits, seeds, strict=True):
        split.update(metrics=scorer.metrics(found, test), n_test=len(test))
    blocks = scorer.blocks(answers, test, dealt or [n % 20 for n in range(len(test))])
    made.record.update(id=augmenter, metrics=summarise(made.splits), blocks=blocks)
    made.config.update(task=task, augmenter={"name": augmenter})
    return made


def test_for_a_mean_it_is_scipys_t_test_on_the_blocks_own_errors():
    random = np.random.RandomState(0)
    rated, (a, b) = random.randint(3, size=200), random.rand(2, 200) * [[2], [3]]
    first, second = (scored([each], samples(rated)) for each in (a, b))
    errors = [abs(each - rated).reshape(10, 20).mean(0) for each in (a, b)]
    test, expected = paired(first, second, "mae"), stats.ttest_rel(*errors)
    assert test.p is test.why_not is None
    assert test.p_corrected == pytest.approx(expected.pvalue, 1e-3)
    assert test.interval == pytest.approx(tuple(expected.confidence_interval()), 1e-4)
    alone = stats.ttest_1samp(errors[0], 0).confidence_interval()
    assert interval(first, "mae") == pytest.approx(tuple(alone), 1e-4)


def test_seeds_that_disagree_widen_the_interval():
    rated = np.arange(200) % 3
    test, other = samples(rated), scored([rated + 0.5] * 3, samples(rated))
    found = paired(scored([rated + shift for shift in (0.1, 0.2, 0.6)], test), other, "mae")
    expected = stats.ttest_1samp([0.1, 0.2, 0.6], 0.5)
    assert found.p_corrected == pytest.approx(expected.pvalue, 1e-4)


def test_where_there_is_no_verdict_it_says_why():
    rated = np.arange(200) % 3
    a, b = rated + np.random.RandomState(0).rand(2, 200)
    whole, old = scored([a], samples(rated)), scored([b], samples(rated))
    del old.record["blocks"]
    small = [scored([each[:199]], samples(rated[:199])) for each in (a, b)]
    moved = scored([b], samples(rated), dealt=[n // 10 for n in range(200)])
    for pair, reason in (
        (small, "too small"),
        ((whole, old), "fbpbench upgrade"),
        ((whole, moved), "one person"),
        ((whole, whole), "do not vary"),
    ):
        test = paired(*pair, "pcc")
        assert test.p_corrected is None
        assert reason in test.why_no_verdict


def test_blocks_keep_a_person_together_and_cannot_be_found_without_every_label():
    test = samples(np.arange(400) % 3)
    dataset = SimpleNamespace(
        data=SimpleNamespace(scale=SCALE), groups={s.id: str(int(s.id) // 2) for s in test}
    )

    def deal(rows):
        splits = Splits([Split(1, [], rows, 0)], "file", {})
        return np.array(deal_blocks(dataset, splits, "classification"))

    dealt = deal(test)
    assert Counter(dealt) == dict.fromkeys(range(20), 20)
    assert (dealt[::2] == dealt[1::2]).all()
    guessed = deal([replace(test[0], label=1), *test[1:]])
    together = np.triu(dealt[::2, None] == dealt[::2], 1)
    assert (guessed[::2, None] == guessed[::2])[together].mean() < 0.1  # chance is 1 in 20


def verdict(random, seeds, gap):
    """Two classifiers on 1,100 fresh images, about 75% right. They find the same images hard, each
    has luck of its own with each image, and each seed has luck with each image and overall."""
    rated = random.randint(3, size=1100)
    test, hard, runs = samples(rated), random.normal(size=1100), []
    for augmenter, accuracy in (("omega", 0.75 + gap), ("none", 0.75)):
        noise = 0.8 * hard + 0.48 * random.normal(size=1100)
        noise = noise + 0.36 * random.normal(size=(seeds, 1100))
        if seeds > 1:
            noise += 0.03 * random.normal(size=(seeds, 1))
        said = np.where(noise < stats.norm.ppf(accuracy), rated, (rated + 1) % 3)
        runs.append(scored(said.astype(str).tolist(), test, "classification", augmenter))
    (planned,) = boards(runs)[0].planned
    return planned.verdict, planned.test.p


@pytest.mark.parametrize("seeds", [1, 5])
def test_equal_methods_rarely_get_a_verdict_and_five_points_mostly_do(seeds):
    """FBPBENCH_STUDIES=1000 gives the figures in the manual."""
    random = np.random.RandomState(0)
    equal = [verdict(random, seeds, 0) for _ in range(STUDIES)]
    false = np.mean([said != "not distinguished" for said, _ in equal])
    plain = np.mean([p is not None and p < 0.05 for _, p in equal])
    tries = STUDIES if STUDIES > 60 else 10
    found = np.mean([verdict(random, seeds, 0.05)[0] == "better" for _ in range(tries)])
    print(f"{seeds} seeds: {false:.1%} of equals, {found:.1%} of gaps; seeds alone {plain:.1%}")
    assert false <= 0.05 + 2 * (0.05 * 0.95 / STUDIES) ** 0.5
    assert found > 0.7


def test_a_run_stores_its_blocks_verify_checks_them_and_upgrade_restores_them():
    faces = own_dataset(Path("faces"), 220, split=lambda n: "test" if n < 200 else "train")
    a, b = (on(faces, head=head, protocol="official") for head in ("ridge", "constant"))
    record, data = cli_json("compare", a.folder, b.folder, "--metric=mae"), f"--data-dir={faces}"
    assert record["verdict"].endswith("at the 5% level, by the jackknife.")
    assert record["bootstrap"] is record["p"] is None
    assert record["interval"][0] < record["difference"] < record["interval"][1]
    file, edited = a.folder / "result.json", json.loads(json.dumps(a.record))
    edited["blocks"]["left_out"]["mae"][2] += 0.001
    file.write_text(json.dumps(edited))
    assert "blocks left_out mae 3 is given as" in cli("verify", a.folder, data, fails=True).stderr
    del edited["blocks"]
    file.write_text(json.dumps(edited))
    assert "has its blocks" in cli("upgrade", a.folder, data).stdout
    assert fbpbench.load(a.folder).record == a.record
