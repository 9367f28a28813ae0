"""MEBeauty's workbook, which has a row for each image and a column for each rater."""

from pathlib import Path, PureWindowsPath

from fbpbench.api import Files, Ratings, Row, TableFormat, UserError

_WORKBOOK = TableFormat({"image": ["image"], "path": ["path"], "mean": ["mean"]}, sheet="Sheet1")


def short_name(path: str) -> str:
    """The `gender/ethnicity/name` that a path ends with."""
    return "/".join(PureWindowsPath(path).parts[-3:])


def read_workbook(workbook: Path, files: Files) -> Ratings:
    """The ratings by short name. The headers are crowd workers' ids, so no message shows one."""
    table = files.open_table(workbook, _WORKBOOK)
    if "path" not in table.columns:
        raise UserError(f"{workbook} has no path column.")
    raters = [at for at, h in enumerate(table.headers) if h and at not in table.columns.values()]
    by_rater: dict[str, dict[int, float]] = {}
    for number, cells in table.lines:
        if path := cells[table.columns["path"]]:
            # An image with several rows repeats its raters, who count once each.
            given = by_rater.setdefault(short_name(path), {})
            try:
                given |= {at: _rating(cells[at]) for at in raters if cells[at] and at not in given}
            except ValueError as error:
                raise UserError(f"{workbook} row {number}: {error}.") from error
    values = {name: list(given.values()) for name, given in by_rater.items() if given}
    return Ratings(values, len(set().union(*by_rater.values())))


def _rating(cell: str) -> float:
    if not 1 <= (value := Row({"rating": cell}, "").number("rating")) <= 10:
        raise ValueError(f"the rating {value:g} is outside 1 to 10")
    return value
