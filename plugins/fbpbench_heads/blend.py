"""The mean of a kernel and some small networks, which all learn how the votes are spread.

A score is nearly linear in the features, but the share of raters at each rating is not. Learning
the shares finds what sets apart the faces at the ends of the scale. The networks read principal
components, which come from the distances that the kernel has already, so they cost the same for
any number of features. Shapes: N samples, M centres, K components.
"""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.optim.adamw import adamw

from fbpbench.api import Extra, Fit, InnerSplit, Labels, Part, Presets, UserError, option
from fbpbench_heads.kernel import Exact, Kernel, Solver, class_lines, class_shares, distances
from fbpbench_heads.least_squares import centred, products

_SEARCHED = 2000  # samples that choose γ and the penalty; the time grows with the cube
_MENDING_GAMMA, _MENDING_PENALTY = 1.0, 0.5

_LEVELS = 5
_COMPONENTS, _HIDDEN, _DROPOUT = 768, 512, 0.5
_NOISE = 0.007  # along each component, where all the features together have a variance of 1
_RATE, _DECAY, _BATCH, _LEAST_BATCHES = 1e-3, 0.1, 64, 32


@dataclass(frozen=True)
class Blend(Kernel):
    uses_device = True
    presets: ClassVar[Presets] = {"demo": {"epochs": 4}}

    networks: int = option(1, "How many networks to average.", least=0, most=100)
    epochs: int = option(20, "Each network's passes over the training part.", least=1)
    kernel_share: float = option(0.5, "The kernel's weight beside the networks.", least=0, most=1)

    def wants(self) -> frozenset[Extra]:
        return frozenset({"histograms"})

    def check(self, part: Part) -> None:
        scored = all(sample.score is not None for sample in part.samples)
        if not scored or (part.task == "classification" and not part.scale.classes_ordered):
            raise UserError(
                "The head 'blend' needs scores, and classes that follow their order. Use 'kernel'."
            )

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        arrays, problem = self.problem(features, labels)
        scores, votes, arrays["levels"] = _on_levels(labels)
        real = ~labels.synthetic
        few = torch.zeros_like(real)
        few[real.nonzero()[torch.randperm(int(real.sum()))[:_SEARCHED], 0]] = True
        kernels = partial(self._kernels, problem, labels, torch.column_stack([scores, votes]), few)
        if self.networks:
            arrays |= _principal_axes(problem.among_centres)
            inputs = _components(problem.to_centres, arrays)
            networks = partial(_trained, inputs, scores, votes, self.networks, self.epochs)
            weights, fit = _side_by_side(networks, kernels, features.device)
        else:
            weights, fit = {}, kernels()
        return Fit({**arrays, **fit.arrays, **weights}, fit.chosen)

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        arrays, apart = fit.arrays, distances(features, fit.arrays)
        kernel = (-fit.chosen["gamma"] * apart).exp_()
        scores = _mended(kernel @ arrays["weights"] + arrays["bias"], arrays)
        if self.networks:
            learnt = _network_scores(_components(apart, arrays), arrays)
            scores = learnt.double().lerp(scores, self.kernel_share)
        if "lines" in arrays:
            return class_shares(scores, arrays["lines"])
        return arrays["levels"][0] + arrays["levels"][1] * scores

    def _kernels(self, problem: Solver, labels: Labels, y: Tensor, few: Tensor) -> Fit:
        """Both kernels, for the scores and votes `y` (N, 6). The samples `few` choose γ and the
        penalty. No random number may be drawn here, since the networks draw theirs meanwhile."""
        scores, real, arrays = y[:, 0], ~labels.synthetic, {}
        best = self.search(problem.rows(few), centred(scores[few]), labels.groups[few])
        arrays["weights"], arrays["bias"] = problem.solve(y, best.gamma, best.penalty)
        left_out = problem.rows(real).leaving_out(
            best.gamma, [best.penalty], centred(y[real]), labels.groups[real]
        )
        unseen = y[real] - left_out(best.penalty)  # as a test image would be predicted
        arrays |= _mending(unseen[: self.exact_limit], scores[real][: self.exact_limit])
        if labels.task == "classification":
            n_classes = len(labels.scale.class_names)
            arrays["lines"] = class_lines(_mended(unseen, arrays), labels.target[real], n_classes)
        return Fit(arrays, {"gamma": best.gamma, "penalty": best.penalty})


