"""The user's own images, with a label table."""

import os
import unicodedata
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Literal

from fbpbench.api import (
    Data,
    Dataset,
    Extra,
    Files,
    Problem,
    Row,
    Sample,
    Scale,
    TableFormat,
    UserError,
    option,
)
from fbpbench_datasets.folder_groups import with_known_groups
from fbpbench_datasets.folder_ids import image_ids, shown_name

_TABLES = ("labels.csv", "labels.tsv", "labels.txt", "labels.xlsx")
_COLUMNS = {
    "image": ("image", "image name", "image path", "file", "file name", "file path", "path"),
    "score": ("score", "beauty score", "mean score", "rating", "mean rating"),
    "class": ("class", "label"),
    "fold": ("fold",),
    "split": ("split",),
    "person": ("person", "person id", "subject", "subject id", "identity"),
}
_SUBGROUPS = ("gender", "sex", "ethnicity", "race", "subgroup")
_SIDES: Mapping[str, Literal["train", "test"]] = {
    "train": "train",
    "training": "train",
    "val": "train",
    "valid": "train",
    "validation": "train",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Folder(Dataset):
    instructions = """\
Give a folder or zip of images, in any subfolders, with labels.csv (or .tsv, .txt, .xlsx):
  image,score
  anna.jpg,3.4
A class column can stand beside or replace the score. Optional: fold, split, person, gender,
ethnicity."""

    score_range: tuple[float, float] | None = option(None, "The rating scale, such as 1,5.")
    class_edges: tuple[float, ...] = option((), "Scores at which each next class begins.")
    class_names: tuple[str, ...] = option((), "The class column's values, lowest first.")
    subgroups: tuple[str, ...] = option((), "Further columns to report errors by.")
    anonymise: bool = option(False, "Keep file names out of the results.")
    encoding: str = option("utf-8-sig", "Of a text table.")
    sheet: str | None = option(None, "Of a workbook that has several tables.")
    image_column: str | None = option(None, "The header of the image column.")
    score_column: str | None = option(None, "The header of the score column.")
    class_column: str | None = option(None, "The header of the class column.")
    person_column: str | None = option(None, "The header of the person column.")

    def __post_init__(self) -> None:
        for name in ("score_range", "class_edges"):
            if any(low >= high for low, high in pairwise(getattr(self, name) or ())):
                raise UserError(f"dataset.{name} must rise from left to right.")
        if self.class_edges and len(self.class_names) not in (0, len(self.class_edges) + 1):
            raise UserError("dataset.class_names needs one more name than there are class_edges.")
        if len({_class_key(name) for name in self.class_names}) < len(self.class_names):
            raise UserError("dataset.class_names has a name twice.")

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        table = self._table(path, files)
        rows = files.table(table, self._format())
        self._check_columns(table, rows[0])
        scale = self._scale(rows)
        names = {row.cells["image"] for row in rows}
        here = {
            n: Path(os.path.normpath(n))
            for n in names
            if Path(n).is_absolute() and Path(n).is_file()
        }
        images = {**files.finder(table.parent).all(sorted(names - here.keys())), **here}
        samples, problems = [], []
        for row in rows:
            listed = row.cells["image"]
            try:
                if isinstance(image := images[listed], LookupError):
                    raise image
                samples.append(self._sample(row, image, scale))
            except LookupError as error:
                problems.append(Problem("missing", shown_name(listed), row.place, str(error)))
            except ValueError as error:
                problems.append(Problem("label", shown_name(listed), row.place, str(error)))

        ids = image_ids([sample.image for sample in samples], table.parent)
        samples = [replace(sample, id=ids[sample.image]) for sample in samples]
        samples = with_known_groups(samples, files)
        return Data(
            samples,
            scale,
            problems,
            anonymise=self.anonymise,
            fold_source="listed",
            split_source="listed",
        )

    def _table(self, path: Path, files: Files) -> Path:
        if path.is_file() and path.suffix.lower() != ".zip":
            return path
        tables = [file for file in files.walk(files.unpack(path)) if file.name.lower() in _TABLES]
        if not tables:
            raise UserError(f"{path} has no label table.\n{self.instructions}")
        if len(tables) > 1:
            listed = ", ".join(map(str, tables))
            raise UserError(f"There are several label tables: {listed}. Give one as --data-dir.")
        return tables[0]

    def _chosen_columns(self) -> dict[str, str]:
        keys = ("image", "score", "class", "person")
        return {key: header for key in keys if (header := getattr(self, f"{key}_column"))}

    def _format(self) -> TableFormat:
        chosen = self._chosen_columns()
        taken = {header.casefold() for header in chosen.values()}
        columns = {key: [h for h in usual if h not in taken] for key, usual in _COLUMNS.items()}
        columns |= {key: [header] for key, header in chosen.items()}
        columns |= {f"subgroup {n.casefold()}": [n] for n in (*_SUBGROUPS, *self.subgroups)}
        settings = {key: f"dataset.{key}_column" for key in ("image", "score", "class", "person")}
        settings |= {"encoding": "dataset.encoding", "sheet": "dataset.sheet"}
        return TableFormat(columns, ("image", "score"), self.encoding, self.sheet, settings)

    def _check_columns(self, table: Path, row: Row) -> None:
        asked = self._chosen_columns() | {f"subgroup {n.casefold()}": n for n in self.subgroups}
        for key, header in asked.items():
            if key not in row.cells:
                raise UserError(f"{table} has no column {header!r}.")
        if "score" not in row.cells and (self.class_edges or "class" not in row.cells):
            raise UserError(
                f"{table} has no score column. Call it 'score', or set dataset.score_column "
                "(or dataset.class_column) to its header."
            )
        if "class" in row.cells and self.class_edges:
            raise UserError(f"{table} has a class column, so leave out dataset.class_edges.")

    def _scale(self, rows: Sequence[Row]) -> Scale:
        if self.class_edges:
            numbers = tuple(map(str, range(len(self.class_edges) + 1)))
            return Scale(self.score_range, self.class_names or numbers)
        if "class" not in rows[0].cells:
            return Scale(self.score_range)
        if self.class_names:
            return Scale(self.score_range, self.class_names)
        names = sorted({_class_key(row.cells["class"]) for row in rows} - {""})
        if fraction := next((name for name in names if "." in name and _is_number(name)), None):
            raise UserError(
                f"The class column holds {fraction}, which looks like a score. Call the column "
                "'score', or set dataset.score_column to its header."
            )
        ordered = all(map(_is_number, names))
        names = sorted(names, key=float) if ordered else names
        return Scale(self.score_range, tuple(names), ordered, classes_declared=False)

    def _sample(self, row: Row, image: Path, scale: Scale) -> Sample:
        cells = {key: unicodedata.normalize("NFC", c).casefold() for key, c in row.cells.items()}
        score = row.number("score") if "score" in cells else None
        label = None
        if self.class_edges:
            label = bisect_right(self.class_edges, score or 0)
        elif "class" in cells:
            keys, name = [_class_key(name) for name in scale.class_names], cells["class"]
            if _class_key(name) not in keys:
                raise ValueError(
                    f"the class {name!r} is not in class_names" if name else "no class"
                )
            label = keys.index(_class_key(name))
        if "split" in cells and cells["split"] not in _SIDES:
            raise ValueError(f"the split {cells['split']!r} is not train, val or test")
        if "fold" in cells and not row.number("fold").is_integer():
            raise ValueError(f"the fold {cells['fold']!r} is not a whole number")
        prefix = "subgroup "
        return Sample(
            image.name,
            image,
            score,
            label,
            subgroups={k.removeprefix(prefix): c for k, c in cells.items() if c and prefix in k},
            person=cells.get("person") or None,
            fold=int(row.number("fold")) if "fold" in cells else None,
            split=_SIDES.get(cells.get("split", "")),
            row=row.place,
        )


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def _class_key(name: str) -> str:
    """One spelling for `2`, `2.0` and `2,0`, and for `High` and `high`."""
    with suppress(ValueError):
        return f"{Row({'class': name}, '').number('class'):g}"
    return unicodedata.normalize("NFC", name).casefold()
