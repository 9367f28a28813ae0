"""Chooses the epoch by validation. The state is in modules, so that checkpoints hold it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fbpbench.api import Labels
from fbpbench.results.statistics.metrics import weighted
from fbpbench.results.statistics.scoring import MIN_IMAGES


def shortfall(predictions: Tensor, labels: Labels) -> float:
    """One minus the task's primary metric, so that lower is better, as for a loss. Where there are
    too few images for a correlation, it is RMSE."""
    name = metric_for(labels)
    predicted = predictions.argmax(1) if name == "accuracy" else predictions
    ours, theirs = (values.cpu().double().numpy() for values in (predicted, labels.target))
    weights = torch.full((1, len(labels)), 1 / len(labels), dtype=torch.float64).numpy()
    value = float(weighted(name, ours, theirs, weights)[0])
    if name == "rmse":
        return value
    return 1 - value if math.isfinite(value) else 1  # constant predictions correlate with nothing


def metric_for(labels: Labels) -> str:
    if labels.task == "classification":
        return "accuracy"
    return "pcc" if len(labels) >= MIN_IMAGES else "rmse"


class BestEpoch(nn.Module):
    """With no patience, the best epoch is always the latest. Patience starts to count after the
    epoch `grace`."""

    loss: Tensor
    epoch: Tensor
    latest: Tensor

    def __init__(self, patience: int | None, grace: int = 0) -> None:
        super().__init__()
        self.patience, self.grace = patience, grace
        self.register_buffer("loss", torch.tensor(math.inf))
        self.register_buffer("epoch", torch.tensor(0))
        self.register_buffer("latest", torch.tensor(0))

    @property
    def settled(self) -> bool:
        return int(self.latest) - max(int(self.epoch), self.grace) >= (self.patience or math.inf)

    def improves(self, loss: float) -> bool:
        """Take the next epoch's loss, and say whether that epoch is now the best."""
        if self.settled:
            return False
        self.latest += 1
        if self.patience and loss > self.loss:
            return False
        self.loss.fill_(loss)
        self.epoch.copy_(self.latest)
        return True


class FairPredictions(nn.Module):
    """Predictions for the validation images, from a network that is trained only once.

    The epoch that does best on some images flatters those images. So they are cut in two halves,
    and each half is predicted at the epoch that is best for the other half.
    """

    def __init__(
        self, patience: int | None, shapes: Sequence[tuple[int, ...]], grace: int = 0
    ) -> None:
        super().__init__()
        self.best = [BestEpoch(patience, grace) for _ in shapes]
        for half, shape in enumerate(shapes):
            self.add_module(f"best{half}", self.best[half])
            self.register_buffer(f"half{half}", torch.zeros(shape))

    @property
    def settled(self) -> bool:
        return all(best.settled for best in self.best)

    def observe(self, losses: Sequence[float], predictions: Sequence[Tensor]) -> None:
        """Take one epoch's loss and predictions for each half."""
        for half, other in ((0, 1), (1, 0)):
            if self.best[other].improves(losses[other]):
                self.get_buffer(f"half{half}").copy_(predictions[half])

    def both_halves(self) -> Tensor:
        return torch.cat([self.get_buffer("half0"), self.get_buffer("half1")])
