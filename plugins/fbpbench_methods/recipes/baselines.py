"""The baselines of the paper that introduced SCUT-FBP5500."""

from typing import get_args

from fbpbench.api import Method, Preset, Published, Recipe
from fbpbench_methods.recipes import shared
from fbpbench_methods.recipes.shared import Settings, by_preset, drops, fine_tuned, on_scut, sgd

_CITATION = "Liang, Lin, Jin, Xie and Li, ICPR 2018, arXiv:1801.06345"
_FOLDS = "the official five folds"
_CAFFE = (
    "The 20,000 steps are 73 epochs, which is the same for 4,400 training images.",
    "The authors' description names no flips. Their group's Caffe files have them, and so do we.",
)
_OWN_RATIOS = (
    "The paper does not define its 18 ratios or its kernels, so these are our own.",
    "People corrected the landmarks by hand, those of the test faces too.",
)


def _network(
    backbone: str, weights: Settings, paper: Settings, published: list[Published], *notes: str
) -> Method:
    settings = sgd(0.001, 1e-4, 73, 16) | drops(0.25, 0.5, 0.75) | {**weights, **paper}
    full = fine_tuned(backbone, "squared", settings, [*notes, *_CAFFE])
    small = shared.on_a_laptop(backbone, "squared", weights, notes)
    return Method(_CITATION, by_preset(full, small), published)


def _geometric(head: str, settings: Settings, published: list[Published], *notes: str) -> Method:
    recipe = Recipe("geometry", head, set=settings, departures=[*_OWN_RATIOS, *notes])
    return Method(_CITATION, dict.fromkeys(get_args(Preset), recipe), published)


ALEXNET = _network(
    "alexnet",
    {},
    {"backbone.size": 227, "train.weight_decay": 5e-4},
    on_scut(0.8634, 0.2651, 0.3481, _FOLDS),
    "The network is torchvision's AlexNet. The authors' PyTorch one has batch normalisation and "
    "grouped convolutions.",
)
RESNET18 = _network("resnet18", shared.RESNET18, {}, on_scut(0.8900, 0.2419, 0.3166, _FOLDS))
RESNEXT50 = _network("resnext", shared.RESNEXT50, {}, on_scut(0.8997, 0.2291, 0.3017, _FOLDS))
GEOMETRIC = _geometric(
    "kernel",
    {"head.gamma": 0.3, "head.penalty": 0.3},
    on_scut(0.6738, 0.3914, 0.5085, "Gaussian regression, on ten folds of the authors' own"),
    "Kernel ridge gives the mean of a Gaussian process. That the paper's Gaussian regression is "
    "such a process is unconfirmed.",
)
GEOMETRIC_SVR = _geometric(
    "svr", {}, on_scut(0.6668, 0.3898, 0.5132, "SVR, on ten folds of the authors' own")
)
