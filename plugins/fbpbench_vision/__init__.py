"""Backbones from timm and open_clip, those that read thumbnails or annotations, and augmenters."""

from fbpbench.api import Entry, hookimpl

_TIMM, _CLIP = f"{__name__}.timm_models", f"{__name__}.clip"


@hookimpl
def fbpbench_backbones() -> list[Entry]:
    return [
        Entry("vit", "ViT-B/16 from ImageNet", f"{_TIMM}:Vit"),
        Entry("resnext", "ResNeXt-50 from ImageNet", f"{_TIMM}:ResNeXt"),
        Entry("mobilevit", "MobileViT-S from ImageNet", f"{_TIMM}:MobileVit"),
        Entry("resnet18", "ResNet-18 from ImageNet", f"{_TIMM}:ResNet18"),
        Entry("alexnet", "AlexNet from ImageNet", f"{__name__}.alexnet:AlexNet"),
        Entry("dinov2", "DINOv2 ViT-S/14", f"{_TIMM}:DinoV2"),
        Entry("timm", "Any timm model, named by backbone.model", f"{_TIMM}:Timm"),
        Entry("clip", "OpenAI CLIP ViT-B/32", f"{_CLIP}:Clip"),
        Entry("open-clip", "Any open_clip model, named by backbone.model", f"{_CLIP}:OpenClip"),
        Entry("pixels", "A thumbnail: the floor for learnt features", f"{__name__}.pixels:Pixels"),
        Entry("geometry", "18 ratios of SCUT-FBP5500's landmarks", f"{__name__}.geometry:Geometry"),
        Entry("adaptive", "AaNet's attribute-aware convolutions", f"{__name__}.adaptive:Adaptive"),
    ]


@hookimpl
def fbpbench_augmenters() -> list[Entry]:
    home = f"{__name__}.transforms"
    return [
        Entry("mixup", "Blends the images of a batch, and their labels", f"{home}:Mixup"),
        Entry("randaugment", "Random changes of shape and colour", f"{home}:RandAugment"),
        Entry("jitter", "Small changes of colour and rotation", f"{home}:Jitter"),
    ]
