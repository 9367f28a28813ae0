"""MEBeauty, from a clone or a zip of its repository."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from statistics import fmean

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
from fbpbench_datasets.ids import name_hash, unlisted
from fbpbench_datasets.lists import home, listed_copies, named, read_list, scored_rows, source_of
from fbpbench_datasets.ratings import optional_ratings, with_histograms

_CLASS_EDGES = (3.5, 6.5)
_CREDIT = "MEBeauty (Lebedeva et al., 2022); the faces were rated by about 300 people."

# The release lists 30 images that it lacks, and one with two scores. These are hashes of their
# names, so that any other gap still stops a run.
_KNOWN_MISSING = """
07ed2bf5 0e4a2444 0e9dd7d7 0ed24216 106e348f 1ce9194c 1eff120a 2164803f 21d1e782 4de0e609
51d47a4b 5f21cdb1 6a948f6f 89f0a53e 8c18b3a8 90df05f0 9203026b a794be01 ac3ac7fb b1b5f613
ba33db6b bed906ec bf6de222 cac319af d8ca4868 dd2f2078 f13ddf73 f4613aae fa43c838 ffc751ea
"""
_KNOWN_CONFLICT = "67fc7fd4"
_OFFICIAL_SPLIT = "e6c7db0d4255fbde"  # the `split_hash` of the published lists
_COPIES = """
0c7b9574:a603338b 16f12e23:12a8e93a 275e2994:db310a61 2a11e36f:7e9bf70f 3346f3a3:36971a66
47b99d38:3d47910f 4b2357aa:5b70ecfe 566575cf:380b6d5a 59df159d:c8435623 5adca031:c593b9fe
954a0150:2de02739 9737443d:23c56fdf a8888ee9:fda9a329 b1e2525b:fe4962c3 cad5a3ea:ea0a370b
cfb7fd18:8fa41b73 d070b499:710db9de d4bf15cf:abaa6ec7 dddd2136:6e387c81 e49eeb1a:7e70ef7c
f31f653d:ab21920b
"""
_WORKBOOK = TableFormat({"image": ["image"], "path": ["path"], "mean": ["mean"]}, sheet="Sheet1")


@dataclass(frozen=True)
class MEBeauty(Dataset):
    usual_names = tuple(f"MEBeauty-database{end}" for end in ("", "-main", "-main.zip", ".zip"))
    face_place = FacePlace((0.504, 0.812, 1.425), (0.361, 0.501, 0.584), (0.39, 0.485, 0.571))
    instructions = """\
MEBeauty is free for non-commercial research. Clone https://github.com/fbplab/MEBeauty-database
or download its zip, and give the zip or the folder:
  MEBeauty-database/
    original_images/{female,male}/ETHNICITY/*.jpg
    scores/{train,val,test}_2022.txt
    scores/generic_scores_all_2022.xlsx (optional: the single ratings)"""

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        root = home(path, self.usual_names, ["test_2022.txt"], files)
        found = files.walk(root)
        problems: list[Problem] = []
        samples, listed = [], []
        for side in ("train", "val", "test"):
            listing = named(found, f"{side}_2022.txt")
            if listing is None:
                raise UserError(f"{path} has no scores/{side}_2022.txt.\n{self.instructions}")
            if side == "train":
                # The lists point to face crops, which lack nearly all of one subgroup.
                originals = listing.parent.parent / "original_images"
                if not originals.is_dir():
                    raise UserError(f"{path} has no original_images.\n{self.instructions}")
                find = files.finder(originals)
            rows = [_shortened(row) for row in read_list(listing, files)]
            listed.append([row.cells["image"] for row in rows])
            for row, image, score in scored_rows(rows, find, problems):
                name = row.cells["image"]
                subgroups = dict(zip(("gender", "ethnicity"), name.split("/")[:-1], strict=False))
                sample = Sample(name, image, score, subgroups=subgroups, row=row.place)
                samples.append(replace(sample, split="test" if side == "test" else "train"))

        reading = Reading(originals, unlisted(find, (sample.image for sample in samples)))
        problems = _with_known_gaps(problems, reading.unlisted, files)
        if repeated := [sample for sample in samples if name_hash(sample.id) == _KNOWN_CONFLICT]:
            mean = fmean({sample.score or 0 for sample in repeated})
            samples = [s for s in samples if s not in repeated] + [replace(repeated[0], score=mean)]
            places = ", ".join(sample.row for sample in repeated)
            reason = "its rows disagree; the mean of their scores is used"
            problems.append(Problem("conflict", repeated[0].id, places, reason, known=True))
        samples = [replace(s, label=bisect_right(_CLASS_EDGES, s.score or 0)) for s in samples]
        workbook = named(found, "generic_scores_all_2022.xlsx")
        data = Data(
            samples,
            Scale((1, 10), tuple("012")),
            problems,
            _CREDIT,
            split_source=source_of(listed, _OFFICIAL_SPLIT),
            ratings=optional_ratings(workbook, _read_workbook, files, "histograms" in wanted),
            reading=reading,
            public_labels=True,
            copies=listed_copies(_COPIES, {sample.id: sample.id for sample in samples}),
        )
        return with_histograms(data) if "histograms" in wanted else data


def _with_known_gaps(problems: list[Problem], others: Sequence[str], files: Files) -> list[Problem]:
    """The release moved some images to another subgroup's folder after its lists were made.
    `others` are the images that no row lists."""
    moved = {PurePosixPath(path).name: path for path in others}
    marked = []
    for problem in problems:
        if problem.kind == "missing" and (path := moved.get(PurePosixPath(problem.image).name)):
            problem = replace(problem, reason=f"it was refiled as {path}", known=True)
        elif problem.kind == "missing" and name_hash(problem.image) in _KNOWN_MISSING.split():
            problem = replace(problem, known=True)
        marked.append(problem)
    if count := sum(problem.reason.startswith("it was refiled") for problem in marked):
        files.note(f"Listed images that were refiled in another folder, and are left out: {count}.")
    return marked


def _shortened(row: Row) -> Row:
    return replace(row, cells={**row.cells, "image": _short_name(row.cells["image"])})


def _short_name(path: str) -> str:
    """The `gender/ethnicity/name` that a path ends with."""
    return "/".join(PureWindowsPath(path).parts[-3:])


def _read_workbook(workbook: Path, files: Files) -> Ratings:
    """The ratings by short name, from a row for each image and a column for each rater. The
    headers are crowd workers' ids, so no message shows one."""
    table = files.open_table(workbook, _WORKBOOK)
    if "path" not in table.columns:
        raise UserError(f"{workbook} has no path column.")
    raters = [at for at, h in enumerate(table.headers) if h and at not in table.columns.values()]
    by_rater: dict[str, dict[int, float]] = {}
    for number, cells in table.lines:
        if path := cells[table.columns["path"]]:
            # An image with several rows repeats its raters, who count once each.
            given = by_rater.setdefault(_short_name(path), {})
            try:
                given |= {at: _rating(cells[at]) for at in raters if cells[at] and at not in given}
            except ValueError as error:
                raise UserError(f"{workbook} row {number}: {error}.") from error
    values = {name: list(given.values()) for name, given in by_rater.items() if given}
    return Ratings(values, len(set().union(*by_rater.values())))


def _rating(cell: str) -> float:
    if not 1 <= (value := Row({"rating": cell}, "").number("rating")) <= 10:
        raise ValueError(f"the rating {value:g} is outside 1 to 10")
    return value
