"""LSAFBD, from its `train.txt` and `test.txt`."""

from dataclasses import dataclass
from pathlib import Path

from fbpbench.api import Data, Dataset, Extra, Files, Problem, Reading, Sample, Scale, UserError
from fbpbench_datasets.ids import unlisted
from fbpbench_datasets.lists import home, named, read_list, scored_rows

_CREDIT = "LSAFBD, from its authors; each face was rated by 75 volunteers."


@dataclass(frozen=True)
class Lsafbd(Dataset):
    usual_names = ("LSAFBD", "LSAFBD.zip")
    instructions = """\
LSAFBD is available from its authors on request. Give the zip or the folder:
  LSAFBD/
    train.txt, test.txt    'path label' on each line, with labels 0 to 4
    the images, in any folders"""

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        root = home(path, self.usual_names, ["test.txt"], files)
        found = files.walk(root)
        train, test = named(found, "train.txt"), named(found, "test.txt")
        if train is None or test is None:
            raise UserError(f"{path} lacks train.txt or test.txt.\n{self.instructions}")
        # Ids start at the lists' folder, so they are the same from one level above.
        beside = any(train.parent in file.parents for file in found if file.suffix != ".txt")
        base = train.parent if beside else root
        find = files.finder(base)
        problems: list[Problem] = []
        samples, listed = [], []
        for listing in (train, test):
            for row, image, value in scored_rows(read_list(listing, files), find, problems):
                listed.append(image)
                name = image.relative_to(base).as_posix()
                if value in range(5):
                    samples.append(
                        Sample(
                            name,
                            image,
                            label=int(value),
                            split="test" if listing == test else "train",
                            row=row.place,
                        )
                    )
                else:
                    reason = f"the class {value:g} is not 0, 1, 2, 3 or 4"
                    problems.append(Problem("label", name, row.place, reason))
        # No published split is known to compare these lists with.
        scale = Scale(class_names=tuple("01234"))
        reading = Reading(base, unlisted(find, listed))
        return Data(samples, scale, problems, _CREDIT, split_source="listed", reading=reading)
