"""SCUT-FBP5500's workbook of 330,000 single ratings."""

from collections import defaultdict
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from fbpbench.api import Files, Ratings, UserError

_RATINGS: dict[object, int] = {key: n for n in range(1, 6) for key in (n, str(n))}


def read_workbook(workbook: Path, files: Files) -> Ratings:
    """The ratings by file name. Only the first sheet has them all."""
    try:
        with CalamineWorkbook.from_path(workbook) as book:
            rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    except CalamineError as error:
        raise UserError(f"{workbook} is not a readable workbook: {error}.") from error
    header = [str(cell).strip().lower() for cell in (rows[0] if rows else ())]
    if not {"filename", "rating"} <= set(header):
        raise UserError(f"The first sheet of {workbook} has no Filename and Rating columns.")
    name, rating = header.index("filename"), header.index("rating")
    values = defaultdict(list)
    for number, row in enumerate(rows[1:], 2):
        if row[rating] in _RATINGS:
            values[str(row[name])].append(_RATINGS[row[rating]])
        elif row[name]:
            raise UserError(f"{workbook} row {number}: the rating {row[rating]!r} is not 1 to 5.")
    if "rater" not in header:
        return Ratings(values)
    rater = header.index("rater")
    return Ratings(values, len({row[rater] for row in rows[1:] if row[name]}))
