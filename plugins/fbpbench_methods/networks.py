"""The dataset's baselines, and the fine-tuned networks that came after them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from fbpbench.api import Faces, Method, Preset, Published, Recipe

Settings = Mapping[str, Any]

_RESNET18: Settings = {"backbone.model": "resnet18.tv_in1k"}
_RESNEXT50: Settings = {"backbone.model": "resnext50_32x4d.tv_in1k"}

# Every network is read by one linear layer, trains on all the images, and keeps its last epoch.
_PLAIN: Settings = {"head.hidden": 0, "train.patience": None, "train.scale_inputs": False}
_LAPTOP: Settings = {
    "backbone.size": 80,
    "train.epochs": 4,
    "train.backbone_lr": 5e-4,
    "train.warmup": 0.1,
}


def sgd(lr: float, weight_decay: float, epochs: int, batch_size: int) -> dict[str, Any]:
    values = {"lr": lr, "weight_decay": weight_decay, "epochs": epochs, "batch_size": batch_size}
    return {f"train.{name}": value for name, value in (values | {"optimiser": "sgd"}).items()}


def drops(*milestones: float) -> dict[str, Any]:
    """The rate is divided by 10 at each of these shares of the training."""
    return {"train.schedule": "step", "train.milestones": milestones}


def fine_tuned(
    backbone: str,
    head: str,
    settings: Settings,
    departures: Sequence[str],
    augmenter: str = "none",
    faces: Faces = "whole",
) -> Recipe:
    return Recipe(
        backbone, head, augmenter, "full", faces, set={**_PLAIN, **settings}, departures=departures
    )


def on_a_laptop(
    backbone: str, head: str, settings: Settings, departures: Sequence[str] = ()
) -> Recipe:
    """One recipe for every method, so that their small runs differ only as the methods do."""
    size, epochs = _LAPTOP["backbone.size"], _LAPTOP["train.epochs"]
    smaller = (
        f"It is scaled for a laptop: aligned faces of {size} px, and {epochs} epochs of AdamW."
    )
    return fine_tuned(
        backbone, head, {**_LAPTOP, **settings}, [smaller, *departures], faces="aligned"
    )


def by_preset(paper: Recipe, small: Recipe, demo: Settings | None = None) -> dict[Preset, Recipe]:
    """`demo` has the options that the drawn faces need, which have no sex or ethnicity."""
    settings = {**small.set, "backbone.size": 64, "train.epochs": 2, **(demo or {})}
    brief = replace(small, set=settings, departures=["It only shows that the method runs."])
    return {"paper": paper, "small": small, "demo": brief}


def on_scut(pcc: float, mae: float, rmse: float, setting: str = "five folds") -> list[Published]:
    return [Published("scut-fbp5500", {"pcc": pcc, "mae": mae, "rmse": rmse}, setting)]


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
    small = on_a_laptop(backbone, "squared", weights, notes)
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
RESNET18 = _network("resnet18", _RESNET18, {}, on_scut(0.8900, 0.2419, 0.3166, _FOLDS))
RESNEXT50 = _network("resnext", _RESNEXT50, {}, on_scut(0.8997, 0.2291, 0.3017, _FOLDS))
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


_WHOLE_IMAGE = {"train.crop": "none", "train.flip": False}
_OWN_ALIGNMENT = "Faces are cut out by fbpbench's alignment, not by the authors' own crop."


def _instead_of(network: str) -> str:
    return f"ResNet-18 stands in for {network}."


_ONE_SOFTMAX = "The cross-entropy applies softmax once. The authors' code applies it twice."
_LAST_EPOCH = "The last epoch is tested. The authors' code keeps the one that is best on test data."

COMBOLOSS = Method(
    "Xu and Xiang, arXiv:2010.10721",
    by_preset(
        fine_tuned(
            "timm",
            "combo",
            {"backbone.model": "seresnext50_32x4d.gluon_in1k", "jitter.degrees": 30}
            | {"jitter.strength": 0}
            | sgd(0.01, 1e-3, 200, 64)
            | drops(0.25, 0.5, 0.75)
            | _WHOLE_IMAGE,
            [_ONE_SOFTMAX, _LAST_EPOCH],
            augmenter="jitter",
        ),
        on_a_laptop(
            "resnet18",
            "combo",
            _RESNET18,
            [_instead_of("SE-ResNeXt-50"), _ONE_SOFTMAX, _LAST_EPOCH],
        ),
    ),
    on_scut(0.9199, 0.2050, 0.2704, "five folds, with the epoch chosen on the test fold"),
)

_RANKING = (
    "The ranking layer reads the pooled features, not the last feature maps.",
    "Pairs are drawn afresh in each epoch.",
    "The ranking term is the hinge. Which of the authors' two gave their figure is unconfirmed.",
)

R3CNN = Method(
    "Lin, Liang and Jin, IEEE Trans. Affective Computing, doi:10.1109/TAFFC.2019.2933523",
    by_preset(
        fine_tuned(
            "resnext",
            "rank",
            # 20,000 plain steps whose rate drops every 4,000, then 80,000 steps on pairs.
            {**_RESNEXT50, "head.plain": 0.2}
            | sgd(0.001, 1e-4, 180, 8)
            | drops(0.04, 0.08, 0.12, 0.16, 0.2, 0.6, 0.8)
            | {"train.factors": (0.1, 0.01, 1e-3, 1e-4, 0.1, 0.01, 1e-3)},
            [*_RANKING, "The two stages' 100,000 steps are one training of 180 epochs."],
        ),
        on_a_laptop(
            "resnet18",
            "rank",
            _RESNET18,
            [_instead_of("ResNeXt-50"), "There is no first stage without pairs.", *_RANKING],
        ),
        demo={"head.same": None},
    ),
    on_scut(0.9142, 0.2120, 0.2800, "five folds, as quoted by others"),
)

_ADAPTIVE = (
    "Every convolution of ResNet-18 but the first adapts, as in the authors' AlexNet. Which of "
    "ResNet-18's adapt in the paper is unconfirmed.",
    "The head does not adapt.",
)

AANET = Method(
    "Lin, Liang, Jin and Chen, IJCAI 2019, doi:10.24963/ijcai.2019/119",
    by_preset(
        fine_tuned(
            "adaptive",
            "squared",
            {"backbone.pretrained": False, "backbone.mode": "rebirth"}
            | sgd(0.1, 1e-4, 145, 32)
            | {"train.schedule": "linear", "train.warmup": 0.1},
            [*_ADAPTIVE, "The 20,000 steps are 145 epochs. The rate for ResNet-18 is second-hand."],
        ),
        on_a_laptop(
            "adaptive", "squared", {}, ["It tunes ImageNet's kernels, not new ones.", *_ADAPTIVE]
        ),
        demo={"backbone.attributes": ("hair:long:short",)},
    ),
    on_scut(0.9055, 0.2236, 0.2954, "ResNet-18 on five folds, as quoted by others"),
)

_OTHER_DATASET = "The paper's figures are on the older SCUT-FBP, of 500 faces, so none is shown."

FAN_LDL = Method(
    "Fan et al., IEEE Trans. Multimedia 20(8), 2018",
    by_preset(
        fine_tuned(
            "timm",
            "histogram",
            {"backbone.model": "resnet50.tv_in1k"}
            | sgd(0.001, 1e-4, 14, 5)
            | drops(1 / 3, 2 / 3)
            | _WHOLE_IMAGE,
            [
                _OTHER_DATASET,
                _OWN_ALIGNMENT,
                "The 12,000 steps are 14 epochs of 4,400 images.",
                "The strengths of the changes to colour, contrast and rotation are our own.",
                "The optional geometric features are left out.",
            ],
            augmenter="jitter",
            faces="aligned",
        ),
        on_a_laptop("resnet18", "histogram", _RESNET18, [_instead_of("ResNet-50"), _OTHER_DATASET]),
    ),
)

_MOBILENET = {"backbone.model": "mobilenetv2_100.ra_in1k"}

FAP_2D = Method(
    "Liu et al., arXiv:2212.01742",
    by_preset(
        fine_tuned(
            "timm",
            "dual",
            _MOBILENET
            | {"train.optimiser": "amsgrad", "train.lr": 0.001, "train.epochs": 90}
            | {"train.batch_size": 256, "train.crop": "centre"}
            | drops(1 / 3, 2 / 3),
            [_OWN_ALIGNMENT, "The weight decay is torch's usual 0.01, and the weights are timm's."],
            faces="aligned",
        ),
        on_a_laptop("timm", "dual", _MOBILENET),
    ),
    on_scut(0.9276, 0.1964, 0.2585, "five folds, as quoted by others"),
)

_ONE_MEMBER = (
    "This is one member of the ensemble, so the ensemble's figure is not shown. Which networks and "
    "losses the published ensemble joins is unconfirmed."
)

CNN_ER = Method(
    "Bougourzi, Dornaika and Taleb-Ahmed, Knowledge-Based Systems 2022, "
    "doi:10.1016/j.knosys.2022.108246",
    by_preset(
        fine_tuned(
            "resnext",
            "robust",
            {**_RESNEXT50, "jitter.degrees": 5, "jitter.strength": 0}
            | {"train.lr": 1e-4, "train.weight_decay": 0, "train.epochs": 30}
            | {"train.batch_size": 15}
            | drops(2 / 3)
            | _WHOLE_IMAGE,
            [
                _ONE_MEMBER,
                _OWN_ALIGNMENT,
                _LAST_EPOCH,
                "Pixels are normalised as for ImageNet, and Adam is not reset in each epoch.",
            ],
            augmenter="jitter",
            faces="aligned",
        ),
        on_a_laptop("resnet18", "robust", _RESNET18, [_instead_of("ResNeXt-50"), _ONE_MEMBER]),
    ),
)

_ONLY_THE_COMPARATOR = (
    "This is only the comparator that the two methods share, so neither's figure is shown. It has "
    "neither LMOL's language model nor UOL's Gaussian embeddings, whose details are unconfirmed.",
    "The comparator's layers are our own, and its constants come from a rebuild of LMOL.",
)

ORDER_LEARNING = Method(
    "UOL (Liang et al., arXiv:2409.00603) and LMOL (Liu, Liang and Lin, ICASSP 2025)",
    by_preset(
        fine_tuned(
            "timm",
            "comparator",
            {"backbone.model": "vgg16.tv_in1k", "train.crop": "centre"}
            | {"train.lr": 1e-4, "train.weight_decay": 0, "train.epochs": 100},
            [*_ONLY_THE_COMPARATOR, "The training is UOL's, as others quote it, but decays to 0."],
        ),
        on_a_laptop(
            "resnet18", "comparator", _RESNET18, [_instead_of("VGG16"), *_ONLY_THE_COMPARATOR]
        ),
    ),
)
