"""Reads the user's tables, or class folders, and finds the image of each listing."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain, islice
from pathlib import Path

from fbpbench.api import Files, Finder, Table, UserError
from fbpbench_datasets.folder import ambiguity, columns, layouts
from fbpbench_datasets.folder.ambiguity import Rows, numbers
from fbpbench_datasets.folder.layouts import Contents, Line, Listing, parse_rating
from fbpbench_datasets.folder.options import FolderOptions, is_pattern
from fbpbench_datasets.folder.sources import Source, part_of

_SAMPLED_LINES, _SAMPLED_IMAGES = 1000, 100


@dataclass
class Study:
    """All that the user's tables list."""

    listings: list[Listing] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    raters: set[Hashable] = field(default_factory=set)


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
            _require_one_rater(source, contents)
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
    elif options.rating_columns:
        raters = columns.rating_places(str(source.path), table, options)
        contents = layouts.row_for_each_image(source.name, table, raters)
    else:
        contents = layouts.row_for_each_image(source.name, table, ())
    for listing in contents.listings if options.missing else ():
        if listing.votes:
            listing.votes.discard(options.missing)
        elif parse_rating(listing.cells.get("score", "")) in options.missing:
            listing.cells["score"] = ""
    read = {place for places in contents.roles.values() for place in places}
    unread = [place for place in range(len(table.headers)) if place not in read]
    rows = list(islice(chain.from_iterable(sampled.values()), _SAMPLED_LINES))
    if layout != "images":
        _require_one_trait(source, table, contents, list(sampled.values()), unread, files)
    elif options.layout == "auto":
        place = ambiguity.condition_column(sampled.values(), unread)
        header = None if place is None else table.headers[place]
        _require_one_row_each(source, contents.listings, header, options.skip_bad)
    if options.rating_columns:
        _require_only_raters(source, table, raters, rows, options, files)
    for note in contents.notes:
        files.note(note)
    if gaps := sum(listing.votes.n_gaps for listing in contents.listings if listing.votes):
        files.note(f"Cells of {source.name} that are empty or NA, and hold no rating: {gaps:,}.")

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
        if key in sampled or len(sampled) < _SAMPLED_IMAGES:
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


def _require_one_row_each(
    source: Source, listings: Sequence[Listing], header: str | None, skip_bad: bool
) -> None:
    """A few rows that disagree are mistakes. Many mean that each row is a single rating, or is for
    one condition. `header` is that of the column that tells an image's rows apart."""
    labels: dict[str, set[object]] = defaultdict(set)
    for listing in listings:
        label = listing.cells.get("score", listing.cells.get("class"))
        labels[listing.name].add(listing.votes.values.tobytes() if listing.votes else label)
    count = sum(len(values) > 1 for values in labels.values())
    if count <= max(1, len(labels) // (2 if skip_bad else 10)):
        return
    advice = "If each row is one rating, add --set dataset.layout=ratings to use their mean."
    if header:
        advice = (
            f"The column {header!r} tells their rows apart. If it is a condition, such as a pose "
            f"or a trait, choose one with --set dataset.where={header}=VALUE. If it names the "
            f"rater, set dataset.rater_column={header}."
        )
    raise UserError(
        f"{source.path} gives {count:,} images several different labels. {advice} If each image "
        "should have one row, dataset.layout=images lists those that do not."
    )


def _require_one_trait(
    source: Source,
    table: Table,
    contents: Contents,
    sampled: Sequence[Rows],
    unread: Sequence[int],
    files: Files,
) -> None:
    """A column of traits has each rater rate an image again, or parts the raters into groups."""
    repeats = defaultdict(list)
    if (rater := table.columns.get("rater")) is not None:
        for number, rows in enumerate(sampled if unread else ()):
            for cells in rows:
                if cells[rater]:
                    repeats[number, cells[rater]].append(cells)
    if "images" in contents.roles:
        everyone = list(chain.from_iterable(sampled))
        images = [(everyone, at) for at in contents.roles["images"][:_SAMPLED_IMAGES]]
    else:
        images = [(rows, table.columns["score"]) for rows in sampled]
    repeating = ambiguity.condition_column(repeats.values(), unread)
    for place in unread:
        ratings = ([(cells[place], cells[at]) for cells in rows] for rows, at in images)
        if place == repeating or ambiguity.are_unlike(ratings):
            header = table.headers[place]
            files.ambiguous(
                f"{source.name} seems to hold ratings of several traits or conditions, which the "
                f"column {header!r} tells apart. {layouts.choose_rows(header)}"
            )


def _require_only_raters(
    source: Source,
    table: Table,
    places: Sequence[int],
    rows: Rows,
    options: FolderOptions,
    files: Files,
) -> None:
    """A pattern such as `rating*` may also match `rating_time`."""
    for pattern in filter(is_pattern, options.rating_columns):
        matched = {
            at: h
            for at in places
            if fnmatchcase((h := table.headers[at]).casefold(), pattern.casefold())
        }
        for place in ambiguity.odd_columns(matched, rows):
            if not options.names_rating_column(matched[place]):
                files.ambiguous(
                    f"{pattern} matches column {place + 1} of {source.name}, which is unlike the "
                    "other columns of ratings. If it is not a rater's, rename it or narrow "
                    "dataset.rating_columns. If it is, add its header to that list."
                )


def _require_one_rater(source: Source, contents: Contents) -> None:
    counts = [len(listing.votes.values) for listing in contents.listings if listing.votes]
    if len(contents.raters) > 1 or (not contents.raters and sum(counts) > 2 * len(counts)):
        raise UserError(
            f"There are several label tables, and {source.path} holds more than one rater's "
            "ratings. Join them if they rate the same trait, or give one as --data-dir."
        )


def _drop_split_of_ratings(study: Study, files: Files) -> None:
    """Tables called `train` and `test` may divide the raters or the ratings, and not the images."""
    rated = (item for item in study.listings if item.votes and isinstance(item.image, Path))
    tables = Counter(image for image, _ in {(item.image, item.table) for item in rated})
    is_shared = 2 * sum(count > 1 for count in tables.values()) > len(tables)
    if is_shared and "rating" in study.roles and study.roles.pop("split", None):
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
