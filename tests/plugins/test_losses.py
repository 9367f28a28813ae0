"""Each published loss on a case that is worked from its formula."""

import math
from dataclasses import replace

import pytest
import torch
from scipy import stats

from fbpbench.api import Batch, Epoch, Labels, Scale
from fbpbench.config.plugins import choose_one
from fbpbench_heads.pairwise import Comparator, Rank, likeliest, verdicts

SCALE = Scale((1, 5), ratings=(1, 2, 3, 4, 5), subgroups={"gender": ("female", "male")})
FIRST = Epoch(1, 10)


def labelled(scores, histograms=None, scale=SCALE):
    scores = torch.as_tensor(scores, dtype=torch.float32)
    rows, shares = torch.arange(len(scores)), histograms and torch.tensor(histograms)
    return Labels("regression", scale, scores, None, shares, {"gender": rows % 2}, rows < 0, rows)


def head(name, **options):
    return choose_one("head", name, "small", {f"head.{k}": v for k, v in options.items()}).plugin


def terms(plugin, outputs, labels, epoch=FIRST, module=None):
    found = plugin.terms(Batch(None, torch.as_tensor(outputs), labels, module, epoch))
    return {name: term.item() for name, term in found.items()}


def test_squared_error_is_halved_and_is_the_same_on_every_scale():
    expected = {"loss": pytest.approx((0.5**2 + 2**2) / 4)}
    assert terms(head("squared"), [[2.5], [3.0]], labelled([2, 5])) == expected
    hundred = Scale((0, 100))
    assert terms(head("squared"), [[2.5], [3.0]], labelled([25, 100], scale=hundred)) == expected
    assert head("squared").predict(torch.tensor([[2.5]]), "regression", hundred).item() == 37.5


@pytest.mark.parametrize(
    ("kind", "near", "far"),
    [
        ("smooth-l1", 0.2**2 / 2, 2 + 0.5**2 / 2 - 0.5),
        ("huber", 0.2**2 / 2, 0.5 * 2 - 0.5**2 / 2),
        ("tukey", 1.5**2 / 6 * (1 - (1 - (0.2 / 1.5) ** 2) ** 3), 1.5**2 / 6),
    ],
)
def test_the_robust_losses_half_way_through_training(kind, near, far):
    plugin = head("robust", kind=kind)
    for score, expected in ((3.2, near), (1.0, far)):
        found = terms(plugin, [[score]], labelled([3]), Epoch(5, 10))
        assert found == {"loss": pytest.approx(expected, rel=1e-4)}
    assert plugin.threshold(Epoch(10, 10)) == pytest.approx(1 if kind == "tukey" else 0.3)


def test_comboloss():
    plugin = head("combo")
    module = plugin.module(3, "regression", SCALE)
    plugin.prepare(module, labelled([1.2, 2.6, 3, 3.1, 3.4, 4, 4.2]))  # 1, 0, 4, 2 and 0 in a class
    shares = torch.tensor([[0.5, 0.2, 0.1, 0.1, 0.1], [0.1, 0.1, 0.2, 0.4, 0.2]])
    outputs = torch.cat([torch.tensor([[2.0], [3.5]]), shares.log()], 1)
    assert terms(plugin, outputs, labelled([1.4, 3.8]), module=module) == pytest.approx(
        {
            "regression": 2 * (0.6 + 0.3) / 2,
            "expectation": (abs(2.1 - 1.4) + abs(3.5 - 3.8)) / 2,
            "classification": -(4 * math.log(0.5) + 2 * math.log(0.4)) / (4 + 2),
        }
    )


def test_r3cnn():
    """The pairs are rows 0 and 2, with t·r = 1, and rows 1 and 3, with t·r = −1 · −4."""
    outputs, labels = [[3.5, 1.5], [2.0, 0.0], [2.5, 0.5], [2.0, 4.0]], labelled([3, 2, 2.5, 3])
    squared = (0.5**2 / 2 + 1**2 / 2) / 2
    assert terms(head("rank"), outputs, labels) == pytest.approx(
        {"regression": squared, "ranking": 0.1 * (2 + 0) / 2}
    )
    lsep = 2 * (math.log(1 + math.exp(-1)) + math.log(1 + math.exp(-4))) / 2
    assert terms(head("rank", ranking="lsep"), outputs, labels)["ranking"] == pytest.approx(lsep)
    staged = head("rank", plain=0.2)
    assert terms(staged, outputs, labels, Epoch(2, 10)) == {"regression": squared / 2}
    assert staged.batches(labels, 4, Epoch(2, 10)) is None
    assert staged.batches(labels, 4, Epoch(3, 10))


