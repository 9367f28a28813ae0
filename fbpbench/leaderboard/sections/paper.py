"""One table for a paper: a line for each method, and a group of columns for each board.

Only the comparisons that were asked for are made.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from decimal import ROUND_HALF_UP, Decimal
from itertools import product, zip_longest
from string import ascii_lowercase

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.leaderboard import names, published
from fbpbench.leaderboard.boards import Board, Planned, Row, adjusted
from fbpbench.leaderboard.formats.table import Cell, Styled, Table
from fbpbench.leaderboard.lines import Line
from fbpbench.leaderboard.published import PublishedRow
from fbpbench.leaderboard.sections import pages
from fbpbench.results import wording
from fbpbench.results.result import Result
from fbpbench.results.schema import LOWER_IS_BETTER
from fbpbench.results.statistics.significance import paired

CSV_OPENING = "method,run,preset,departures,"
_MOST_DIGITS = 7  # results store no more
_TEST_NUMBERS = ("difference", "low", "high", "p_corrected", "p_holm")
_COSTS = ("Parameters", "Trained", "MACs", "Latency", "Memory")
_COST_NUMBERS = ("parameters", "trained", "macs", "latency_seconds", "memory_bytes", "hardware")
SIGNS = {"better": "+", "worse": "−"}


@dataclass(frozen=True)
class Layout:
    metrics: Sequence[str]
    digits: int
    std: bool
    published: bool
    ablation: bool | None
    caption: str | None
    differences: bool


@dataclass(frozen=True)
class ModelCost:
    """What one fitted model costs, for one image."""

    parameters: int
    trained: int
    """The parameters that were fitted to the labels."""
    macs: int
    latency: float
    """In seconds."""
    memory: int
    """The most bytes that the weights and the activations hold at one time."""
    hardware: str

    def cells(self) -> list[str]:
        counts = map(wording.millions, (self.parameters, self.trained))
        macs = f"{self.macs / 1e9:,.2f} G" if self.macs >= 1e8 else wording.millions(self.macs)
        return [*counts, macs, f"{self.latency * 1e3:,.1f} ms", f"{self.memory / 1e6:,.1f} MB"]


@dataclass(frozen=True)
class _Group:
    board: Board
    heading: str
    """Empty if it is the only group."""
    metrics: Mapping[str, str]
    """Each metric's heading."""
    published: Mapping[str, PublishedRow]
    """By method."""


