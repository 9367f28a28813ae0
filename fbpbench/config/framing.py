"""Decides whether a run sees whole images, aligned faces, or both."""

from collections.abc import Sequence

from fbpbench import progress
from fbpbench.api import Augmenter, Backbone, Dataset, Faces, Recipe, UserError, saved_faces
from fbpbench.config.request import Request


def choose_faces(
    request: Request,
    recipe: Recipe | None,
    dataset: Dataset,
    backbones: Sequence[Backbone],
    augmenter: Augmenter,
) -> Faces:
    """The user's choice comes first, then a checkpoint's, a recipe's, and the backbones' own."""
    if not dataset.has_faces:
        if request.faces not in (None, "whole"):
            progress.note("This dataset has no real faces to align, so its images stay whole.")
        return "whole"
    generator = augmenter.saved_weights()
    checkpoints = [path for backbone in backbones if (path := backbone.saved_weights())]
    recorded = {path: saved_faces(path) for path in (generator, *checkpoints) if path}
    usual = recipe.faces if recipe else _usual(backbones)
    faces = request.faces or next(iter(recorded.values()), usual)
    only = next((b.framing for b in backbones if b.framing not in ("both", faces)), None)
    if only and faces != "both":
        raise UserError(f"A backbone has framing={only}, which needs --faces both or {only}.")
    if faces == "both" and request.tune == "full":
        raise UserError(
            "--faces both joins a frozen backbone's features of the two views. With --tune full, "
            "give --faces whole or --faces aligned."
        )
    if generator and (recorded[generator] == "aligned") != (faces == "aligned"):
        raise UserError(
            f"{generator} was trained with --faces {recorded[generator]}, so its images would "
            f"not look like this run's. Leave out --faces, or train it for --faces {faces}."
        )
    for path in (path for path in checkpoints if recorded[path] != faces):
        progress.note(f"{path} was trained with --faces {recorded[path]}, not {faces}.")
    return faces


def _usual(backbones: Sequence[Backbone]) -> Faces:
    """Joined backbones that disagree get whole images, unless one has a `framing`."""
    if (own := {backbone.framing for backbone in backbones}) != {"both"}:
        return own.pop() if len(own) == 1 else "both"
    usual = {backbone.usual_faces for backbone in backbones}
    return usual.pop() if len(usual) == 1 else "whole"
