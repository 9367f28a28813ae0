"""What a paper's table says, as plain text that each format then escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.leaderboard import names
from fbpbench.leaderboard.boards import Board, Planned, Row
from fbpbench.leaderboard.paper import marks
from fbpbench.leaderboard.published import Claim, citations, claims
from fbpbench.leaderboard.sections import pages
from fbpbench.results import summary
from fbpbench.results.schema import LOWER_IS_BETTER

_MOST_DIGITS = 7  # results store no more


@dataclass(frozen=True)
class Layout:
    metrics: Sequence[str]
    digits: int
    std: bool
    published: bool
    ablation: bool | None
    caption: str | None


@dataclass(frozen=True)
class Score:
    mean: str = ""
    std: str = ""
    best: bool = False
    marks: str = ""


@dataclass(frozen=True)
class Line:
    name: str
    settings: Sequence[str]
    scores: Sequence[Score]
    origin: Row | Claim
    tests: Sequence[Planned] = ()


@dataclass(frozen=True)
class Paper:
    caption: str
    settings: Sequence[str]
    """The settings that have a column."""
    metrics: Mapping[str, str]
    """Each metric's heading."""
    measured: Sequence[Line]
    published: Sequence[Line]
    notes: Sequence[str]
    citations: Sequence[str]
    """The dataset's BibTeX key, if it has one."""

    @property
    def headers(self) -> list[str]:
        arrows = (
            f"{text} {'↓' if m in LOWER_IS_BETTER else '↑'}" for m, text in self.metrics.items()
        )
        return ["Method", *names.short_keys(self.settings), *arrows]


def paper(
    board: Board, rows: Sequence[Row], pairs: Sequence[tuple[Row, Row]], layout: Layout
) -> Paper:
    """`rows` are the board's, in the order to show. The first of each pair is tested against the
    second, on the first metric."""
    if not 1 <= layout.digits <= _MOST_DIGITS:
        raise UserError(f"--digits must be from 1 to {_MOST_DIGITS}.")
    metrics = _metrics(board, layout.metrics)
    tests = marks.compared(pairs, next(iter(metrics)))
    columns = _columns(rows, layout.ablation)
    scores = [_scores(rows, metric, tests, layout) for metric in metrics]
    measured = [
        Line(
            name,
            [values[n] for values in columns.values()],
            [column[n] for column in scores],
            row,
            [entry for entry in tests if entry.row is row],
        )
        for n, (row, name) in enumerate(zip(rows, _names(rows, columns), strict=True))
    ]
    claimed = [c for c in claims(board) if layout.published and c.metrics.keys() & metrics.keys()]
    if layout.published and not claimed:
        progress.note("No published figure is known for this dataset, protocol and metric.")
    published = [
        Line(c.method, [""] * len(columns), [_claimed(c, m, layout.digits) for m in metrics], c)
        for c in claimed
    ]
    notes = [
        _measuring(board, metrics, layout),
        _recipes(rows, columns),
        marks.explained(tests, board),
        _claiming(claimed),
    ]
    caption, cited = layout.caption or f"{pages.title(board)}.", citations(board.best.table[0])
    return Paper(
        caption, list(columns), metrics, measured, published, [*filter(None, notes)], cited
    )


def _metrics(board: Board, wanted: Sequence[str]) -> dict[str, str]:
    headings = board.best.headings
    chosen = [name.strip().lower() for text in wanted for name in text.split(",")]
    for name in (name for name in chosen if name not in headings):
        raise unknown("metric", name, headings)
    return {name: headings[name] for name in chosen or headings}


def _columns(rows: Sequence[Row], ablation: bool | None) -> dict[str, list[str]]:
    """Runs of the same plugins are an ablation, unless the user says otherwise."""
    found = names.differing([row.result for row in rows])
    if ablation is None:
        ablation = not found.keys() & set(names.PLUGINS)
    return {key: values for key, values in found.items() if ablation or key == "preset"}


def _names(rows: Sequence[Row], columns: Mapping[str, Sequence[str]]) -> list[str]:
    """A name need not repeat what the columns say."""
    plain = [names.short_name(row.result) + row.marks for row in rows]
    if len(set(zip(plain, *columns.values(), strict=True))) == len(rows):
        return plain
    return [row.label for row in rows]


def _scores(
    rows: Sequence[Row], metric: str, tests: Sequence[Planned], layout: Layout
) -> list[Score]:
    spreads = [row.result.metrics[metric] for row in rows]
    means = [_rounded(spread["mean"], layout.digits) for spread in spreads]
    choose = min if metric in LOWER_IS_BETTER else max
    best = choose(filter(None, means), key=Decimal, default=None) if len(rows) > 1 else None
    return [
        Score(
            mean or "undefined",
            _rounded(spread["std"], layout.digits) if layout.std else "",
            mean == best,
            marks.of_row(row, metric, tests),
        )
        for row, spread, mean in zip(rows, spreads, means, strict=True)
    ]


def _claimed(claim: Claim, metric: str, digits: int) -> Score:
    """A published figure is never given more digits than its authors printed."""
    if (value := claim.metrics.get(metric)) is None:
        return Score()
    return Score(_rounded(value, min(digits, len(str(value).partition(".")[2]))))


def _rounded(value: float | Decimal | None, digits: int) -> str:
    if value is None:
        return ""
    rounded = Decimal(str(value)).quantize(Decimal(1).scaleb(-digits), ROUND_HALF_UP)
    return f"{rounded + 0:f}"  # adding zero turns -0.00 into 0.00


def _measuring(board: Board, metrics: Mapping[str, str], layout: Layout) -> str:
    text = f"{pages.title(board)}. " if layout.caption else ""
    text += f"{pages.extent(board)}. {pages.averaging(board, layout.std)}"
    if len(board.rows) > 1:
        text += " The best measured mean is in bold, whether or not its lead is significant."
    if board.ceiling is not None and "pcc" in metrics:
        text += f" Rater noise caps PCC at about {board.ceiling:.3f}."
    if board.best.record["data"]["synthetic"]:
        text += f" {board.best.record['data']['credit']}"
    return text + pages.warnings(board)


def _recipes(rows: Sequence[Row], columns: Mapping[str, Sequence[str]]) -> str:
    """The preset and the departures from it, less those that have a column."""
    departures = []
    for result in (row.result for row in rows):
        pairs = zip(result.departures, summary.departures(result), strict=True)
        departures.append([text for key, text in pairs if key not in columns])
    shared = [text for text in departures[0] if all(text in own for own in departures)]
    if "preset" not in columns and (preset := summary.preset(rows[0].result)) != "none":
        shared.insert(0, f"preset {preset}")
    parts = [f"Every measured row: {', '.join(shared)}."] if shared else []
    for row, own in zip(rows, departures, strict=True):
        if row.result.origin == "ensemble":
            parts.append(f"{row.name}: {pages.recipe(row.result)}.")
        if rest := [text for text in own if text not in shared]:
            parts.append(f"{row.name}: {', '.join(rest)}.")
    return " ".join(parts)


def _claiming(claimed: Sequence[Claim]) -> str:
    if not claimed:
        return ""
    caveats = dict.fromkeys(claim.caveat for claim in claimed if claim.caveat)
    return " ".join(
        ["Published figures are their authors' own, not reproduced or tested.", *caveats]
    )
