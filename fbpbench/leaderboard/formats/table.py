"""A table of plain text, which each of its formats escapes."""

import html
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, zip_longest

from tabulate import tabulate

from fbpbench.storage.csvtext import csv_text

NEEDS = "% Needs the packages booktabs and graphicx."
_GREEK = {
    letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "Ω": r"$\Omega$", "Δ": r"$\Delta$"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$\dagger$"}
    | _GREEK
)
# A table that is too wide shrinks to fit, and any other keeps its size.
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


@dataclass(frozen=True)
class Styled:
    """Text with more than its words. Plain text and CSV show only the words."""

    text: str
    bold: bool = False
    suffix: str = ""
    """It follows the text and its citations, and is never bold."""
    superscript: str = ""
    citations: Sequence[str] = ()
    """BibTeX keys, for LaTeX."""
    link: str = ""
    """The file that the text leads to, in markdown."""

    def __str__(self) -> str:
        return self.text + self.suffix


Cell = str | Styled
Rows = Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Rows
    notes: Sequence[Cell] = ()
    items: Sequence[str] = ()
    """A list that follows the notes."""
    apart: Mapping[str, Rows] = field(default_factory=dict)
    """Further rows, by the heading that sets them apart."""
    groups: Sequence[str] = ()
    """For each column, the heading that it shares with its neighbours, if any."""

    def without_empty_columns(self) -> "Table":
        used = [n for n in range(len(self.headers)) if any(row[n] for row in self.rows)]
        rows = [[row[n] for n in used] for row in self.rows]
        return replace(self, headers=[self.headers[n] for n in used], rows=rows)

    def text(self) -> str:
        grid = tabulate(self._plain_rows(), self._whole_headers(), disable_numparse=True)
        below = "\n".join(map(str, [*self.notes, *self.items]))
        return "\n\n".join(filter(None, [self.title, grid, below]))

    def csv(self) -> str:
        return csv_text([self._whole_headers(), *self._plain_rows()])

    def markdown(self, heading: str = "## {}") -> str:
        """The title takes the place of the braces in `heading`."""
        rows = [list(map(as_markdown, row)) for row in self.rows]
        for title, more in self.apart.items():
            rows += [[f"*{as_markdown(title)}*"], *(list(map(as_markdown, row)) for row in more)]
        headers = list(map(as_markdown, self._whole_headers()))
        grid = tabulate(rows, headers, "github", disable_numparse=True)
        parts = [heading.format(paragraph(self.title)), grid, *map(paragraph, self.notes)]
        return "\n\n".join(filter(None, [*parts, bullets(self.items)]))

    def latex(self, label: str | None = None) -> str:
        """A `table` environment, which needs what `NEEDS` says."""
        rows = [list(map(as_latex, row)) for row in (self.headers, *self.rows)]
        rules = [1]
        for title, more in self.apart.items():
            rules.append(len(rows))
            rows += [[f"\\emph{{{as_latex(title)}}}"], *(list(map(as_latex, row)) for row in more)]
        # tabulate's own booktabs format would escape again, and misses some characters.
        grid = tabulate(rows, (), "latex_raw", disable_numparse=True)
        begin, _, *lines, _, end = grid.split("\n")
        for row in reversed(rules):
            lines.insert(row, r"\midrule")
        notes = filter(None, [*self.notes, ". ".join(self.items)])
        return "\n".join(
            [
                r"\begin{table}[htbp]",
                r"\centering",
                f"\\caption{{{as_latex(self.title)}}}" + (f"\\label{{{label}}}" if label else ""),
                r"\smallskip",
                f"{_FITTED}{{%",
                begin,
                r"\toprule",
                *self._latex_groups(),
                *lines,
                r"\bottomrule",
                f"{end}}}",
                r"\par\smallskip",
                r"\begin{minipage}{\linewidth}\footnotesize\raggedright",
                *(f"{as_latex(note)}\\par" for note in notes),
                r"\end{minipage}",
                r"\end{table}",
            ]
        )

    def _whole_headers(self) -> list[str]:
        """For the formats in which no heading can span columns."""
        pairs = zip_longest(self.groups, self.headers)
        return [f"{group}: {header}" if group else header for group, header in pairs]

    def _latex_groups(self) -> list[str]:
        cells, rules, end = [], "", 0
        for group, columns in groupby(self.groups):
            start, end = end + 1, end + len(list(columns))
            cells.append(f"\\multicolumn{{{end - start + 1}}}{{c}}{{{as_latex(group)}}}")
            if group:
                rules += f"\\cmidrule(lr){{{start}-{end}}}"
        return [" & ".join(cells) + r" \\", rules] if rules else []

    def _plain_rows(self) -> list[list[str]]:
        rows = list(self.rows)
        for title, more in self.apart.items():
            rows += [[title], *more]
        return [list(map(str, row)) for row in rows]


def as_markdown(cell: Cell) -> str:
    if isinstance(cell, str):
        plain = html.escape(" ".join(cell.split()), quote=False)
        return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", plain)
    text = as_markdown(cell.text)
    if cell.link:
        text = f"[{text}]({cell.link})"
    return _finished(f"**{text}**" if cell.bold else text, cell, as_markdown, "<sup>%s</sup>")


def as_latex(cell: Cell) -> str:
    if isinstance(cell, str):
        printable = "".join(filter(str.isprintable, " ".join(cell.split())))
        return "-{}-".join(part.translate(_LATEX) for part in printable.split("--"))
    text = f"\\textbf{{{as_latex(cell.text)}}}" if cell.bold else as_latex(cell.text)
    if cell.citations:
        text += f"~\\cite{{{','.join(cell.citations)}}}"
    return _finished(text, cell, as_latex, r"\textsuperscript{%s}")


def paragraph(text: Cell) -> str:
    """Markdown in which the text cannot start a heading or a list."""
    return re.sub(r"^(\d*)([#+.)-])(?=[\s#-])", r"\1\\\2", as_markdown(text))


def bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {as_markdown(item)}" for item in items)


def _finished(text: str, cell: Styled, escaped: Callable[[str], str], raised: str) -> str:
    """Adds the cell's suffix and superscript."""
    text += (" " if cell.suffix.startswith(" ") else "") + escaped(cell.suffix)
    return text + raised % escaped(cell.superscript) if cell.superscript else text
