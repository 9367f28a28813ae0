"""Checks every cell, runs those that are not finished, and sums up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent

from tabulate import tabulate

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list
from fbpbench.leaderboard import write
from fbpbench.leaderboard.boards import boards, finished_twin
from fbpbench.leaderboard.sections import pages
from fbpbench.results import wording
from fbpbench.results.folder import receive, renamed, whole_stamp
from fbpbench.results.read import find_results, read_result
from fbpbench.results.result import Result
from fbpbench.runner.workers import Options, Outcome, Processes, ThisProcess, caught
from fbpbench.sweep import cells
from fbpbench.sweep.cluster import Cluster
from fbpbench.sweep.grid import Cell, Grid, options_of, twin_of

Workers = ThisProcess | Processes | Cluster
Done = Sequence[tuple[Cell, Outcome]]


@dataclass(frozen=True)
class Sweep:
    grid: Grid
    out: Path
    workers: Workers
    twins: bool = False
    """Whether each cell with an augmenter brings the same run without it."""

    def check(self, listing: bool = False) -> Done:
        """Refuses the sweep if any cell would be refused. Cells that are one run count once."""
        checked = self._checked(self.grid.cells, listing)
        twins = [twin_of(cell, *o.twin) for cell, o in checked if o.twin and self.twins]
        known = {outcome.id for _, outcome in checked}
        checked += [pair for pair in self._checked(twins, listing) if pair[1].id not in known]
        if faults := self.faults(checked):
            raise UserError(
                f"{len(faults)} of the {len(checked)} cells cannot run, so none was started. Mend "
                f"them, or leave them out with [[exclude]]:{indented_list(faults, 20)}"
            )
        return list({outcome.id: (cell, outcome) for cell, outcome in checked}.values())

    def run(self, checked: Done | None = None) -> Done:
        checked, done = checked or self.check(), {}
        calls = [(self._options(c), o.id, whole_stamp(self.out / o.id)) for c, o in checked]
        for number, outcome in self.workers.map(cells.run, calls):
            cell = checked[number][0]
            done[number] = cell, self._keep(cell, outcome)
            status = _status(done[number][1])
            progress.note(f"[{len(done)}/{len(calls)}] {status}: {self.grid.describe(cell)}")
        return [done[number] for number in sorted(done)]

    def faults(self, done: Done) -> list[str]:
        failed = ((self.grid.describe(cell), o.error) for cell, o in done if o.error)
        return [f"{name}:\n{indent(error, '    ')}" for name, error in failed]

    def plan(self, checked: Done) -> str:
        headers = ("fold", "stage", "size", "status")
        return "\n\n".join(
            f"{self.grid.describe(cell)}\n{outcome.id}\n{tabulate(outcome.stages, headers)}"
            for cell, outcome in checked
        )

    def summary(self, done: Done) -> str:
        """The cells of each split, with the best validation score first."""
        finished = [(c, o, read_result(self.out / o.id)) for c, o in done if not o.error]
        tables = list(dict.fromkeys(result.table for *_, result in finished))
        finished.sort(key=lambda each: (tables.index(each[2].table), _by_validation(each[2])))
        rows = [
            [_status(outcome), _validation(result), wording.headline(result), self.grid.describe(c)]
            for c, outcome, result in finished
        ]
        rows += [[_status(o), "", "", self.grid.describe(c)] for c, o in done if o.error]
        table = tabulate(rows, ["status", "validation", "test", "cell"], disable_numparse=True)
        for *_, result in finished if self.twins else ():
            if result.config["augmenter"]["name"] != "none":
                finished_twin(result)
        if len(tables) > 1:
            return f"{table}\nOnly cells with the same labels and split can be compared."
        return f"{table}\nChoose between cells by validation, or let `fbpbench tune` choose."

    def leaderboard(self, done: Done) -> str:
        """Writes the markdown, and returns the rankings that this sweep has rows in."""
        folder, ours = write.default_folder([self.out]), {outcome.id for _, outcome in done}
        write.regenerate([self.out], folder, baselines=None)
        blocks = []
        for board in boards(find_results([self.out])[0]):
            if ours & {row.result.id for row in board.rows}:
                table = replace(pages.ranking(board), title=pages.title(board), notes=())
                blocks.append(f"{table.text()}\nTests: {folder / board.stem}.md")
        return "\n\n".join(blocks)

    def _checked(self, some: Sequence[Cell], listing: bool) -> list[tuple[Cell, Outcome]]:
        outcomes = dict(self.workers.map(cells.check, [(self._options(c), listing) for c in some]))
        return [(cell, outcomes[number]) for number, cell in enumerate(some)]

    def _options(self, cell: Cell) -> Options:
        return options_of(cell) | {"out": self.out}

    @caught
    def _keep(self, cell: Cell, outcome: Outcome) -> Outcome:
        if outcome.files:
            receive(self.out / outcome.id, outcome.files)
        if outcome.skipped:
            renamed(self.out / outcome.id, cell.get("name"))
        return replace(outcome, files={})


def _by_validation(result: Result) -> tuple[bool, float]:
    mean = result.validation[result.primary]["mean"] if result.validation else None
    return mean is None, -(mean or 0)


def _validation(result: Result) -> str:
    if not result.validation:
        return "none held out"
    score = wording.plus_minus(**result.validation[result.primary])
    caveat = " (may be too high)" if result.validation_caveats else ""
    return f"{result.headings[result.primary]} {score}{caveat}"


def _status(outcome: Outcome) -> str:
    return "failed" if outcome.error else "skipped" if outcome.skipped else "done"
