"""Finds and reads the user's tables, or class folders, and finds the image of each listing."""

import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from fbpbench.api import Files, Finder, Table, UserError
from fbpbench_datasets.folder import checks, columns, layouts
from fbpbench_datasets.folder.categories import numbers, parse_rating
from fbpbench_datasets.folder.checks import Rows
from fbpbench_datasets.folder.layouts import Contents, Line, Listing
from fbpbench_datasets.folder.options import FolderOptions

_SAMPLED_LINES = 1000

Side = Literal["train", "test"]
SIDES: dict[str, Side] = {
    "train": "train",
    "training": "train",
    "val": "train",
    "valid": "train",
    "validation": "train",
    "test": "test",
    "testing": "test",
}
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".jsonl", ".parquet")
_SIDE = "|".join(SIDES)
_LABELS = "labels|metadata|ratings|scores"
# The names of tables, in order of preference. Only the first that any file has is used.
_NAMES = (
    r"labels\.(csv|tsv|txt|xlsx)",
    r"(labels|metadata)\.\w+",
    rf"(({_LABELS})[-_ ])?({_SIDE})([-_ ]({_LABELS}))?\.\w+",
    r"(ratings|scores)\.\w+",
    r".*(?<!\.txt)",
)


@dataclass
class Study:
    """All that the user's tables list."""

    listings: list[Listing] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    raters: set[Hashable] = field(default_factory=set)


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """For messages: `labels.csv`, or `train/metadata.csv` if there are several tables."""
    part: str | None = None
    """`train`, `val`, `test` or the like, if the table lists one part of a split."""


def find_tables(root: Path, files: Files, of_ratings: bool) -> list[Source]:
    """The one label table under a folder, or one for each part of a split, or none. If the user
    says that they are tables `of_ratings`, there may be one for each rater."""
    candidates = [file for file in files.walk(root) if file.suffix.lower() in (*_SUFFIXES, ".txt")]
    for name in _NAMES:
        if tables := [file for file in candidates if re.fullmatch(name, file.name.lower())]:
            break
    if len(tables) <= 1:
        return [Source(table, table.name) for table in tables]
    names = [table.relative_to(root) for table in tables]
    parts = [part_of([*name.parent.parts, *re.split("[-_ ]", name.stem)]) for name in names]
    if None in parts or len(set(parts)) < len(parts):
        if not of_ratings:
            raise UserError(
                f"There are several label tables: {', '.join(map(str, tables[:10]))}. If each "
                "holds one rater's ratings, add --set dataset.layout=ratings to read them all. "
                "Otherwise give one as --data-dir."
            )
        files.note(f"Tables that are read as one rater's each, in order of name: {len(tables):,}.")
        # A file's name may be its rater's id, which no result may hold.
        return [Source(table, f"table {number}") for number, table in enumerate(tables, 1)]
    return [
        Source(table, name.as_posix(), part)
        for table, name, part in zip(tables, names, parts, strict=True)
    ]


def part_of(words: Sequence[str]) -> str | None:
    """The last of these words that names a part of a split."""
    return next((word.lower() for word in reversed(words) if word.lower() in SIDES), None)


def image_folder(given: Path, near: Path, files: Files) -> Path:
    """The folder that `dataset.images` means.

    A result keeps only the folder's name. To verify one, a folder of that name is looked for
    from the table upwards, then in the working folder and in FBPBENCH_DATA.
    """
    if given.is_absolute():
        return files.unpack(given)
    homes = [near, *near.parents, Path.cwd(), Path(os.environ.get("FBPBENCH_DATA", "."))]
    places: Iterable[Path] = (
        place for home in homes for place in (home / given, *_below(home, given, near))
    )
    if found := next((place for place in places if place.exists()), None):
        return files.unpack(found.absolute())
    raise UserError(
        f"The run read its images from a folder called {given}, which is not near {near}. "
        "Run this command from the folder that holds it."
    )


def _below(home: Path, name: Path, near: Path) -> list[Path]:
    """Places one level deeper, though only in the folders closest to the table."""
    if home not in (near, near.parent):
        return []
    return sorted(folder / name for folder in home.iterdir() if os.access(folder, os.X_OK))


