"""Writes the leaderboards, or checks that those on disk are current."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list
from fbpbench.leaderboard import latex, markdown, sheet
from fbpbench.leaderboard.boards import boards
from fbpbench.results.read import find_results
from fbpbench.storage.files import replacing

FORMATS = {"markdown": markdown, "latex": latex, "csv": sheet}


def default_folder(roots: Sequence[Path]) -> Path:
    """Beside `leaderboards/results`, or else among the results."""
    parent = roots[0].parent
    return parent if parent.resolve().name == "leaderboards" else roots[0]


def regenerate(
    roots: Sequence[Path],
    out: Path,
    form: str = "markdown",
    baselines: Sequence[str] = (),
    check: bool = False,
) -> dict[Path, str]:
    """The text of each file. Nothing is written unless every result reads and every file fits."""
    finished, unfinished = find_results(roots)
    if unfinished:
        progress.note(
            f"These runs are unfinished, and in no table:{indented_list(map(str, unfinished))}"
        )
    if not finished:
        raise UserError(f"There is no finished run in {' or '.join(map(str, roots))}.")
    writer = FORMATS[form]
    files = {out / name: text for name, text in writer.files(boards(finished, baselines)).items()}

    ours = {}
    for path in (path for suffix in writer.SUFFIXES for path in sorted(out.glob(f"*{suffix}"))):
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        named = path in files or path.match(f"*_*_*_{'[0-9a-f]' * 8}.*")
        if named and writer.MARK in text.partition("\n")[0]:
            ours[path] = text
        elif path in files:
            raise UserError(f"{path} was not written by fbpbench. Move it, or give another --out.")
    changed = sorted(path for path in {*files, *ours} if files.get(path) != ours.get(path))
    if check and changed:
        raise UserError(
            f"These files are stale. Run this without --check:{indented_list(map(str, changed))}"
        )
    with ExitStack() as staged:  # every file is complete before any takes its place
        for path in (path for path in changed if path in files):
            staged.enter_context(replacing(path)).write_bytes(files[path].encode())
    for path in ours.keys() - files.keys():
        path.unlink()
    return files
