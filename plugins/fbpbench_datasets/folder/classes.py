"""Each image's class: from a class column or folder, or cut from its score."""

from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from fbpbench.api import Row, Scale, UserError
from fbpbench_datasets.folder.groups import folded, is_unknown
from fbpbench_datasets.folder.options import FolderOptions


def class_scale(options: FolderOptions, cells: Iterable[str], header: str | None) -> Scale:
    """`header` is that of the class column, if there is one, and `cells` are its values."""
    if options.class_edges:
        numbers = tuple(map(str, range(len(options.class_edges) + 1)))
        return Scale(options.score_range, options.class_names or numbers)
    if header is None:
        return Scale(options.score_range)
    if options.class_names:
        return Scale(options.score_range, options.class_names)
    names = sorted({class_key(cell) for cell in cells if not is_unknown(cell)})
    if fraction := next((name for name in names if "." in name and _is_number(name)), None):
        raise UserError(
            f"The class {fraction} looks like a score. To read it as one, add "
            f"--set dataset.score_column={header}."
        )
    ordered = all(map(_is_number, names))
    names = sorted(names, key=float) if ordered else names
    return Scale(options.score_range, tuple(names), ordered, classes_declared=False)


def class_number(
    options: FolderOptions, scale: Scale, cell: str | None, score: float | None
) -> int | None:
    """Raises a ValueError for a cell that is not a class."""
    if options.class_edges:
        return bisect_right(options.class_edges, score or 0)
    if cell is None:
        return None
    keys = [class_key(name) for name in scale.class_names]
    if class_key(cell) in keys:
        return keys.index(class_key(cell))
    if is_unknown(cell):
        raise ValueError("no class")
    raise ValueError(f"the class {cell!r} is not in class_names")


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """One spelling for `2`, `2.0` and `2,0`, and for `High` and `high`."""
    with suppress(ValueError):
        return f"{Row({'class': name}, '').number('class'):g}"
    return folded(name)


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()