def pairs_of(plugin):
    torch.manual_seed(0)
    labels = labelled((3 + 0.7 * torch.randn(600)).clamp(1, 5).round(decimals=1))
    batches = plugin.batches(labels, 32, FIRST)
    a, b = (torch.cat(side) for side in zip(*(batch.chunk(2) for batch in batches), strict=True))
    assert set(torch.cat([a, b]).tolist()) == set(range(600))
    assert len(a) < 330
    return a, b, labels.scores[a] - labels.scores[b]


def test_r3cnn_pairs_faces_of_one_sex_whose_scores_are_near_but_not_equal():
    a, b, gaps = pairs_of(Rank())
    assert (a % 2).equal(b % 2)
    assert 0 < gaps.abs().min() <= gaps.abs().max() <= 1


def test_fans_loss():
    outputs = torch.tensor([[0.1, 0.2, 0.4, 0.2, 0.1]]).log()
    labels = labelled([3.5], [[0, 0, 0.5, 0.5, 0]])
    expected = 0.1**2 + 0.2**2 + 0.1**2 + 0.3**2 + 0.1**2
    assert terms(head("histogram"), outputs, labels) == {"loss": pytest.approx(expected)}
    assert head("histogram").predict(outputs, "regression", SCALE).item() == pytest.approx(3)


@pytest.mark.parametrize("flatten", [True, False])
def test_2d_fap(flatten):
    """The sigmoids are 0.25 in the lower 20 bins and 0.75 in the upper 20."""
    p, h = [0.25 / 20] * 20 + [0.75 / 20] * 20, [0, 0.5, 0, 0.5, 0]
    law = stats.laplace(3, 1 / math.sqrt(2))  # these ratings have a deviation of 1
    q = [law.cdf(1.1 + n / 10) - law.cdf(1 + n / 10) for n in range(40)]
    q = [mass / sum(q) for mass in q]
    if flatten:
        q = [1 / (1 + math.exp(-mass)) for mass in q]
        q = [mass / sum(q) for mass in q]
    grouped = [sum(p[:5]), sum(p[5:15]), sum(p[15:25]), sum(p[25:35]), sum(p[35:])]
    outputs = torch.tensor([[-math.log(3)] * 20 + [math.log(3)] * 20] * 2)
    found = terms(head("dual", flatten=flatten), outputs, labelled([3, 3], [h, h]))
    expected = {"bins": math.dist(p, q), "ratings": math.dist(grouped, h)}
    assert found == pytest.approx(expected | {"score": 2 * (math.exp(0.5) - 1)}, rel=1e-4)


def test_the_comparator_learns_three_verdicts_that_are_about_equally_common():
    shares = verdicts(pairs_of(Comparator())[2], 0.2).bincount() / 300
    assert shares.tolist() == pytest.approx([1 / 3] * 3, abs=0.07)
    plugin = replace(Comparator(), hidden=0)
    module = plugin.module(1, "regression", SCALE)
    module.verdict[1].weight.data.zero_()
    module.verdict[1].bias.data.copy_(torch.tensor([0.5, 0.3, 0.2]).log())
    labels = labelled([2, 3.1, 4, 3, 3, 3])  # lower, similar and higher
    expected = -(math.log(0.5) + math.log(0.3) + math.log(0.2)) / 3
    assert terms(plugin, torch.zeros(6, 2), labels, module=module)["loss"] == pytest.approx(
        expected
    )


def test_the_comparators_score_is_the_likeliest_one():
    references, said = [1.5, 2.5, 2.9, 3.3, 4.5], [2, 2, 1, 0, 1]

    def likelihood(score):
        total = 1
        for reference, verdict in zip(references, said, strict=True):
            above, below = (stats.logistic.cdf(10 * (score - reference) + d) for d in (2, -2))
            total *= [1 - above, above - below, below][verdict]
        return total

    best = max((1 + n / 100 for n in range(401)), key=likelihood)
    found = likeliest(torch.tensor([said]), torch.tensor(references))
    assert found.item() == pytest.approx(best)
