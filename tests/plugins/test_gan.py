"""StyleGAN2-ADA and its projector."""

import pytest
import torch
from torch.nn.functional import conv2d, conv_transpose2d
from torch.utils._python_dispatch import TorchDispatchMode

from fbpbench.api import Sample
from fbpbench.config.plugins import choose_one
from fbpbench.runner.command_context import CommandContext
from fbpbench_gan.ada import Ada, warp
from fbpbench_gan.groups import Group
from fbpbench_gan.networks import Blur, Generator, Shape, convolve, modulated_conv
from fbpbench_gan.perception import Vgg
from fbpbench_gan.projector import Projector, Target, autocorrelation
from fbpbench_gan.samples import as_pixels, samples
from support import TINY_GAN, pictures


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trainer(folder, preset="demo", settings=TINY_GAN):
    options = choose_one("augmenter", "omega", preset, settings).plugin
    files = sorted(pictures(folder, [f"{n}.png" for n in range(5)]).glob("*.png"))
    groups = [Group(file.name, [Sample(file.name, file)]) for file in files]
    return options.job(groups).start(CommandContext("cpu", "fp32"))


def test_modulated_convolution_equals_its_definition():
    x, weight, styles = torch.randn(2, 4, 8, 8), torch.randn(5, 4, 3, 3), torch.randn(2, 4)
    found = modulated_conv(x, weight, styles)
    for image, style, output in zip(x, styles, found, strict=True):
        own = weight * style[:, None, None]
        own = own / own.square().sum((1, 2, 3), keepdim=True).sqrt()
        assert output.allclose(conv2d(image, own, padding=1), atol=1e-4)


@pytest.mark.parametrize("padding", [1, 2])
def test_the_blur_has_correct_first_and_second_derivatives(padding):
    x = torch.randn(1, 2, 5, 5, dtype=torch.float64, requires_grad=True)
    blur = Blur(padding)
    assert torch.autograd.gradcheck(blur, x)
    assert torch.autograd.gradgradcheck(lambda x: blur(x) ** 2, x)


def test_the_generator_heeds_its_class():
    generator = Generator(Shape(16, 128, 16, 16, 2, 5))
    first, again, other = (next(samples(generator, torch.tensor([n]))) for n in (0, 0, 4))
    assert first.shape == (1, 3, 16, 16)
    assert first.equal(again)
    assert not first.equal(other)


def test_a_warp_flips_and_turns_exactly():
    images = torch.randn(2, 3, 8, 8)
    flipped, turned = warp(
        images, torch.tensor([[[-1.0, 0, 0], [0, 1, 0]], [[0, -1, 0], [1, 0, 0]]])
    )
    assert flipped.equal(images[0].flip(2))
    assert turned.equal(images[1].rot90(1, (1, 2)))


def test_r1_has_a_gradient_through_the_augmentations(tmp_path):
    gan, real, classes = trainer(tmp_path), torch.rand(4, 3, 8, 8), torch.arange(4)
    gan.ada.p.fill_(1)
    first, second = gan.ada.draw(2, real)
    assert not first(real).allclose(real, atol=0.1)
    assert not first(real).allclose(second(real), atol=0.1)
    penalty, weight = gan.r1_penalty(real, classes, first), gan.discriminator.from_rgb.weight
    penalty.backward()
    assert penalty > 0
    # While the biases are zero, the penalty goes with the square of this weight.
    assert (weight.grad * weight).sum().item() == pytest.approx(2 * penalty.item(), rel=0.01)


def test_p_rises_when_the_discriminator_overfits_and_falls_when_it_does_not():
    ada, sure, unsure = Ada(pace=640), torch.ones(16), torch.tensor([1.0, 1, 1, -1] * 4)
    for logits, steps, p in ((sure, 20, 0.5), (unsure, 8, 0.3), (sure, 80, 1), (unsure, 80, 0)):
        for step in range(steps):
            ada.observe(logits, step)
        assert float(ada.p) == pytest.approx(p, abs=1e-6)


def test_the_paper_generator_has_the_published_size_and_takes_a_step(tmp_path):
    gan = trainer(tmp_path, "paper", {"augmenter.source": "sample", "augmenter.batch_size": 2})
    assert 12e6 < sum(p.numel() for p in gan.generator.parameters()) < 13e6
    before = gan.generator.convs[-1].weight.clone()
    values = gan.step(0)
    assert values.keys() == {"g_loss", "d_loss", "path_length", "r1", "p"}
    assert torch.tensor(list(values.values())).isfinite().all()
    assert not gan.generator.convs[-1].weight.equal(before)


