"""One Million Impressions: the attractiveness of its synthetic faces, for adults only."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fbpbench.api import (
    Data,
    Dataset,
    Extra,
    FacePlace,
    Files,
    Problem,
    Ratings,
    Reading,
    Row,
    Sample,
    Scale,
    TableFormat,
    UserError,
)
from fbpbench_datasets.ids import unlisted
from fbpbench_datasets.lists import home, named, scored_rows
from fbpbench_datasets.ratings import optional_ratings, with_histograms

_ADULT_AGE = 18
_MEANS = TableFormat({"image": ["stimulus"], "score": ["attractive"], "age": ["age"]})
_RATINGS = TableFormat({"image": ["stimulus"], "rating": ["rating"], "trait": ["attribute"]})
_CREDIT = (
    "One Million Impressions (Peterson, Uddenberg, Griffiths, Todorov and Suchow, PNAS 2022; "
    "CC BY-NC-SA 4.0): generated faces, rated by people. Those rated under 18 are left out."
)


@dataclass(frozen=True)
class Omi(Dataset):
    usual_names = ("omi", "omi-main", "omi-main.zip", "omi.zip")
    face_place = FacePlace((0.853, 0.924, 0.996), (0.481, 0.5, 0.52), (0.51, 0.525, 0.546))
    instructions = """\
One Million Impressions is free for non-commercial use, with no request form. Clone
https://github.com/jcpeterson/omi or download its zip, and give the zip or the folder:
  omi/
    images/1.jpg ...
    attribute_means.csv
    attribute_ratings.zip"""

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        found = files.walk(home(path, self.usual_names, ["attribute_means.csv"], files))
        means = named(found, "attribute_means.csv")
        if means is None or not (means.parent / "images").is_dir():
            raise UserError(f"{path} lacks attribute_means.csv or images.\n{self.instructions}")
        rows = files.table(means, _MEANS)
        if rows[0].cells.keys() != _MEANS.columns.keys():
            raise UserError(f"{means} needs the columns stimulus, attractive and age.")
        adults = [row for row in rows if _age(row) >= _ADULT_AGE]
        files.note(f"Faces that are rated as under 18, and left out: {len(rows) - len(adults)}.")

        find = files.finder(means.parent / "images")
        problems: list[Problem] = []
        samples = [
            Sample(image.name, image, score, row=row.place)
            for row, image, score in scored_rows(adults, find, problems)
        ]
        stimuli = {row.cells["image"] for row in rows}
        others = unlisted(find, (image for image in find.images if image.stem in stimuli))

        source = named(found, "attribute_ratings.zip") or named(found, "attribute_ratings.csv")
        ratings = optional_ratings(source, _read_ratings, files, "histograms" in wanted)
        if ratings:
            given = ratings.values
            ratings = Ratings({s.id: given[s.image.stem] for s in samples if s.image.stem in given})
        reading = Reading(find.folder, others)
        data = Data(
            samples,
            Scale((0, 100)),
            problems,
            _CREDIT,
            ratings=ratings,
            reading=reading,
            copies=(),
            public_labels=True,
        )
        return with_histograms(data) if "histograms" in wanted else data


def _age(row: Row) -> float:
    try:
        return row.number("age")
    except ValueError as error:
        raise UserError(f"{row.place}: {error}, so the face may not be an adult's.") from error


def _read_ratings(source: Path, files: Files) -> Ratings:
    """Every rating of attractiveness counts, repeats too, as in the published means."""
    inside = files.walk(files.unpack(source)) if source.suffix.lower() == ".zip" else [source]
    if (path := named(inside, "attribute_ratings.csv")) is None:
        raise UserError(f"{source} does not hold attribute_ratings.csv.")
    table = files.open_table(path, _RATINGS)
    if table.columns.keys() != _RATINGS.columns.keys():
        raise UserError(f"{source} needs the columns stimulus, rating and attribute.")
    image, rating, trait = (table.columns[key] for key in _RATINGS.columns)
    values = defaultdict(list)
    for number, cells in table.lines:
        if cells[trait] == "attractive":
            try:
                values[cells[image]].append(Row({"rating": cells[rating]}, "").number("rating"))
            except ValueError as error:
                raise UserError(f"{source} row {number}: {error}.") from error
    return Ratings(values)
