"""Sets the runs of named methods beside the figures that their papers report."""

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.names import networks
from fbpbench.leaderboard.sections.pages import Table, preset
from fbpbench.results.result import Result
from fbpbench.results.summary import figure, signed

_OTHER_METHOD = {"backbone.name", "augmenter.name", "head.name", "tune"}
_NOTE = (
    "The published figures are the authors' own, and are not tested against ours. Only the preset "
    "paper is a paper's recipe, so a smaller scale is no reproduction."
)


def tables(board: Board) -> list[Table]:
    """A run in which the user replaced one of the method's plugins is another method."""
    headings, primary = board.best.headings, board.best.primary
    rows, notes = [], {}
    for row in board.rows:
        result, method = row.result, row.result.record.get("method")
        if not method or not method["published"] or _OTHER_METHOD.intersection(result.departures):
            continue
        theirs, ours = method["published"]["metrics"], result.metrics
        cells = [f"#{row.rank} {result.config['method']}", preset(result), _scale(result)]
        for name in headings:
            both = figure(ours[name]["mean"]), figure(theirs.get(name))
            cells.append(" / ".join(both) if name in theirs else "")
        mean = ours[primary]["mean"]
        known = mean is not None and primary in theirs
        rows.append([*cells, signed((mean or 0) - theirs[primary]) if known else ""])
        told = f"{method['citation']}. Published for {method['published']['setting']}."
        title = f"{result.config['method']}, {result.config['preset']}"
        notes[title] = " ".join([f"{title}: {told}", *method["departures"]])
    headers = ["Row", "Preset", "Our scale", *(f"{h}: ours / published" for h in headings.values())]
    headers.append(f"{headings[primary]} difference")
    used = [n for n in range(len(headers)) if any(cells[n] for cells in rows)]
    shown = [[cells[n] for n in used] for cells in rows]
    title, lines = "Beside the published figures", list(notes.values())
    return [Table(title, [headers[n] for n in used], shown, _NOTE, lines)] if rows else []


def _scale(result: Result) -> str:
    backbone, words = result.record["backbone"], [networks(result)]
    sizes = [each["size"] for each in backbone.get("preprocess", ())]
    if sizes and max(sizes) > 1:  # a backbone that ignores the image asks for one pixel
        words.append(f"{max(sizes)} px" + ("" if result.faces == "whole" else f" {result.faces}"))
    if steps := [job.get("steps") for job in result.splits[0].get("pretraining", {}).values()]:
        words.append(f"{steps[0] or 0:,} steps of pre-training")
    if result.config["tune"] == "full":
        words.append(f"{result.config['train']['epochs']} epochs")
    return ", ".join([*words, f"{result.splits[0]['n_train']:,} images"])
