"""Signs in the data that a table means something else than it seems to.

No list of names can cover what people call their columns and codes, so these look at the values.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain
from statistics import fmean

import numpy as np

from fbpbench.api import Files, Table, UserError
from fbpbench_datasets.folder.categories import numbers
from fbpbench_datasets.folder.layouts import Contents, Listing, choose_rows, header_shape
from fbpbench_datasets.folder.options import FolderOptions, is_pattern

Rows = Sequence[Sequence[str]]

SAMPLED_IMAGES = 100
SURE = 3  # standard errors
_FEWEST = 8  # ratings in a column, or images, to judge by
_SAME_TRAIT = 0.7  # groups of raters agree with each other at least this share as well as within


def require_one_row_each(
    name: str, listings: Sequence[Listing], header: str | None, skip_bad: bool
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
        f"{name} gives {count:,} images several different labels. {advice} If each image "
        "should have one row, dataset.layout=images lists those that do not."
    )


def require_one_trait(
    name: str,
    table: Table,
    contents: Contents,
    sampled: Sequence[Rows],
    unread: Sequence[int],
    files: Files,
) -> None:
    """A column of traits has each rater rate an image again, or parts the raters into groups."""
    if not unread:
        return
    repeats = defaultdict(list)
    if (rater := table.columns.get("rater")) is not None:
        for number, rows in enumerate(sampled):
            for cells in rows:
                if cells[rater]:
                    repeats[number, cells[rater]].append(cells)
        # Raters agree with themselves better than with others, so each counts once.
        sampled = [list({cells[rater]: cells for cells in rows}.values()) for rows in sampled]
    images: list[tuple[Rows, int]]
    if "images" in contents.roles:
        everyone = list(chain.from_iterable(sampled))
        images = [(everyone, at) for at in contents.roles["images"][:SAMPLED_IMAGES]]
    else:
        images = [(rows, table.columns["score"]) for rows in sampled]
    repeating = condition_column(repeats.values(), unread)
    for place in unread:
        ratings = ([(cells[place], cells[at]) for cells in rows] for rows, at in images)
        if place == repeating or _are_unlike(ratings):
            header = table.headers[place]
            files.ambiguous(
                f"{name} seems to hold ratings of several traits or conditions, which the "
                f"column {header!r} tells apart. {choose_rows(header)}"
            )


def require_only_raters(
    name: str,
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
        for place in _odd_columns(matched, rows):
            if not options.names_rating_column(matched[place]):
                files.ambiguous(
                    f"{pattern} matches column {place + 1} of {name}, which is unlike the "
                    "other columns of ratings. If it is not a rater's, rename it or narrow "
                    "dataset.rating_columns. If it is, add its header to that list."
                )


def require_one_rater(name: str, contents: Contents) -> None:
    counts = [len(listing.votes.values) for listing in contents.listings if listing.votes]
    if len(contents.raters) > 1 or (not contents.raters and sum(counts) > 2 * len(counts)):
        raise UserError(
            f"There are several label tables, and {name} holds more than one rater's "
            "ratings. Join them if they rate the same trait, or give one as --data-dir."
        )


def condition_column(groups: Iterable[Rows], places: Iterable[int]) -> int | None:
    """The column that tells apart the rows of a group, with the same few values in every group."""
    repeated = [rows for rows in groups if len(rows) > 1]
    found = {}
    for place in places if repeated else ():
        each = [{cells[place] for cells in rows} for rows in repeated]
        n_values = len(set().union(*each))
        recur = n_values <= min(3 * max(map(len, each)), sum(map(len, each)) / 3)
        if recur and sum(len(values) > 1 for values in each) >= 0.9 * len(each):
            found[place] = n_values
    return min(found, key=found.__getitem__, default=None)


def _are_unlike(by_image: Iterable[Iterable[tuple[str, str]]]) -> bool:
    """Whether groups of raters rated different things, which shows when each half of a group
    agrees with its other half far better than with another group. Each rating comes after the
    name of its group."""
    halves: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for image, ratings in enumerate(by_image):
        groups = defaultdict(list)
        for group, cell in ratings:
            groups[group].append(cell)
        for group, cells in groups.items():
            if len(cells) > 1 and len(given := numbers(cells)) > 1:
                halves[group][image] = [fmean(given[::2]), fmean(given[1::2])]
    first, *others = sorted(halves.values(), key=len, reverse=True) or [{}]
    for other in others:
        means = np.array([first[image] + other[image] for image in first if image in other])
        if len(means) >= _FEWEST and means.std(0).all():
            r = np.corrcoef(means.T).clip(-0.99, 0.99)
            within, between = (max(r[0, 1], 0) * max(r[2, 3], 0)) ** 0.5, r[:2, 2:].mean()
            excess = (np.arctanh(within) - np.arctanh(between)) * len(means) ** 0.5
            if between < _SAME_TRAIT * within and excess > SURE:
                return True
    return False


def _odd_columns(headers: Mapping[int, str], rows: Rows) -> list[int]:
    """Among columns that should be one rater's each, those whose values are on another scale, or
    whose headers are outside a numbered series."""
    given = {place: np.array(numbers(cells[place] for cells in rows)) for place in headers}
    given = {place: values for place, values in given.items() if len(values) >= _FEWEST}
    odd = []
    if len(given) > 1:
        middle = np.median(np.concatenate(list(given.values())))
        usual = sorted(given.values(), key=lambda values: abs(values.mean() - middle))
        scale = np.concatenate(usual[: (len(usual) + 1) // 2])
        margin = max(1, np.ptp(scale) / 4)
        low, high = scale.min() - margin, scale.max() + margin
        in_steps = 2 * sum(not (values % 1).any() for values in usual) >= len(usual)
        for place, values in given.items():
            if np.mean((values < low) | (values > high) | (in_steps & (values % 0.5 > 0))) > 0.5:
                odd.append(place)
    shapes = {place: header_shape(header) for place, header in headers.items()}
    for series, count in Counter(shapes.values()).most_common(1):
        if not odd and "0" in series and count >= max(2, len(shapes) / 3):
            # `rating` begins the series `rating 2`, `rating 3`.
            odd = [place for place, shape in shapes.items() if not series.startswith(shape)]
    return odd
