"""The dataset's baselines, and the fine-tuned networks that came after them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from fbpbench.api import Method, Preset, Published, Recipe

Settings = Mapping[str, Any]

_RESNET18 = {"backbone.model": "resnet18.tv_in1k"}
_RESNEXT50 = {"backbone.model": "resnext50_32x4d.tv_in1k"}
_WHOLE_IMAGE = {"train.crop": "none", "train.flip": False}
# Every network is read by one linear layer, trains on all the images, and keeps its last epoch.
_PLAIN = {"head.hidden": 0, "train.patience": None, "train.scale_inputs": False}
_LAPTOP = {"backbone.size": 80, "train.epochs": 4, "train.backbone_lr": 5e-4, "train.warmup": 0.1}

_SCALED = "It is scaled for a laptop: aligned faces of 80 px, and 4 epochs of AdamW."
_OWN_ALIGNMENT = "Faces are cut out by fbpbench's alignment, not by the authors' own crop."
_SPARED = "Weight decay spares the biases and norms. The authors' code decays every parameter."
_MAY_BE_SPARED = "Weight decay spares the biases and norms. That the authors' does is unconfirmed."
_LAST_EPOCH = "The last epoch is tested. The authors' code keeps the one that is best on test data."


def _sgd(lr: float, weight_decay: float, epochs: int, batch_size: int) -> dict[str, Any]:
    values = {"lr": lr, "weight_decay": weight_decay, "epochs": epochs, "batch_size": batch_size}
    return {f"train.{name}": value for name, value in (values | {"optimiser": "sgd"}).items()}


def _drops(*milestones: float) -> dict[str, Any]:
    """The rate is divided by 10 at each of these shares of the training."""
    return {"train.schedule": "step", "train.milestones": milestones}


def _on_scut(pcc: float, mae: float, rmse: float, setting: str) -> list[Published]:
    return [Published("scut-fbp5500", {"pcc": pcc, "mae": mae, "rmse": rmse}, setting)]


def _fine_tuned(
    citation: str,
    paper: Recipe,
    settings: Settings,
    *,
    always: Sequence[str] = (),
    under_paper: Sequence[str] = (),
    under_small: Sequence[str] = (),
    large: str = "",
    published: Sequence[Published] = (),
    demo: Settings | None = None,
) -> Method:
    """The method whose `paper` recipe has these settings, with its departures under each preset.

    Every method is made small in one way, so that small runs differ only as the methods do.
    ResNet-18 then stands in for a network that is named as `large`. `demo` has the options that
    the drawn faces need, which have no sex or ethnicity.
    """
    departures = [*always, *under_paper]
    paper = replace(paper, tune="full", set={**_PLAIN, **settings}, departures=departures)
    backbone, model = paper.backbone, {k: v for k, v in settings.items() if k == "backbone.model"}
    if large:
        backbone, model = "resnet18", _RESNET18
        under_small = [f"ResNet-18 stands in for {large}.", *under_small]
    own, departures = {**_PLAIN, **_LAPTOP, **model}, [_SCALED, *under_small, *always]
    small = Recipe(backbone, paper.head, "none", "full", "aligned", set=own, departures=departures)
    own = {**own, "backbone.size": 64, "train.epochs": 2, **(demo or {})}
    brief = replace(small, set=own, departures=["It only shows that the method runs."])
    return Method(citation, {"paper": paper, "small": small, "demo": brief}, published)


_SCUT = "Liang, Lin, Jin, Xie and Li, ICPR 2018, arXiv:1801.06345"


def _baseline(
    backbone: str, settings: Settings, figures: tuple[float, float, float], *departures: str
) -> Method:
    return _fine_tuned(
        _SCUT,
        Recipe(backbone, "squared"),
        {**_sgd(0.001, 1e-4, 73, 16), **_drops(0.25, 0.5, 0.75), **settings},
        always=departures,
        under_paper=[
            "The 20,000 steps are 73 epochs, which is the same for 4,400 training images.",
            "The authors' description names no flips. Their group's Caffe files have them, and so "
            "do we.",
            _MAY_BE_SPARED,
        ],
        published=_on_scut(*figures, "the official five folds"),
    )


def _geometric(head: str, settings: Settings, published: list[Published], *own: str) -> Method:
    departures = [
        "The paper does not define its 18 ratios or its kernels, so these are our own.",
        "People corrected the landmarks by hand, those of the test faces too.",
    ]
    recipe = Recipe("geometry", head, set=settings, departures=[*departures, *own])
    return Method(_SCUT, dict.fromkeys(get_args(Preset), recipe), published)


ALEXNET = _baseline(
    "alexnet",
    {"backbone.size": 227, "train.weight_decay": 5e-4},
    (0.8634, 0.2651, 0.3481),
    "The network is torchvision's AlexNet. The authors' PyTorch one has batch normalisation and "
    "grouped convolutions.",
)
RESNET18 = _baseline("resnet18", _RESNET18, (0.8900, 0.2419, 0.3166))
RESNEXT50 = _baseline("resnext", _RESNEXT50, (0.8997, 0.2291, 0.3017))
GEOMETRIC = _geometric(
    "kernel",
    {"head.gamma": 0.3, "head.penalty": 0.3},
    _on_scut(0.6738, 0.3914, 0.5085, "Gaussian regression, on ten folds of the authors' own"),
    "Kernel ridge gives the mean of a Gaussian process. That the paper's Gaussian regression is "
    "such a process is unconfirmed.",
)
GEOMETRIC_SVR = _geometric(
    "svr", {}, _on_scut(0.6668, 0.3898, 0.5132, "SVR, on ten folds of the authors' own")
)

COMBOLOSS = _fine_tuned(
    "Xu and Xiang, arXiv:2010.10721",
    Recipe("timm", "combo", "jitter"),
    {"backbone.model": "seresnext50_32x4d.gluon_in1k", "jitter.degrees": 30, "jitter.strength": 0}
    | _sgd(0.01, 1e-3, 200, 64)
    | _drops(0.25, 0.5, 0.75)
    | {"train.decayed": "all", **_WHOLE_IMAGE},
    always=[
        "The cross-entropy applies softmax once. The authors' code applies it twice.",
        _LAST_EPOCH,
    ],
    under_small=[_SPARED],
    large="SE-ResNeXt-50",
    published=_on_scut(
        0.9199, 0.2050, 0.2704, "five folds, with the epoch chosen on the test fold"
    ),
)

R3CNN = _fine_tuned(
    "Lin, Liang and Jin, IEEE Trans. Affective Computing, doi:10.1109/TAFFC.2019.2933523",
    Recipe("resnext", "rank"),
    # 20,000 plain steps whose rate drops every 4,000, then 80,000 steps on pairs.
    {**_RESNEXT50, "head.plain": 0.2}
    | _sgd(0.001, 1e-4, 180, 8)
    | _drops(0.04, 0.08, 0.12, 0.16, 0.2, 0.6, 0.8)
    | {"train.factors": (0.1, 0.01, 1e-3, 1e-4, 0.1, 0.01, 1e-3)},
    always=[
        "The ranking layer reads the pooled features, not the last feature maps.",
        "Pairs are drawn afresh in each epoch.",
        "The ranking term is the hinge. Which of the authors' two gave their figure is "
        "unconfirmed.",
    ],
    under_paper=["The two stages' 100,000 steps are one training of 180 epochs.", _MAY_BE_SPARED],
    under_small=["There is no first stage without pairs."],
    large="ResNeXt-50",
    published=_on_scut(0.9142, 0.2120, 0.2800, "five folds, as quoted by others"),
    demo={"head.same": None},
)

AANET = _fine_tuned(
    "Lin, Liang, Jin and Chen, IJCAI 2019, doi:10.24963/ijcai.2019/119",
    Recipe("adaptive", "squared"),
    {"backbone.pretrained": False, "backbone.mode": "rebirth"}
    | _sgd(0.1, 1e-4, 145, 32)
    | {"train.schedule": "linear", "train.warmup": 0.1},
    always=[
        "Every convolution of ResNet-18 but the first adapts, as in the authors' AlexNet. Which of "
        "ResNet-18's adapt in the paper is unconfirmed.",
        "The head does not adapt.",
    ],
    under_paper=[
        "The 20,000 steps are 145 epochs. The rate for ResNet-18 is second-hand.",
        _MAY_BE_SPARED,
    ],
    under_small=["It tunes ImageNet's kernels, not new ones."],
    published=_on_scut(0.9055, 0.2236, 0.2954, "ResNet-18 on five folds, as quoted by others"),
    demo={"backbone.attributes": ("hair:long:short",)},
)

FAN_LDL = _fine_tuned(
    "Fan et al., IEEE Trans. Multimedia 20(8), 2018",
    Recipe("timm", "histogram", "jitter", faces="aligned"),
    {"backbone.model": "resnet50.tv_in1k", **_WHOLE_IMAGE}
    | _sgd(0.001, 1e-4, 14, 5)
    | _drops(1 / 3, 2 / 3),
    always=["The paper's figures are on the older SCUT-FBP, of 500 faces, so none is shown."],
    under_paper=[
        _OWN_ALIGNMENT,
        "The 12,000 steps are 14 epochs of 4,400 images.",
        "The strengths of the changes to colour, contrast and rotation are our own.",
        "The optional geometric features are left out.",
        _MAY_BE_SPARED,
    ],
    large="ResNet-50",
)

FAP_2D = _fine_tuned(
    "Liu et al., arXiv:2212.01742",
    Recipe("timm", "dual", faces="aligned"),
    {"backbone.model": "mobilenetv2_100.ra_in1k", "train.batch_size": 256, "train.crop": "centre"}
    | {"train.optimiser": "amsgrad", "train.lr": 0.001, "train.epochs": 90}
    | {"train.decayed": "all", "head.last_dropout": 0.2}
    | _drops(1 / 3, 2 / 3),
    under_paper=[
        _OWN_ALIGNMENT,
        "The weight decay is torch's usual 0.01, and the weights are timm's.",
        "The dropout is that of torchvision's MobileNetV2. The authors' rate is unconfirmed.",
    ],
    under_small=["There is no dropout before the last layer.", _SPARED],
    published=_on_scut(0.9276, 0.1964, 0.2585, "five folds, as quoted by others"),
)

CNN_ER = _fine_tuned(
    "Bougourzi, Dornaika and Taleb-Ahmed, Knowledge-Based Systems 2022, "
    "doi:10.1016/j.knosys.2022.108246",
    Recipe("resnext", "robust", "jitter", faces="aligned"),
    {**_RESNEXT50, "jitter.degrees": 5, "jitter.strength": 0, **_WHOLE_IMAGE}
    | {"train.lr": 1e-4, "train.weight_decay": 0, "train.epochs": 30, "train.batch_size": 15}
    | _drops(2 / 3),
    always=[
        "This is one member of the ensemble, so the ensemble's figure is not shown. Which networks "
        "and losses the published ensemble joins is unconfirmed."
    ],
    under_paper=[
        _OWN_ALIGNMENT,
        _LAST_EPOCH,
        "Pixels are normalised as for ImageNet, and Adam is not reset in each epoch.",
    ],
    large="ResNeXt-50",
)

ORDER_LEARNING = _fine_tuned(
    "UOL (Liang et al., arXiv:2409.00603) and LMOL (Liu, Liang and Lin, ICASSP 2025)",
    Recipe("timm", "comparator"),
    {"backbone.model": "vgg16.tv_in1k", "train.crop": "centre"}
    | {"train.lr": 1e-4, "train.weight_decay": 0, "train.epochs": 100},
    always=[
        "This is only the comparator that the two methods share, so neither's figure is shown. It "
        "has neither LMOL's language model nor UOL's Gaussian embeddings, whose details are "
        "unconfirmed.",
        "The comparator's layers are our own, and its constants come from a rebuild of LMOL.",
    ],
    under_paper=[
        "The training is UOL's, as others quote it, but decays to 0.",
        "timm's VGG16 lacks the original's dropout. Whether UOL keeps it is unconfirmed.",
    ],
    large="VGG16",
)
