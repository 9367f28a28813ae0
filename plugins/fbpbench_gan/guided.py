"""A shorter way to train, in which the generator also learns to redraw each real image."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, softplus

from fbpbench.api import Context
from fbpbench_gan.ada import Changes
from fbpbench_gan.mixture import Mixture, mirror_half
from fbpbench_gan.networks import Shape
from fbpbench_gan.training import Adversarial, Schedule

_ALONE, _ALONE_RATE = 1 / 3, 0.05  # the share of the steps without a discriminator, and their rate
_REDRAWING_WEIGHT = 5
_MOST_LOGIT = 8


class Guided(Adversarial):
    """At first the generator only redraws real images from their w. Then the discriminator joins,
    and half of each batch is drawn from new ws. There is no style mixing and no path penalty."""

    def __init__(
        self,
        shape: Shape,
        schedule: Schedule,
        images: Sequence[Path],
        classes: Sequence[int],
        context: Context,
    ) -> None:
        super().__init__(shape, schedule, images, classes, context)
        fitted = Mixture(shape.size, shape.latent, shape.n_classes)
        fitted.fit(self.pixels, classes)
        assert isinstance(self.generator.mapping, Mixture)
        self.mixture = self.generator.mapping
        for mixture in (self.mixture, self.product.get_submodule("mapping")):
            mixture.load_state_dict(fitted.state_dict())
        weights = self.generator.parameters()
        self.alone = torch.optim.Adam(weights, _ALONE_RATE, (0.9, 0.99), fused=True)
        self.parts = {**self.parts, "alone_optimiser": self.alone}

    def learn(
        self, index: int, real: Tensor, classes: Tensor, changes: Sequence[Changes]
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        real = mirror_half(real)
        w = self.mixture.encode(real)
        if index < int(_ALONE * self.schedule.steps):
            error = self._error(self._draw(w), real)
            self.descend(self.alone, error)
            return {"redrawing_loss": error}, None

        new = len(real) // 2
        z = torch.randn(new, self.mixture.n_inputs, device=w.device)
        fake = self._draw(torch.cat([self.mixture(z, classes[:new]), w[new:]]))
        shown = fake.detach().requires_grad_()
        fake_logits = self.judge(shown, classes, changes[0])
        real_logits = self.judge(real, classes, changes[1])
        losses = {"d_loss": (softplus(fake_logits) + softplus(-real_logits)).mean()}
        self.descend(self.d_optimiser, losses["d_loss"])

        # One pass through the discriminator serves both networks: at a logit l, the slope of the
        # generator's softplus(−l) is that of the discriminator's softplus(l) times −exp(−l).
        assert shown.grad is not None
        logits = fake_logits.detach().clamp(-_MOST_LOGIT, _MOST_LOGIT)
        slopes = shown.grad * -(-logits).exp().view(-1, 1, 1, 1)
        # The [1, 2, 1] filter. Without it, the generator answers with a chequered pattern.
        slopes = avg_pool2d(avg_pool2d(slopes, 2, stride=1, padding=1), 2, stride=1)
        error = self._error(fake[new:], real[new:])
        self.descend(self.g_optimiser, (fake * slopes).sum() + _REDRAWING_WEIGHT * error)
        return losses | {"g_loss": softplus(-logits).mean(), "redrawing_loss": error}, real_logits

    def _draw(self, w: Tensor) -> Tensor:
        with self.context.autocast():
            images: Tensor = self.generator(w, self.generator.noise(len(w)))
        return images.float()

    def _error(self, drawn: Tensor, real: Tensor) -> Tensor:
        """The absolute error of the pixels, and of the differences between neighbours."""
        error, weights = drawn - real, self.mixture.emphasis
        down, across = error.diff(dim=2) * weights[1:], error.diff(dim=3) * weights[:, 1:]
        return (error * weights).abs().mean() + down.abs().mean() + across.abs().mean()
