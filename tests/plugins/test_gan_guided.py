"""The guided recipe, and the measures of a generator."""

from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate, softplus

from fbpbench.api import Sample
from fbpbench.config.plugins import choose_one
from fbpbench.runner.command_context import CommandContext
from fbpbench_gan.groups import Group
from fbpbench_gan.measures import Judge, nearest_own
from fbpbench_gan.mixture import Mixture
from fbpbench_gan.projector import Projector, Target


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blobs(groups):
    """Smooth random images of 16 px, which are brighter in higher groups."""
    shapes = interpolate(torch.randn(len(groups), 3, 4, 4), 16, mode="bilinear")
    return (70 + 50 * groups.view(-1, 1, 1, 1) + 25 * shapes).clamp(0, 255).byte()


def trainer(kimg, preset="small"):
    context = CommandContext("cpu", "fp32")
    settings = {"size": 16, "channel_max": 16, "latent": 16, "kimg": kimg}
    given = {f"augmenter.{name}": value for name, value in settings.items()}
    files = [map(context.save_image, blobs(torch.full((30,), n))) for n in range(3)]
    groups = [Group(str(n), [Sample(f.name, f) for f in own]) for n, own in enumerate(files)]
    job = choose_one("augmenter", "omega", preset, given).plugin.job(groups)
    return job, job.start(context)


@pytest.mark.parametrize(("preset", "first", "saved"), [("small", 2, None), ("demo", 4, 0.8)])
def test_the_discriminator_joins_after_the_presets_share_of_the_steps(preset, first, saved):
    job, gan = trainer(0.096, preset)
    assert [step for step in range(job.steps) if "d_loss" in gan.step(step)] == [*range(first, 6)]
    assert job.settings.get("alone") == saved  # earlier checkpoints lack it


def test_a_short_guided_training_draws_the_groups_in_order_and_redraws_new_images():
    job, gan = trainer(kimg=2)
    curve = [gan.step(index) for index in range(job.steps)]
    assert "d_loss" not in curve[0]
    assert "d_loss" in curve[-1]
    assert curve[-1]["redrawing_loss"] < curve[0]["redrawing_loss"] / 2
    assert Judge(gan.pixels, job.labels)(gan.product).ordered
    targets = blobs(torch.tensor([0, 2]))
    project = Projector(gan.product, lambda images: images.flatten(1), 1, 0, 2)
    for found, target in zip(project(Target(t, 1, 0) for t in targets), targets, strict=True):
        assert (found.pixels.float() - target).abs().mean() < 25  # the groups are 50 apart


def test_the_shared_pass_gives_the_generator_the_gradient_of_its_own_loss(monkeypatch):
    job, gan = trainer(kimg=1)
    fake, real = torch.randn(2, 2, 3, 16, 16)
    fake.requires_grad_()
    # The minibatch deviation ties the images of a batch together, so this judge has none.
    weights = torch.randn(3, 16, 16, requires_grad=True)
    monkeypatch.setattr(gan, "judge", lambda images, *_: (images * weights).sum((1, 2, 3)) / 20)
    monkeypatch.setattr(gan, "_draw", lambda w: fake)
    gan.learn(job.steps - 1, real, torch.arange(2), gan.ada.draw(3, real))
    (wanted,) = torch.autograd.grad(softplus(-gan.judge(fake)).mean(), fake)
    smooth = avg_pool2d(avg_pool2d(wanted, 2, 1, 1), 2, 1)
    assert fake.grad[0].allclose(smooth[0], atol=1e-6)


def test_the_mixture_has_each_groups_spread_and_stretches_their_means_apart():
    groups = torch.tensor([0, 2]).repeat_interleave(300)
    pixels, mixture = blobs(groups), Mixture(16, 8, 3)
    mixture.fit(pixels, groups.tolist())
    images = pixels / 127.5 - 1
    for group in (0, 2):
        own = images[groups == group]
        real = mixture.encode(torch.cat([own, own.flip(3)]))
        drawn = mixture(torch.randn(5000, 9), torch.full((5000,), group))
        assert drawn.mean(0).allclose(1.4 * real.mean(0), atol=0.05)
        assert drawn.std(0).allclose(real.std(0), rtol=0.15)
    assert mixture(torch.randn(9, 9), torch.full((9,), 1)).isfinite().all()


@pytest.mark.parametrize("count", [1, 3])
def test_the_mixture_fits_fewer_images_than_it_has_dimensions(count):
    mixture = Mixture(16, 96, 2)
    mixture.fit(torch.full((count, 3, 16, 16), 200, dtype=torch.uint8), [0] * count)
    assert mixture(torch.randn(4, 97), torch.tensor([0, 0, 1, 1])).isfinite().all()


def verdict(draw):
    groups = torch.tensor([0, 1, 3]).repeat_interleave(100)
    generator = SimpleNamespace(shape=SimpleNamespace(n_classes=4))
    with patch("fbpbench_gan.measures.samples", lambda _, own, seed=0: [draw(own)]):
        return Judge(blobs(groups), groups.tolist())(generator)


def test_the_judge_cannot_tell_a_perfect_generator_from_the_real_images():
    found = verdict(blobs)
    assert found.ordered
    assert found.judged_drawn == pytest.approx([0, 1, None, 3], abs=0.2)
    assert found.judged_real == pytest.approx([0, 1, None, 3], abs=0.2)
    assert found.told_apart == pytest.approx(0.5, abs=0.08)


def test_the_judge_notices_swapped_groups_and_blur():
    assert not verdict(lambda groups: blobs(torch.tensor([1, 0, 2, 3])[groups])).ordered
    blurred = verdict(lambda g: avg_pool2d(blobs(g).float(), 5, 1, 2, count_include_pad=False))
    assert blurred.told_apart > 0.9


def test_a_reconstruction_earns_nothing_from_the_background():
    targets = blobs(torch.ones(20))
    assert nearest_own(targets + torch.randint_like(targets, 3), targets) == 20
    others = targets.clone()
    others[..., 3:13, 3:13] = targets.roll(1, 0)[..., 3:13, 3:13]
    assert nearest_own(others, targets) == 0
