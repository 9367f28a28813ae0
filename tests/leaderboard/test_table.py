from pathlib import Path

import pytest

from fbpbench.api import UserError
from fbpbench.leaderboard.formats.table import Styled, Table
from fbpbench.storage.overwrite import begins_with, require_replaceable

TABLE = Table(
    "# Title",
    ["Name", "Score"],
    [["=a_b", Styled("0.9", bold=True, suffix=" ± 0.1", superscript="a+")]],
    ["5% of it."],
    apart={"Others": [[Styled("c", citations=["key"]), "0.8"]]},
)


def test_each_format_shows_what_it_can_and_escapes_the_rest():
    assert TABLE.csv() == "Name,Score\n'=a_b,0.9 ± 0.1\nOthers\nc,0.8\n"
    title, grid, note = TABLE.text().split("\n\n")
    assert (title, grid.splitlines()[2], note) == ("# Title", "=a_b    0.9 ± 0.1", "5% of it.")
    assert TABLE.markdown("{}").startswith("\\# Title\n")
    assert r"| =a\_b    | **0.9** ± 0.1<sup>a+</sup> |" in TABLE.markdown()
    latex = TABLE.latex()
    assert r"\textbf{0.9} $\pm$ 0.1\textsuperscript{a+}" in latex
    assert "\\midrule\n \\emph{Others}" in latex
    assert r"c~\cite{key}" in latex


def test_only_an_absent_empty_or_recognised_file_may_be_replaced():
    def check(path):
        require_replaceable(path, begins_with("ours"), "a list", "--list")

    path = Path("file")
    check(path)
    for text in ("", "ours, edited"):
        path.write_text(text)
        check(path)
    path.write_text("not ours")
    for refused in (path, Path()):
        with pytest.raises(UserError, match=r"is not a list\. Move it, or give another --list"):
            check(refused)
