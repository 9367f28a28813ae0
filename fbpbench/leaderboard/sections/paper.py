"""One table for a paper. Only the comparisons that were asked for are made."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from string import ascii_lowercase

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.leaderboard import names, published
from fbpbench.leaderboard.boards import Board, Planned, Row, adjusted
from fbpbench.leaderboard.formats.table import Cell, Styled, Table
from fbpbench.leaderboard.sections import pages
from fbpbench.results import wording
from fbpbench.results.schema import LOWER_IS_BETTER
from fbpbench.results.statistics.significance import paired

CSV_OPENING = "method,run,preset,departures,"
_MOST_DIGITS = 7  # results store no more
_SIGNS = {"better": "+", "worse": "−"}
_FOLDS = "paired t-test over the folds, with Nadeau and Bengio's correction"
_ONE_SPLIT = "paired jackknife test over blocks of test images, with the seeds' variance added"


@dataclass(frozen=True)
class Layout:
    metrics: Sequence[str]
    digits: int
    std: bool
    published: bool
    ablation: bool | None
    caption: str | None


class Comparison:
    """Some rows of a board, in the order to show. The first row of each pair is tested against the
    second, on the first metric."""

    def __init__(
        self, board: Board, rows: Sequence[Row], pairs: Sequence[tuple[Row, Row]], layout: Layout
    ) -> None:
        if not 1 <= layout.digits <= _MOST_DIGITS:
            raise UserError(f"--digits must be from 1 to {_MOST_DIGITS}.")
        self.board, self.rows, self.layout = board, rows, layout
        self.metrics = _metrics(board, layout.metrics)
        self.tests = _compared(pairs, next(iter(self.metrics)))
        self.columns = _columns(rows, layout.ablation)
        known = published.figures(board) if layout.published else []
        self.published = [row for row in known if row.metrics.keys() & self.metrics.keys()]
        if layout.published and not self.published:
            progress.note("No published figure is known for this dataset, protocol and metric.")

    @property
    def citations(self) -> list[str]:
        dataset = published.citations(self.board.best.table[0])
        return [*dataset, *(key for row in self.published for key in row.citations)]

    def table(self, cite: bool) -> Table:
        """With `cite`, the sources are BibTeX keys. Without, a note gives them."""
        rows: list[list[Cell]] = []
        for row, name, *settings in zip(
            self.rows, self._names(), *self.columns.values(), strict=True
        ):
            rows.append([name, *settings, *(self._score(row, metric) for metric in self.metrics)])
        quoted: list[list[Cell]] = []
        for other in self.published:
            cited = Styled(other.method, citations=other.citations if cite else ())
            scores = [self._quoted(other, metric) or "–" for metric in self.metrics]
            quoted.append([cited, *[""] * len(self.columns), *scores])
        method: Cell = self._measuring()
        if cite and (keys := published.citations(self.board.best.table[0])):
            method = Styled(f"{method} Data", suffix=".", citations=keys)
        notes = [method, self._recipes(), self._explained(), self._sources(cite)]
        arrows = (f"{h} {'↓' if m in LOWER_IS_BETTER else '↑'}" for m, h in self.metrics.items())
        return Table(
            self.layout.caption or f"{pages.title(self.board)}.",
            ["Method", *names.short_keys(list(self.columns)), *arrows],
            rows,
            list(filter(None, notes)),
            apart={"Published": quoted} if quoted else {},
        )

    def numbers(self) -> Table:
        """The table for CSV, in which bold type and marks are the columns `best` and `tests`."""
        columns = {key: values for key, values in self.columns.items() if key != "preset"}
        rows = []
        for row, name, *settings in zip(self.rows, self._names(), *columns.values(), strict=True):
            run = [row.result.id, wording.preset(row.result)]
            run.append("; ".join(wording.departures(row.result)))
            scores = [text for metric in self.metrics for text in self._spread(row, metric)]
            best = "; ".join(metric for metric in self.metrics if self._score(row, metric).bold)
            tests = "; ".join(
                f"against {entry.against.name}: {entry.verdict}"
                + ("" if entry.p_holm is None else f" (Holm's p = {entry.p_holm:.3g})")
                for entry in self.tests
                if entry.row is row
            )
            rows.append([name, *run, *settings, *scores, best, tests, ""])
        for other in self.published:
            scores = [text for metric in self.metrics for text in (self._quoted(other, metric), "")]
            source = f"{other.source}. {other.caveat}".strip()
            rows.append([other.method, *[""] * (3 + len(columns)), *scores, "", "", source])
        headers = [*CSV_OPENING.split(",")[:-1], *columns]
        headers += [f"{metric}_{part}" for metric in self.metrics for part in ("mean", "std")]
        return Table("", [*headers, "best", "tests", "published"], rows)

    def _names(self) -> list[str]:
        """A name need not repeat what the columns say."""
        plain = [names.short_name(row.result) + row.marks for row in self.rows]
        if len(set(zip(plain, *self.columns.values(), strict=True))) == len(plain):
            return plain
        return [row.label for row in self.rows]

    def _spread(self, row: Row, metric: str) -> tuple[str, str]:
        """The mean and the deviation, each empty if there is none."""
        spread, digits = row.result.metrics[metric], self.layout.digits
        std = spread["std"] if self.layout.std else None
        return _rounded(spread["mean"], digits), _rounded(std, digits)

    def _score(self, row: Row, metric: str) -> Styled:
        """Its marks are such as `a+,b−`: better than the row `a`, and worse than `b`."""
        (mean, std), letters = self._spread(row, metric), self._letters()
        means = filter(None, (self._spread(other, metric)[0] for other in self.rows))
        best = (min if metric in LOWER_IS_BETTER else max)(means, key=Decimal, default=None)
        own = (e for e in self.tests if e.row is row and e.test.metric == metric)
        marks = (letters[e.against.rank] + _SIGNS[e.verdict] for e in own if e.verdict in _SIGNS)
        text, bold = mean.replace("-", "−") or "undefined", mean == best and len(self.rows) > 1
        return Styled(text, bold, std and f" ± {std}", ",".join(marks))

    def _quoted(self, row: published.PublishedRow, metric: str) -> str:
        """A published figure is never given more digits than its authors printed."""
        value = row.metrics.get(metric)
        return _rounded(value, min(self.layout.digits, len(str(value).partition(".")[2])))

    def _measuring(self) -> str:
        board, layout = self.board, self.layout
        text = f"{pages.title(board)}. " if layout.caption else ""
        text += f"{pages.extent(board)}. {pages.averaging(board, layout.std)}"
        if len(board.rows) > 1:
            text += " The best measured mean is in bold, whether or not its lead is significant."
        if board.ceiling is not None and "pcc" in self.metrics:
            text += f" Rater noise caps PCC at about {board.ceiling:.3f}."
        if board.best.record["data"]["synthetic"]:
            text += f" {board.best.record['data']['credit']}"
        return text + pages.warnings(board)

    def _recipes(self) -> str:
        """The preset and the departures from it, less those that have a column."""
        rows, columns, departures = self.rows, self.columns, []
        for result in (row.result for row in rows):
            pairs = zip(result.departures, wording.departures(result), strict=True)
            departures.append([text for key, text in pairs if key not in columns])
        shared = [text for text in departures[0] if all(text in own for own in departures)]
        if "preset" not in columns and (preset := wording.preset(rows[0].result)) != "none":
            shared.insert(0, f"preset {preset}")
        parts = [f"Every measured row: {', '.join(shared)}."] if shared else []
        for row, own in zip(rows, departures, strict=True):
            if row.result.origin == "ensemble":
                parts.append(f"{row.name}: {pages.recipe(row.result)}.")
            if rest := [text for text in own if text not in shared]:
                parts.append(f"{row.name}: {', '.join(rest)}.")
        return " ".join(parts)

    def _explained(self) -> str:
        """Accounts for every comparison, so that a row without a mark is not taken for untested."""
        tests, board, parts = self.tests, self.board, []
        if count := sum(entry.p_holm is not None for entry in tests):
            text = f"{board.best.headings[tests[0].test.metric]} is tested at the 5% level by a "
            text += f"two-sided {_FOLDS if board.over_folds else _ONE_SPLIT}"
            parts.append(
                f"{text}, after Holm's adjustment over {count} comparisons."
                if count > 1
                else f"{text}."
            )
            runs = [row.result for entry in tests for row in (entry.row, entry.against)]
            if not board.over_folds and any(run.config["seeds"] == 1 for run in runs):
                parts.append("For a run with one seed, the luck of its training is not covered.")
            if any(run.has_generator for run in runs):
                parts.append("The test does not cover the variance of the generator's training.")
        for rank, letter in self._letters().items():
            own = [entry for entry in tests if entry.against.rank == rank]
            against = own[0].against.name
            if any(entry.verdict in _SIGNS for entry in own):
                parts.append(f"{letter}+ is better and {letter}− is worse than {against}.")
            for verdict in dict.fromkeys(e.verdict for e in own if e.verdict not in _SIGNS):
                rows = "; ".join(entry.row.name for entry in own if entry.verdict == verdict)
                parts.append(f"{rows} against {against}: {verdict}.")
        return " ".join(parts)

    def _letters(self) -> dict[int, str]:
        """By rank, for each row that another is tested against: a to z, then aa, bb and so on."""
        ranks = dict.fromkeys(entry.against.rank for entry in self.tests)
        return {rank: ascii_lowercase[n % 26] * (1 + n // 26) for n, rank in enumerate(ranks)}

    def _sources(self, cite: bool) -> str:
        if not self.published:
            return ""
        parts = ["Published figures are their authors' own, not reproduced or tested."]
        parts += dict.fromkeys(row.caveat for row in self.published if row.caveat)
        methods = defaultdict(list)
        for row in () if cite else self.published:
            methods[row.source].append(row.method)
        return " ".join([*parts, *(f"{', '.join(its)}: {key}." for key, its in methods.items())])


def _compared(pairs: Sequence[tuple[Row, Row]], metric: str) -> list[Planned]:
    """A pair counts once in Holm's adjustment, however often and whichever way it is given."""
    once: dict[frozenset[int], Planned] = {}
    for row, against in pairs:
        test = paired(row.result, against.result, metric)
        once.setdefault(frozenset((row.rank, against.rank)), Planned(row, against, "asked", test))
    return adjusted(list(once.values()))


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


def _rounded(value: float | Decimal | None, digits: int) -> str:
    if value is None:
        return ""
    rounded = Decimal(str(value)).quantize(Decimal(1).scaleb(-digits), ROUND_HALF_UP)
    return f"{rounded + 0:f}"  # adding zero turns -0.00 into 0.00