@pytest.fixture
def painter():
    """A generator whose images keep within the range of pixels."""
    generator = Generator(Shape(16, 256, 16, 8, 2, 2)).requires_grad_(False)
    for layer in generator.rgbs:
        layer.weight *= 0.1
    for layer in generator.convs:
        layer.noise_strength += 0.01
    return generator


def error(first, second):
    return (first.float() - second.float()).abs().mean()


@pytest.mark.parametrize("measure", ["pixels", pytest.param("vgg", marks=pytest.mark.weights)])
def test_projection_recovers_an_image_that_the_generator_made(painter, measure):
    embed = Vgg(None) if measure == "vgg" else lambda images: images.flatten(1)
    made = next(samples(painter, torch.tensor([1]), 3))[0]
    (start,), (found,) = (
        Projector(painter, embed, n, 0, 1)([Target(made, 1, 0)]) for n in (1, 150)
    )
    assert error(found.pixels, made) < 0.2 * error(start.pixels, made)
    assert found.distance < 0.1 * start.distance


def test_each_image_stops_by_itself_whatever_shares_its_batch(painter):
    targets = [
        Target(image, 0, n) for n, image in enumerate(as_pixels(torch.randn(5, 3, 16, 16) / 4))
    ]
    project = Projector(painter, lambda images: images.flatten(1), 200, 0.5, 3)
    together = sorted(project(targets), key=lambda found: found.index)
    assert len({found.steps for found in together}) > 1
    assert min(found.steps for found in together) < 200
    for index in (2, 4):
        (alone,) = project([targets[index]])
        assert alone.pixels.equal(together[index].pixels)
        assert alone.steps == together[index].steps


def test_the_projectors_adam_is_torchs_at_each_rows_own_step(painter):
    project, gradients = Projector(painter, torch.flatten, 50, 0, 2), torch.randn(4, 2, 8 + 656)
    states = torch.zeros(2, 3, 8 + 656)  # w, then five noise maps
    for step, gradient in enumerate(gradients):
        states[1] *= step != 2  # another image takes this row
        project._descend(states, gradient, [step + 1, step % 2 + 1])
    for row, own in ((0, gradients[:, 0, :8]), (1, gradients[2:, 1, :8])):
        w = torch.zeros(8)
        adam = torch.optim.Adam([w])
        for step, gradient in enumerate(own, 1):
            adam.param_groups[0]["lr"], w.grad = project._rate(step), gradient
            adam.step()
        assert states[row, 0, :8].allclose(w, atol=1e-6)


def test_only_white_noise_escapes_the_noise_penalty():
    white, flat = autocorrelation(torch.stack([torch.randn(1, 32, 32), torch.ones(1, 32, 32)]))
    assert white < 0.01
    assert flat == 6  # two directions at 32, 16 and 8 pixels


@pytest.mark.parametrize(
    ("k", "stride", "transposed", "side"),
    [(3, 1, False, 4), (1, 1, False, 4), (3, 2, False, 6), (1, 2, False, 5), (3, 2, True, 3)],
)
def test_a_gradient_penalty_has_torchs_own_gradients(k, stride, transposed, side):
    x, weight = (torch.randn(2, 2, n, n, requires_grad=True) for n in (side, k))

    def gradients(y):
        (slope,) = torch.autograd.grad(y.tanh().sum(), x, create_graph=True)
        return slope, *torch.autograd.grad(slope.square().sum(), [x, weight])

    plain = conv_transpose2d if transposed else conv2d
    expected = gradients(plain(x, weight, None, stride, k // 2 if stride == 1 else 0))
    torch.testing.assert_close(
        gradients(convolve(x, weight, None, stride, transposed)), expected, atol=1e-3, rtol=1e-4
    )


def test_the_regularisers_need_no_large_kernel(tmp_path):
    kernels = set()

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.overloadpacket is torch.ops.aten.convolution:
                kernels.add(args[1].shape[-1])
            return func(*args, **(kwargs or {}))

    gan = trainer(tmp_path, settings=TINY_GAN | {"augmenter.size": 32, "augmenter.guided": False})
    with Watching():
        assert {"r1", "path_length"} <= gan.step(0).keys()
    assert max(kernels) == 4
