"""Reads a table of any layout into one listing for each image."""

import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, islice
from math import isnan
from pathlib import Path

from fbpbench.api import Table, UserError
from fbpbench_datasets.folder.categories import folded, is_unknown, parse_rating
from fbpbench_datasets.folder.columns import SUBGROUP, SUMMARY_WORDS, WHERE

Line = tuple[int, Sequence[str]]

_ALSO_NAMES = ("max", "min", "se")  # a row with one of these is a rater's, unless among summaries


@dataclass
class Votes:
    """The single ratings of an image. Arrays keep ten million of them in 120 MB."""

    values: "array[float]" = field(default_factory=lambda: array("d"))
    rows: "array[int]" = field(default_factory=lambda: array("i"))
    unreadable: list[tuple[int, str]] = field(default_factory=list)
    """The row and the text of each cell that is not a number."""
    n_gaps: int = 0

    def add(self, cell: str, row: int) -> bool:
        """Whether the cell held a rating. An empty cell or `NA` means that none was given."""
        value = parse_rating(cell)
        if value is None:
            self.n_gaps += 1
            return False
        if isnan(value):
            self.unreadable.append((row, cell))
            return False
        self.values.append(value)
        self.rows.append(row)
        return True

    def discard(self, codes: Sequence[float]) -> None:
        kept = [value not in codes for value in self.values]
        self.n_gaps += kept.count(False)
        self.values = array("d", compress(self.values, kept))
        self.rows = array("i", compress(self.rows, kept))


@dataclass
class Listing:
    """What one table says of one image."""

    name: str
    table: str
    place: str
    cells: dict[str, str]
    """By key: the score, class, fold, split, person and subgroups, where the table has them."""
    votes: Votes | None = None
    disputed: dict[str, int] = field(default_factory=dict)
    """For each key on which its rows disagree, the first row that differs."""
    image: Path | LookupError | None = None


@dataclass
class Contents:
    listings: list[Listing]
    roles: dict[str, Sequence[int]]
    """The columns that were read, by their role."""
    raters: set[Hashable] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def chosen_lines(name: str, table: Table, wanted: Mapping[str, set[str]]) -> Iterator[Line]:
    """The lines that `dataset.where` asks for."""
    tests = [(table.columns[key], values) for key, values in wanted.items() if "*" not in values]
    n_chosen = 0
    for line in table.lines:
        if not tests or all(folded(line[1][place]) in values for place, values in tests):
            n_chosen += 1
            yield line
    if not n_chosen:
        raise UserError(f"No row of {name} has the values in dataset.where.")


def row_for_each_image(name: str, table: Table, rating_places: Sequence[int]) -> Contents:
    facts = _fact_columns(table)
    contents = Contents([], _roles(table, ["image", *facts]))
    rated = set()
    for number, cells in table.lines:
        votes = Votes() if rating_places else None
        if votes:
            rated.update([place for place in rating_places if votes.add(cells[place], number)])
        known = {key: cells[place] for key, place in facts.items()}
        image = cells[table.columns["image"]]
        contents.listings.append(Listing(image, name, f"{name} row {number}", known, votes))
    if rating_places:
        contents.roles["ratings"] = rating_places
        uses = Counter(table.headers[place] for place in rated)
        contents.raters = {(header, n) for header, count in uses.items() for n in range(count)}
    return contents


def row_for_each_rating(name: str, table: Table, person_is_chosen: bool) -> Contents:
    facts = {key: place for key, place in _fact_columns(table).items() if key != "score"}
    image_at, score_at = table.columns["image"], table.columns["score"]
    rater_at = table.columns.get("rater")
    rater_numbers: dict[str, int] = {}
    found: dict[str, tuple[Listing, Votes, array[int]]] = {}
    for number, cells in _of_one_trait(name, table):
        if (image := cells[image_at]) not in found:
            votes, known = Votes(), {key: cells[place] for key, place in facts.items()}
            listing = Listing(image, name, f"{name} row {number}", known, votes)
            found[image] = listing, votes, array("i")
        listing, votes, raters = found[image]
        if votes.add(cells[score_at], number) and rater_at is not None and cells[rater_at]:
            raters.append(rater_numbers.setdefault(cells[rater_at], len(rater_numbers)))
        for key, place in facts.items():
            if (cell := cells[place]) and cell != listing.cells[key]:
                if not listing.cells[key]:
                    listing.cells[key] = cell
                elif folded(cell) != folded(listing.cells[key]):
                    listing.disputed.setdefault(key, number)

    listings = [listing for listing, _, _ in found.values()]
    roles = _roles(table, ["image", "rater", *facts]) | {"rating": [score_at]}
    contents = Contents(
        listings, roles, {_rater_key(r) for r in rater_numbers if not is_unknown(r)}
    )
    if repeats := sum(len(raters) - len(set(raters)) for _, _, raters in found.values()):
        contents.notes.append(
            f"Ratings of an image by a rater who had already rated it: {repeats:,}. Each counts."
        )
    kept = ("fold", "split", "person") if person_is_chosen else ("fold", "split")
    _drop_facts_about_raters(contents, table, [key for key in facts if key not in kept])
    return contents


