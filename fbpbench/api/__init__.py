"""All that a plugin imports: the contracts of datasets, augmenters, backbones and heads.

A plugin is a frozen dataclass whose fields are its options. It keeps no state between calls, so
nothing learnt on one split can reach another. Importing this package does not import torch.
"""

from fbpbench.api.augmenters import Augmenter, Plan
from fbpbench.api.backbones import Backbone, Encoder, Preprocess
from fbpbench.api.commands import MODEL_FILE, OpenWorkshop, Workshop, require_fit, saved_settings
from fbpbench.api.datasets import (
    Data,
    Dataset,
    Files,
    Finder,
    Part,
    Problem,
    Ratings,
    Reading,
    Row,
    Sample,
    Scale,
    Table,
    TableFormat,
)
from fbpbench.api.heads import Fit, FittedHead, Head, InnerSplit, Labels, TrainableHead
from fbpbench.api.plugin import (
    API_VERSION,
    Entry,
    Extra,
    Plugin,
    Preset,
    Presets,
    Task,
    Tune,
    UserError,
    hookimpl,
    option,
)
from fbpbench.api.scaling import feature_scaling, standardise
from fbpbench.api.training import (
    Context,
    Draw,
    Drawn,
    ImageFile,
    Interpolation,
    Job,
    Notes,
    Pixels,
    Trainer,
)

__all__ = [
    "API_VERSION",
    "MODEL_FILE",
    "Augmenter",
    "Backbone",
    "Context",
    "Data",
    "Dataset",
    "Draw",
    "Drawn",
    "Encoder",
    "Entry",
    "Extra",
    "Files",
    "Finder",
    "Fit",
    "FittedHead",
    "Head",
    "ImageFile",
    "InnerSplit",
    "Interpolation",
    "Job",
    "Labels",
    "Notes",
    "OpenWorkshop",
    "Part",
    "Pixels",
    "Plan",
    "Plugin",
    "Preprocess",
    "Preset",
    "Presets",
    "Problem",
    "Ratings",
    "Reading",
    "Row",
    "Sample",
    "Scale",
    "Table",
    "TableFormat",
    "Task",
    "TrainableHead",
    "Trainer",
    "Tune",
    "UserError",
    "Workshop",
    "feature_scaling",
    "hookimpl",
    "option",
    "require_fit",
    "saved_settings",
    "standardise",
]
