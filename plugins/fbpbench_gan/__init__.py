"""FBP-GAN: augmentation with a conditional StyleGAN2-ADA."""

from fbpbench.api import Entry, hookimpl


@hookimpl
def fbpbench_augmenters() -> list[Entry]:
    module = f"{__name__}.augmenters"
    return [
        Entry("gan", "StyleGAN2-ADA faces in proportion to a class distribution", f"{module}:Gan"),
        Entry("omega", "StyleGAN2-ADA faces for the two outer classes", f"{module}:Omega"),
    ]


@hookimpl
def fbpbench_commands() -> list[Entry]:
    summary = "Train a StyleGAN2-ADA, sample from one, or reconstruct faces."
    return [Entry("gan", summary, f"{__name__}.commands:gan")]
