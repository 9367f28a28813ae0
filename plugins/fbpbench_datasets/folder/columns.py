"""Gives each column of the user's table its role, and says which have none."""

import re
from collections.abc import Callable, Sequence

from fbpbench.api import IMAGE_HEADERS, OTHER_IMAGE_HEADERS, Table, TableFormat, UserError
from fbpbench_datasets.folder.categories import USUAL_SUBGROUPS, folded
from fbpbench_datasets.folder.options import FolderOptions, Layout, is_pattern

SUBGROUP, WHERE = "subgroup ", "where "  # the keys of such columns are these and their header
_HEADERS = {
    "image": IMAGE_HEADERS,
    "score": ("score", "beauty score", "mean score", "rating", "mean rating"),
    "class": ("class", "label"),
    "fold": ("fold",),
    "split": ("split",),
    "person": ("person", "person id", "subject", "subject id", "identity"),
}
_RATERS = ("rater", "judge", "annotator", "worker", "observer", "participant", "respondent")
_FALLBACKS = {
    "image": OTHER_IMAGE_HEADERS,
    "rater": tuple(f"{rater}{end}" for rater in _RATERS for end in (" id", "", " name")),
    "trait": ("attribute", "trait", "dimension", "question", "measure"),
}
_CHOOSABLE = ("image", "score", "class", "person", "rater")
SUMMARY_WORDS = frozenset(
    {"mean", "means", "average", "avg", "median", "mode", "total", "sum", "count", "min", "max"}
    | {"sd", "std", "stdev", "se", "sem", "var", "variance"}
)
_OTHER_WORDS = frozenset(
    {"n", "id", "index", "age", "notes", "comment", "comments"}
    | {"image", "file", "filename", "path"}
)
_ADVICE = """
For a column for each rater, set dataset.rating_columns to their headers or a pattern ('rater*').
For a row for each rater and a column for each image, set dataset.layout=raters.
For a table with no header, set dataset.columns=image,score or the like."""


def table_format(options: FolderOptions, names_image: Callable[[str], bool]) -> TableFormat:
    chosen = _chosen(options)
    taken = {header.casefold() for key, header in chosen.items() if key in _CHOOSABLE}
    subgroups = {header.casefold() for header in options.subgroups}
    columns = {key: [h for h in usual if h not in taken] for key, usual in _HEADERS.items()}
    fallbacks = {
        key: [header for header in usual if header not in taken | subgroups]
        for key, usual in _FALLBACKS.items()
        if key not in chosen
    }
    columns |= {SUBGROUP + name: [name] for name in (*USUAL_SUBGROUPS, "subgroup")}
    columns |= {SUBGROUP + name.casefold(): [name] for name in options.subgroups}
    columns |= {key: [header] for key, header in chosen.items()}
    settings = {key: f"dataset.{key}_column" for key in ("image", "score", "class", "person")}
    settings |= {"encoding": "dataset.encoding", "sheet": "dataset.sheet"}

    holds_ratings, headerless, advice = None, ("image", "score"), _ADVICE
    if options.layout == "raters":
        columns = {k: v for k, v in columns.items() if k == "rater" or k.startswith(WHERE)}
        fallbacks.pop("image", None)
        holds_ratings = names_image
        advice = (
            " Set dataset.images to their folder, or dataset.image_pattern (such as "
            "{}_front.jpg) if a header is only a part of its file's name."
        )
    elif options.rating_columns:
        del columns["score"]

        def holds_ratings(header: str) -> bool:
            return _is_rating_column(header, options)

    return TableFormat(
        columns,
        () if holds_ratings else headerless,
        options.encoding,
        options.sheet,
        settings,
        fallbacks=fallbacks,
        headers=options.columns,
        holds_ratings=holds_ratings,
        advice=advice,
    )


def conditions(options: FolderOptions) -> dict[str, set[str]]:
    """From `dataset.where`: for each column's key, the values of the rows to read."""
    values: dict[str, set[str]] = {}
    for condition in options.where:
        header, _, value = condition.partition("=")
        values.setdefault(WHERE + header.strip().casefold(), set()).add(folded(value.strip()))
    return values