def row_for_each_rater(
    name: str, table: Table, image_name: Callable[[str], str | None]
) -> Contents:
    """`image_name` gives the name to look up for a header, or None if no image has it."""
    columns = _image_columns(name, table, image_name)
    votes = {place: Votes() for place in columns}
    listings = [
        Listing(image, name, f"{name} column {place + 1}", {}, votes[place])
        for place, image in columns.items()
    ]
    contents = Contents(listings, _roles(table, ["rater"]) | {"images": list(columns)})
    others = [place for place in range(len(table.headers)) if place not in columns]
    rater_at = table.columns.get("rater")
    lines = _of_one_trait(name, table)
    top = list(islice(lines, 3))
    # Survey tools put the question's text and its id on two rows under the header.
    while len(top) > 1 and all(isnan(parse_rating(top[0][1][at]) or 0) for at in columns):
        contents.notes.append(f"{name} row {top.pop(0)[0]} holds no ratings, and is left out.")
    after_summary = False
    for ordinal, (number, cells) in enumerate(chain(top, lines)):
        label = next((cells[place] for place in others if cells[place]), "")
        word = re.split(r"[\s:.]", label.casefold())[0]
        if word in SUMMARY_WORDS and (after_summary or word not in _ALSO_NAMES):
            after_summary = True
            contents.notes.append(f"{name} row {number} is a summary, and is left out.")
        elif sum(column.add(cells[place], number) for place, column in votes.items()):
            rater = "" if rater_at is None else _rater_key(cells[rater_at])
            contents.raters.add(ordinal if is_unknown(rater) else rater)
    return contents


def choose_rows(header: str) -> str:
    return (
        f"Choose with --set dataset.where={header}=VALUE, or with 'dataset.where={header}=*' if "
        "all its ratings belong together."
    )


def _rater_key(cell: str) -> str:
    """One spelling for an id that was typed in several ways."""
    return unicodedata.normalize("NFKC", cell).casefold().rstrip(".")


def _image_columns(
    name: str, table: Table, image_name: Callable[[str], str | None]
) -> dict[int, str]:
    free = {at: h for at, h in enumerate(table.headers) if at not in table.columns.values()}
    found = {place: image for place, header in free.items() if (image := image_name(header))}
    if not found or len({free[place] for place in found}) < len(found):
        raise UserError(f"The header of {name} must name each image once.")
    # A header that is spelt like the others is a missing image, and not a column to ignore.
    shapes = {header_shape(free[place]) for place in found}
    return {
        at: found.get(at, h) for at, h in free.items() if at in found or header_shape(h) in shapes
    }


def header_shape(header: str) -> str:
    """`face12` and `face7` have one shape, and so have `anna.jpg` and `bo.jpg`."""
    return re.sub(r"\d+", "0", re.sub(r".*(\.[a-z]{3,4})$", r"\1", header.casefold()))


def _of_one_trait(name: str, table: Table) -> Iterator[Line]:
    """Studies often rate several traits in one table, and their mean would mean nothing."""
    place = table.columns.get("trait")
    if place is None or place in (at for key, at in table.columns.items() if key.startswith(WHERE)):
        yield from table.lines
        return
    first = ""
    for number, cells in table.lines:
        first = first or cells[place]
        if cells[place] and folded(cells[place]) != folded(first):
            header = table.headers[place]
            raise UserError(
                f"{name} has ratings of more than one {header}: {first!r}, and {cells[place]!r} in "
                f"row {number}. {choose_rows(header)}"
            )
        yield number, cells


def _drop_facts_about_raters(contents: Contents, table: Table, keys: Sequence[str]) -> None:
    """A `gender` or `subject` that changes between most images' rows describes the rater."""
    n_repeated = sum(
        len(listing.votes.values) > 1 for listing in contents.listings if listing.votes
    )
    for key in keys:
        if 2 * sum(key in listing.disputed for listing in contents.listings) > n_repeated:
            for listing in contents.listings:
                del listing.cells[key]
                listing.disputed.pop(key, None)
            del contents.roles[key]
            note = (
                f"The column {table.headers[table.columns[key]]!r} changes between the rows of one "
                "image, so it does not describe the image and is ignored."
            )
            if key == "person" and "rater" not in table.columns:
                note += " If it names the rater, set dataset.rater_column to it."
            contents.notes.append(note)


def _fact_columns(table: Table) -> dict[str, int]:
    """The columns that describe an image."""
    keys = ("score", "class", "fold", "split", "person")
    return {k: at for k, at in table.columns.items() if k in keys or k.startswith(SUBGROUP)}


def _roles(table: Table, keys: Sequence[str]) -> dict[str, Sequence[int]]:
    filters = [key for key in table.columns if key.startswith(WHERE)]
    return {key: [table.columns[key]] for key in (*keys, *filters) if key in table.columns}
