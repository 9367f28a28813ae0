"""A board's means and intervals as SVG. A template, unlike a plotting library, gives the same
bytes on every machine, which `--check` needs."""

import math
from textwrap import shorten

from fbpbench.leaderboard.boards import Board
from fbpbench.results.significance import interval
from fbpbench.results.summary import setting
from fbpbench.templates import render

_LEFT, _WIDTH, _LINE = 420, 420, 20


def means_figure(board: Board, mark: str) -> str | None:
    """None if no row's primary metric is defined."""
    metric, shown = board.best.primary, []
    for row in board.rows:
        if (mean := row.result.metrics[metric]["mean"]) is not None:
            text = shorten(f"#{row.rank} {row.label}; {setting(row.result)}", 62, placeholder=" …")
            shown.append(
                ("".join(filter(str.isprintable, text)), mean, interval(row.result, metric))
            )
    if not shown:
        return None
    values = [max(-1, min(1, v)) for _, mean, span in shown for v in (mean, *(span or ()))]
    step = next(
        s for s in (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if max(values) - min(values) <= 6 * s
    )
    first, last = math.floor(min(values) / step - 1e-6), math.ceil(max(values) / step + 1e-6)

    def x(value: float) -> str:
        share = (value / step - first) / (last - first)
        return f"{_LEFT + _WIDTH * max(0, min(1, share)):.1f}"

    rows = [
        (_LINE * line, text, x(mean), span and (x(span[0]), x(span[1])))
        for line, (text, mean, span) in enumerate(shown, 1)
    ]
    over = "folds, corrected" if board.over_folds else "seeds"
    return render(
        "means.svg",
        mark=mark,
        rows=rows,
        ticks=[(x(n * step), f"{n * step:g}") for n in range(first, last + 1)],
        bottom=_LINE * len(rows) + 12,
        title=f"{board.best.headings[metric]}: mean and 95% interval over {over}",
    )
