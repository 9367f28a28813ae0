"""Writes the leaderboards, or checks that those on disk are current."""

from collections.abc import Container, Iterable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from types import ModuleType

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list, unknown
from fbpbench.leaderboard.boards import boards, one_or_more, run_name
from fbpbench.leaderboard.formats import csv, latex, markdown, site
from fbpbench.leaderboard.origins import Origin, read_origins, root_hashes, write_origins
from fbpbench.leaderboard.sections import transfer
from fbpbench.results.read import Run, find_results
from fbpbench.results.reference import reference_folder
from fbpbench.results.result import Result
from fbpbench.storage.files import replacing

FORMATS = {"markdown": markdown, "html": site, "latex": latex, "csv": csv}
_DEFAULT_RESULTS = Path("results")

Folder = str | PathLike[str]


def write_leaderboards(
    results: Folder | Iterable[Folder] = "results",
    out: Folder | None = None,
    format: str = "markdown",
    baseline: Run | Iterable[Run] = (),
    reference: bool = False,
    check: bool = False,
) -> list[Path]:
    """Write the leaderboards of the runs in some folders, and return the files' paths.

    `format` is markdown, html, latex or csv. `reference` adds the project's own runs. With `check`
    nothing is written, and stale files raise an error.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    roots = [Path(root).expanduser() for root in one_or_more(results)]
    baselines = [run_name(run) for run in one_or_more(baseline)]
    folder = Path(out).expanduser() if out else default_folder(roots)
    return list(regenerate(roots, folder, format, baselines, check, reference))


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
    reference: bool = False,
) -> dict[Path, str]:
    """Returns the text of each file. With `baselines=None`, the tables keep the baselines and the
    reference rows that they had.

    Nothing is written unless every result can be read and every file may be replaced.
    """
    writer, before = FORMATS[form], read_origins(out)
    had = [origin for name, origin in before.items() if name.endswith(writer.SUFFIXES)]
    if baselines is None:
        reference = any(origin.reference for origin in had)
    finished, added = _finished(roots, reference)
    sources, runs = root_hashes(roots, out), {result.id for result in finished}
    if baselines is None:
        baselines = sorted(runs.intersection(origin.baseline for origin in had))
    ranked = boards(finished, baselines, added)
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
        ids = sorted(row.result.id for row in board.rows)
        origin = Origin(sources, ids, board.baseline, reference)
        kept |= {path.name: origin for path in files if path.name.partition(".")[0] == board.stem}
    if writer is site:  # one file has every table
        kept[site.FILE] = Origin(sources, sorted(runs), None, reference)
    tests = sorted(result.id for result in finished if result.origin == "cross-dataset")
    across = Origin(sources, tests, None, reference)
    kept |= {path.name: across for path in files if path.stem == transfer.STEM}
    write_origins(out, kept)
    return files


def _finished(roots: Sequence[Path], reference: bool) -> tuple[list[Result], set[str]]:
    """The runs for the tables, and the ids of those among them that came with the project."""
    if reference and not _DEFAULT_RESULTS.exists():  # a new user has made no run yet
        roots = [root for root in roots if root != _DEFAULT_RESULTS]
    finished, unfinished = find_results(roots)
    if unfinished:
        listed = indented_list(map(str, unfinished))
        progress.note(f"These runs are unfinished, and in no table:{listed}")
    own = {result.id for result in finished}
    shipped = find_results([reference_folder()])[0] if reference else []
    if repeated := [result.id for result in shipped if result.id in own]:
        listed = indented_list(repeated)
        progress.note(f"Your own results take the place of these reference rows:{listed}")
    added = [result for result in shipped if result.id not in own]
    if not finished and not added:
        raise UserError(f"There is no finished run in {' or '.join(map(str, roots))}.")
    return finished + added, {result.id for result in added}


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
