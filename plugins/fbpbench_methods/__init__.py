"""The named methods, and the heads and backbones that only the published ones need."""

from fbpbench.api import Entry, hookimpl

_HEADS = {
    "squared": ("Half the squared error: the control for the other losses", "pointwise:Squared"),
    "robust": ("CNN-ER's smooth L1, Huber or Tukey loss", "pointwise:Robust"),
    "combo": ("ComboLoss: L1, an expectation and a weighted cross-entropy", "combo:Combo"),
    "rank": ("R3CNN's loss: squared error and a ranking of pairs", "rank:Rank"),
    "histogram": ("Fan et al.'s squared distance between histograms", "histograms:Histogram"),
    "dual": ("2D-FAP's loss on two distributions and the score", "histograms:Dual"),
    "comparator": ("Compares a face with references, after UOL and LMOL", "comparator:Comparator"),
}
_METHODS = {
    "clip-siglip": ("The best recipe: frozen CLIP and SigLIP 2, with blend", "frozen:CLIP_SIGLIP"),
    "clip-large": ("The best on MEBeauty: it adds CLIP ViT-L/14, with kernel", "frozen:CLIP_LARGE"),
    "clip-fast": ("For a first look: frozen CLIP ViT-B/32, with blend", "frozen:CLIP_FAST"),
    "diff-fbp": ("A frozen DiT, pre-trained on faces, and an MLP", "generative:DIFF_FBP"),
    "fbp-gan-ma": ("MobileViT, with GAN images in the auxiliary set's shares", "generative:GAN_MA"),
    "fbp-gan-mb": ("MobileViT, with GAN images in the dataset's own shares", "generative:GAN_MB"),
    "fbp-gan-mo": ("MobileViT, with GAN images of the two outer classes", "generative:GAN_MO"),
    "fbp-gan-ro": ("ResNeXt-50, with GAN images of the two outer classes", "generative:GAN_RO"),
    "scut-alexnet": ("SCUT-FBP5500's AlexNet baseline", "baselines:ALEXNET"),
    "scut-resnet18": ("SCUT-FBP5500's ResNet-18 baseline", "baselines:RESNET18"),
    "scut-resnext50": ("SCUT-FBP5500's ResNeXt-50 baseline", "baselines:RESNEXT50"),
    "scut-geometric": ("Ratios of landmarks, and kernel ridge", "baselines:GEOMETRIC"),
    "scut-geometric-svr": ("Ratios of landmarks, and SVR", "baselines:GEOMETRIC_SVR"),
    "comboloss": ("SE-ResNeXt-50 with three losses", "networks:COMBOLOSS"),
    "r3cnn": ("ResNeXt-50 that also learns to rank pairs", "networks:R3CNN"),
    "aanet": ("Convolutions that adapt to sex and ethnicity", "networks:AANET"),
    "fan-ldl": ("ResNet-50 that learns rating histograms", "networks:FAN_LDL"),
    "2d-fap": ("MobileNetV2 that learns two distributions", "networks:FAP_2D"),
    "cnn-er": ("One member of CNN-ER: ResNeXt-50 with a robust loss", "networks:CNN_ER"),
    "order-learning": ("A pairwise comparator, after UOL and LMOL", "networks:ORDER_LEARNING"),
}


@hookimpl
def fbpbench_backbones() -> list[Entry]:
    return [
        Entry("geometry", "18 ratios of SCUT-FBP5500's landmarks", f"{__name__}.geometry:Geometry"),
        Entry("adaptive", "AaNet's attribute-aware convolutions", f"{__name__}.adaptive:Adaptive"),
    ]


@hookimpl
def fbpbench_heads() -> list[Entry]:
    return [Entry(name, text, f"{__name__}.heads.{at}") for name, (text, at) in _HEADS.items()]


@hookimpl
def fbpbench_methods() -> list[Entry]:
    return [Entry(name, text, f"{__name__}.recipes.{at}") for name, (text, at) in _METHODS.items()]
