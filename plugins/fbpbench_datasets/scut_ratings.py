"""SCUT-FBP5500's workbook of 330,000 single ratings."""

from collections import defaultdict
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from fbpbench.api import UserError

_PLACES: dict[object, int] = {key: n - 1 for n in range(1, 6) for key in (n, str(n))}


def rating_counts(workbook: Path) -> dict[str, list[int]]:
    """For each file name, how many raters gave 1, 2, 3, 4 and 5."""
    try:
        with CalamineWorkbook.from_path(workbook) as book:
            rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    except CalamineError as error:
        raise UserError(f"{workbook} is not a readable workbook: {error}.") from error
    header = [str(cell).strip().lower() for cell in (rows[0] if rows else ())]
    if not {"filename", "rating"} <= set(header):
        raise UserError(f"The first sheet of {workbook} has no Filename and Rating columns.")
    name, rating = header.index("filename"), header.index("rating")
    counts: dict[str, list[int]] = defaultdict(lambda: [0] * 5)
    for number, row in enumerate(rows[1:], 2):
        if row[rating] in _PLACES:
            counts[str(row[name])][_PLACES[row[rating]]] += 1
        elif row[name]:
            raise UserError(f"{workbook} row {number}: the rating {row[rating]!r} is not 1 to 5.")
    return dict(counts)
