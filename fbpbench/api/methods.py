"""A named method: which plugins to run with which options, and what its paper reported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fbpbench.api.plugin import Faces, Preset, Task, Tune


@dataclass(frozen=True)
class Recipe:
    """Options of `fbpbench run`, under the same names. The user's own options replace them."""

    backbone: str
    head: str
    augmenter: str = "none"
    tune: Tune = "frozen"
    faces: Faces = "whole"
    """A checkpoint's own framing replaces it."""
    task: Task = "regression"
    protocol: str | None = None
    set: Mapping[str, Any] = field(default_factory=dict)
    """As `{"train.epochs": 20}`."""
    departures: Sequence[str] = ()
    """A sentence for each way in which this recipe is not the paper's, or may not be."""


@dataclass(frozen=True)
class Published:
    """What a paper reported on one dataset."""

    dataset: str
    metrics: Mapping[str, float]
    """By the harness's names, such as `pcc`. An accuracy is a fraction."""
    setting: str
    """How they were measured, such as "the official five folds"."""


@dataclass(frozen=True)
class Method:
    citation: str
    recipes: Mapping[Preset, Recipe]
    published: Sequence[Published] = ()
