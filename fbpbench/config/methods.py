"""`--method`: a named recipe supplies the options that the user leaves out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fbpbench import api
from fbpbench.api import UserError
from fbpbench.config.plugins import FoundPlugin
from fbpbench.config.registry import Registry
from fbpbench.config.request import Default, Request, by_kind
from fbpbench.joins import joined_names

_PLUGINS = ("backbone", "augmenter", "head")


@dataclass(frozen=True)
class ChosenMethod:
    name: str
    method: api.Method
    recipe: api.Recipe
    versions: Mapping[str, str]

    def fill(self, request: Request) -> Request:
        left_out = (key for key, value in vars(request).items() if isinstance(value, Default))
        values = {key: getattr(self.recipe, key) for key in left_out}
        if request.split_file is None:
            values["protocol"] = request.protocol or self.recipe.protocol
        return replace(request, **values)

    def options(self, found: FoundPlugin) -> dict[str, Any]:
        """The recipe's options for a plugin. It has none for one that the user put in."""
        kind, name = found.kind, found.called
        if kind == "dataset":
            return self._settings["dataset"]
        names = self._names(kind)
        if (found.label, found.name) not in self._members(kind):
            return {}
        shared = self._settings[kind] if kind == "backbone" or name == names[0] else {}
        return shared | ({} if kind == "head" else self._settings[name])

    def train_options(self, tune: api.Tune) -> dict[str, Any]:
        """Those of a network that is trained whole do not suit a frozen one, nor the reverse."""
        return self._settings["train"] if tune == self.recipe.tune else {}

    def replaced(
        self, names: Mapping[str, str], tune: api.Tune, faces: api.Faces | None
    ) -> list[str]:
        """The departures beyond single options. `names` has the run's plugins by kind, and `faces`
        is None for a dataset that cannot be aligned."""
        found = [
            f"{kind}.name" for kind in _PLUGINS if joined_names(names[kind]) != self._members(kind)
        ]
        if tune != self.recipe.tune:
            found.append("tune")
        if faces not in (None, self.recipe.faces):
            found.append("faces")
        return found

    def _names(self, kind: str) -> list[str]:
        return [label or name for label, name in self._members(kind)]

    def _members(self, kind: str) -> list[tuple[str, str]]:
        return joined_names(getattr(self.recipe, kind))

    @property
    def _settings(self) -> dict[str, dict[str, Any]]:
        return by_kind(self.recipe.set, [*self._names("backbone"), *self._names("augmenter")])


def find_method(name: str, registry: Registry) -> api.Method:
    offer = registry.find("method", name)
    method = offer.load()
    if not isinstance(method, api.Method):
        raise UserError(f"The method {name!r} from {offer.package} must be an api.Method.")
    return method


def choose_method(name: str | None, preset: api.Preset, registry: Registry) -> ChosenMethod | None:
    if name is None:
        return None
    method, offer = find_method(name, registry), registry.find("method", name)
    if preset not in method.recipes:
        raise UserError(
            f"The method {name!r} has no recipe for the preset {preset}. "
            f"Give --preset {' or '.join(method.recipes)}."
        )
    return ChosenMethod(name, method, method.recipes[preset], {offer.package: offer.version})