def read_tables(
    sources: Sequence[Source], folder: Path, options: FolderOptions, files: Files
) -> Study:
    """`folder` holds the images."""
    study, everywhere = Study(), files.finder(folder, options.image_pattern)
    for source in sources:
        find = everywhere
        if options.images is None and source.path.parent != folder:
            beside = files.finder(source.path.parent, options.image_pattern)
            find = beside if beside.images else everywhere
        contents = _read(source, find, study, options, files)
        names = [listing.name for listing in contents.listings]
        images = _images(names, _narrowed(find, names, source.part, options, files))
        for listing in contents.listings:
            listing.image = images[listing.name]
            if source.part:
                listing.cells.setdefault("split", source.part)
        if study.listings and study.listings[0].cells.keys() != contents.listings[0].cells.keys():
            raise UserError(f"{source.name} and {sources[0].name} do not have the same columns.")
        if source.part:
            study.roles.setdefault("split", ", ".join(source.name for source in sources))
        if len(sources) > 1 and not source.part:
            checks.require_one_rater(str(source.path), contents)
            contents.raters = contents.raters or {source.name}
        study.listings += contents.listings
        study.raters |= contents.raters
    if not any(isinstance(listing.image, Path) for listing in study.listings):
        first = study.listings[0]
        raise UserError(
            f"None of the listed images was found in {folder}, which holds "
            f"{len(everywhere.images):,} images. For example, {first.place}: {first.name}: "
            f"{first.image}.\nSet dataset.images to their folder, or dataset.image_pattern (such "
            "as {}_front.jpg) if the table gives only a part of each file's name."
        )
    _drop_split_of_ratings(study, files)
    _split_by_folder(study, folder)
    return study


def read_class_folders(folder: Path, options: FolderOptions, files: Files) -> Study | None:
    """Images in a folder for each class, which may lie in turn in `train` and `test` folders."""
    paths = {image: image.relative_to(folder).parent.parts for image in files.finder(folder).images}
    paths = {image: tuple(p for p in parts if not part_of([p])) for image, parts in paths.items()}
    paths = {image: parts for image, parts in paths.items() if parts}
    while len({parts[0] for parts in paths.values()}) == 1:  # a zip wraps all in one more folder
        paths = {image: parts[1:] for image, parts in paths.items() if parts[1:]}
    if not paths:
        return None
    key = "score" if options.score_column == "folder" else "class"
    if key == "class" and options.class_edges:
        raise UserError("The folders are the classes, so leave out dataset.class_edges.")
    study = Study(roles={key: "folder"})
    for image, parts in paths.items():
        name = image.relative_to(folder)
        place = name.parent.as_posix()
        study.listings.append(Listing(name.as_posix(), "", place, {key: parts[0]}, image=image))
    _split_by_folder(study, folder)
    return study


def _read(
    source: Source, find: Finder, study: Study, options: FolderOptions, files: Files
) -> Contents:
    def image_name(header: str) -> str | None:
        # R puts an X before a header that begins with a digit.
        return next((n for n in (header, re.sub(r"^X(?=\d)", "", header)) if n in find), None)

    form = columns.table_format(options, lambda header: image_name(header) is not None)
    if options.layout == "raters":
        form = replace(form, advice=f" They were looked for in {find.folder}.{form.advice}")
    table = files.open_table(source.path, form)
    layout = columns.choose_layout(str(source.path), table, options)
    sampled: dict[str, list[Sequence[str]]] = {}
    lines = layouts.chosen_lines(source.name, table, columns.conditions(options))
    if layout != "raters" and not options.skip_bad:  # which lists such rows among those it skips
        lines = _below_header(source.name, table, lines, find, files)
    table = replace(table, lines=_sampling(table, lines, sampled))
    if layout == "raters":
        contents = layouts.row_for_each_rater(source.name, table, image_name)
    elif layout == "ratings":
        contents = layouts.row_for_each_rating(source.name, table, bool(options.person_column))
    else:
        raters = columns.rating_places(str(source.path), table, options)
        contents = layouts.row_for_each_image(source.name, table, raters)
    for listing in contents.listings if options.missing else ():
        if listing.votes:
            listing.votes.discard(options.missing)
        elif parse_rating(listing.cells.get("score", "")) in options.missing:
            listing.cells["score"] = ""
    read = {place for places in contents.roles.values() for place in places}
    unread = [place for place in range(len(table.headers)) if place not in read]
    rows = list(islice(chain.from_iterable(sampled.values()), _SAMPLED_LINES))
    if layout != "images":
        checks.require_one_trait(
            source.name, table, contents, list(sampled.values()), unread, files
        )
    elif options.layout == "auto":
        place = checks.condition_column(sampled.values(), unread)
        header = None if place is None else table.headers[place]
        checks.require_one_row_each(str(source.path), contents.listings, header, options.skip_bad)
    if options.rating_columns:
        checks.require_only_raters(source.name, table, raters, rows, options, files)
    for note in contents.notes:
        files.note(note)
    if gaps := sum(listing.votes.n_gaps for listing in contents.listings if listing.votes):
        files.note(f"Cells of {source.name} that are empty, NA or in dataset.missing: {gaps:,}.")

    for key, places in contents.roles.items():
        if key in ("images", "ratings"):  # the latter's headers may be raters' ids
            study.roles[key] = f"{len(places):,} columns"
        else:
            study.roles[key] = table.headers[places[0]]
    ignored = _ignored(table, contents, rows, unread, may_be_raters=layout == "images")
    study.ignored += [header for header in ignored if header not in study.ignored]
    return contents