def choose_layout(name: str, table: Table, options: FolderOptions) -> Layout:
    """The table's layout, once it is sure that the table has the columns for it."""
    asked = _chosen(options) | {SUBGROUP + n.casefold(): n for n in options.subgroups}
    for key, header in asked.items():
        if key in table.columns:
            continue
        if options.layout == "raters" and key != "rater" and not key.startswith(WHERE):
            raise UserError(
                f"With dataset.layout=raters a row is a rater, so no column can give an image's "
                f"{key.removeprefix(SUBGROUP)}."
            )
        raise UserError(f"{name} has no column {header!r}.")
    if any(table.columns[key] == table.columns.get("rater") for key in conditions(options)):
        raise UserError("dataset.where cannot choose raters, because it is written to the result.")
    if options.layout == "raters":
        return "raters"
    if "class" in table.columns and options.class_edges:
        raise UserError(f"{name} has a class column, so leave out dataset.class_edges.")
    if options.rating_columns:
        return "images"
    needs_score = options.class_edges or options.layout == "ratings"
    if "score" not in table.columns and (needs_score or "class" not in table.columns):
        raise UserError(
            f"{name} has no score column. Call it 'score', or set dataset.score_column "
            f"(or dataset.class_column) to its header.{_ADVICE}"
        )
    if "score" in table.columns and not options.score_column:
        _require_one_score(name, table)
    if options.layout == "auto":
        return "ratings" if {"rater", "score"} <= table.columns.keys() else "images"
    return options.layout


def rating_places(name: str, table: Table, options: FolderOptions) -> list[int]:
    """The columns that `dataset.rating_columns` means."""
    places = [
        place
        for place, header in enumerate(table.headers)
        if place not in table.columns.values() and _is_rating_column(header, options)
    ]
    named = {table.headers[at].casefold() for at in places}
    n_named = sum(map(options.names_rating_column, named))
    n_asked = len({entry for entry in options.rating_columns if not is_pattern(entry)})
    if options.rating_columns and (not places or n_named < n_asked):
        lacking = f"{n_asked - n_named} of the headers" if places else "the columns"
        raise UserError(f"{name} does not have {lacking} in dataset.rating_columns.")
    return places


def is_no_rater(header: str) -> bool:
    """Whether a header is that of a summary or of a usual fact, such as `rating_sd` or `age`."""
    words = re.findall(r"[^\W_]+", header.casefold())
    if words and words[0] == "unnamed":  # what pandas calls a row index
        return True
    if any(word.isdecimal() for word in words):
        return False
    return not words or not (SUMMARY_WORDS | _OTHER_WORDS).isdisjoint(words)


def _is_rating_column(header: str, options: FolderOptions) -> bool:
    if options.names_rating_column(header):
        return True
    return options.matches_rating_pattern(header) and not is_no_rater(header)


def _chosen(options: FolderOptions) -> dict[str, str]:
    """The headers that the user named, by key."""
    chosen = {key: header for key in _CHOOSABLE if (header := getattr(options, f"{key}_column"))}
    return chosen | {key: key.removeprefix(WHERE) for key in conditions(options)}


def _require_one_score(name: str, table: Table) -> None:
    """In `image,rating,rating 2,rating 3` the first column is one rater's, and not the score."""
    place = table.columns["score"]
    header = table.headers[place]
    others: Sequence[str] = [*table.headers[:place], *table.headers[place + 1 :]]
    numbered = re.compile(rf"{re.escape(header)}([\W_]*\d+\W*|[\W_]+[a-m])", re.IGNORECASE)
    if count := sum(bool(numbered.fullmatch(other)) for other in others):
        raise UserError(
            f"{name} has {count + 1} columns like {header!r}. If each is one rater's, add --set "
            f"'dataset.rating_columns={header}*' to use their mean. To use the first alone, set "
            f"dataset.score_column={header}."
        )
