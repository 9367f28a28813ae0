"""Figures that papers report, from `published.toml`."""

import tomllib
from functools import cache
from importlib import resources
from typing import Any

from fbpbench.leaderboard.pages import Table

_APART = "The authors' own figures, not reproduced here, and not tested against the rows above."


def published(dataset: str, task: str) -> list[Table]:
    found = []
    for table in _file()["table"]:
        if (table["dataset"], table["task"]) == (dataset, task):
            keys = dict.fromkeys(row[-1].partition(",")[0] for row in table["rows"])
            sources = " ".join(f"{key}: {_file()['sources'][key]}." for key in keys)
            note = f"{_APART} {table['note']} Sources. {sources}"
            headers = ["Method", *table["columns"], "Source"]
            found.append(Table(f"Published: {table['title']}", headers, table["rows"], note))
    return found


@cache
def _file() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("published.toml").read_text("utf-8"))
