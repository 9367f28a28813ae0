"""How many images FBP-GAN's plans add, and to which groups."""

import math
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from fbpbench.api import Data, Drawn, Part, Sample, Scale, UserError
from fbpbench.config.plugins import choose_one
from fbpbench_gan.augmenters import Gan, Omega
from fbpbench_gan.groups import Group, matching
from fbpbench_gan.projector import sound_reconstructions

SCUT = (61, 657, 2623, 981, 80)
LSAFBD = tuple(round(0.8 * count) for count in (948, 1148, 3846, 2718, 1333))


def part(counts=SCUT):
    labels = [label for label, count in enumerate(counts) for _ in range(count)]
    samples = [Sample(str(n), Path(), 1.0 + label, label) for n, label in enumerate(labels)]
    return Part(samples, Scale((1, 5), tuple("01234"[: len(counts)])), "classification")


def context(auxiliary=LSAFBD):
    other = part(auxiliary)
    return Mock(auxiliary=lambda name, path: Data(other.samples, other.scale))


@pytest.mark.parametrize(
    ("augmenter", "er", "ep"),
    [
        (Gan(ratio=0.25), 25, 125),
        (Gan(ratio=0.5), 50, 150),
        (Gan(ratio=0.1, distribution=LSAFBD), 10, 118),
        (Gan(ratio=0.2, distribution="auxiliary", auxiliary="lsafbd"), 20, 136),
        (Omega(), 3, 103),
    ],
)
def test_the_plans_give_the_published_ratios(augmenter, er, ep):
    plan = augmenter.plan(part(), context())
    assert round(100 * plan.details["er"]) == er
    assert round(100 + 100 * plan.n_samples / sum(SCUT)) == ep


def test_omega():
    assert Omega().plan(part(), context()).details["added"] == [61, 0, 0, 0, 80]
    added = Omega(mode="target").plan(part(), context()).details["added"]
    grown = torch.tensor(SCUT) + torch.tensor(added)
    assert (11 * grown / grown.sum()).tolist() == pytest.approx([2, 1, 5, 1, 2], abs=0.8)
    assert sum(added) <= sum(SCUT) / 2


def test_without_five_classes_omega_doubles_the_outer_of_nine_bins():
    scores = [1, 1.9, 2, 5, 5, 8.9, 9, 9.5, 10]
    samples = [Sample(str(n), Path(), score, 1) for n, score in enumerate(scores)]
    plan = Omega().plan(Part(samples, Scale((1, 10), tuple("012")), "regression"), context())
    assert plan.details["added"] == [2, 0, 0, 0, 0, 0, 0, 0, 3]


@pytest.mark.parametrize(
    ("augmenter", "counts", "message"),
    [
        (Omega(), (0, 5, 5, 5, 0), "adds no image.*class 0: 0"),
        (Omega(mode="target"), (0, 50, 50, 50, 5), "class 0, which has no training image"),
        (Omega(mode="target"), (5, 5, 5), "five ordered classes"),
        (Omega(source="auxiliary", auxiliary="x"), SCUT, "class 4, which has no auxiliary image"),
        (Gan(ratio=0.51), SCUT, "151.0%, over FBP-GAN's cap"),
        (Gan(ratio=25), SCUT, "0.25 is 25%"),
        (Gan(distribution=(1, 2)), SCUT, "needs 5 counts"),
    ],
)
def test_a_plan_that_cannot_be_met_is_refused(augmenter, counts, message):
    with pytest.raises(UserError, match=message):
        augmenter.plan(part(counts), context((3, 3, 3, 3, 0)))


def test_an_outer_class_that_is_empty_or_has_one_image_is_named():
    lent = context()
    assert Omega().plan(part((0, 5, 5, 5, 1)), lent).n_samples == 1
    assert [call.args[0] for call in lent.note.call_args_list] == [
        "A training part has no image of class 0; 0 added.",
        "A training part has only one image of class 4; 1 added.",
    ]


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("paper", [], "needs an auxiliary dataset"),
        ("small", ["source=auxiliary"], "needs an auxiliary dataset"),
        ("small", ["distribution=auxiliary"], "needs an auxiliary dataset"),
        ("small", ["auxiliary=lsafbd", "source=sample"], "would be ignored"),
        ("small", ["auxiliary_dir=."], "would be ignored"),
    ],
)
def test_an_auxiliary_dataset_is_neither_missed_nor_ignored(preset, settings, message):
    with pytest.raises(UserError, match=message):
        choose_one("augmenter", "gan", preset, [f"augmenter.{text}" for text in settings])


def test_an_auxiliary_dataset_on_another_scale_is_matched_by_rank():
    samples = [Sample(str(n), Path(), 10 - n * 9 / 2520, 1) for n in range(2520)]
    pools = matching(Data(samples, Scale((1, 10), tuple("012"))), Omega.groups(part()), part())
    assert [len(pool.members) for pool in pools] == [35, 376, 1502, 561, 46]
    assert [s for pool in pools for s in pool.members] == samples[::-1]
    names = Data([Sample("a", Path(), label=0)], Scale(None, ("x", "y"), classes_ordered=False))
    with pytest.raises(UserError, match="cannot be matched by rank"):
        matching(names, Omega.groups(part()), part())


def test_a_failed_or_far_worse_reconstruction_is_replaced_and_counted():
    distances = {"a": 1, "b": math.inf, "c": 1.2, "d": 9, "e": 0.9, "f": 1}
    pools = [Group(names, [Sample(name, Path()) for name in names]) for names in ("abc", "def")]

    def reconstruct(picks):
        return [Drawn(Path(), {"distance": distances[target.id]}) for _, target, _ in picks]

    picks, _, dropped = sound_reconstructions(pools, [3, 2], reconstruct)
    assert [f"{group}{target.id}{repeat}" for group, target, repeat in picks] == [
        *("0a0", "0c0", "0a1"),
        *("1e0", "1f0"),
    ]
    assert dropped == 2
    distances |= {"e": 9, "f": math.inf}
    with pytest.raises(UserError, match="Every reconstruction for def"):
        sound_reconstructions(pools, [3, 1], reconstruct)
