"""The notes under a paper's table: how its figures were measured, tested and sourced."""

from collections import defaultdict

from fbpbench.leaderboard.formats.table import Cell, Styled
from fbpbench.leaderboard.sections import pages
from fbpbench.leaderboard.sections.paper import SIGNS, Comparison
from fbpbench.results import wording

_FOLDS = "paired t-test over the folds, with Nadeau and Bengio's correction"
_ONE_SPLIT = "paired jackknife test over blocks of test images, with the seeds' variance added"


def notes(made: Comparison, cite: bool) -> list[Cell]:
    measuring: Cell = _measuring(made)
    if cite and (keys := made.data_citations()):
        measuring = Styled(f"{measuring} Data", suffix=".", citations=keys)
    found = measuring, _recipes(made), _explained(made), _costed(made), _sources(made, cite)
    return list(filter(None, found))


def _measuring(made: Comparison) -> str:
    parts = []
    for group in made.groups:
        board = group.board
        if made.layout.caption or group.heading:
            parts.append(f"{pages.title(board)}.")
        parts.append(f"{pages.extent(board)}. {pages.averaging(board, made.layout.std)}")
        chosen = (text for row in board.rows for text in wording.departures(row.result))
        options = dict.fromkeys(text for text in chosen if text.startswith("dataset."))
        if group.heading and options:
            parts.append(f"Read with {', '.join(options)}.")
        if board.ceiling is not None and "pcc" in group.metrics:
            parts.append(f"Rater noise caps PCC at about {board.ceiling:.3f}.")
        if board.best.record["data"]["synthetic"]:
            parts.append(board.best.record["data"]["credit"])
    if any(len(group.board.rows) > 1 for group in made.groups):
        parts.append("The best measured mean is in bold, whether or not its lead is significant.")
    return " ".join(parts) + pages.warnings([r for g in made.groups for r in g.board.rows])


def _recipes(made: Comparison) -> str:
    """The preset and the departures from it, less those that have a column."""
    departures = []
    for method in (line.method for line in made.lines):
        pairs = zip(method.departures, wording.departures(method), strict=True)
        departures.append([text for key, text in pairs if key not in made.columns])
    shared = [text for text in departures[0] if all(text in own for own in departures)]
    preset = wording.preset(made.lines[0].method)
    if "preset" not in made.columns and preset != "none":
        shared.insert(0, f"preset {preset}")
    parts = [f"Every measured row: {', '.join(shared)}."] if shared else []
    for line, own in zip(made.lines, departures, strict=True):
        if line.method.origin == "ensemble":
            parts.append(f"{made.labels[line]}: {pages.recipe(line.method)}.")
        if rest := [text for text in own if text not in shared]:
            parts.append(f"{made.labels[line]}: {', '.join(rest)}.")
    return " ".join(parts)


def _explained(made: Comparison) -> str:
    """Accounts for every comparison, so that a row without a mark is not taken for untested."""
    parts, groups = [], {group.board.best.table: group for group in made.groups}
    tested = [entry for entry in made.tests if entry.p_holm is not None]
    holm = f", after Holm's adjustment over {len(tested)} comparisons" if tested[1:] else ""
    for entry in tested:
        group, runs = groups[entry.row.result.table], (entry.row.result, entry.against.result)
        test = _FOLDS if group.board.over_folds else _ONE_SPLIT
        heading = group.metrics[entry.test.metric]
        parts.append(f"{heading} is tested at the 5% level by a two-sided {test}{holm}.")
        if not group.board.over_folds and any(run.config["seeds"] == 1 for run in runs):
            parts.append("For a run with one seed, the luck of its training is not covered.")
        if any(run.has_generator for run in runs):
            parts.append("The test does not cover the variance of the generator's training.")
    for rival, letter in made.letters.items():
        against, unmarked = made.labels[rival], defaultdict(list)
        if made.layout.differences:
            which = f"Δ ({letter})" if len(made.letters) > 1 else "Δ"
            parts.append(f"{which} is the row minus {against}.")
        for entry in (entry for entry in made.tests if made.rival(entry) is rival):
            name = made.labels[made.line_of[entry.row.result.id]]
            place = groups[entry.row.result.table].heading
            if entry.verdict in SIGNS:
                parts.append(f"{letter}+ is better and {letter}− is worse than {against}.")
            else:
                unmarked[entry.verdict].append(f"{name} on {place}" if place else name)
        parts += [f"{'; '.join(its)} against {against}: {v}." for v, its in unmarked.items()]
    return " ".join(dict.fromkeys(parts))


def _costed(made: Comparison) -> str:
    if not made.costs:
        return ""
    return (
        "Costs are those of one fold's model on one image, without reading it or finding its "
        f"face. Latency is a median on {next(iter(made.costs.values())).hardware}. Memory is "
        "the peak of weights and activations. Trained parameters are those fitted to the "
        "labels; for a head that is not a network, every number that it stores counts."
    )


def _sources(made: Comparison, cite: bool) -> str:
    if not made.published:
        return ""
    parts = ["Published figures are their authors' own, not reproduced or tested."]
    for group in made.groups:
        caveats = dict.fromkeys(row.caveat for row in group.published.values() if row.caveat)
        parts += [f"{group.heading}: {text}" if group.heading else text for text in caveats]
    methods: dict[str, dict[str, None]] = defaultdict(dict)
    for row in () if cite else made.published:
        methods[row.source][row.method] = None
    return " ".join([*parts, *(f"{', '.join(its)}: {key}." for key, its in methods.items())])
