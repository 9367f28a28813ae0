"""From the user's folder to samples: find the tables, read them, and label each image."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from fbpbench.api import (
    Data,
    Extra,
    Files,
    Problem,
    Ratings,
    Reading,
    Row,
    Sample,
    Scale,
    Task,
    UserError,
)
from fbpbench_datasets.folder import scores
from fbpbench_datasets.folder.categories import (
    class_key,
    class_number,
    class_scale,
    folded,
    with_known_groups,
)
from fbpbench_datasets.folder.columns import SUBGROUP
from fbpbench_datasets.folder.layouts import Listing
from fbpbench_datasets.folder.options import FolderOptions
from fbpbench_datasets.folder.reader import (
    SIDES,
    Source,
    Study,
    find_tables,
    image_folder,
    read_class_folders,
    read_tables,
)
from fbpbench_datasets.ids import image_ids, shown_name, unlisted
from fbpbench_datasets.ratings import Floats, with_histograms


@dataclass(frozen=True)
class Folder(FolderOptions):
    instructions = """\
Give a folder or zip of images, in any subfolders, with labels.csv (or .tsv, .txt, .xlsx):
  image,score
  anna.jpg,3.4
A class column can stand beside or replace the score. Optional: fold, split, person, gender,
ethnicity. Also read: a row for each rating (rater,image,rating), Hugging Face's metadata files,
train and test tables, and a folder for each class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({class_key(name) for name in self.class_names}) < len(self.class_names):
            raise UserError("dataset.class_names has a name twice.")

    def advice(self, task: Task, data: Data) -> str:
        if task == "classification":
            return "Cut its scores into classes with --set dataset.class_edges=2.5,3.5, say."
        header = data.reading.roles.get("class") if data.reading else None
        if header and all(name.lstrip("-").isdecimal() for name in data.scale.class_names):
            return (
                "Its classes are numbers: if they are ratings, add --set dataset.score_column="
                f"{header} to make it a regression. Otherwise use --task classification."
            )
        return ""

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        study, folder = self._study(path, files)
        cells = (listing.cells.get("class", "") for listing in study.listings)
        scale = class_scale(self, cells, study.roles.get("class"))
        samples, ratings, problems = self._samples(study, scale, files)
        ids = image_ids([sample.image for sample in samples], folder)
        samples = with_known_groups([replace(s, id=ids[s.image]) for s in samples], files)
        listed = (listing.image for listing in study.listings if isinstance(listing.image, Path))
        others = unlisted(files.finder(folder), listed)
        by_id = {ids[image]: values for image, values in ratings.items() if image in ids}
        grouped = {SUBGROUP + name for sample in samples for name in sample.subgroups}
        unused = {
            role: header
            for role, header in study.roles.items()
            if samples and role.startswith(SUBGROUP) and role not in grouped
        }
        roles = {role: header for role, header in study.roles.items() if role not in unused}
        data = Data(
            samples,
            scale,
            problems,
            anonymise=self.anonymise,
            fold_source="listed",
            split_source="listed",
            ratings=Ratings(by_id, len(study.raters) or None) if by_id else None,
            reading=Reading(folder, others, roles, [*study.ignored, *unused.values()]),
        )
        return with_histograms(data) if "histograms" in wanted else data

    def _study(self, path: Path, files: Files) -> tuple[Study, Path]:
        """What the user's files list, and the folder in which the images are looked for."""
        if path.is_file() and path.suffix.lower() != ".zip":
            root, sources = path.parent, [Source(path, path.name)]
        else:
            root = files.unpack(path)
            sources = find_tables(root, files, self.layout == "ratings")
        if self.images:
            folder = image_folder(self.images, path.parent if path.is_file() else path, files)
        elif len(sources) == 1 and files.finder(sources[0].path.parent).images:
            folder = sources[0].path.parent
        else:
            folder = root
        if sources:
            return read_tables(sources, folder, self, files), folder
        if study := read_class_folders(folder, self, files):
            return study, folder
        raise UserError(f"{path} has no label table.\n{self.instructions}")

    def _samples(
        self, study: Study, scale: Scale, files: Files
    ) -> tuple[list[Sample], dict[Path, Floats], list[Problem]]:
        """The samples, the single ratings of their images, and what cannot be used."""
        allowed = scores.limits(study.listings, self.score_range, files)
        problems: list[Problem] = []
        found: list[tuple[Listing, Path, Floats | None]] = []
        for listing in study.listings:
            if not isinstance(listing.image, Path):
                name = shown_name(listing.name)
                problems.append(Problem("missing", name, listing.place, str(listing.image)))
            elif listing.disputed:
                key, row = min(listing.disputed.items())
                places = f"{listing.place}, {listing.table} row {row}"
                reason = f"its rows disagree on the {key.removeprefix(SUBGROUP)}"
                problems.append(Problem("conflict", shown_name(listing.name), places, reason))
            elif listing.votes is None:
                found.append((listing, listing.image, None))
            elif len(given := scores.usable_ratings(listing, listing.votes, allowed, problems)):
                found.append((listing, listing.image, given))

        rated = [(image, values) for _, image, values in found if values is not None]
        # With a row for each image, a second row is a copy or a conflict, and not more ratings.
        has_row_each = "ratings" in study.roles
        ratings = dict(rated) if has_row_each else scores.pooled(rated)
        samples = []
        for listing, image, values in found:
            try:
                if values is None:
                    score = _own_score(listing, allowed)
                else:
                    score = fmean((values if has_row_each else ratings[image]).tolist())
                samples.append(self._sample(listing, image, score, scale))
            except ValueError as error:
                name = shown_name(listing.name)
                problems.append(Problem("label", name, listing.place, str(error)))
        return samples if has_row_each or not rated else _distinct(samples), ratings, problems

    def _sample(self, listing: Listing, image: Path, score: float | None, scale: Scale) -> Sample:
        cells = {k: folded(cell) for k, cell in listing.cells.items()}
        label = class_number(self, scale, cells.get("class"), score)
        if "split" in cells and cells["split"] not in SIDES:
            raise ValueError(f"the split {cells['split']!r} is not train, val or test")
        fold = Row(cells, "").number("fold") if "fold" in cells else None
        if fold is not None and not fold.is_integer():
            raise ValueError(f"the fold {cells['fold']!r} is not a whole number")
        subgroups = {k: cell for k, cell in cells.items() if cell and k.startswith(SUBGROUP)}
        return Sample(
            image.name,
            image,
            score,
            label,
            subgroups={key.removeprefix(SUBGROUP): cell for key, cell in subgroups.items()},
            person=cells.get("person") or None,
            fold=None if fold is None else int(fold),
            split=SIDES.get(cells.get("split", "")),
            row=listing.place,
        )


def _own_score(listing: Listing, allowed: scores.Limits) -> float | None:
    if "score" not in listing.cells:
        return None
    score = Row(listing.cells, "").number("score")
    if fault := allowed.fault("score", score):
        raise ValueError(fault)
    return score


def _distinct(samples: list[Sample]) -> list[Sample]:
    """One sample for an image whose spellings were pooled. Those that differ stay, as conflicts."""
    first = {sample.image: sample for sample in reversed(samples)}
    return [
        sample
        for sample in samples
        if sample is (kept := first[sample.image]) or replace(sample, row=kept.row) != kept
    ]
