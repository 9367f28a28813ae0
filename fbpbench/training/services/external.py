"""Corpora and auxiliary datasets: the images that plugins train on beside the evaluated dataset."""

from dataclasses import dataclass, field
from pathlib import Path

from fbpbench.config.plugins import choose_one
from fbpbench.data.external import Auxiliary, Corpus, read_auxiliary, read_corpus
from fbpbench.data.images.guard import Guard
from fbpbench.storage.cache import Cache


@dataclass(frozen=True)
class ExternalData:
    """Reads each source once, and removes the guarded images from it."""

    cache: Cache
    guard: Guard = field(default_factory=Guard)
    """It knows the evaluated dataset's images."""
    skip_bad: bool = False
    corpora: dict[Path, Corpus] = field(default_factory=dict)
    auxiliaries: dict[tuple[str, Path | None], Auxiliary] = field(default_factory=dict)

    def corpus(self, path: Path) -> Corpus:
        if path not in self.corpora:
            self.corpora[path] = read_corpus(path, self.guard, self.cache)
        return self.corpora[path]

    def auxiliary(self, name: str, path: Path | None) -> Auxiliary:
        if (name, path) not in self.auxiliaries:
            dataset = choose_one("dataset", name, "small", {}).plugin
            found = read_auxiliary(name, dataset, path, self.skip_bad, self.guard, self.cache)
            self.auxiliaries[name, path] = found
        return self.auxiliaries[name, path]

    def signatures(self) -> set[bytes]:
        """The signature of every image that has been handed out."""
        sources: list[Corpus | Auxiliary] = [*self.corpora.values(), *self.auxiliaries.values()]
        return {signature for source in sources for signature in source.signatures}
