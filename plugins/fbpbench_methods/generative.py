"""Diff-FBP and FBP-GAN. The presets of their plugins hold most of their options."""

from dataclasses import replace

from fbpbench.api import Method, Published, Recipe
from fbpbench_methods.networks import Settings

_DIT_HEAD = (
    "The head has dropout and weight decay, reads standardised features, averages its weights, and "
    "stops on validation. The paper names none of these."
)
_DIT_GAPS = (
    "The paper gives no size of DiT and no length of training, so ViT-Base's size and 200,000 "
    "steps are our own.",
    "The features are the mean of the last block's tokens, since a DiT has no class token.",
    "The paper pre-trains on FFHQ, which backbone.corpus must name.",
    _DIT_HEAD,
)
_SMALL_DIT = "A small DiT is pre-trained on each split's own training faces, not on FFHQ."
_DENOISING = (
    "It denoises the principal components of patches, in small windows, with Muon and only the "
    "least noisy timesteps."
)

DIFF_FBP = Method(
    "Generative Pre-training for Subjective Tasks: A Diffusion Transformer-Based Framework for "
    "Facial Beauty Prediction",
    {
        "paper": Recipe("dit", "mlp", departures=_DIT_GAPS),
        "small": Recipe(
            "dit", "mlp", faces="aligned", departures=[_SMALL_DIT, _DENOISING, _DIT_HEAD]
        ),
        "demo": Recipe("dit", "mlp", departures=[_SMALL_DIT]),
    },
    [Published("scut-fbp5500", {"pcc": 0.922, "mae": 0.211}, "five folds")],
)

_LONG_DIT = {
    **{"variant": "XXS", "size": 96, "scales": (0.667, 1), "block": (4, 5, 6)},
    **{"corpus": None, "datasets": ("mebeauty", "omi"), "steps": 9000, "lr": 2e-3},
}
_LONG = Recipe(
    "dit",
    "blend",
    faces="aligned",
    set={f"backbone.{name}": value for name, value in _LONG_DIT.items()},
    departures=(
        "A small DiT is pre-trained on the faces of MEBeauty and OMI, not on FFHQ.",
        _DENOISING,
        "The features are a grid of values from inside the last blocks, at both scales.",
        "The head is blend, which learns from the spread of the votes, not an MLP.",
    ),
)
DIFF_FBP_LONG = replace(DIFF_FBP, recipes={**DIFF_FBP.recipes, "small": _LONG})

_GAN_GAPS = (
    "The paper does not say how it pruned its GAN. Ours has about the same number of parameters.",
    "The classifier's momentum, weight decay and cosine schedule are our own.",
)
_SMALL_GAN = (
    "The GAN is small, and is not trained by the paper's recipe.",
    "Its samples stand in for reconstructions of LSAFBD's faces.",
    "The classifier reads aligned faces of 112 px, and trains for 5 epochs of AdamW.",
)
_SMALL_CLASSIFIER = {
    # Images are cropped from 128 px. The GAN draws as many, so that its faces are not enlarged.
    **{"backbone.size": 112, "augmenter.size": 128},
    **{"train.epochs": 5, "train.lr": 7e-4, "train.backbone_lr": 7e-4, "train.warmup": 0.3},
    **{"train.patience": None, "train.scale_inputs": False},
}
_LSAFBD_TRAINING_COUNTS = (758, 918, 3077, 2174, 1066)  # 80% of its published classes


def _fbp_gan(
    backbone: str, augmenter: str, paper: Settings, small: Settings, *published: Published
) -> Method:
    common = Recipe(backbone, "mlp", augmenter, task="classification", protocol="8:2")
    whole = replace(common, head="linear", tune="full")
    return Method(
        "Facial Beauty Prediction Using a Generative Adversarial Network for Dataset Augmentation",
        {
            "paper": replace(
                whole, set={"augmenter.auxiliary": "lsafbd", **paper}, departures=_GAN_GAPS
            ),
            "small": replace(
                whole, faces="aligned", set={**_SMALL_CLASSIFIER, **small}, departures=_SMALL_GAN
            ),
            "demo": replace(common, set=small, departures=["It only shows that the method runs."]),
        },
        published,
    )


def _reported(accuracy: float, f1: float, dataset: str = "scut-fbp5500") -> Published:
    setting = "the authors' own 8:2 split, where accuracy is their Evaluate ACC"
    return Published(dataset, {"accuracy": accuracy, "macro_f1_pr": f1}, setting)


GAN_MA = _fbp_gan(
    "mobilevit",
    "gan",
    {"augmenter.ratio": 0.2, "augmenter.distribution": "auxiliary"},
    {"augmenter.ratio": 0.2, "augmenter.distribution": _LSAFBD_TRAINING_COUNTS},
    _reported(0.7696, 0.5078),
)
_HALF = {"augmenter.ratio": 0.5}
GAN_MB = _fbp_gan("mobilevit", "gan", _HALF, _HALF, _reported(0.7732, 0.5042))
GAN_MO = _fbp_gan("mobilevit", "omega", {}, {}, _reported(0.7769, 0.4907))
GAN_RO = _fbp_gan(
    "resnext", "omega", {}, {}, _reported(0.7705, 0.5156), _reported(0.7238, 0.5734, "mebeauty")
)
