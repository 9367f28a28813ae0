"""Writes the leaderboards, or checks that those on disk are current."""

from collections.abc import Container, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list
from fbpbench.leaderboard import latex, markdown, sheet
from fbpbench.leaderboard.boards import boards
from fbpbench.leaderboard.origins import Origin, read_origins, root_hashes, write_origins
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
    baselines: Sequence[str] | None = (),
    check: bool = False,
) -> dict[Path, str]:
    """Returns the text of each file. With `baselines=None`, each table keeps the one that it had.

    Nothing is written unless every result can be read and every file may be replaced.
    """
    finished, unfinished = find_results(roots)
    if unfinished:
        listed = indented_list(map(str, unfinished))
        progress.note(f"These runs are unfinished, and in no table:{listed}")
    if not finished:
        raise UserError(f"There is no finished run in {' or '.join(map(str, roots))}.")
    writer, before = FORMATS[form], read_origins(out)
    sources, runs = root_hashes(roots, out), {result.id for result in finished}
    if baselines is None:
        had = {origin.baseline for name, origin in before.items() if name.endswith(writer.SUFFIXES)}
        baselines = sorted(runs.intersection(had))
    ranked = boards(finished, baselines)
    files = {out / name: text for name, text in writer.files(ranked).items()}

    def ours_to_change(path: Path) -> bool:
        origin = before.get(path.name)
        return origin.covered_by(sources, runs) if origin else path in files

    existing = _written_by_us(out, writer, files)
    for path in (path for path in existing if path in files and not ours_to_change(path)):
        raise UserError(
            f"{path} was made from other results. Give their folder too, with another --results, "
            "or give another --out, or delete the file."
        )
    existing = {path: text for path, text in existing.items() if ours_to_change(path)}
    changed = sorted(path for path in {*files, *existing} if files.get(path) != existing.get(path))
    if check:
        if changed:
            listed = indented_list(map(str, changed))
            raise UserError(f"These files are stale. Run this without --check:{listed}")
        return files
    with ExitStack() as staged:  # every file is complete before any takes its place
        for path in (path for path in changed if path in files):
            staged.enter_context(replacing(path)).write_bytes(files[path].encode())
    for path in existing.keys() - files.keys():
        path.unlink()
    kept = {name: origin for name, origin in before.items() if (out / name).exists()}
    for board in ranked:
        origin = Origin(sources, sorted(row.result.id for row in board.rows), board.baseline)
        kept |= {path.name: origin for path in files if path.stem == board.stem}
    write_origins(out, kept)
    return files


def _written_by_us(out: Path, writer: ModuleType, files: Container[Path]) -> dict[Path, str]:
    """The tables of this format that are there now. Refuses to replace any other file."""
    found = {}
    for path in (path for suffix in writer.SUFFIXES for path in sorted(out.glob(f"*{suffix}"))):
        text = path.read_text("utf-8", "replace") if path.is_file() else ""
        if writer.MARK in text.partition("\n")[0]:
            found[path] = text
        elif path in files:
            raise UserError(f"{path} was not written by fbpbench. Move it, or give another --out.")
    return found
