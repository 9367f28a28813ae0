"""What the heads share, so that they differ only in their losses.

The published losses have thresholds and bins for ratings from 1 to 5. Any other scale is mapped
onto that one for the loss, and predictions are mapped back.
"""

from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from fbpbench.api import Labels, Part, Preset, Scale, Task, TrainableHead, Tune, UserError, option


def to_five(scores: Tensor, scale: Scale) -> Tensor:
    low, high = scale.score_range or (1, 5)
    return 1 + (scores - low) * (4 / (high - low))


def from_five(scores: Tensor, scale: Scale) -> Tensor:
    low, high = scale.score_range or (1, 5)
    return low + (scores - 1) * ((high - low) / 4)


def rated(labels: Labels) -> Tensor:
    """The scores, from 1 to 5."""
    return to_five(labels.target, labels.scale)


@dataclass(frozen=True)
class ScoreHead(TrainableHead, ABC):
    """Unless a head says otherwise, column 0 of its outputs is the score, from 1 to 5."""

    control: ClassVar[str | None] = "squared"

    hidden: int = option(256, "The hidden layer's width; 0 is none.", least=0, most=65_536)
    dropout: float = option(0.3, "The dropout before and after a hidden layer.", least=0, most=0.95)

    def check(self, part: Part) -> None:
        if part.task != "regression":
            raise UserError("This head's loss is for scores, so it needs --task regression.")
        low, high = part.scale.score_range or (1, 5)
        if low == high:
            raise UserError(
                "Every training image has the same score, so there is nothing to learn."
            )

    def trunk(self, n_features: int) -> list[nn.Module]:
        if not self.hidden:
            return []
        hidden = nn.Linear(n_features, self.hidden), nn.ReLU()
        return [nn.Dropout(self.dropout), *hidden, nn.Dropout(self.dropout)]

    def layers(self, n_features: int, n_outputs: int) -> nn.Sequential:
        last = nn.Linear(self.hidden or n_features, n_outputs)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        return nn.Sequential(*self.trunk(n_features), last)

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """The score starts at the mean. Tukey's loss has no gradient far from it."""
        last_bias(module)[0] = rated(labels).mean()

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return from_five(outputs[:, 0], scale)

    def recipe(self, preset: Preset, tune: Tune) -> Mapping[str, Any]:
        return {"stop_on": "metric"}  # the one rule that means the same under every loss


def last_bias(module: nn.Module) -> Tensor:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)][-1].bias.data