def _below_header(
    name: str, table: Table, lines: Iterator[Line], find: Finder, files: Files
) -> Iterator[Line]:
    """Leaves out the rows that continue the header, with units or the text of a question."""
    top = list(islice(lines, 3))
    while len(top) > 1:
        number, cells = top[0]
        image = cells[table.columns["image"]]
        score = cells[table.columns["score"]] if "score" in table.columns else ""
        if numbers(cells) or image in find or (image and parse_rating(score) is None):
            break
        files.note(f"{name} row {number} has no image and no number, and is left out.")
        del top[0]
    return chain(top, lines)


def _sampling(
    table: Table, lines: Iterable[Line], sampled: dict[str, list[Sequence[str]]]
) -> Iterator[Line]:
    """Keeps every row of the first images, or of the first raters where a row is a rater."""
    place = table.columns.get("image", table.columns.get("rater"))
    for number, cells in lines:
        key = str(number) if place is None else cells[place]
        if key in sampled or len(sampled) < checks.SAMPLED_IMAGES:
            sampled.setdefault(key, []).append(cells)
        yield number, cells


def _ignored(
    table: Table, contents: Contents, sampled: Rows, places: Sequence[int], may_be_raters: bool
) -> list[str]:
    """The headers of the columns that were not read. One that may be a rater's id is withheld."""
    labels = (place for key in ("score", "ratings") for place in contents.roles.get(key, ()))
    scores = numbers(cells[place] for place in labels for cells in sampled)
    classes = {cells[at] for at in contents.roles.get("class", ()) for cells in sampled}
    low, high = min(scores, default=0), max(scores, default=0)

    def is_like_ratings(place: int) -> bool:
        given = [cells[place] for cells in sampled if parse_rating(cells[place]) is not None]
        near = sum(2 * low - high - 1 <= number <= 2 * high - low + 1 for number in numbers(given))
        return 2 * max(near, sum(cell in classes for cell in given)) >= len(given)

    unread = {place: table.headers[place] for place in places}
    withheld = {
        place
        for place, header in unread.items()
        if may_be_raters and not columns.is_no_rater(header) and is_like_ratings(place)
    }
    if len(withheld) == 1 and "ratings" not in contents.roles:  # no study has a single rater
        withheld.clear()
    return [
        header if header and place not in withheld else f"column {place + 1}"
        for place, header in unread.items()
        if header or any(cells[place] for cells in sampled)
    ]


def _drop_split_of_ratings(study: Study, files: Files) -> None:
    """Tables called `train` and `test` may divide the raters or the ratings, and not the images."""
    rated = (item for item in study.listings if item.votes and isinstance(item.image, Path))
    tables = Counter(image for image, _ in {(item.image, item.table) for item in rated})
    is_shared = 2 * sum(count > 1 for count in tables.values()) > len(tables)
    if is_shared and {"rating", "split"} <= study.roles.keys():
        del study.roles["split"]
        for listing in study.listings:
            del listing.cells["split"]
        files.note(
            "The tables divide the ratings and not the images, most of which are in several. "
            "All ratings are used, and there is no listed split."
        )


def _narrowed(
    find: Finder, names: Sequence[str], part: str | None, options: FolderOptions, files: Files
) -> Finder:
    """In `test.csv`, the name `1.jpg` means `test/1.jpg` if `train/1.jpg` exists too."""
    if part is None or any("/" in name or "\\" in name for name in names):
        return find
    if len({image.name for image in find.images}) == len(find.images):
        return find
    inside = {up for image in find.images for up in image.relative_to(find.folder).parents}
    own = [folder for folder in inside if folder.name.lower() == part]
    return files.finder(find.folder / own[0], options.image_pattern) if len(own) == 1 else find


def _images(names: Sequence[str], find: Finder) -> Mapping[str, Path | LookupError]:
    """An absolute path that exists on this machine is used as it is. The rest are looked up."""
    absolute = {name: Path(os.path.normpath(name)) for name in names if Path(name).is_absolute()}
    here: dict[str, Path | LookupError] = {
        name: path for name, path in absolute.items() if os.access(path, os.F_OK)
    }
    if here:  # the table was written on this machine, so its other absolute paths are missing
        here = dict.fromkeys(absolute, LookupError("there is no such image")) | here
    return {**find.all(name for name in names if name not in here), **here}


def _split_by_folder(study: Study, folder: Path) -> None:
    """Images that all lie in `train`, `val` and `test` folders need no split column."""
    parts = {
        listing.image: part_of(listing.image.relative_to(folder).parent.parts)
        if listing.image.is_relative_to(folder)
        else None
        for listing in study.listings
        if isinstance(listing.image, Path)
    }
    found = set(parts.values())
    if "split" in study.roles or None in found or len(found) < 2:
        return
    study.roles["split"] = "folder"
    for listing in study.listings:
        if isinstance(listing.image, Path):
            listing.cells["split"] = parts[listing.image] or ""
