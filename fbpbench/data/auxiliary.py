"""A second dataset for an augmenter to draw on. Images of the evaluated dataset are removed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fbpbench import progress
from fbpbench.api import Data, Dataset, UserError
from fbpbench.data.duplicates import signatures_of
from fbpbench.data.guard import Guard
from fbpbench.data.load import load_dataset, require_usable
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest


@dataclass(frozen=True)
class Auxiliary:
    data: Data
    digest: str
    """A hash of its images and labels."""
    file_digests: Mapping[Path, str]
    signatures: Sequence[bytes]
    n_left_out: int

    def record(self) -> dict[str, int]:
        return {
            "n_images": len(self.data.samples),
            "n_skipped": len(self.data.problems),
            "n_left_out": self.n_left_out,
        }


def read_auxiliary(
    name: str,
    dataset: Dataset,
    path: Path | None,
    skip_bad: bool,
    guard: Guard,
    cache: Cache,
) -> Auxiliary:
    """Each distinct image of its official training part, or of all of it if it has none."""
    try:
        checked = load_dataset(
            name, dataset, path, frozenset({"classes"}), cache, "augmenter.auxiliary_dir"
        )
        require_usable(checked.data, skip_bad)
    except UserError as error:
        raise UserError(f"The auxiliary dataset cannot be used. {error}") from error
    train = (sample for sample in checked.data.samples if sample.split != "test")
    distinct = {checked.signatures[sample.id]: sample for sample in train}
    overlap = guard.finds(checked.pinned(list(distinct.values())), cache, checked.has_faces)
    kept = [s for s, overlaps in zip(distinct.values(), overlap, strict=True) if not overlaps]
    if not kept:
        raise UserError(
            f"The auxiliary dataset {name!r} has no image that the evaluated one lacks."
        )
    if left_out := sum(overlap):
        progress.note(f"{left_out} images of {name} are in the evaluated data, and left out.")
    rows = [(s.id, checked.digests[s.id], s.score, s.label) for s in kept]
    skipped = [problem for problem in checked.data.problems if problem.image not in checked.digests]
    data = replace(checked.data, samples=kept, problems=skipped)
    files = {sample.image: checked.digests[sample.id] for sample in kept}
    signatures = signatures_of(checked.pinned(kept), cache, checked.has_faces)
    return Auxiliary(data, digest(rows, repr(data.scale)), files, signatures, left_out)
