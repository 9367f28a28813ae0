"""The named methods. Their modules hold only options and words, so they import no torch."""

from fbpbench.api import Entry, hookimpl

_METHODS = {
    "clip-all": ("The best recipe: eight views of CLIP and SigLIP 2", "frozen:CLIP_ALL"),
    "clip-views": ("Four cheap views of frozen CLIP, with blend", "frozen:CLIP_VIEWS"),
    "clip-siglip": ("Frozen CLIP and SigLIP 2, with blend", "frozen:CLIP_SIGLIP"),
    "clip-large": ("The best on MEBeauty: it adds CLIP ViT-L/14, with kernel", "frozen:CLIP_LARGE"),
    "clip-fast": ("For a first look: frozen CLIP ViT-B/32, with blend", "frozen:CLIP_FAST"),
    "diff-fbp": ("A frozen DiT, pre-trained on faces, and an MLP", "generative:DIFF_FBP"),
    "diff-fbp-long": ("A DiT pre-trained for longer, with blend", "generative:DIFF_FBP_LONG"),
    "fbp-gan-ma": ("MobileViT, with GAN images in the auxiliary set's shares", "generative:GAN_MA"),
    "fbp-gan-mb": ("MobileViT, with GAN images in the dataset's own shares", "generative:GAN_MB"),
    "fbp-gan-mo": ("MobileViT, with GAN images of the two outer classes", "generative:GAN_MO"),
    "fbp-gan-ro": ("ResNeXt-50, with GAN images of the two outer classes", "generative:GAN_RO"),
    "scut-alexnet": ("SCUT-FBP5500's AlexNet baseline", "networks:ALEXNET"),
    "scut-resnet18": ("SCUT-FBP5500's ResNet-18 baseline", "networks:RESNET18"),
    "scut-resnext50": ("SCUT-FBP5500's ResNeXt-50 baseline", "networks:RESNEXT50"),
    "scut-geometric": ("Ratios of landmarks, and kernel ridge", "networks:GEOMETRIC"),
    "scut-geometric-svr": ("Ratios of landmarks, and SVR", "networks:GEOMETRIC_SVR"),
    "comboloss": ("SE-ResNeXt-50 with three losses", "networks:COMBOLOSS"),
    "r3cnn": ("ResNeXt-50 that also learns to rank pairs", "networks:R3CNN"),
    "aanet": ("Convolutions that adapt to sex and ethnicity", "networks:AANET"),
    "fan-ldl": ("ResNet-50 that learns rating histograms", "networks:FAN_LDL"),
    "2d-fap": ("MobileNetV2 that learns two distributions", "networks:FAP_2D"),
    "cnn-er": ("One member of CNN-ER: ResNeXt-50 with a robust loss", "networks:CNN_ER"),
    "order-learning": ("A pairwise comparator, after UOL and LMOL", "networks:ORDER_LEARNING"),
}


@hookimpl
def fbpbench_methods() -> list[Entry]:
    return [Entry(name, text, f"{__name__}.{at}") for name, (text, at) in _METHODS.items()]
