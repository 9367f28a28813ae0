"""What a leaderboard says, as plain text that each format then escapes."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from string import ascii_lowercase

from fbpbench.leaderboard.boards import Board, Row, why_untested
from fbpbench.leaderboard.formats.table import Table
from fbpbench.results import wording
from fbpbench.results.result import Result
from fbpbench.results.schema import DISTRIBUTION_METRICS
from fbpbench.results.statistics import subgroups
from fbpbench.results.statistics.significance import ALPHA
from fbpbench.results.wording import figure, p_value, signed, span

_FOLDS = (
    "p is a two-sided paired t-test over the folds. Corrected p and the 95% interval add Nadeau "
    "and Bengio's allowance for overlapping training parts, so they cover the choice of images."
)
_SEEDS = (
    "p is a two-sided paired t-test over the seeds, as in FBP-GAN. It ignores the luck of the test "
    "set and often separates equally good methods. Corrected p and the 95% interval come from a "
    "jackknife over 20 blocks of test images, with the seeds' variance added, so they cover both. "
    "Without a corrected p, the interval covers only the seeds."
)
OUTDATED = "†"
_NO_TWIN = "no test: no run without the augmenter has the same options, code and hardware"


def title(board: Board) -> str:
    return f"{board.dataset}: {board.best.config['task']}, {board.protocol}"


def extent(board: Board) -> str:
    source = max(row.result.split_source for row in board.rows)
    return f"{board.best.n_images:,} images, {wording.split_words(source)}"


def preamble(board: Board) -> str:
    data = board.best.record["data"]
    text = f"{extent(board)}, fingerprint {board.best.record['fingerprint']}. {data['credit']}"
    counts = (row.result.record["data"]["near_identical_pairs_across_splits"] for row in board.rows)
    if crossing := max(counts):  # earlier versions found fewer
        text += f" Pairs of near-identical images that cross the split: {crossing}."
    if board.ceiling is not None:
        text = f"{text.strip()} Rater noise caps PCC at about {board.ceiling:.3f}."
    return text.strip()


def tables(board: Board) -> list[Table]:
    found = [ranking(board), _planned(board), _against_best(board), _details(board)]
    found += [_without_copies(board), _distributions(board), _times(board)]
    return [table for table in found if table.rows]


def expansion(result: Result) -> tuple[float, float] | None:
    """ER, the images added over the plan's reference count, and EP, the new size over the old."""
    if result.config["augmenter"]["name"] == "none":
        return None
    growth = [split["n_synthetic"] / split["n_train"] for split in result.splits]
    ratios = [s["augmenter"].get("er", own) for s, own in zip(result.splits, growth, strict=True)]
    return fmean(ratios), 1 + fmean(growth)


def validation(result: Result) -> float | None:
    scores = result.validation
    return scores[result.primary]["mean"] if scores else None


def preset(result: Result) -> str:
    """The preset, and how many options depart from it."""
    name, count = wording.preset(result), len(result.departures)
    if not count or name == "none":
        return name
    return f"{name}, {count} {'option' if count == 1 else 'options'} changed"


def recipe(result: Result) -> str:
    """The plugins, the preset and the departures, as they are typed. An ensemble has its runs'."""
    if result.origin == "imported":
        return "predictions from outside code"
    if result.origin == "ensemble":
        members = (f"({recipe(result.described_as(source))})" for source in result.sources)
        joining = "mean" if result.config["task"] == "regression" else "vote"
        return (
            f"the {joining} of {' and '.join(members)}"
            if result.sources
            else wording.method(result)
        )
    return f"{wording.method(result)}; {wording.setting(result)}"


def averaging(board: Board, std: bool = True) -> str:
    """What a score is the mean of."""
    if board.best.origin == "cross-dataset":
        return "Each score is that of the mean prediction of a run's models."
    over = "folds, each averaged over its seeds" if board.over_folds else "seeds"
    return f"Mean ± standard deviation over the {over}." if std else f"Mean over the {over}."


