"""Sorts results into tables, ranks them, and decides which tests to make."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fbpbench.api import UserError
from fbpbench.results import summary
from fbpbench.results.read import Result, unit
from fbpbench.results.significance import ALPHA, Paired, holm, paired
from fbpbench.storage.files import digest


@dataclass(frozen=True)
class Row:
    rank: int
    result: Result
    label: str
    against_best: Paired | None
    """None for the best row itself."""


@dataclass(frozen=True)
class Planned:
    """A comparison that was fixed before the results were known. Only these can mark a win."""

    row: Row
    against: Row
    role: str
    test: Paired
    p_holm: float | None = None

    @property
    def verdict(self) -> str:
        if self.test.why_not:
            return f"no test: {self.test.why_not}"
        if self.p_holm is None:
            return "no verdict on one split"
        if self.p_holm >= ALPHA:
            return "not distinguished"
        return "better" if self.test.favours_a else "worse"


@dataclass(frozen=True)
class Board:
    rows: Sequence[Row]
    planned: Sequence[Planned]

    @property
    def best(self) -> Result:
        return self.rows[0].result

    @property
    def protocol(self) -> str:
        """A split file can repeat a protocol's split, and then shares its table."""
        return min(str(row.result.config["protocol"]) for row in self.rows)

    @property
    def over_folds(self) -> bool:
        return unit(self.best.splits) == "fold"

    @property
    def stem(self) -> str:
        dataset, task, fingerprint = self.best.table
        words = dataset, task, self.protocol.replace(":", "to"), fingerprint[:8]
        return "_".join(re.sub(r"[^a-z0-9]+", "-", word.lower()) for word in words)


def boards(results: Sequence[Result], baselines: Sequence[str] = ()) -> list[Board]:
    tables = defaultdict(list)
    for result in results:
        tables[result.table].append(result)
    chosen: dict[tuple[str, str, str], Result] = {}
    for baseline in (result for name in baselines for result in _named(name, results)):
        if (rival := chosen.setdefault(baseline.table, baseline)) is not baseline:
            raise UserError(f"One table cannot have two baselines: {rival.id} and {baseline.id}.")
    return [_board(tables[key], chosen.get(key)) for key in sorted(tables)]


def _named(name: str, results: Sequence[Result]) -> list[Result]:
    folder = Path(name).resolve()
    found = [r for r in results if name in (r.id, r.record["name"]) or r.folder.resolve() == folder]
    if not found:
        raise UserError(f"--baseline {name} is not the folder, id or name of a finished run here.")
    return found


def _board(results: Sequence[Result], baseline: Result | None) -> Board:
    metric = results[0].primary

    def standing(result: Result) -> tuple[bool, float, str]:
        mean = result.metrics[metric]["mean"]
        return mean is None, -(mean or 0), result.id

    ranked, rows = sorted(results, key=standing), {}
    uses = Counter((summary.label(result), summary.setting(result)) for result in ranked)
    for rank, result in enumerate(ranked, 1):
        label = summary.label(result)
        if uses[label, summary.setting(result)] > 1:
            label += f" (run {result.id[-8:]})"
        test = paired(result, ranked[0], metric) if rank > 1 else None
        rows[result.id] = Row(rank, result, label, test)

    plain = defaultdict(list)
    for result in results:
        if result.config["augmenter"]["name"] == "none":
            plain[_method(result)].append(result)
    planned = []
    for row in rows.values():
        result, rivals = row.result, {}
        if baseline and baseline is not result:
            rivals[baseline.id] = "baseline"
        if result.config["augmenter"]["name"] != "none" and (twins := plain[_method(result)]):
            seeds = result.config["seeds"]
            twin = min(twins, key=lambda twin: (abs(twin.config["seeds"] - seeds), twin.id))
            rivals[twin.id] = "no augmenter"
        for name, role in rivals.items():
            planned.append(
                Planned(row, rows[name], role, paired(result, rows[name].result, metric))
            )

    tested = {n: p for n, entry in enumerate(planned) if (p := entry.test.p_corrected) is not None}
    for index, adjusted in zip(tested, holm(list(tested.values())), strict=True):
        planned[index] = replace(planned[index], p_holm=adjusted)
    return Board(list(rows.values()), planned)


def _method(result: Result) -> str:
    """What a run shares with its twin: all but the augmenter, down to the code and the images."""
    config, stamp = result.config, result.record["stamp"]
    settings = [config[key] for key in ("backbone", "head", "train", "tune", "preset")]
    code = [stamp.get(key) for key in ("backbone", "weights", "head")]
    return digest(settings, code, result.record["data"]["images"])
