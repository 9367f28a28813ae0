"""A second dataset for an augmenter to draw on, less all that the evaluated one has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fbpbench import progress
from fbpbench.api import Data, Dataset, UserError
from fbpbench.data import duplicates
from fbpbench.data.load import load_dataset, require_usable
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest


@dataclass(frozen=True)
class Auxiliary:
    data: Data
    digest: str
    """Of its images and labels."""
    n_left_out: int

    def record(self) -> dict[str, int]:
        counts = len(self.data.samples), len(self.data.problems), self.n_left_out
        return dict(zip(("n_images", "n_skipped", "n_left_out"), counts, strict=True))


def read_auxiliary(
    name: str,
    dataset: Dataset,
    path: Path | None,
    skip_bad: bool,
    guarded: Sequence[bytes],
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
    overlap = duplicates.among(list(distinct), guarded)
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
    return Auxiliary(data, digest(rows, repr(data.scale)), left_out)