def verdicts(board: Board) -> dict[int, list[str]]:
    """By rank, what the row's planned comparisons found."""
    found = defaultdict(list)
    for entry in board.planned:
        found[entry.row.rank].append(entry.phrase)
    for row in _without_twin(board):
        found[row.rank].append("no test: it lacks a run without the augmenter")
    return dict(found)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def ranking(board: Board) -> Table:
    (primary, *others), found, rows = board.best.headings, verdicts(board), []
    for row in board.rows:
        first, *scores = (wording.mean_and_sd(row.result, m) for m in (primary, *others))
        rank = f"{row.rank} {OUTDATED}" if row.result.outdated else str(row.rank)
        time = duration(row.result.cost["seconds"]) if row.result.cost else ""
        verdict = "; ".join(found.get(row.rank, ()))
        rows.append([rank, row.label, first, verdict, *scores, preset(row.result), time])
    note = f"{averaging(board)} Rank alone proves nothing."
    if found:
        note += " A verdict is that of a comparison that was planned before the scores were known."
    if any(row.result.cost for row in board.rows):
        note += " Time is that of the whole run from an empty cache, on the run's own hardware."
    if not all(row.result.cost for row in board.rows):
        note += " Where a row shows no time, its time is not on record."
    note += (
        ' A row follows a published recipe only if its preset is "paper" and no option was changed.'
    )
    settings = [
        f"#{row.rank} {row.name}: {recipe(row.result)}"
        for row in board.rows
        if row.result.record["name"]
        or wording.departures(row.result)
        or row.result.origin == "ensemble"
    ]
    heading, *headings = board.best.headings.values()
    headers = ["#", "Method", heading, "Verdict", *headings, "Preset", "Time"]
    table = Table("Results", headers, rows, [note + warnings(board.rows)], settings)
    return table.without_empty_columns()


def warnings(rows: Sequence[Row]) -> str:
    """What the marks on the rows mean, and why a score is missing."""
    note = ""
    if any(row.result.outdated for row in rows):
        note += f" {OUTDATED} marks a row for which today's code may give other numbers."
    if any(row.reference for row in rows):
        note += " A row marked (reference) is one of the runs that come with fbpbench."
    if any(row.result.imported for row in rows):
        note += (
            " A row marked (imported) rests on predictions from outside code. fbpbench scored "
            "them, but did not guard their training."
        )
    if any("inputs" in row.result.record["backbone"] for row in rows):
        note += (
            " A row marked (given ...) reads more than pixels. It has those annotations from the "
            "dataset, for the test faces too."
        )
    if any(row.result.config.get("correlations_only") for row in rows):
        note += " Errors are undefined where the model was trained on another scale."
    if any(row.other_images for row in rows):
        note += (
            " A row marked (other images) was made on different image files with the same names "
            "and labels. It is not tested against the rows that were not."
        )
    if any(row.result.record.get("pooled") for row in rows):
        note += (
            " A test part has fewer than 10 images, so a score without a deviation is that of all "
            "the test images together, and has no test."
        )
    elif any(row.result.metrics[row.result.primary]["mean"] is None for row in rows):
        note += " A correlation is undefined where the predictions are constant."
    return note


def _planned(board: Board) -> Table:
    rows = []
    for entry in board.planned:
        test, against = entry.test, f"#{entry.against.rank} ({entry.role})"
        cells = [_name(entry.row), against, entry.verdict, signed(test.difference)]
        p_values = map(p_value, (test.p, test.p_corrected, entry.p_holm))
        rows.append([*cells, span(test.interval), *p_values])
    note = (
        f"{_FOLDS if board.over_folds else _SEEDS} A row is called better or worse where its "
        "corrected p, after Holm's adjustment over this table, is under 0.05."
    )
    if any(entry.row.result.has_generator for entry in board.planned):
        note += " One generator serves all of a split's seeds, so its own variance is not covered."
    if any(entry.role == "control" for entry in board.planned):
        note += " A control is the same run with the head that the row's head claims to beat."
    rows += [[_name(row), "", _NO_TWIN, *[""] * 5] for row in _without_twin(board)]
    headers = ["Row", "Against", "Verdict", _difference(board), "95% interval", "p"]
    return Table("Planned comparisons", [*headers, "Corrected p", "Holm"], rows, [note])


def _without_twin(board: Board) -> list[Row]:
    compared = {entry.row.rank for entry in board.planned if entry.role == "no augmenter"}
    return [row for row in board.rows if expansion(row.result) and row.rank not in compared]


