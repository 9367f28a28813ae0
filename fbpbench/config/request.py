"""What the user asked for, before any plugin is loaded."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, cast, get_args
from unicodedata import category

from fbpbench import api
from fbpbench.api import UserError
from fbpbench.api.datasets import PROTOCOLS
from fbpbench.config import options
from fbpbench.config.registry import PLUGIN_KINDS
from fbpbench.errors import unknown

MAX_SEEDS = 1000

Settings = Mapping[str, Any] | Iterable[str]
"""As `{"head.hidden": 64}`, or as `["head.hidden=64"]`."""
PathArgument = str | PathLike[str]


class Default(str):
    """The value of an option that the user left out, and that a method may therefore replace."""


_DIT, _NONE, _MLP = Default("dit"), Default("none"), Default("mlp")
_REGRESSION, _FROZEN = cast(api.Task, Default("regression")), cast(api.Tune, Default("frozen"))


@dataclass(frozen=True)
class Request:
    """The options of `fbpbench run`, under the same names. A plugin is a name or an object."""

    dataset: Any = "demo"
    data_dir: PathArgument | None = None
    method: str | None = None
    backbone: Any = _DIT
    augmenter: Any = _NONE
    head: Any = _MLP
    task: api.Task = _REGRESSION
    protocol: str | None = None
    split_file: PathArgument | None = None
    tune: api.Tune = _FROZEN
    faces: api.Faces | None = None
    seeds: int | None = None
    train_fraction: float = 1.0
    preset: api.Preset | None = None
    set: Settings = ()
    name: str | None = None
    device: str = "auto"
    out: PathArgument = "results"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Request":
        for key, value in given.items():
            if key not in cls.__dataclass_fields__:
                raise unknown("option", key, cls.__dataclass_fields__)
            optional = value is None and getattr(cls, key) is None
            is_text = key not in ("seeds", "train_fraction", "set", *PLUGIN_KINDS)
            if is_text and not (optional or isinstance(value, str | PathLike)):
                raise UserError(f"{key} must be text, not {value!r}.")
        return cls(**given)

    def __post_init__(self) -> None:
        for what, value, valid in (
            ("task", self.task, get_args(api.Task)),
            ("tune", self.tune, get_args(api.Tune)),
            ("value for --faces,", self.faces, get_args(api.Faces)),
            ("preset", self.preset, get_args(api.Preset)),
            ("protocol", self.protocol, PROTOCOLS),
        ):
            if value is not None and value not in valid:
                raise unknown(what, value, valid)
        if self.split_file is not None and self.protocol:
            raise UserError("--split-file is a protocol of its own, so leave out --protocol.")
        if self.seeds is not None and not (type(self.seeds) is int and 0 < self.seeds <= MAX_SEEDS):
            raise UserError(
                f"--seeds is how many seeds to run, from 1 to {MAX_SEEDS:,}, not {self.seeds!r}."
            )
        share = self.train_fraction
        if isinstance(share, bool) or not (isinstance(share, int | float) and 0 < share <= 1):
            raise UserError(f"--train-fraction is a number above 0 and at most 1, not {share!r}.")
        check_name(self.name)

    @property
    def wanted(self) -> frozenset[api.Extra]:
        """The labels that the task and the split need beside the scores."""
        by_class = self.task == "classification" or self.chosen_protocol == "8:2"
        return frozenset(["classes"] if by_class else [])

    @property
    def chosen_protocol(self) -> str:
        return "split-file" if self.split_file is not None else self.protocol or "5fold"

    def chosen_preset(self, dataset: str) -> api.Preset:
        """`dataset` is the dataset's name."""
        return self.preset or ("demo" if dataset == "demo" else "small")


def check_name(name: str | None) -> None:
    # Spaces of any width are text. Line breaks are not, nor are bytes that were not UTF-8.
    if any(category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in str(name)):
        raise UserError(f"--name must be one line of UTF-8 text, not {name!r}.")


def by_kind(settings: Settings, names: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Sorts settings by what they begin with: a kind of plugin, `train`, or one of the `names` of
    the backbones and augmenters."""
    if not isinstance(settings, Mapping):
        texts = [settings] if isinstance(settings, str) else list(settings)
        for text in (text for text in texts if "=" not in text):
            raise UserError(f"--set takes KIND.OPTION=VALUE, such as head.hidden=64, not {text!r}.")
        settings = {key.strip(): value for key, _, value in (t.partition("=") for t in texts)}
    given: dict[str, dict[str, Any]] = {kind: {} for kind in (*PLUGIN_KINDS, "train", *names)}
    for key, value in settings.items():
        kind, _, name = key.partition(".")
        if kind not in given or not name:
            raise unknown("kind in --set", kind, given, " Write KIND.OPTION=VALUE.")
        given[kind][name.replace("-", "_")] = value
    return given


def of_one_kind(kind: str, settings: Settings) -> dict[str, Any]:
    given = by_kind(settings)
    for other in (other for other in given if given[other] and other != kind):
        raise UserError(f"This command takes {kind} options only, not {other} options.")
    return given[kind]


def path_of(given: PathArgument | None) -> Path | None:
    return None if given is None else options.located(Path(given))
