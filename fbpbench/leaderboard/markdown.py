"""The two functions that `analysis.subgroups` imports from here."""

from collections.abc import Sequence

from tabulate import tabulate

from fbpbench.leaderboard.formats.table import as_markdown

escaped = as_markdown


def grid(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)
