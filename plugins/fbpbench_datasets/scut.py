"""SCUT-FBP5500: the official release, and its Kaggle and Hugging Face re-packagings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from statistics import fmean
from typing import Literal

from fbpbench.api import (
    Data,
    Dataset,
    Extra,
    FacePlace,
    Files,
    Finder,
    Problem,
    Ratings,
    Reading,
    Row,
    Sample,
    Scale,
    UserError,
    option,
)
from fbpbench_datasets.ids import unlisted
from fbpbench_datasets.lists import home, listed_copies, named, read_list, scored_rows, source_of
from fbpbench_datasets.ratings import cached_ratings, optional_ratings
from fbpbench_datasets.scut_files import read_landmarks, read_workbook, unpack_parquet

_NEW_PREFIXES = {"fty": "AF", "mty": "AM", "ftw": "CF", "mtw": "CM"}
_OLD_PREFIXES = {new: old for old, new in _NEW_PREFIXES.items()}
_RATINGS = (1, 2, 3, 4, 5)
_ETHNICITIES, _GENDERS = {"A": "asian", "C": "caucasian"}, {"F": "female", "M": "male"}
_MARKS = ("all_labels.txt", "labels.txt", "train_test_files.zip", "all_ratings.xlsx")
# The `split_hash` of the published five folds, and of the published 60/40 split.
_OFFICIAL_FOLDS, _OFFICIAL_SPLIT = "9e616d2babe3a541", "a337c2e74a610547"
_COPIES = """
058f432b:89cb20d8 06f8f61e:7b639717 0744c6b0:17da2078 08ed3468:c00ce8bd 0bee5031:ce89fa89
2525c2a3:7979563c 33a0a34e:8d0d1178 36ee1402:cb31cac5 3c2330ef:eb696f1c 3caff6b1:f41cb390
3f4582bb:2eb96ee1 4a75611c:1881eddf 4cab6c64:1da1988e 4dd4736e:e55c96e6 4ec9f43a:3c1955b3
5430090b:e7f7e74c 582e38f9:56817806 5cbea01f:1753ebd3 623430c3:33d2cec1 62dc9314:7495ea4f
63d03947:f15f1e5a 6722cd61:234e7766 674c4760:f8e99342 6ca436b4:367b943e 6e2baa95:8a241d87
6ff5fbc9:83e21a80 711bba35:3b7a6fd6 731d24b2:6a2cf81b 7395eea5:daece1ab 743610c6:c9ad3ac2
779a2e21:8228d6cf 7eae962a:537cc3c5 7ff71e94:d6ae3aba 8db9afc8:28991d08 9e75d3dd:c761e502
aecd25ad:98791906 bafc5b95:50fdd45e c3b3986a:0eae2d37 c5d84052:75db72a3 c88239e4:c0d481a0
d612e430:a414e4ae e7e64a45:5d7bfe10 ee32f64d:d64e72bc f0ddeb0d:1986cc5b f31e99ba:d40c6593
"""
_CREDIT = (
    "SCUT-FBP5500 (Liang, Lin, Jin, Xie and Li, ICPR 2018); each face was rated by 60 volunteers."
)


@dataclass(frozen=True)
class Scut(Dataset):
    usual_names = ("SCUT-FBP5500_v2", "SCUT-FBP5500_v2.1", "SCUT-FBP5500_v2.1.zip", "SCUT-FBP5500")
    face_place = FacePlace((0.726, 0.898, 1.231), (0.402, 0.504, 0.584), (0.403, 0.505, 0.589))
    instructions = """\
