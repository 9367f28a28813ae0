"""Figures that papers report, and where they come from, out of `published.toml`."""

import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from importlib import resources
from typing import Any

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.sections.pages import Table

_APART = "The authors' own figures, not reproduced here, and not tested against the rows above."


@dataclass(frozen=True)
class Claim:
    """A published row, on the scale of the harness's metrics."""

    method: str
    metrics: Mapping[str, Decimal]
    """With the digits that were printed."""
    source: str
    citations: Sequence[str]
    """BibTeX keys: the method's own paper if it is known, and the source of the figures."""
    caveat: str
    """How its split differs from the board's. Empty if they are the same."""


def published(board: Board) -> list[Table]:
    """None for a test on another dataset, which they say nothing about."""
    found = []
    for table in _tables(*board.best.table[:2]) if board.best.origin != "cross-dataset" else ():
        sources = " ".join(f"{key}: {_source(key)}." for key in _source_keys(table["rows"]))
        note = f"{_APART} {table['note']} Sources. {sources}"
        headers = ["Method", *table["columns"], "Source"]
        found.append(Table(f"Published: {table['title']}", headers, table["rows"], note))
    return found


def claims(board: Board) -> list[Claim]:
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
            (source,) = _source_keys([row])
            found.append(Claim(name, metrics, _source(source), citations(row[0], source), caveat))
    return found


def citations(*names: str) -> list[str]:
    """The BibTeX keys of those datasets, methods and sources that have an entry."""
    known = _file()["citations"]
    return list(dict.fromkeys(known[name] for name in names if name in known))


def bibtex(keys: Iterable[str]) -> list[str]:
    entries = []
    for key in sorted(set(keys)):
        fields = _file()["bibtex"][key].items()
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in fields)
        entries.append(f"@misc{{{key},\n{lines}}}")
    return entries


def _tables(dataset: str, task: str) -> list[dict[str, Any]]:
    return [t for t in _file()["table"] if (t["dataset"], t["task"]) == (dataset, task)]


def _source_keys(rows: Iterable[Sequence[str]]) -> list[str]:
    return list(dict.fromkeys(row[-1].partition(",")[0] for row in rows))


def _source(key: str) -> str:
    return str(_file()["sources"][key])


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("published.toml").read_text("utf-8"))
