"""Finds plugins through entry points, and imports one only when it is used."""

from dataclasses import dataclass
from importlib import metadata
from pkgutil import resolve_name
from typing import Any

import pluggy

from fbpbench import hookspecs
from fbpbench.api import Entry, UserError
from fbpbench.names import some, unknown

KINDS = ("dataset", "backbone", "augmenter", "head", "command")


@dataclass(frozen=True)
class Offer:
    kind: str
    entry: Entry
    package: str
    version: str

    def load(self) -> Any:
        try:
            return resolve_name(self.entry.target)
        except Exception as error:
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
    offers: tuple[Offer, ...]
    failures: tuple[Failure, ...]

    def names(self, kind: str) -> list[str]:
        return sorted({offer.entry.name for offer in self.offers if offer.kind == kind})

    def find(self, kind: str, name: str) -> Offer:
        found = [o for o in self.offers if (o.kind, o.entry.name) == (kind, name)]
        if not found:
            failed = some(f"{f.package} failed to load: {f.cause}" for f in self.failures)
            raise unknown(kind, name, self.names(kind), failed)
        if len(found) > 1:
            packages = " and ".join(offer.package for offer in found)
            raise UserError(f"The {kind} {name!r} is offered by {packages}. Uninstall one.")
        return found[0]


def discover() -> Registry:
    offers = [Offer("augmenter", _NO_AUGMENTER, "fbpbench", metadata.version("fbpbench"))]
    failures = []
    for point in metadata.entry_points(group="fbpbench"):
        assert point.dist is not None
        try:
            offers += _offers(point.load(), point.dist.name, point.dist.version)
        except Exception as error:  # one broken package must not stop the others
            failures.append(Failure(point.dist.name, f"{type(error).__name__}: {error}"))
    return Registry(tuple(offers), tuple(failures))


_NO_AUGMENTER = Entry("none", "Adds nothing", "fbpbench.augmentation:NoAugmenter")


def _offers(module: object, package: str, version: str) -> list[Offer]:
    hooks = pluggy.PluginManager("fbpbench")
    hooks.add_hookspecs(hookspecs)
    hooks.register(module)
    hooks.check_pending()  # a misspelt hook is an error, not a plugin that never appears
    offers = []
    for kind in KINDS:
        for entries in getattr(hooks.hook, f"fbpbench_{kind}s")():
            if not all(isinstance(entry, Entry) for entry in entries):
                raise TypeError(f"fbpbench_{kind}s must return a list of fbpbench.api.Entry")
            offers += [Offer(kind, entry, package, version) for entry in entries]
    return offers
