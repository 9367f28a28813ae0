"""Small networks that learn the spread of the votes from the features' principal components.

The components come from the distances that the kernel has already, so the networks cost the same
for any number of features. Shapes: N samples, M centres, K components, H hidden units.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from fbpbench_heads.columns import centred

LEVELS = 5
_COMPONENTS, _HIDDEN, _DROPOUT = 768, 512, 0.5
_NOISE = 0.007  # along each component, where all the features together have a variance of 1
_RATE, _DECAY, _BATCH, _LEAST_BATCHES = 1e-3, 0.1, 64, 32


def principal_axes(distances: Tensor) -> dict[str, Tensor]:
    """From the centres' squared distances (M, M), by classical scaling."""
    gram = centred(centred(distances).T).float() / -2
    vectors, values, _ = torch.svd_lowrank(gram, min(_COMPONENTS, len(gram)), niter=1)
    kept = values >= 1e-6 * values[0]
    axes = centred(vectors[:, kept].double()) / values[kept].clamp(min=1e-12).sqrt()
    # Adam scales each input apart. Turned at random, the strong components keep their lead.
    count = axes.shape[1]
    turn = torch.linalg.qr(torch.randn(count, count, dtype=axes.dtype))[0]
    return {"axes": axes @ turn * math.sqrt(count) / -2, "origin": distances.mean(0)}


def placed(distances: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The inputs (N, K) of samples with these squared distances (N, M) from the centres."""
    return ((distances - arrays["origin"]) @ arrays["axes"]).float()


def trained(
    inputs: Tensor, targets: Tensor, votes: Tensor, count: int, epochs: int
) -> dict[str, Tensor]:
    """The weights of `count` networks, stacked."""
    states = [_train(inputs, targets.float(), votes.float(), epochs) for _ in range(count)]
    return {f"network.{name}": torch.stack([s[name] for s in states]) for name in states[0]}


def scores(inputs: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The mean vote that the networks expect."""
    hidden = inputs @ arrays["network.0.weight"].mT + arrays["network.0.bias"][:, None]
    logits = hidden.relu() @ arrays["network.3.weight"].mT + arrays["network.3.bias"][:, None]
    return _mean_vote(logits).mean(0)


def _mean_vote(logits: Tensor) -> Tensor:
    return logits.softmax(-1) @ torch.arange(LEVELS, dtype=logits.dtype)


@torch.enable_grad()
def _train(inputs: Tensor, targets: Tensor, votes: Tensor, epochs: int) -> dict[str, Tensor]:
    count, width = inputs.shape
    last = nn.Linear(_HIDDEN, LEVELS)
    last.load_state_dict({"weight": 0 * last.weight, "bias": (votes.mean(0) + 1e-4).log()})
    network = nn.Sequential(nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(_DROPOUT), last)
    size = max(2, min(_BATCH, count // _LEAST_BATCHES))
    batches = [rows for _ in range(epochs) for rows in torch.randperm(count).split(size)]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_DECAY, fused=True)
    reach = _NOISE * math.sqrt(3 * width)  # of uniform noise, which is quicker to draw
    for step, rows in enumerate(batches, 1):
        done = step / (len(batches) + 1)
        optimiser.param_groups[0]["lr"] = _RATE * min(10 * done, (1 + math.cos(math.pi * done)) / 2)
        logits = network(inputs[rows] + torch.empty(len(rows), width).uniform_(-reach, reach))
        loss = cross_entropy(logits, votes[rows]) + mse_loss(_mean_vote(logits), targets[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return network.state_dict()