SCUT-FBP5500 is free for non-commercial research. Download SCUT-FBP5500_v2.1.zip through
https://github.com/HCIILAB/SCUT-FBP5500-Database-Release and give the zip or its folder:
  SCUT-FBP5500_v2/
    Images/AF1.jpg ...
    All_Ratings.xlsx
    train_test_files/ (or train_test_files.zip), with All_labels.txt and the folds"""

    classes: Literal["mode", "rounded"] = option(
        "mode", "The commonest rating, as published; or the rounded score, without the workbook."
    )

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        root = home(path, self.usual_names, _MARKS, files)
        found = files.walk(root)
        workbook = named(found, "All_Ratings.xlsx")
        unzipped = any(file.name.lower() == "all_labels.txt" for file in found)
        if not unzipped and (zipped := named(found, "train_test_files.zip")):
            found += files.walk(files.unpack(zipped))
        if parquet := [file for file in found if file.suffix == ".parquet"]:
            root, rows = unpack_parquet(parquet, files)
        else:
            rows = self._rows(path, found, files)

        problems: list[Problem] = []
        find = files.finder(root)
        samples = [
            _sample(row, image, score)
            for row, image, score in scored_rows(
                [_as_on_disk(r, find) for r in rows], find, problems
            )
        ]
        if not samples and all(problem.kind == "missing" for problem in problems):
            raise UserError(f"{path} has none of the images that it lists.\n{self.instructions}")
        reading = Reading(root, unlisted(find, (sample.image for sample in samples)))
        listed = {_key(row.cells["image"]) for row in rows}
        data = Data(samples, Scale(), problems, _CREDIT, reading=reading, public_labels=True)
        data = _with_splits(data, listed, found, files)
        samples = list(data.samples)

        generated = any(sample.fold is None for sample in samples)
        if generated:
            files.note("This copy has no official folds, so 5fold is generated and stands apart.")
        labels_wanted = generated or bool(wanted - {"landmarks"})
        if ratings := optional_ratings(workbook, read_workbook, files, labels_wanted):
            by_key = {_key(name): values for name, values in ratings.values.items()}
            by_id = {s.id: by_key[_key(s.id)] for s in samples if _key(s.id) in by_key}
            ratings = replace(ratings, values=by_id)
            if labels_wanted:
                samples = _with_ratings(samples, ratings, problems)
        elif "classes" in wanted and self.classes == "mode":
            raise UserError(
                f"SCUT-FBP5500's classes come from All_Ratings.xlsx, which is not under {path}. "
                "Copy it there from the official zip, or add --set dataset.classes=rounded "
                "(other classes, so not comparable with published figures)."
            )
        if self.classes == "rounded":
            samples = [replace(s, label=_rounded(s.score or 0)) for s in samples]
        if "landmarks" in wanted:
            points = {_key(f.name): read_landmarks(f) for f in found if f.suffix == ".pts"}
            samples = [replace(s, landmarks=points.get(_key(s.id))) for s in samples]
        classes = tuple("01234") if samples and samples[0].label is not None else ()
        scale = Scale((1, 5), classes, ratings=_RATINGS)
        copies = listed_copies(_COPIES, {_key(sample.id): sample.id for sample in samples})
        data = replace(data, other_names={_old_name(sample.id): sample.id for sample in samples})
        return replace(data, samples=samples, scale=scale, ratings=ratings, copies=copies)

    def _rows(self, path: Path, found: Sequence[Path], files: Files) -> list[Row]:
        if labels := named(found, "All_labels.txt") or named(found, "labels.txt"):
            return read_list(labels, files)
        if folds := _fold_lists(found, files):
            return [row for _, test in folds for row in read_list(test, files)]
        if workbook := named(found, "All_Ratings.xlsx"):
            ratings = cached_ratings(workbook, read_workbook, files).values
            means = {name: str(fmean(values)) for name, values in ratings.items()}
            return [Row({"image": n, "score": mean}, workbook.name) for n, mean in means.items()]
        raise UserError(
            f"{path} has no All_labels.txt, labels.txt or All_Ratings.xlsx.\n{self.instructions}"
        )


def _sample(row: Row, image: Path, score: float) -> Sample:
    name = _new_name(image.name)
    return Sample(name, image, round(score, 6), subgroups=_subgroups(name), row=row.place)


def _as_on_disk(row: Row, find: Finder) -> Row:
    """The lists and the files may each have the old prefixes or the new ones."""
    new = _new_name(PureWindowsPath(row.cells["image"]).name)
    name = _old_name(new) if new not in find and _old_name(new) in find else new
    return replace(row, cells={**row.cells, "image": name})


def _new_name(name: str) -> str:
    return _NEW_PREFIXES.get(name[:3].lower(), name[:3]) + name[3:]


def _old_name(name: str) -> str:
    return _OLD_PREFIXES.get(name[:2].upper(), name[:2]) + name[2:]


@lru_cache(2**14)  # each name is in a dozen lists
def _key(name: str) -> str:
    return _new_name(PureWindowsPath(name).stem).upper()


def _subgroups(name: str) -> dict[str, str]:
    if match := re.match("([AC])([FM])", name.upper()):
        return {"ethnicity": _ETHNICITIES[match[1]], "gender": _GENDERS[match[2]]}
    return {}


def _rounded(score: float) -> int:
    return min(max(round(score) - 1, 0), 4)


def _fold_lists(found: Sequence[Path], files: Files) -> list[tuple[Path | None, Path]]:
    def listing(name: str) -> Path | None:
        # A list with old names may lie beside the same list with new ones.
        return named(
            found, name, lambda path: {_key(r.cells["image"]) for r in read_list(path, files)}
        )

    pairs = {k: (listing(f"train_{k}.txt"), listing(f"test_{k}.txt")) for k in "12345"}
    lacking = [f"test_{k}.txt" for k, (_, test) in pairs.items() if test is None]
    if lacking and any(path for pair in pairs.values() for path in pair):
        raise UserError(f"The lists of folds are incomplete: there is no {', '.join(lacking)}.")
    return [(train, test) for train, test in pairs.values() if test]


def _tested(train: Path | None, test: Path, listed: set[str], files: Files) -> set[str]:
    """The keys in a test list. With its training list, it must cover each image once."""
    sides = [{_key(r.cells["image"]) for r in read_list(p, files)} for p in (test, train) if p]
    odd = sides[0] - listed | (sides[1] ^ (listed - sides[0]) if train else set())
    if odd:
        raise UserError(
            f"{test} and its training list do not divide the {len(listed)} labelled images "
            f"between them (see {min(odd)}). Restore the lists from the official zip."
        )
    return sides[0]


def _with_splits(data: Data, listed: set[str], found: Sequence[Path], files: Files) -> Data:
    if folds := [_tested(*pair, listed, files) for pair in _fold_lists(found, files)]:
        for key in sorted(listed):
            if (count := sum(key in fold for fold in folds)) != 1:
                raise UserError(f"{key} is in {count} of test_1.txt to test_5.txt, not in one.")
        numbers = {key: number for number, fold in enumerate(folds, 1) for key in fold}
        samples = [replace(sample, fold=numbers[_key(sample.id)]) for sample in data.samples]
        data = replace(data, samples=samples, fold_source=source_of(folds, _OFFICIAL_FOLDS))
    if test := named(found, "test.txt"):
        keys = _tested(named(found, "train.txt"), test, listed, files)
        samples = [
            replace(s, split="test" if _key(s.id) in keys else "train") for s in data.samples
        ]
        source = source_of([listed - keys, keys], _OFFICIAL_SPLIT)
        data = replace(data, samples=samples, split_source=source)
    if "listed" in (data.fold_source, data.split_source):
        files.note("This copy has lists that are not the official ones. Their source is 'listed'.")
    return data


def _with_ratings(samples: list[Sample], ratings: Ratings, problems: list[Problem]) -> list[Sample]:
    rated = []
    for sample in samples:
        if values := list(ratings.values.get(sample.id, ())):
            counts = [values.count(rating) for rating in _RATINGS]
            label = counts.index(max(counts))  # a tie goes to the lowest rating
            histogram = tuple(count / sum(counts) for count in counts)
            rated.append(replace(sample, label=label, histogram=histogram))
        else:
            problems.append(Problem("label", sample.id, sample.row, "not in All_Ratings.xlsx"))
    return rated
