"""The figures that papers report, from `published.toml` and the built-in methods."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from importlib import resources
from typing import Any

from fbpbench.config.registry import discover
from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats.table import Table
from fbpbench.leaderboard.names import networks
from fbpbench.leaderboard.sections.pages import preset
from fbpbench.results.result import Result
from fbpbench.results.statistics.significance import ALPHA
from fbpbench.results.wording import figure, headline, signed

BIBTEX_OPENING = "% References for fbpbench table"
_OTHER_METHOD = {"backbone.name", "augmenter.name", "head.name", "tune"}
_APART = "The authors' own figures, not reproduced here, and not tested against the rows above."
_BESIDE = (
    "The published figures are the authors' own, and are not tested against ours. Only a run with "
    'the preset "paper" follows their recipe, so a run at a smaller scale is no reproduction.'
)


@dataclass(frozen=True)
class PublishedRow:
    """A paper's figures for one method, on the scale of the harness's metrics."""

    method: str
    metrics: Mapping[str, Decimal]
    """With the digits that were printed."""
    source: str
    citations: Sequence[str]
    """BibTeX keys: the method's own paper if it is known, and the source of the figures."""
    caveat: str
    """How its split differs from the board's. Empty if they are the same."""


def answer(board: Board) -> list[str]:
    """What a page leads with: the best row, and the best published figure."""
    best, heading = board.rows[0], board.best.headings[board.best.primary]
    found = [f"Best row: {headline(best.result)}, by {best.label} (preset {preset(best.result)})."]
    tests = [(row.rank, row.against_best) for row in board.rows]
    if close := [f"#{rank}" for rank, test in tests if test and (test.p_corrected or 0) >= ALPHA]:
        listed = ", ".join(close) if len(close) <= 8 else f"{len(close):,} other rows"
        found[0] += f" The tests do not distinguish it from {listed}."
    for row in ranked_figures(board)[:1]:
        text = f"Best published: {heading} {row.metrics[board.best.primary]}, by {row.method}."
        found.append(f"{text} Such figures are not reproduced or tested here. {row.caveat}".strip())
    return found


def tables(board: Board) -> list[Table]:
    """A test on another dataset gets no paper's table, since they say nothing about it."""
    found = _beside_ours(board)
    for table in _tables(*board.best.table[:2]) if board.best.origin != "cross-dataset" else ():
        keys = dict.fromkeys(map(_source_key, table["rows"]))
        sources = " ".join(f"{key}: {_file()['sources'][key]}." for key in keys)
        note = f"{_APART} {table['note']} Sources. {sources}"
        headers = ["Method", *table["columns"], "Source"]
        found.append(Table(f"Published: {table['title']}", headers, table["rows"], [note]))
    return found


def figures(board: Board) -> list[PublishedRow]:
    """The published rows of a board's dataset, task and protocol."""
    found, official = [], any(row.result.split_source == "official" for row in board.rows)
    for table in _tables(*board.best.table[:2]):
        if table.get("protocol") != board.protocol:
            continue
        uses, shift = Counter(row[0] for row in table["rows"]), -2 if table.get("per_cent") else 0
        same = official and table.get("official", False)
        caveat = "" if same else table["caveat"]
        for row in table["rows"]:
            cells = dict(zip(table["columns"], row[1:-1], strict=True))
            printed = {metric: cells[column] for metric, column in table["metrics"].items()}
            metrics = {m: Decimal(text).scaleb(shift) for m, text in printed.items() if text}
            name = row[0] if uses[row[0]] == 1 else f"{row[0]} ({table['columns'][0]} {row[1]})"
            source, cited = (
                _file()["sources"][_source_key(row)],
                citations(row[0], _source_key(row)),
            )
            found.append(PublishedRow(name, metrics, source, cited, caveat))
    return found


def ranked_figures(board: Board) -> list[PublishedRow]:
    """The published rows that have the board's primary metric, the best first."""
    metric = board.best.primary
    found = (row for row in figures(board) if metric in row.metrics)
    return sorted(found, key=lambda row: -row.metrics[metric])


def citations(*names: str) -> list[str]:
    """The BibTeX keys of those datasets, methods and sources that have an entry."""
    known = _file()["citations"]
    return list(dict.fromkeys(known[name] for name in names if name in known))


