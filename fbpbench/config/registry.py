"""Finds plugins through entry points, and imports one only when it is used."""

import os
import re
from dataclasses import dataclass
from importlib import metadata
from pkgutil import resolve_name
from typing import Any

import pluggy

from fbpbench.api import API_VERSION, Entry, UserError, hookspecs
from fbpbench.errors import indented_list, unknown
from fbpbench.imports import importing

PLUGIN_KINDS = ("dataset", "backbone", "augmenter", "head")
KINDS = (*PLUGIN_KINDS, "method", "command")


@dataclass(frozen=True)
class InstalledPlugin:
    kind: str
    entry: Entry
    package: str
    version: str

    def load(self) -> Any:
        try:
            with importing():
                return resolve_name(self.entry.target)
        except (Exception, SystemExit) as error:
            raise UserError(
                f"The {self.kind} {self.entry.name!r} from {self.package} failed to import: "
                f"{type(error).__name__}: {error}"
            ) from error


@dataclass(frozen=True)
class Failure:
    package: str
    cause: str


@dataclass(frozen=True)
class Registry:
    offers: tuple[InstalledPlugin, ...]
    failures: tuple[Failure, ...]
    disabled: tuple[str, ...]

    def names(self, kind: str) -> list[str]:
        return sorted({offer.entry.name for offer in self.offers if offer.kind == kind})

    def find(self, kind: str, name: str) -> InstalledPlugin:
        found = [o for o in self.offers if (o.kind, o.entry.name) == (kind, name)]
        if not found:
            raise unknown(kind, name, self.names(kind), self._absences())
        if len(found) > 1:
            raise UserError(self.clash(kind, name))
        return found[0]

    def named(self, name: str) -> list[InstalledPlugin]:
        """The plugins of that name, one of each kind at most."""
        names = {kind: self.names(kind) for kind in (*PLUGIN_KINDS, "method")}
        if found := [self.find(kind, name) for kind in names if name in names[kind]]:
            return found
        raise unknown(
            "plugin", name, {n for each in names.values() for n in each}, self._absences()
        )

    def clash(self, kind: str, name: str) -> str:
        rivals = sorted(o.package for o in self.offers if (o.kind, o.entry.name) == (kind, name))
        return (
            f"The {kind} {name!r} is offered by {' and '.join(rivals)}. Uninstall one, or switch "
            f"it off with FBPBENCH_DISABLE={rivals[-1]}."
        )

    def _absences(self) -> str:
        failed = [f"{failure.package} failed to load: {failure.cause}" for failure in self.failures]
        return indented_list(
            [*failed, *(f"{name} is switched off by FBPBENCH_DISABLE" for name in self.disabled)]
        )


def discover() -> Registry:
    offers = [InstalledPlugin("augmenter", _NO_AUGMENTER, "fbpbench", metadata.version("fbpbench"))]
    failures, disabled = [], set()
    off = {_plain(name) for name in re.split(r"[,\s]+", os.environ.get("FBPBENCH_DISABLE", ""))}
    for point in metadata.entry_points(group="fbpbench"):
        assert point.dist is not None
        if named := [name for name in (point.dist.name, point.module) if _plain(name) in off]:
            disabled.add(named[0])
            continue
        try:
            offers += _offers(point.load(), point.dist.name, point.dist.version)
        except (Exception, SystemExit) as error:  # one broken package must not stop the others
            failures.append(Failure(point.dist.name, f"{type(error).__name__}: {error}"))
    return Registry(tuple(offers), tuple(failures), tuple(sorted(disabled)))


def _plain(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


_NO_AUGMENTER = Entry("none", "Adds nothing", "fbpbench.training.samples.augment:NoAugmenter")


def _offers(module: object, package: str, version: str) -> list[InstalledPlugin]:
    hooks = pluggy.PluginManager("fbpbench")
    hooks.add_hookspecs(hookspecs)
    hooks.register(module)
    hooks.check_pending()  # a misspelt hook is an error, not a plugin that never appears
    offers = []
    for kind in KINDS:
        for entries in getattr(hooks.hook, f"fbpbench_{kind}s")():
            if not all(isinstance(entry, Entry) for entry in entries):
                raise TypeError(f"fbpbench_{kind}s must return a list of fbpbench.api.Entry")
            for entry in entries:
                if entry.api != API_VERSION:
                    raise ValueError(
                        f"it is written for API {entry.api}, and this is API {API_VERSION}"
                    )
                if "+" in entry.name or not entry.name.strip():
                    raise ValueError(f"{entry.name!r} cannot be a plugin's name")
            offers += [InstalledPlugin(kind, entry, package, version) for entry in entries]
    return offers
