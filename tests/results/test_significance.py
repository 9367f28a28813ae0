import numpy as np
import pytest
from scipy import stats

from fbpbench.analysis.compare import Comparison
from fbpbench.leaderboard.boards import boards
from fbpbench.results.statistics.bootstrap import TestPart as Part
from fbpbench.results.statistics.bootstrap import bootstrap
from fbpbench.results.statistics.significance import holm, paired
from records import result

A, B = [0.90, 0.92, 0.91, 0.93, 0.89], [0.885, 0.915, 0.88, 0.92, 0.892]


@pytest.mark.parametrize("folds", [True, False])
def test_p_is_scipys(folds):
    test = paired(result("a", A, folds=folds), result("b", B, folds=folds), "pcc")
    expected = stats.ttest_rel(A, B)
    assert (test.t, test.p) == pytest.approx((expected.statistic, expected.pvalue))
    assert test.difference == pytest.approx(np.mean(A) - np.mean(B))
    if not folds:
        assert test.p_corrected is None
        assert test.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_over_five_folds_the_correction_shrinks_t_by_one_and_a_half():
    test = paired(result("a", A), result("b", B), "pcc")
    t = stats.ttest_rel(A, B).statistic / 1.5
    u = t / np.sqrt(4 + t * t)  # with four degrees of freedom, the tail has a closed form
    assert test.p_corrected == pytest.approx(1 - u * (3 - u * u) / 2)
    half = 2.7764451 * test.difference / t
    assert test.interval == pytest.approx((test.difference - half, test.difference + half), 1e-5)


def test_seeds_are_averaged_within_a_fold_first():
    a = result("a", A)
    a.record["splits"] += [split | {"seed": 1} for split in result("a", A[::-1]).splits]
    expected = stats.ttest_rel((np.array(A) + A[::-1]) / 2, B)
    assert paired(a, result("b", B), "pcc").p == pytest.approx(expected.pvalue)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.6])
    assert holm([0.6, 0.7]) == [1, 1]


def test_lower_is_better_for_errors():
    a, b = result("a", [value + 0.05 for value in A]), result("b", B)
    assert [Comparison(a, b, paired(a, b, m), None).winner for m in ("pcc", "mae")] == ["A", "A"]
    assert Comparison(b, a, paired(b, a, "mae"), None).winner == "B"


@pytest.mark.parametrize(
    ("a", "b", "why_not"),
    [
        ([0.9], [0.8], "one seed"),
        ([0.9] * 5, [0.8] * 5, "do not vary"),
        (
            [round((800 + n) / 1100, 7) for n in range(5)],
            [round((799 + n) / 1100, 7) for n in range(5)],
            "do not vary",
        ),
        ([None] * 5, A, "undefined"),
    ],
)
def test_where_no_test_applies_it_says_why(a, b, why_not):
    test = paired(result("a", a, folds=False), result("b", b, folds=False), "pcc")
    assert why_not in test.why_not
    assert test.t is test.p is test.p_corrected is test.interval is None


def simulate(random, folds, share, advantage=0.0):
    """Two linear models on fresh data. Each sees its own features, equally good unless A has an
    advantage, and each seed trains on a random nine tenths of the training part."""
    n = 300
    x = random.normal(size=(2, n, 4))
    y = (1 + advantage) * x[0].sum(1) + x[1].sum(1) + random.normal(size=n)
    tests = np.array_split(np.arange(n), 5) if folds else [np.arange(int(share * n))] * 5
    guesses = np.zeros((2, 5, len(tests[0])))
    for method, split in np.ndindex(2, 5):
        train = np.setdiff1d(np.arange(n), tests[split])
        train = train if folds else train[random.rand(len(train)) < 0.9]
        guesses[method, split] = (
            x[method, tests[split]] @ np.linalg.lstsq(x[method, train], y[train])[0]
        )
    a, b = (
        result(
            "m",
            [np.corrcoef(g, y[t])[0, 1] for g, t in zip(own, tests, strict=True)],
            folds=folds,
            augmenter=name,
        )
        for own, name in zip(guesses, ("omega", "none"), strict=True)
    )
    resampled = None if folds else bootstrap([Part(y[tests[0]], tests[0], *guesses)], "pcc")
    (planned,) = boards([a, b])[0].planned
    comparison = Comparison(a, b, paired(a, b, "pcc"), resampled)
    return (
        planned.verdict in ("better", "worse"),
        comparison.winner is not None,
        planned.test.p < 0.05,
    )


@pytest.mark.parametrize(("protocol", "share"), [("5fold", 0.2), ("8:2", 0.2), ("official", 0.4)])
def test_equally_good_methods_rarely_win(protocol, share, monkeypatch):
    monkeypatch.setattr("fbpbench.results.statistics.bootstrap.RESAMPLES", 400)
    random, folds = np.random.RandomState(0), protocol == "5fold"
    table, compare, plain = np.mean([simulate(random, folds, share) for _ in range(400)], 0)
    print(f"{protocol}: table {table:.1%}, compare {compare:.1%}, plain t-test {plain:.1%}")
    assert max(table, compare) <= 0.072  # 5%, and two standard errors of 400 trials
    assert folds or (table == 0 and plain > 0.3)
    better = np.mean([simulate(random, folds, share, advantage=1.5) for _ in range(20)], 0)
    assert better[1] > 0.9
