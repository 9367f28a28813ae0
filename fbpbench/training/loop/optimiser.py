"""The optimiser of a network, and the schedule of its learning rates."""

import math
from bisect import bisect_right
from collections import defaultdict

import torch
from torch import nn

from fbpbench.config.train_options import FinetuneOptions, LoopOptions
from fbpbench.training.loop.network import Network


def optimiser_for(network: Network, options: LoopOptions) -> torch.optim.Optimizer:
    given = options.backbone_lr if isinstance(options, FinetuneOptions) else None
    backbone_lr, shares = options.lr if given is None else given, network.layers.shares
    rated = [(p, backbone_lr * shares.get(n, 1)) for n, p in network.backbone.named_parameters()]
    rated += [(p, options.lr) for p in network.head.parameters()]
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