def _against_best(board: Board) -> Table:
    rows = []
    for row in board.rows:
        if test := row.against_best:
            p, reason = test.p_corrected, why_untested(test)
            remark = f"no test: {reason}" if reason else ""
            if p is not None and p >= ALPHA:
                remark = "not distinguished from the best"
            rows.append(
                [_name(row), signed(test.difference), span(test.interval), p_value(p), remark]
            )
    note = _FOLDS if board.over_folds else _SEEDS
    note += " The best row is known only afterwards, so this table describes and marks no win."
    headers = ["Row", _difference(board), "95% interval", "Corrected p", "Remark"]
    return Table("Against the best row", headers, rows, [note])


def _details(board: Board) -> Table:
    best, rows = board.best, []
    augmented = any(expansion(row.result) for row in board.rows)
    caveats = dict.fromkeys(text for row in board.rows for text in row.result.validation_caveats)
    marks = {text: f"({letter})" for text, letter in zip(caveats, ascii_lowercase, strict=False)}
    for row in board.rows:
        result, backbone = row.result, row.result.record["backbone"]
        group, grown = subgroups.worst(result), expansion(result) or (0, 1)
        score = figure(validation(result)) if result.validation else "none held out"
        size = "unknown" if result.imported else wording.millions(backbone["parameters"])
        cells = [str(row.rank), backbone["trained_on"], size]
        cells.append(
            " ".join([score, *(marks.get(text, "") for text in result.validation_caveats)])
        )
        named = group and f"{group.attribute} {group.value} (n = {group.n:,})"
        cells.append(f"{named}: {figure(group.score)}" if group else "")
        if augmented:
            cells += [f"{share:.1%}" for share in grown]
        rows.append([*cells, str(result.config["seeds"]), result.id[-8:]])
    headers = ["#", "Pre-trained on", "Parameters", f"Validation {best.headings[best.primary]}"]
    headers += [f"Worst subgroup: {best.headings[subgroups.metric_of(best)]}"]
    note = (
        "Parameters are the backbone's. Validation is on a seventh of each training part: choose "
        "between recipes by it, not by the test scores. Run is the end of the result folder's name."
    )
    for text, mark in marks.items():
        note += f" {mark} This validation score may be too high, because {text}."
    if augmented:
        headers += ["ER", "EP"]
        note += " ER and EP are the expansion ratio and the training part's new size."
    return Table("Details", [*headers, "Seeds", "Run"], rows, [note])


def _without_copies(board: Board) -> Table:
    headings, rows = board.best.headings, []
    for row in board.rows:
        if clean := row.result.record.get("without_copies"):
            pairs = (
                (row.result.metrics[name]["mean"], clean["metrics"].get(name)) for name in headings
            )
            cells = [" / ".join(map(figure, pair)) for pair in pairs]
            rows.append([_name(row), f"{clean['n_left_out']:,}", *cells])
    note = (
        "This split puts some photos on both sides. Each cell has the score on all test images, "
        "and then without those that have a copy in training. Older rows did not record that."
    )
    return Table("With and without copies", ["Row", "Left out", *headings.values()], rows, [note])


def _distributions(board: Board) -> Table:
    rows = [
        [_name(row), *(wording.plus_minus(**scores[name]) for name in DISTRIBUTION_METRICS)]
        for row in board.rows
        if (scores := row.result.distribution)
    ]
    note = (
        "These heads also predict the share of raters who give each rating. KL and Chebyshev are "
        "distances from the raters' own shares, and intersection is the overlap with them."
    )
    return Table("Distributions of ratings", ["Row", *DISTRIBUTION_METRICS.values()], rows, [note])


def _times(board: Board) -> Table:
    rows = []
    for row in board.rows:
        if cost := row.result.cost:
            stages = ", ".join(f"{name} {duration(time)}" for name, time in cost["stages"].items())
            rows.append([_name(row), duration(cost["seconds"]), stages, cost["hardware"]])
    note = (
        "Compare only the times of the same hardware. Rows that did not record this are left out."
    )
    return Table("Time from an empty cache", ["Row", "Time", "Stages", "Hardware"], rows, [note])


def _name(row: Row) -> str:
    return f"#{row.rank} {row.label}"


def _difference(board: Board) -> str:
    return f"{board.best.headings[board.best.primary]} difference"
