"""Which runs are one method on different boards, and so share a line of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fbpbench.leaderboard import names
from fbpbench.leaderboard.boards import Board, Row
from fbpbench.results import wording
from fbpbench.results.result import Result
from fbpbench.storage.files import digest


@dataclass(eq=False)
class Line:
    method: Result
    """The run whose name and options stand for those of the whole line."""
    rows: dict[tuple[str, str, str], Row]
    """By the `table` of each row's result."""

    def on(self, board: Board) -> Row | None:
        return self.rows.get(board.best.table)

    @property
    def marks(self) -> str:
        return next(iter(self.rows.values())).marks

    @property
    def outdated(self) -> bool:
        return any(row.result.outdated for row in self.rows.values())


def lines_of(rows: Sequence[Row]) -> list[Line]:
    """Runs of one method on different boards share a line."""
    if len({row.result.table for row in rows}) == 1:
        return [Line(row.result, {row.result.table: row}) for row in rows]
    found: dict[str, Line] = {}
    for row in rows:
        key, table = _identity(row.result) + row.marks, row.result.table
        if key in found and table in found[key].rows:
            key = row.result.id
        line = found.setdefault(key, Line(_apart_from_data(row.result), {}))
        line.rows[table] = row
        if line.method.record["name"] != row.result.record["name"]:
            line.method.record["name"] = None
    return list(found.values())


def _apart_from_data(result: Result) -> Result:
    record = result.record.copy()
    record["config"] = {**result.config, "dataset": {"name": ""}, "seeds": 1}
    record["departures"] = [key for key in record["departures"] if not key.startswith("dataset.")]
    return replace(result, record=record)


def _identity(result: Result) -> str:
    """What a method keeps from one dataset to the next. Outside predictions have only a name."""
    sources = sorted(_identity(result.described_as(source)) for source in result.sources)
    name = (result.record["name"] or result.id) if result.origin == "imported" else None
    return digest(names.settings(_apart_from_data(result)), wording.marks(result), name, sources)