class Comparison:
    """The first line of each pair is tested against the second, on each board's first metric."""

    def __init__(
        self,
        boards: Sequence[Board],
        lines: Sequence[Line],
        pairs: Sequence[tuple[Line, Line]],
        layout: Layout,
    ) -> None:
        if not 1 <= layout.digits <= _MOST_DIGITS:
            raise UserError(f"--digits must be from 1 to {_MOST_DIGITS}.")
        self.lines, self.layout = lines, layout
        self.costs: dict[Line, ModelCost] = {}
        methods = [line.method for line in lines]
        self.columns = _columns(methods, layout.ablation)
        distinct = names.distinct_names(methods, list(map(names.short_name, methods)))
        self.labels = {line: name + line.marks for line, name in zip(lines, distinct, strict=True)}
        self.line_of = {row.result.id: line for line in lines for row in line.rows.values()}
        self.groups = _groups(boards, layout)
        self.tests = _compared(self.groups, pairs)
        rivals = dict.fromkeys(self.line_of[entry.against.result.id] for entry in self.tests)
        self.letters = {
            line: ascii_lowercase[n % 26] * (1 + n // 26) for n, line in enumerate(rivals)
        }
        self.published = [row for group in self.groups for row in group.published.values()]
        if layout.published and not self.published:
            progress.note("No published figure is known for this dataset, protocol and metric.")

    @property
    def citations(self) -> list[str]:
        return [*self.data_citations(), *(key for row in self.published for key in row.citations)]

    def table(self, cite: bool, notes: Sequence[Cell]) -> Table:
        """With `cite`, the sources are BibTeX keys. Without, a note gives them."""
        headers = ["Method", *names.short_keys(list(self.columns))]
        spans, rows = [""] * len(headers), []
        for line, name, *settings in zip(
            self.lines, self._names(), *self.columns.values(), strict=True
        ):
            mark = pages.OUTDATED if line.outdated else ""
            rows.append([Styled(name, superscript=mark), *settings])
        quoted: dict[str, list[Cell]] = {}
        for other in self.published:
            cited = Styled(other.method, citations=other.citations if cite else ())
            quoted.setdefault(other.method, [cited, *[""] * len(self.columns)])
        for group in self.groups:
            tested = self._test_columns(group)
            headers += [
                f"{h} {'↓' if m in LOWER_IS_BETTER else '↑'}" for m, h in group.metrics.items()
            ]
            headers += tested
            spans += [group.heading] * (len(headers) - len(spans))
            for n, line in enumerate(self.lines):
                rows[n] += [self._score(line, group, metric) for metric in group.metrics]
                rows[n] += [column[n] for column in tested.values()]
            for method, cells in quoted.items():
                cells += [self._quoted(group, method, metric) or "–" for metric in group.metrics]
                cells += [""] * len(tested)
        if self.costs:
            headers += _COSTS
            spans += [""] * len(_COSTS)
            for row, cost in zip_longest(
                [*rows, *quoted.values()], map(self.costs.get, self.lines)
            ):
                row += cost.cells() if cost else ["–"] * len(_COSTS)
        titles = dict.fromkeys(pages.title(group.board) for group in self.groups)
        caption = self.layout.caption or f"{'; '.join(titles)}."
        apart = {"Published": list(quoted.values())} if quoted else {}
        return Table(caption, headers, rows, notes, apart=apart, groups=spans)

    def numbers(self) -> Table:
        """The table for CSV, in which bold type and marks are the columns `best` and `tests`."""
        columns = {key: values for key, values in self.columns.items() if key != "preset"}
        headers = [*CSV_OPENING.split(",")[:-1], *columns]
        spans, rows = [""] * len(headers), []
        for line, name, *settings in zip(self.lines, self._names(), *columns.values(), strict=True):
            runs = "; ".join(row.result.id for row in line.rows.values())
            departures = "; ".join(wording.departures(line.method))
            rows.append([name, runs, wording.preset(line.method), departures, *settings])
        sources = {row.method: f"{row.source}. {row.caveat}".strip() for row in self.published}
        quoted = {method: [method, *[""] * (len(headers) - 1)] for method in sources}
        for group in self.groups:
            cells = [self._numbers(line, group) for line in self.lines]
            headers += cells[0]
            spans += [group.heading] * len(cells[0])
            for row, own in zip(rows, cells, strict=True):
                row += own.values()
            for method, row in quoted.items():
                means = {f"{m}_mean": self._quoted(group, method, m) for m in group.metrics}
                row += [means.get(key, "") for key in cells[0]]
        if self.costs:
            headers += _COST_NUMBERS
            spans += [""] * len(_COST_NUMBERS)
            for row, cost in zip_longest(
                [*rows, *quoted.values()], map(self.costs.get, self.lines)
            ):
                row += list(map(str, astuple(cost))) if cost else [""] * len(_COST_NUMBERS)
        for row, line in zip(rows, self.lines, strict=True):
            row += ["", str(line.outdated)]
        rows += [[*row, sources[method], ""] for method, row in quoted.items()]
        return Table("", [*headers, "published", "outdated"], rows, groups=spans)

    def _numbers(self, line: Line, group: _Group) -> dict[str, str]:
        cells, tests = {}, self._tests(line, group)
        for metric in group.metrics:
            cells[f"{metric}_mean"], cells[f"{metric}_std"] = self._spread(
                line.on(group.board), metric
            )
        cells["best"] = "; ".join(m for m in group.metrics if self._score(line, group, m).bold)
        cells["tests"] = "; ".join(
            f"against {self.labels[self.rival(entry)]}: {entry.verdict}"
            + ("" if entry.p_holm is None else f" (Holm's p = {entry.p_holm:.3g})")
            for entry in tests
        )
        values = [_test_numbers(entry) for entry in tests]
        for n, key in enumerate(_TEST_NUMBERS if self.layout.differences else ()):
            cells[key] = "; ".join("" if own[n] is None else f"{own[n]:.7g}" for own in values)
        return cells

    def _test_columns(self, group: _Group) -> dict[str, list[str]]:
        """By heading, a cell for each line. A letter says which of several rivals is meant."""
        tests = [self._tests(line, group) for line in self.lines]
        if not (self.layout.differences and any(tests)):
            return {}

        def signed(value: float | None) -> str:
            if value is None:
                return ""
            return ("−" if value < 0 else "+") + _rounded(abs(value), self.layout.digits)

        def difference(entry: Planned) -> str:
            letter = f" ({self.letters[self.rival(entry)]})" if len(self.letters) > 1 else ""
            return (signed(entry.test.difference) or "undefined") + letter

        columns: dict[str, Callable[[Planned], str]] = {
            f"Δ {next(iter(group.metrics.values()))}": difference,
            "95% interval": lambda entry: " to ".join(map(signed, entry.test.interval or ())),
            "p": lambda entry: wording.p_value(entry.test.p_corrected),
        }
        if sum(entry.p_holm is not None for entry in self.tests) > 1:
            columns["Holm's p"] = lambda entry: wording.p_value(entry.p_holm)
        return {
            heading: ["; ".join(text(entry) or "–" for entry in own) for own in tests]
            for heading, text in columns.items()
        }

    def _tests(self, line: Line, group: _Group) -> list[Planned]:
        return [entry for entry in self.tests if entry.row is line.on(group.board)]

    def rival(self, entry: Planned) -> Line:
        return self.line_of[entry.against.result.id]

    def data_citations(self) -> list[str]:
        return published.citations(*(group.board.best.table[0] for group in self.groups))

    def _names(self) -> list[str]:
        """A name need not repeat what the columns say."""
        plain = [names.short_name(line.method) + line.marks for line in self.lines]
        if len(set(zip(plain, *self.columns.values(), strict=True))) == len(plain):
            return plain
        return list(self.labels.values())

    def _spread(self, row: Row | None, metric: str) -> tuple[str, str]:
        """The mean and the deviation, each empty if there is none."""
        if row is None:
            return "", ""
        spread, digits = row.result.metrics[metric], self.layout.digits
        std = spread["std"] if self.layout.std else None
        return _rounded(spread["mean"], digits), _rounded(std, digits)

    def _score(self, line: Line, group: _Group, metric: str) -> Styled:
        """Its marks are such as `a+,b−`: better than the line `a`, and worse than `b`."""
        if not (row := line.on(group.board)):
            return Styled("–")
        (mean, std), rows = self._spread(row, metric), group.board.rows
        means = filter(None, (self._spread(other, metric)[0] for other in rows))
        best = (min if metric in LOWER_IS_BETTER else max)(means, key=Decimal, default=None)
        own = (e for e in self._tests(line, group) if e.test.metric == metric)
        marks = (self.letters[self.rival(e)] + SIGNS[e.verdict] for e in own if e.verdict in SIGNS)
        text, bold = mean.replace("-", "−") or "undefined", mean == best and len(rows) > 1
        return Styled(text, bold, std and f" ± {std}", ",".join(marks))

    def _quoted(self, group: _Group, method: str, metric: str) -> str:
        """A published figure is never given more digits than its authors printed."""
        value = group.published[method].metrics.get(metric) if method in group.published else None
        return _rounded(value, min(self.layout.digits, len(str(value).partition(".")[2])))


def _groups(boards: Sequence[Board], layout: Layout) -> list[_Group]:
    """A board that has none of the chosen metrics shows its primary one."""
    chosen = [name.strip().lower() for text in layout.metrics for name in text.split(",")]
    known = {name: None for board in boards for name in board.best.headings}
    for name in (name for name in chosen if name not in known):
        raise unknown("metric", name, known)
    found = []
    for board in boards:
        headings = board.best.headings
        shown = [name for name in chosen or headings if name in headings] or [board.best.primary]
        rows = published.figures(board) if layout.published else []
        quoted = {row.method: row for row in rows if row.metrics.keys() & shown}
        metrics = {name: headings[name] for name in shown}
        found.append(_Group(board, _heading(board, boards), metrics, quoted))
    return found


def _heading(board: Board, boards: Sequence[Board]) -> str:
    """The fewest words that tell a board from the others."""
    if len(boards) == 1:
        return ""
    namesakes = [other for other in boards if other.dataset == board.dataset]
    if len(namesakes) == 1:
        return board.dataset
    words = [board.dataset, board.protocol]
    if len({other.best.table[1] for other in namesakes}) > 1:
        words.insert(1, board.best.table[1])
    if sum(pages.title(other) == pages.title(board) for other in namesakes) > 1:
        words.append(board.best.table[2][:8])
    return ", ".join(words)


def _compared(groups: Sequence[_Group], pairs: Sequence[tuple[Line, Line]]) -> list[Planned]:
    """A pair counts once in Holm's adjustment, however often and whichever way it is given."""
    once: dict[frozenset[str], Planned] = {}
    for (first, second), group in product(pairs, groups):
        if (row := first.on(group.board)) and (against := second.on(group.board)):
            test = paired(row.result, against.result, next(iter(group.metrics)))
            key = frozenset((row.result.id, against.result.id))
            once.setdefault(key, Planned(row, against, "asked", test))
    return adjusted(list(once.values()))


def _test_numbers(entry: Planned) -> tuple[float | None, ...]:
    test = entry.test
    return test.difference, *(test.interval or (None, None)), test.p_corrected, entry.p_holm


def _columns(methods: Sequence[Result], ablation: bool | None) -> dict[str, list[str]]:
    """Runs of the same plugins are an ablation, unless the user says otherwise."""
    found = names.differing(methods)
    found.pop("origin", None)  # the name says it
    if ablation is None:
        ablation = not found.keys() & set(names.PLUGINS)
    return {key: values for key, values in found.items() if ablation or key == "preset"}


def _rounded(value: float | Decimal | None, digits: int) -> str:
    if value is None:
        return ""
    rounded = Decimal(str(value)).quantize(Decimal(1).scaleb(-digits), ROUND_HALF_UP)
    return f"{rounded + 0:f}"  # adding zero turns -0.00 into 0.00
