"""A paper's table as LaTeX, markdown or CSV, and the BibTeX of what it cites."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from fbpbench.leaderboard.formats import latex, markdown
from fbpbench.leaderboard.published import Claim, bibtex
from fbpbench.leaderboard.sections.paper import Line, Paper, Score
from fbpbench.results import summary
from fbpbench.storage.csvtext import csv_text

_MARK = "Written by fbpbench table; edits are lost"
FORMATS = ("markdown", "latex", "csv")
OPENINGS = {
    "markdown": f"<!-- {_MARK} -->",
    "latex": f"% {_MARK}",
    "csv": "method,run,preset,departures,",
    "bibtex": "% References for fbpbench table",
}
"""How each kind of file begins, by which it is known again."""


def as_latex(paper: Paper, label: str | None, cite: bool) -> str:
    """With `cite`, sources are `\\cite` commands. Without, the table compiles with no BibTeX."""

    def cited(text: str, keys: Sequence[str]) -> str:
        return f"{text}~\\cite{{{','.join(keys)}}}" if cite and keys else text

    def cells(line: Line) -> list[str]:
        name, *rest = _cells(line, latex.escaped, r"\textbf{%s}", r"\textsuperscript{%s}")
        return [cited(name, _citations(line)), *rest]

    blocks = [[list(map(latex.escaped, paper.headers))], list(map(cells, paper.measured))]
    notes = list(paper.notes)
    if paper.published:
        heading = [r"\emph{Published}", *[""] * (len(paper.headers) - 1)]
        blocks.append([heading, *map(cells, paper.published)])
        if not cite:
            notes[-1] += f" {_sources(paper)}"
    first, *others = map(latex.escaped, notes)
    if cite and paper.citations:
        first += f" {cited('Data', paper.citations)}."
    table = latex.floating(latex.escaped(paper.caption), blocks, [first, *others], label)
    return f"{OPENINGS['latex']}\n{latex.NEEDS}\n{table}\n"


def as_markdown(paper: Paper) -> str:
    def cells(line: Line) -> list[str]:
        return _cells(line, markdown.escaped, "**%s**", "<sup>%s</sup>")

    rows, notes = list(map(cells, paper.measured)), list(paper.notes)
    if paper.published:
        rows += [["*Published*", *[""] * (len(paper.headers) - 1)], *map(cells, paper.published)]
        notes[-1] += f" {_sources(paper)}"
    grid = markdown.grid(list(map(markdown.escaped, paper.headers)), rows)
    caption, *below = map(markdown.paragraph, [paper.caption, *notes])
    return "\n\n".join([OPENINGS["markdown"], caption, grid, *below]) + "\n"


def as_csv(paper: Paper) -> str:
    """Bold type and marks become the columns `best` and `tests`."""
    shown = [n for n, key in enumerate(paper.settings) if key != "preset"]
    header = [*OPENINGS["csv"].split(",")[:-1], *(paper.settings[n] for n in shown)]
    header += [f"{metric}_{part}" for metric in paper.metrics for part in ("mean", "std")]
    rows = [[*header, "best", "tests", "published"]]
    for line in (*paper.measured, *paper.published):
        if isinstance(origin := line.origin, Claim):
            run, source = ["", "", ""], f"{origin.source}. {origin.caveat}".strip()
        else:
            departures, source = "; ".join(summary.departures(origin.result)), ""
            run = [origin.result.id, summary.preset(origin.result), departures]
        numbers = [n for s in line.scores for n in (s.mean.replace("undefined", ""), s.std)]
        best = "; ".join(m for m, s in zip(paper.metrics, line.scores, strict=True) if s.best)
        tests = "; ".join(
            f"against {entry.against.name}: {entry.verdict}"
            + ("" if entry.p_holm is None else f" (Holm's p = {entry.p_holm:.3g})")
            for entry in line.tests
        )
        settings = (line.settings[n] for n in shown)
        rows.append([line.name, *run, *settings, *numbers, best, tests, source])
    return csv_text(rows)


def more_bibtex(paper: Paper, before: str) -> str:
    """What a file lacks. The entries that it has are left alone, since users complete them."""
    keys = [*paper.citations, *(key for line in paper.published for key in _citations(line))]
    entries = bibtex(key for key in keys if not re.search(rf"[{{(]\s*{re.escape(key)}\s*,", before))
    warning = "% Some entries lack a title, authors or a year. Complete them; your edits are kept."
    opening = "" if before else f"{OPENINGS['bibtex']}\n{warning}\n"
    return opening + "".join(f"\n{entry}\n" for entry in entries)


def _cells(line: Line, escaped: Callable[[str], str], bold: str, raised: str) -> list[str]:
    def number(score: Score) -> str:
        text = escaped(score.mean.replace("-", "−") or "–")
        text = bold % text if score.best else text
        text += f" {escaped(f'± {score.std}')}" if score.std else ""
        return text + (raised % escaped(score.marks) if score.marks else "")

    return [*map(escaped, (line.name, *line.settings)), *map(number, line.scores)]


def _citations(line: Line) -> Sequence[str]:
    return line.origin.citations if isinstance(line.origin, Claim) else ()


def _sources(paper: Paper) -> str:
    methods = defaultdict(list)
    for line in paper.published:
        if isinstance(line.origin, Claim):
            methods[line.origin.source].append(line.name)
    return " ".join(f"{', '.join(names)}: {source}." for source, names in methods.items())
