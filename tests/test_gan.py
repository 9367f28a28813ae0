"""StyleGAN2-ADA and the plans."""

from pathlib import Path

import pytest
import torch
from torch.nn.functional import conv2d

from fbpbench.api import Part, Sample, Scale, UserError
from fbpbench_gan.augmenters import Gan, Omega
from fbpbench_gan.layers import blur, modulated_conv
from fbpbench_gan.networks import Generator, Shape
from support import tiny

SCUT = (61, 657, 2623, 981, 80)
LSAFBD = tuple(0.8 * count for count in (948, 1148, 3846, 2718, 1333))


def part(counts=SCUT):
    labels = [label for label, count in enumerate(counts) for _ in range(count)]
    samples = [Sample(str(n), Path(), 1.0 + label, label) for n, label in enumerate(labels)]
    return Part(samples, Scale((1, 5), tuple("01234")), "classification")


@pytest.mark.parametrize(
    ("augmenter", "er", "ep"),
    [
        (Gan(ratio=0.25), 25, 125),
        (Gan(ratio=0.5), 50, 150),
        (Gan(ratio=0.1, distribution=LSAFBD), 10, 118),
        (Gan(ratio=0.2, distribution=LSAFBD), 20, 136),
        (Omega(), 3, 103),
    ],
)
def test_the_plans_give_the_published_ratios(augmenter, er, ep):
    plan = augmenter.plan(part())
    assert round(100 * plan.details["er"]) == er
    assert round(100 + 100 * plan.n_samples / sum(SCUT)) == ep


def test_omega():
    assert Omega().plan(part()).details["added"] == [61, 0, 0, 0, 80]
    added = Omega(mode="target").plan(part()).details["added"]
    grown = torch.tensor(SCUT) + torch.tensor(added)
    assert (11 * grown / grown.sum()).tolist() == pytest.approx([2, 1, 5, 1, 2], abs=0.8)
    assert sum(added) <= sum(SCUT) / 2
    with pytest.raises(UserError, match="adds no image"):
        Omega().plan(part((0, 5, 5, 5, 0)))


def test_modulated_convolution_equals_its_definition():
    x, weight, styles = torch.randn(2, 4, 8, 8), torch.randn(5, 4, 3, 3), torch.randn(2, 4)
    found = modulated_conv(x, weight, styles, demodulate=True, up=False)
    for image, style, output in zip(x, styles, found, strict=True):
        own = weight * style[:, None, None]
        own = own / own.square().sum((1, 2, 3), keepdim=True).sqrt()
        assert output.allclose(conv2d(image, own, padding=1), atol=1e-4)


@pytest.mark.parametrize("padding", [1, 2])
def test_the_blur_has_correct_first_and_second_derivatives(padding):
    x = torch.randn(1, 2, 5, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: blur(x, padding), x)
    assert torch.autograd.gradgradcheck(lambda x: blur(x, padding) ** 2, x)


def test_the_generator_heeds_its_class():
    generator, z = Generator(Shape(16, 128, 16, 16, 2, 5)), torch.randn(1, 16)
    first, again, other = (generator(z, torch.tensor([label])) for label in (0, 0, 4))
    assert first.shape == (1, 3, 16, 16)
    assert first.equal(again)
    assert not first.allclose(other)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_synthetic_images_are_trained_on_and_never_scored(task):
    plain, grown = (
        tiny(augmenter=name, task=task, protocol="8:2", head="linear") for name in ("none", "gan")
    )
    (before,), (after,) = plain.splits, grown.splits
    assert after["n_synthetic"] == sum(after["augmenter"]["added"]) > 0
    assert (after["n_train"], after["n_test"]) == (before["n_train"], before["n_test"])
    assert after["curve"] != before["curve"]


def test_a_diverged_gan_is_reported():
    with pytest.raises(UserError, match="GAN diverged"):
        tiny(augmenter="omega", set={"augmenter.lr": 1e12})
