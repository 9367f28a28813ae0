"""Sorts results into tables, ranks them, and decides which tests to make."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import cast

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list
from fbpbench.leaderboard.names import distinct_names, short_name
from fbpbench.results import earlier, wording
from fbpbench.results.command import twin_command
from fbpbench.results.read import Run, find_results, located, read_result
from fbpbench.results.result import Result
from fbpbench.results.schema import slug
from fbpbench.results.statistics.means import unit
from fbpbench.results.statistics.significance import ALPHA, Paired, holm, paired
from fbpbench.results.wording import dataset_name
from fbpbench.storage.files import digest


@dataclass(frozen=True)
class Row:
    rank: int
    result: Result
    name: str
    """Short, and different from that of every other row."""
    against_best: Paired | None
    """None for the best row itself."""
    other_images: bool
    """True if its image files are not those that most of the table's runs were made on."""
    reference: bool
    """True if it is one of the project's runs, put beside the user's."""

    @property
    def marks(self) -> str:
        """What must be said wherever the row is named."""
        marks = {"other images": self.other_images, "reference": self.reference}
        return "".join(f" ({mark})" for mark, applies in marks.items() if applies)

    @property
    def label(self) -> str:
        return self.name + self.marks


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
            return f"no test: {why_untested(self.test)}"
        if self.p_holm is None:
            return f"no verdict: {self.test.why_no_verdict}"
        if self.p_holm >= ALPHA:
            return "not distinguished"
        return "better" if self.test.favours_a else "worse"

    @property
    def phrase(self) -> str:
        """The verdict as it stands beside the row: `worse than #9 (control)`."""
        word = self.verdict.partition(":")[0]
        link = {"better": "than", "worse": "than", "not distinguished": "from"}.get(word, "against")
        return f"{word} {link} #{self.against.rank} ({self.role})"


@dataclass(frozen=True)
class Board:
    rows: Sequence[Row]
    planned: Sequence[Planned]
    baseline: str | None
    """The id of the run that the other rows are tested against."""

    @property
    def best(self) -> Result:
        return self.rows[0].result

    @property
    def ceiling(self) -> float | None:
        """The rows share their labels, so any row that recorded the ceiling speaks for all."""
        ceilings = (row.result.ceiling for row in self.rows)
        return next((ceiling for ceiling in ceilings if ceiling is not None), None)

    @property
    def protocol(self) -> str:
        """A split file can repeat a protocol's split, and then shares its table."""
        return min(str(row.result.config["protocol"]) for row in self.rows)

    @property
    def dataset(self) -> str:
        """A row that names the trait speaks for those that got it by default."""
        return max((dataset_name(row.result.config) for row in self.rows), key=len)

    @property
    def over_folds(self) -> bool:
        return unit(self.best.splits) == "fold"

    @property
    def stem(self) -> str:
        dataset, task, fingerprint = self.best.table
        return slug(dataset, task, self.protocol, fingerprint[:8])


def boards(
    results: Sequence[Result], baselines: Sequence[str] = (), reference: Collection[str] = ()
) -> list[Board]:
    """`reference` has the ids of the runs to mark as the project's."""
    tables = defaultdict(list)
    for result in results:
        tables[result.table].append(result)
    chosen: dict[tuple[str, str, str], Result] = {}
    for baseline in (result for name in baselines for result in named(name, results, "--baseline")):
        if (rival := chosen.setdefault(baseline.table, baseline)) is not baseline:
            raise UserError(f"One table cannot have two baselines: {rival.id} and {baseline.id}.")
    return [_board(tables[key], chosen.get(key), reference) for key in sorted(tables)]


def finished_runs(roots: Iterable[Path]) -> list[Result]:
    finished, unfinished = find_results(roots)
    if unfinished:
        listed = indented_list(map(str, unfinished))
        progress.note(f"These runs are unfinished, and in no table:{listed}")
    return finished


def one_or_more[R: Run](given: R | Iterable[R]) -> list[R]:
    return [cast(R, given)] if isinstance(given, Result | str | PathLike) else list(given)


def run_name(run: Run) -> str:
    """What `named` finds a run by."""
    return run.id if isinstance(run, Result) else str(run)


def named(name: str, results: Sequence[Result], option: str) -> list[Result]:
    """The runs that have this folder, id, end of an id, or name."""
    folder = located(Path(name)).resolve()
    found = [
        result
        for result in results
        if name in (result.id, result.id[-8:], result.record["name"])
        or result.folder.resolve() == folder
    ]
    if not found:
        raise UserError(f"{option} {name} is not the folder, id or name of a finished run here.")
    return found


