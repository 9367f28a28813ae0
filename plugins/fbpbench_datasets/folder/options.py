"""The options of the `folder` dataset."""

import hashlib
import re
from abc import ABC
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Literal

from fbpbench.api import Dataset, UserError, option

Layout = Literal["auto", "images", "ratings", "raters"]


@dataclass(frozen=True)
class FolderOptions(Dataset, ABC):
    score_range: tuple[float, float] | None = option(None, "The rating scale, such as 1,5.")
    class_edges: tuple[float, ...] = option((), "Scores at which each next class begins.")
    class_names: tuple[str, ...] = option((), "The class column's values, lowest first.")
    subgroups: tuple[str, ...] = option((), "Further columns to report errors by.")
    anonymise: bool = option(False, "Keep file names out of the results.")
    encoding: str = option("utf-8-sig", "The encoding of a text table.")
    sheet: str | None = option(None, "The sheet to read, in a workbook that has several tables.")
    image_column: str | None = option(None, "The header of the image column.")
    score_column: str | None = option(None, "The header of the score column.")
    class_column: str | None = option(None, "The header of the class column.")
    person_column: str | None = option(None, "The header of the person column.")
    rater_column: str | None = option(None, "The header of the rater column.", added=True)
    layout: Layout = option(
        "auto",
        "What the table has a row for. `auto` means ratings if there is a rater column.",
        added=True,
    )
    rating_columns: tuple[str, ...] = option(
        (), "Headers, or patterns such as rating*, of columns with one rater each.", added=True
    )
    columns: tuple[str, ...] = option(
        (), "Headers for a table that has none, such as image,score,split.", added=True
    )
    where: tuple[str, ...] = option(
        (), "Read only the rows that have these values, as in trait=attractive.", added=True
    )
    missing: tuple[float, ...] = option(
        (), "Codes that mean that no rating was given, such as -1.", added=True
    )
    images: Path | None = option(
        None, "The folder or zip of images, if they do not lie with the table.", added=True
    )
    image_pattern: str | None = option(
        None, "A glob for the file names, in which {} is the listed id: {}_front.jpg.", added=True
    )

    def __post_init__(self) -> None:
        for name in ("score_range", "class_edges"):
            if any(low >= high for low, high in pairwise(getattr(self, name) or ())):
                raise UserError(f"dataset.{name} must rise from left to right.")
        if self.class_edges and len(self.class_names) not in (0, len(self.class_edges) + 1):
            raise UserError("dataset.class_names needs one more name than there are class_edges.")
        if self.rating_columns and (self.layout not in ("auto", "images") or self.score_column):
            raise UserError(
                "dataset.rating_columns is for a table with a row for each image, whose score is "
                "the mean of those columns. Leave out dataset.layout and dataset.score_column."
            )
        if (pattern := self.image_pattern) is not None and (
            pattern.count("{}") != 1 or PureWindowsPath(pattern).anchor
        ):
            raise UserError(
                "dataset.image_pattern must be a file name or a relative path with {} in it once, "
                "such as {}_front.jpg."
            )
        if not all("=" in condition for condition in self.where):
            raise UserError("dataset.where needs a header and a value, as in trait=attractive.")
        # Options are written to the result, and these headers may be the raters' ids.
        object.__setattr__(self, "rating_columns", tuple(map(_concealed, self.rating_columns)))

    def names_rating_column(self, header: str) -> bool:
        return _hashed(header) in self.rating_columns

    def matches_rating_pattern(self, header: str) -> bool:
        patterns = (pattern.casefold() for pattern in self.rating_columns if is_pattern(pattern))
        return any(fnmatchcase(header.casefold(), pattern) for pattern in patterns)


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _concealed(entry: str) -> str:
    return entry if is_pattern(entry) or re.fullmatch("#[0-9a-f]{8}", entry) else _hashed(entry)


def _hashed(header: str) -> str:
    return "#" + hashlib.sha256(header.casefold().encode()).hexdigest()[:8]
