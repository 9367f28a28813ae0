"""The significance marks of a paper's table. Only the comparisons that were asked for are made."""

from collections.abc import Sequence
from string import ascii_lowercase

from fbpbench.leaderboard.boards import Board, Planned, Row, adjusted
from fbpbench.results.significance import paired

_SIGNS = {"better": "+", "worse": "−"}
_FOLDS = "paired t-test over the folds, with Nadeau and Bengio's correction"
_ONE_SPLIT = "paired jackknife test over blocks of test images, with the seeds' variance added"


def compared(pairs: Sequence[tuple[Row, Row]], metric: str) -> list[Planned]:
    """A pair counts once in Holm's adjustment, however often and whichever way it is given."""
    once: dict[frozenset[int], Planned] = {}
    for row, against in pairs:
        test = paired(row.result, against.result, metric)
        once.setdefault(frozenset((row.rank, against.rank)), Planned(row, against, "asked", test))
    return adjusted(list(once.values()))


def of_row(row: Row, metric: str, tests: Sequence[Planned]) -> str:
    """Such as `a+,b−`: better than the row that `a` stands for, and worse than `b`."""
    letters = _letters(tests)
    own = (entry for entry in tests if entry.row is row and entry.test.metric == metric)
    return ",".join(letters[e.against.rank] + _SIGNS[e.verdict] for e in own if e.verdict in _SIGNS)


def explained(tests: Sequence[Planned], board: Board) -> str:
    """Accounts for every comparison, so that a row without a mark is not taken for untested."""
    parts = []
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
    for rank, letter in _letters(tests).items():
        own = [entry for entry in tests if entry.against.rank == rank]
        against = own[0].against.name
        if any(entry.verdict in _SIGNS for entry in own):
            parts.append(f"{letter}+ is better and {letter}− is worse than {against}.")
        for verdict in dict.fromkeys(e.verdict for e in own if e.verdict not in _SIGNS):
            rows = "; ".join(entry.row.name for entry in own if entry.verdict == verdict)
            parts.append(f"{rows} against {against}: {verdict}.")
    return " ".join(parts)


def _letters(tests: Sequence[Planned]) -> dict[int, str]:
    """By rank, for each row that another is tested against: a to z, then aa, bb and so on."""
    ranks = dict.fromkeys(entry.against.rank for entry in tests)
    return {rank: ascii_lowercase[n % 26] * (1 + n // 26) for n, rank in enumerate(ranks)}