def _board(results: Sequence[Result], baseline: Result | None, reference: Collection[str]) -> Board:
    metric = results[0].primary

    def standing(result: Result) -> tuple[bool, float, str]:
        mean = result.metrics[metric]["mean"]
        return mean is None, -(mean or 0), result.id

    ranked, rows = sorted(results, key=standing), {}
    names = distinct_names(ranked, [short_name(result) for result in ranked])
    usual = _on_commonest_images(ranked)
    for rank, (result, name) in enumerate(zip(ranked, names, strict=True), 1):
        other_images = not result.same_images(usual)
        test = paired(result, ranked[0], metric) if rank > 1 else None
        rows[result.id] = Row(rank, result, name, test, other_images, result.id in reference)

    by_head, twin_of = defaultdict(list), twins(results)
    for result in results:
        by_head[result.config["head"]["name"], _all_but("head", result)].append(result)
    planned = []
    for row in rows.values():
        result, rivals = row.result, {}
        if baseline and baseline is not result:
            rivals[baseline.id] = "baseline"
        if twin := twin_of.get(result.id):
            rivals[twin.id] = "no augmenter"
        if control := result.record.get("control"):
            controls = by_head[control, _all_but("head", result)]
            if alike := [other for other in controls if _share_head_options(result, other)]:
                rivals[_nearest(alike, result).id] = "control"
        for name, role in rivals.items():
            planned.append(
                Planned(row, rows[name], role, paired(result, rows[name].result, metric))
            )
    return Board(list(rows.values()), adjusted(planned), baseline.id if baseline else None)


def why_untested(test: Paired) -> str:
    """Why there is no corrected p. One split needs no second seed, if it has the jackknife."""
    plain, jackknife = test.why_not or "", test.why_no_verdict or ""
    return plain if jackknife in plain else ", and ".join(filter(None, [plain, jackknife]))


def adjusted(planned: Sequence[Planned]) -> list[Planned]:
    """The comparisons with Holm's adjustment over those of them that have a test."""
    tested = {n: p for n, entry in enumerate(planned) if (p := entry.test.p_corrected) is not None}
    p_holm = dict(zip(tested, holm(list(tested.values())), strict=True))
    return [replace(entry, p_holm=p_holm.get(n)) for n, entry in enumerate(planned)]


def _on_commonest_images(results: Sequence[Result]) -> Result:
    def images(result: Result) -> tuple[str, str | None]:
        return result.record["data"]["images"], result.record["data"].get("images_by_name")

    counts = Counter(map(images, results))
    return max(results, key=lambda result: counts[images(result)])


def twins(results: Sequence[Result]) -> dict[str, Result]:
    """By the id of each run with an augmenter, the same run without it."""
    plain, found = defaultdict[object, list[Result]](list), {}
    for result in sorted(results, key=lambda result: result.config["augmenter"]["name"] != "none"):
        alike = plain[result.table, _all_but("augmenter", result)]
        if result.config["augmenter"]["name"] == "none":
            alike.append(result)
        elif alike:
            found[result.id] = _nearest(alike, result)
    return found


def finished_twin(result: Result) -> Result | None:
    """The twin among the runs beside this one. If there is none, a note says how to make it."""
    config, beside = result.config, []
    names = config["dataset"]["name"], config["backbone"]["name"]
    for folder in result.folder.parent.glob(f"{slug(*names, 'none')}_*"):
        with suppress(UserError):
            beside.append(read_result(folder))
    if not (twin := twins([*beside, result]).get(result.id)):
        progress.note(f"To test the augmenter, run the twin too: {twin_command(result.record)}")
    return twin


def _nearest(twins: Sequence[Result], result: Result) -> Result:
    seeds = result.config["seeds"]
    return min(twins, key=lambda twin: (abs(twin.config["seeds"] - seeds), twin.id))


def _share_head_options(result: Result, control: Result) -> bool:
    """Whether the options that both heads have agree, such as the width of a hidden layer."""
    ours, theirs = result.options("head"), control.options("head")
    shared = ours.keys() & theirs.keys() - {"name"}
    return control is not result and all(ours[key] == theirs[key] for key in shared)


def _all_but(plugin: str, result: Result) -> str:
    """What a run shares with its twin, which differs only in the augmenter or only in the head:
    the options and code of the other plugins and of the training, the hardware, and the images."""
    config, stamp = result.config, result.record["stamp"]
    kinds = [kind for kind in ("backbone", "augmenter", "head") if kind != plugin]
    settings = [result.options(kind) for kind in (*kinds, "train")]
    if numerics := result.record.get("numerics"):
        code = [numerics, stamp.get("weights"), *(stamp.get(f"own {kind}") for kind in kinds)]
    else:
        code = earlier.code_of(result.record, kinds)
    machines = (split.get("hardware", {}) for split in result.splits)
    hardware = sorted({f"{used.get('device')} {used.get('precision')}" for used in machines})
    images = result.record["data"]["images"]
    data = images, result.train_fraction, result.origin, wording.marks(result)
    return digest(settings, config["tune"], result.faces, config["preset"], code, hardware, data)
