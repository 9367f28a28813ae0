"""Diff-FBP: a Diffusion Transformer, pre-trained on faces by denoising."""

from fbpbench.api import Entry, hookimpl


@hookimpl
def fbpbench_backbones() -> list[Entry]:
    summary = "Diff-FBP's Diffusion Transformer, pre-trained by denoising"
    return [Entry("dit", summary, f"{__name__}.backbone:Dit")]