def _side_by_side[A, B](
    first: Callable[[], A], second: Callable[[], B], device: torch.device
) -> tuple[A, B]:
    """Each gets half of the CPU's threads, since a network's steps are too small for them all."""
    threads = torch.get_num_threads()
    if threads == 1 or device.type != "cpu":
        return first(), second()
    torch.set_num_threads(threads // 2)
    try:
        with ThreadPoolExecutor(1, "blend", torch.set_num_threads, (threads // 2,)) as pool:
            other = pool.submit(second)
            return first(), other.result()
    finally:
        torch.set_num_threads(threads)


def _on_levels(labels: Labels) -> tuple[Tensor, Tensor, Tensor]:
    """The scores on a scale of 0 to 4, the share of the votes (N, 5) at each whole number of it,
    and that scale's lowest score and step. Without histograms, a score is its image's only vote."""
    assert labels.scores is not None
    scores = labels.scores.double()
    ratings = scores if labels.histograms is None else scores.new_tensor(labels.scale.ratings)
    lowest = ratings.min()
    step = (ratings.max() - lowest).clamp(min=1e-9) / (_LEVELS - 1)
    # A rating between two levels is shared by them, which keeps the mean.
    shares = (1 - ((ratings[:, None] - lowest) / step - torch.arange(_LEVELS)).abs()).clamp(min=0)
    votes = shares if labels.histograms is None else labels.histograms.double() @ shares
    return (scores - lowest) / step, votes, torch.stack([lowest, step])


def _mending(unseen: Tensor, scores: Tensor) -> dict[str, Tensor]:
    """A second kernel, from the first one's predicted votes to the error of its score."""
    votes = unseen[:, 1:]
    problem = Exact(torch.cdist(votes, votes).square_())
    weights, bias = problem.solve(scores - unseen[:, 0], _MENDING_GAMMA, _MENDING_PENALTY)
    return {"mending.votes": votes, "mending.weights": weights, "mending.bias": bias}


def _mended(predicted: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    votes, known = predicted[:, 1:], arrays["mending.votes"]
    kernel = votes.square().sum(1, keepdim=True) + known.square().sum(1) - 2 * votes @ known.T
    error = kernel.mul_(-_MENDING_GAMMA).exp_() @ arrays["mending.weights"] + arrays["mending.bias"]
    return predicted[:, 0] + error[:, 0]


def _principal_axes(distances: Tensor) -> dict[str, Tensor]:
    """From the centres' squared distances (M, M), by classical scaling."""
    gram = centred(centred(distances).T).float().contiguous().div_(-2)
    span = torch.randn(len(gram), min(_COMPONENTS, len(gram)))
    for _ in range(3):  # the power method
        span = torch.linalg.qr(products(gram, span.T.contiguous()))[0]
    values, vectors = torch.linalg.eigh(products(span.T.contiguous(), gram) @ span)
    kept = values >= 1e-6 * values[-1]
    vectors, count = span @ vectors[:, kept], int(kept.sum())
    axes = centred(vectors.double()) / values[kept].clamp(min=1e-12).sqrt()
    # Adam scales each input apart. Turned at random, the strong components keep their lead. The
    # turn follows the vectors, whose signs and order change with the slightest rounding.
    turn, sizes = torch.linalg.qr(vectors.T @ torch.randn(len(gram), count))
    turn = (turn * sizes.diagonal().sign()).double()
    return {"axes": axes @ turn * math.sqrt(count) / -2, "origin": distances.mean(0)}


def _components(distances: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The inputs (N, K) of samples with these squared distances (N, M) from the centres."""
    return ((distances - arrays["origin"]) @ arrays["axes"]).float()


def _trained(
    inputs: Tensor, targets: Tensor, votes: Tensor, count: int, epochs: int
) -> dict[str, Tensor]:
    """The weights of `count` networks, stacked."""
    states = [_train(inputs, targets.float(), votes.float(), epochs) for _ in range(count)]
    return {f"network.{name}": torch.stack([s[name] for s in states]) for name in states[0]}


def _network_scores(inputs: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The mean vote that the networks expect."""
    hidden = inputs @ arrays["network.0.weight"].mT + arrays["network.0.bias"][:, None]
    logits = hidden.relu() @ arrays["network.3.weight"].mT + arrays["network.3.bias"][:, None]
    return _mean_vote(logits).mean(0)


def _mean_vote(logits: Tensor) -> Tensor:
    return logits.softmax(-1) @ torch.arange(_LEVELS).to(logits)


@torch.enable_grad()
def _train(inputs: Tensor, targets: Tensor, votes: Tensor, epochs: int) -> dict[str, Tensor]:
    count, width = inputs.shape
    last = nn.Linear(_HIDDEN, _LEVELS)
    last.load_state_dict({"weight": 0 * last.weight, "bias": (votes.mean(0) + 1e-4).log()})
    network = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT), last)
    size = max(2, min(_BATCH, count // _LEAST_BATCHES))
    batches = [rows for _ in range(epochs) for rows in torch.randperm(count).split(size)]
    descend = _adamw(list(network.parameters()))
    reach = _NOISE * math.sqrt(3 * width)  # of uniform noise, which is quicker to draw
    for step, rows in enumerate(batches, 1):
        done = step / (len(batches) + 1)
        logits = network(inputs[rows] + torch.empty(len(rows), width).uniform_(-reach, reach))
        loss = cross_entropy(logits, votes[rows]) + mse_loss(_mean_vote(logits), targets[rows])
        descend(loss, _RATE * min(10 * done, (1 + math.cos(math.pi * done)) / 2))
    return network.state_dict()


def _adamw(weights: list[Tensor]) -> Callable[[Tensor, float], None]:
    """A step from a loss and a learning rate. The class `AdamW` gives the same weights, but first
    imports torch's compiler, which takes seconds."""
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    steps = [weight.new_zeros(()) for weight in weights]
    usual = partial(adamw, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False)

    def descend(loss: Tensor, rate: float) -> None:
        slopes = list(torch.autograd.grad(loss, weights))
        with torch.no_grad():
            usual(
                weights, slopes, means, squares, [], steps, fused=True, lr=rate, weight_decay=_DECAY
            )

    return descend
