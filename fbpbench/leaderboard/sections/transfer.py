"""The page of what was trained on one dataset and tested on another."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats.table import Table
from fbpbench.leaderboard.names import distinct_names, short_name
from fbpbench.leaderboard.sections.pages import preset
from fbpbench.results.result import Result
from fbpbench.results.schema import METRICS, Source
from fbpbench.results.statistics.significance import interval
from fbpbench.results.wording import dataset_name, figure
from fbpbench.storage.files import digest

STEM, TITLE = "cross-dataset", "Across datasets"

Dataset = tuple[str, str]
"""Its name, and the hash of its images. Every folder of one's own has the same name."""


def tables(boards: Sequence[Board]) -> list[Table]:
    """Empty if no result is a test on another dataset."""
    results, by_run = (row.result for board in boards for row in board.rows), defaultdict(list)
    for result in sorted(results, key=lambda result: (_tested_on(result), result.id)):
        if result.origin == "cross-dataset":
            source = result.sources[0]
            by_run[_trained_on(source), source["id"], digest(source["stamp"])].append(result)
    runs = [by_run[key] for key in sorted(by_run)]
    if not runs:
        return []
    used = {
        data for run in runs for r in run for data in (_tested_on(r), _trained_on(r.sources[0]))
    }
    uses = Counter(name for name, _ in used)
    names = {d: d[0] if uses[d[0]] == 1 else f"{d[0]} ({d[1][:8]})" for d in sorted(used)}
    return [_matrix(runs, names), _details(runs, names)]


def _matrix(runs: Sequence[Sequence[Result]], names: dict[Dataset, str]) -> Table:
    rows = []
    for trained, name in names.items():
        own = [run for run in runs if _trained_on(run[0].sources[0]) == trained]
        methods = [run[0].described_as(run[0].sources[0]) for run in own]
        labels = distinct_names(methods, list(map(short_name, methods)))
        for run, method, label in zip(own, methods, labels, strict=True):
            source, cells = run[0].sources[0], defaultdict(list)
            mean, task = source["metrics"][method.primary]["mean"], method.config["task"]
            cells[trained].append(f"{_score(task, mean, source['interval'])} (own split)")
            for result in run:
                mean = result.metrics[result.primary]["mean"]
                span = interval(result, result.primary)
                cells[_tested_on(result)].append(_score(result.config["task"], mean, span))
            rows.append([label, preset(method), name, *("; ".join(cells[data]) for data in names)])
    headers = ["Method", "Preset", "Trained on", *(f"Tested on {name}" for name in names.values())]
    note = (
        "PCC unless it says otherwise, with its 95% interval. Across datasets, the mean of the "
        "run's models is tested on every image that it had not trained on, and the interval covers "
        "the choice of test images. A cell marked (own split) is the score that the very same run "
        "had on its own test images. Read down a column: datasets differ in how hard they are."
    )
    return Table("Trained on against tested on", headers, rows, [note])


def _details(runs: Sequence[Sequence[Result]], names: dict[Dataset, str]) -> Table:
    rows = []
    for result in (result for run in runs for result in run):
        source = result.sources[0]
        defined = ((name, result.metrics[name]["mean"]) for name in result.headings)
        scores = [f"{result.headings[n]} {figure(mean)}" for n, mean in defined if mean is not None]
        datasets = names[_trained_on(source)], names[_tested_on(result)]
        origin = source["id"][-8:], source["finished"] or "", result.id[-8:]
        rows.append([*datasets, f"{result.n_images:,}", ", ".join(scores), *origin])
    headers = ["Trained on", "Tested on", "Test images", "Scores", "Trained run", "Finished", "Run"]
    note = (
        "Errors are given only where both datasets declare the same scale. A run keeps its id when "
        "it is made again with newer code, so the time says which version of it was tested. "
        "Another version, in another table, may score a little differently."
    )
    return Table("Where each figure comes from", headers, rows, [note])


def _score(task: str, mean: float | None, span: Sequence[float] | None) -> str:
    heading = "" if task == "regression" else f"{METRICS[task]['accuracy']} "
    text = "undefined" if mean is None else f"{heading}{mean:.3f}"
    return f"{text} [{span[0]:.3f}, {span[1]:.3f}]" if span else text


def _tested_on(result: Result) -> Dataset:
    return dataset_name(result.config), result.record["data"]["images"]


def _trained_on(source: Source) -> Dataset:
    return dataset_name(source["config"]), source["images"]