def more_bibtex(keys: Iterable[str], before: str) -> str:
    """What a file lacks. The entries that it has are left alone, since users complete them."""
    warning = "% Some entries lack a title, authors or a year. Complete them; your edits are kept."
    text = "" if before else f"{BIBTEX_OPENING}\n{warning}\n"
    for key in sorted(set(keys)):
        if not re.search(rf"[{{(]\s*{re.escape(key)}\s*,", before):
            fields = (
                f"  {name} = {{{value}}},\n" for name, value in _file()["bibtex"][key].items()
            )
            text += f"\n@misc{{{key},\n{''.join(fields)}}}\n"
    return text


def _beside_ours(board: Board) -> list[Table]:
    """A run in which the user replaced one of the method's plugins is another method."""
    headings, primary = board.best.headings, board.best.primary
    rows, notes = [], {}
    for row in board.rows:
        result, method = row.result, row.result.record.get("method")
        if not method or not method["published"] or _OTHER_METHOD.intersection(result.departures):
            continue
        theirs, ours = method["published"]["metrics"], result.metrics
        cells = [f"#{row.rank} {result.config['method']}", preset(result), _scale(result)]
        for name in headings:
            both = figure(ours[name]["mean"]), figure(theirs.get(name))
            cells.append(" / ".join(both) if name in theirs else "")
        mean = ours[primary]["mean"]
        known = mean is not None and primary in theirs
        rows.append([*cells, signed((mean or 0) - theirs[primary]) if known else ""])
        told = f"{method['citation']}. The figures are for {method['published']['setting']}."
        title = f"{result.config['method']}, {result.config['preset']}"
        notes[title] = " ".join([f"{title}: {told}", *method["departures"]])
    headers = ["Row", "Preset", "Our scale", *(f"{h}: ours / published" for h in headings.values())]
    headers.append(f"{headings[primary]} difference")
    table = Table("Beside the published figures", headers, rows, [_BESIDE], list(notes.values()))
    return [table.without_empty_columns()] if rows else []


def _scale(result: Result) -> str:
    backbone, words = result.record["backbone"], [networks(result)]
    sizes = [each["size"] for each in backbone.get("preprocess", ())]
    if sizes and max(sizes) > 1:  # a backbone that ignores the image asks for one pixel
        words.append(f"{max(sizes)} px" + ("" if result.faces == "whole" else f" {result.faces}"))
    if steps := [job.get("steps") for job in result.splits[0].get("pretraining", {}).values()]:
        words.append(f"{steps[0] or 0:,} steps of pre-training")
    if result.config["tune"] == "full":
        words.append(f"{result.config['train']['epochs']} epochs")
    return ", ".join([*words, f"{result.splits[0]['n_train']:,} images"])


def _tables(dataset: str, task: str) -> list[dict[str, Any]]:
    found = []
    for table in (t for t in _file()["table"] if (t["dataset"], t["task"]) == (dataset, task)):
        rows = []
        for row in table["rows"]:
            with suppress(LookupError):  # FBPBENCH_DISABLE can switch the built-in methods off
                rows.append(row if isinstance(row, list) else _with_method_figures(row, table))
        found.append(table | {"rows": rows})
    return found


def _with_method_figures(row: Mapping[str, Any], table: Mapping[str, Any]) -> list[str]:
    """The row's cells, with the columns of our metrics filled from its built-in method."""
    reported, cells = _reported(row["method"], table["dataset"]), list(row["cells"])
    metrics = {column: metric for metric, column in table["metrics"].items()}
    for place, column in enumerate(table["columns"], 1):
        if column in metrics and (value := reported.get(metrics[column])) is not None:
            cells.insert(place, f"{100 * value:.2f}" if table.get("per_cent") else f"{value:.4f}")
        elif column in metrics:
            cells.insert(place, "")
    return cells


@cache
def _reported(method: str, dataset: str) -> Mapping[str, float]:
    built_in = {(o.kind, o.entry.name): o for o in discover().offers if o.package == "fbpbench"}
    reports = built_in["method", method].load().published
    return next(dict(report.metrics) for report in reports if report.dataset == dataset)


def _source_key(row: Sequence[str]) -> str:
    return row[-1].partition(",")[0]


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("published.toml").read_text("utf-8"))
