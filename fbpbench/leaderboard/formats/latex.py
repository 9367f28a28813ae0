"""Leaderboards as LaTeX: a file of booktabs tables for each board, to `\\input`."""

import unicodedata
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats import markdown
from fbpbench.leaderboard.published import published
from fbpbench.leaderboard.sections import curves, methods, pages, transfer

MARK = markdown.MARK
SUFFIXES = (".tex",)
NEEDS = "% Needs the packages booktabs and graphicx."

_GREEK = {
    letter: "$\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda") + "$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "Ω": r"$\Omega$", "Δ": r"$\Delta$"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
    | _GREEK
)
# A table that is too wide shrinks to fit, and any other keeps its size.
_FITTED = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def files(boards: Sequence[Board]) -> dict[str, str]:
    found = {}
    for board in boards:
        first, *others = [
            *pages.tables(board),
            *curves.tables(board),
            *methods.tables(board),
            *published(board),
        ]
        blocks = [f"% {MARK}\n{NEEDS}", _table(first, pages.title(board), pages.preamble(board))]
        blocks += [_table(table, pages.title(board)) for table in others]
        found[f"{board.stem}.tex"] = "\n\n".join(blocks) + "\n"
    if tables := transfer.tables(boards):
        blocks = [f"% {MARK}\n{NEEDS}", *(_table(table, transfer.TITLE) for table in tables)]
        found[f"{transfer.STEM}.tex"] = "\n\n".join(blocks) + "\n"
    return found


def escaped(text: str) -> str:
    printable = "".join(filter(str.isprintable, " ".join(text.split())))
    return "-{}-".join(part.translate(_ESCAPES) for part in printable.split("--"))


def floating(
    caption: str,
    blocks: Sequence[Sequence[Sequence[str]]],
    notes: Iterable[str],
    label: str | None = None,
) -> str:
    """A `table` environment from text that is LaTeX already. A rule parts the blocks of rows, of
    which the first is the header."""
    # tabulate's own booktabs format would escape again, and misses some characters.
    plain = tabulate(
        [row for block in blocks for row in block], (), "latex_raw", disable_numparse=True
    )
    begin, _, *rows, _, end = plain.split("\n")
    lines = [begin, r"\toprule"]
    for block in blocks:
        lines += [*rows[: len(block)], r"\midrule"]
        del rows[: len(block)]
    lines[-1] = r"\bottomrule"
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering",
            f"\\caption{{{caption}}}" + (f"\\label{{{label}}}" if label else ""),
            r"\smallskip",
            f"{_FITTED}{{%",
            *lines,
            f"{end}}}",
            r"\par\smallskip",
            r"\begin{minipage}{\linewidth}\footnotesize\raggedright",
            *(f"{note}\\par" for note in notes),
            r"\end{minipage}",
            r"\end{table}",
        ]
    )


def _table(table: pages.Table, title: str, *lead: str) -> str:
    headers, *rows = (list(map(escaped, row)) for row in (table.headers, *table.rows))
    notes = [" ".join([*lead, table.note]), *filter(None, [". ".join(table.settings)])]
    caption = escaped(f"{title}. {table.title}.")
    return floating(caption, [[headers], rows], map(escaped, notes))
