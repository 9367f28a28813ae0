"""Writes the leaderboards, or checks that those on disk are current.

A hidden file beside the tables says what each was made from. That keeps one command from deleting
the tables that another made from other results, and lets a sweep keep a table's baseline.
"""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list, unknown
from fbpbench.leaderboard.boards import Board, boards, finished_runs, one_or_more, run_name
from fbpbench.leaderboard.formats import csv, documents, site
from fbpbench.leaderboard.sections import transfer
from fbpbench.results.read import Run, reference_folder
from fbpbench.results.result import Result
from fbpbench.storage.files import digest, read_json, replacing, write_json
from fbpbench.storage.overwrite import begins_with, require_replaceable

_DEFAULT_RESULTS = Path("results")
_MADE_FROM = ".fbpbench-tables.json"

Folder = str | PathLike[str]


@dataclass(frozen=True)
class _Format:
    files: Callable[[Sequence[Board]], dict[str, str]]
    suffixes: tuple[str, ...]
    opening: str
    """How its files begin, by which they are known again."""


FORMATS = {
    "markdown": _Format(documents.markdown_files, (".md", ".svg"), documents.MARKDOWN_OPENING),
    "html": _Format(site.files, (".html",), site.OPENING),
    "latex": _Format(documents.latex_files, (".tex",), documents.LATEX_OPENING),
    "csv": _Format(csv.files, (".csv",), csv.OPENING),
}


@dataclass(frozen=True)
class _MadeFrom:
    roots: list[str]
    """A hash for each results folder that was searched."""
    runs: list[str]
    baseline: str | None
    reference: bool = False
    """True if the project's runs were added."""

    def covered_by(self, roots: Collection[str], runs: Collection[str]) -> bool:
        """Whether tables made from these folders and runs take this table's place."""
        return set(self.roots) <= set(roots) or set(self.runs) <= set(runs)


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
    writer, before = FORMATS[form], _made_from(out)
    had = [made for name, made in before.items() if name.endswith(writer.suffixes)]
    if baselines is None:
        reference = any(made.reference for made in had)
    finished, added = _finished(roots, reference)
    sources, runs = _root_hashes(roots, out), {result.id for result in finished}
    if baselines is None:
        baselines = sorted(runs.intersection(made.baseline for made in had))
    ranked = boards(finished, baselines, added)
    files = {out / name: text for name, text in writer.files(ranked).items()}

    def ours_to_change(path: Path) -> bool:
        made = before.get(path.name)
        return made.covered_by(sources, runs) if made else path in files

    existing = _written_by_us(out, writer, files)
    for path in (path for path in existing if path in files and not ours_to_change(path)):
        raise UserError(
            f"{path} was made from other results. Give their folder too, with another --results, "
            "or give another --out, or delete the file."
        )
    existing = {path: text for path, text in existing.items() if ours_to_change(path)}
    changed = sorted(path for path in {*files, *existing} if files.get(path) != existing.get(path))
    if check:
        outdated = sum(row.result.outdated for board in ranked for row in board.rows)
        progress.note(
            f"Rows for which today's code may give other numbers: {outdated} of {len(runs)}."
        )
        if changed:
            listed = indented_list(map(str, changed))
            raise UserError(f"These files are stale. Run this without --check:{listed}")
        return files
    with ExitStack() as staged:  # every file is complete before any takes its place
        for path in (path for path in changed if path in files):
            staged.enter_context(replacing(path)).write_bytes(files[path].encode())
    for path in existing.keys() - files.keys():
        path.unlink()
    kept = {name: made for name, made in before.items() if (out / name).exists()}
    for board in ranked:
        ids = sorted(row.result.id for row in board.rows)
        made = _MadeFrom(sources, ids, board.baseline, reference)
        kept |= {path.name: made for path in files if path.name.partition(".")[0] == board.stem}
    if form == "html":  # one file has every table
        kept[site.FILE] = _MadeFrom(sources, sorted(runs), None, reference)
    tests = sorted(result.id for result in finished if result.origin == "cross-dataset")
    across = _MadeFrom(sources, tests, None, reference)
    kept |= {path.name: across for path in files if path.stem == transfer.STEM}
    write_json(out / _MADE_FROM, {name: asdict(kept[name]) for name in sorted(kept)})
    return files


def _finished(roots: Sequence[Path], reference: bool) -> tuple[list[Result], set[str]]:
    """The runs for the tables, and the ids of those among them that came with the project."""
    if reference and not _DEFAULT_RESULTS.exists():  # a new user has made no run yet
        roots = [root for root in roots if root != _DEFAULT_RESULTS]
    finished = finished_runs(roots)
    own = {result.id for result in finished}
    shipped = finished_runs([reference_folder()]) if reference else []
    if repeated := [result.id for result in shipped if result.id in own]:
        listed = indented_list(repeated)
        progress.note(f"Your own results take the place of these reference rows:{listed}")
    added = [result for result in shipped if result.id not in own]
    if not finished and not added:
        raise UserError(f"There is no finished run in {' or '.join(map(str, roots))}.")
    return finished + added, {result.id for result in added}


def _written_by_us(out: Path, writer: _Format, files: Iterable[Path]) -> dict[Path, str]:
    """The tables of this format that are there now. Refuses to replace any other file."""
    is_ours = begins_with(writer.opening)
    for path in files:
        require_replaceable(path, is_ours, "a file from `fbpbench leaderboard`")
    paths = (path for suffix in writer.suffixes for path in sorted(out.glob(f"*{suffix}")))
    return {p: p.read_text("utf-8", "replace") for p in paths if p.is_file() and is_ours(p)}


def _root_hashes(roots: Iterable[Path], out: Path) -> list[str]:
    """They depend on where each folder lies as seen from `out`, so they hold in a moved project."""
    hashes = set()
    for root in (root.resolve() for root in roots):
        if root.anchor == out.resolve().anchor:  # on Windows, there is no way between two drives
            root = Path(os.path.relpath(root, out.resolve()))
        hashes.add(digest(root.as_posix())[:16])
    return sorted(hashes)


def _made_from(out: Path) -> dict[str, _MadeFrom]:
    """By file name."""
    with suppress(ValidationError):
        return TypeAdapter(dict[str, _MadeFrom]).validate_python(read_json(out / _MADE_FROM))
    return {}
