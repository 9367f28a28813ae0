"""Leaderboards as LaTeX: a file of booktabs tables for each board, to `\\input`."""

from collections.abc import Sequence

from tabulate import tabulate

from fbpbench.leaderboard import markdown, pages
from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.published import published

MARK = markdown.MARK
SUFFIXES = (".tex",)

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--"}
)


def files(boards: Sequence[Board]) -> dict[str, str]:
    found = {}
    for board in boards:
        tables = [*pages.tables(board), *published(*board.best.table[:2])]
        blocks = [f"% {MARK}\n% Needs the packages booktabs and adjustbox."]
        blocks += [_table(table, pages.title(board)) for table in tables]
        found[f"{board.stem}.tex"] = "\n\n".join(blocks) + "\n"
    return found


def escaped(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def _table(table: pages.Table, title: str) -> str:
    headers, *rows = (list(map(escaped, row)) for row in (table.headers, *table.rows))
    # tabulate's own booktabs format would escape again, and misses some characters.
    grid = tabulate(rows, headers, "latex_raw", disable_numparse=True)
    for rule in (r"\toprule", r"\midrule", r"\bottomrule"):
        grid = grid.replace(r"\hline", rule, 1)
    caption = escaped(f"{title}. {table.title}. {table.note}")
    return (
        f"\\begin{{table}}\n\\centering\n\\caption{{{caption}}}\n"
        f"\\begin{{adjustbox}}{{max width=\\linewidth}}\n{grid}\n\\end{{adjustbox}}\n\\end{{table}}"
    )
