"""The optimiser of a network, and the schedule of its learning rates."""

import math
from bisect import bisect_right
from collections import defaultdict

import torch
from torch import nn

from fbpbench.api import UserError
from fbpbench.config.train_options import FinetuneOptions, LoopOptions
from fbpbench.training.loop.network import Network


def optimiser_for(network: Network, options: LoopOptions) -> torch.optim.Optimizer:
    given = options.backbone_lr if isinstance(options, FinetuneOptions) else None
    backbone_lr, shares = options.lr if given is None else given, network.layers.shares
    rates = {f"backbone.{n}": backbone_lr for n, _ in network.backbone.named_parameters()}
    rates |= {f"head.{name}": options.lr for name, _ in network.head.named_parameters()}
    for part, rate in options.rates_by_part().items():
        rates |= dict.fromkeys(_weights_of(part, network), rate)
    shares = {f"backbone.{name}": share for name, share in shares.items()}
    rated = [(network.get_parameter(n), rate * shares.get(n, 1)) for n, rate in rates.items()]
    alike: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for parameter, rate in rated:
        if parameter.requires_grad:
            decays = options.decayed == "all" or parameter.dim() > 1
            alike[rate, options.weight_decay if decays else 0].append(parameter)
    groups = [
        {"params": chosen, "lr": rate, "initial_lr": rate, "weight_decay": decay}
        for (rate, decay), chosen in alike.items()
    ]
    if options.optimiser == "sgd":
        return torch.optim.SGD(groups, options.lr, momentum=0.9)
    return torch.optim.AdamW(groups, options.lr, amsgrad=options.optimiser == "amsgrad", fused=True)


def _weights_of(part: str, network: Network) -> list[str]:
    """A part's trained weights. Its path starts at `head`, `backbone` or a backbone's name."""
    first, *rest = part.split(".")
    path = ".".join([network.layers.members.get(first, first), *rest])
    trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
    if found := [name for name in trained if f"{name}.".startswith(f"{path}.")]:
        return found
    while path and not any(name.startswith(f"{path}.") for name in trained):
        path = path.rpartition(".")[0]
    depth = len(path.split(".")) + 1 if path else 1
    near = dict.fromkeys(".".join(n.split(".")[:depth]) for n in trained if n.startswith(path))
    raise UserError(
        f"train.rates names {part!r}, which has no weight that is trained. "
        f"The nearest parts that have: {', '.join(near)}."
    )


def set_rates(optimiser: torch.optim.Optimizer, options: LoopOptions, epochs: float) -> None:
    """`epochs` is how far the training has come. No state is kept, so resuming needs none."""
    factor = rate_factor(options, epochs / options.epochs)
    for group in optimiser.param_groups:
        group["lr"] = group["initial_lr"] * factor


def rate_factor(options: LoopOptions, done: float) -> float:
    """What the learning rates are multiplied by, when the share `done` of the training is over."""
    if done < options.warmup:
        return done / options.warmup
    since = (done - options.warmup) / (1 - options.warmup)
    if options.schedule == "cosine":
        return (1 + math.cos(math.pi * since)) / 2
    if options.schedule == "linear":
        return 1 - since
    if options.schedule == "step" and (passed := bisect_right(options.milestones, done)):
        return options.factors[passed - 1] if options.factors else 0.1**passed
    return 1
