"""Diff-FBP: a Diffusion Transformer, pre-trained on faces by denoising."""

from fbpbench.api import Entry, hookimpl


@hookimpl
def fbpbench_backbones() -> list[Entry]:
    summary = "Diff-FBP's Diffusion Transformer, pre-trained by denoising"
    return [Entry("dit", summary, f"{__name__}.backbone:Dit")]


@hookimpl
def fbpbench_commands() -> list[Entry]:
    summary = "Pre-train a Diffusion Transformer, or sample from one."
    return [Entry("dit", summary, f"{__name__}.commands:dit")]
