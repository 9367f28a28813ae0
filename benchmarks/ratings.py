"""Times `data check` on tables of single ratings, and reports its peak memory.

python benchmarks/ratings.py [--ratings 1000000 10000000] [--layouts ratings raters images]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

N_IMAGES = 2000
SECONDS, GIGABYTES = 30, 2  # the targets for each million ratings
SETTINGS = {"ratings": "layout=ratings", "raters": "layout=raters", "images": "rating_columns=r*"}


def write_table(path: Path, layout: str, names: list[str], n_raters: int) -> None:
    random = np.random.RandomState(0)
    truth = random.uniform(2, 6, len(names))
    given = (truth + random.normal(0, 1, (n_raters, len(names)))).round().clip(1, 7).astype("i1")
    raters = [f"r{number}" for number in range(n_raters)]
    with path.open("w") as file:
        if layout == "ratings":
            file.write("rater,image,rating\n")
            for rater, row in zip(raters, given, strict=True):
                file.writelines(f"{rater},{n},{x}\n" for n, x in zip(names, row, strict=True))
            return
        header, labels = (["rater", *names], raters)
        if layout == "images":
            header, labels, given = ["image", *raters], names, given.T
        print(*header, sep=",", file=file)
        for label, row in zip(labels, given, strict=True):
            print(label, *row, sep=",", file=file)


def check(folder: Path, layout: str) -> tuple[int, float, float]:
    """The number of ratings read, the seconds, and the peak gigabytes (as Linux reports them)."""
    command = [sys.executable, "-m", "fbpbench", "data", "check", "--json", "--dataset=folder"]
    command += ["--data-dir", str(folder), f"--set=dataset.{SETTINGS[layout]}"]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    record = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    return record["raters"]["n_ratings"], time.perf_counter() - start, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ratings", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--layouts", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as home:
        os.environ["FBPBENCH_CACHE"] = str(Path(home, "cache"))
        folder, random = Path(home, "faces"), np.random.RandomState(0)
        folder.mkdir()
        names = [f"face{number}.png" for number in range(N_IMAGES)]
        for name in names:
            Image.fromarray(random.randint(256, size=(16, 16, 3), dtype="u1")).save(folder / name)
        for layout in arguments.layouts:
            for count in arguments.ratings:
                write_table(folder / "labels.csv", layout, names, count // N_IMAGES)
                n_read, seconds, gigabytes = check(folder, layout)
                print(f"{layout:8} {n_read:>11,} ratings {seconds:6.1f} s {gigabytes:5.2f} GB")
                millions = max(1, count / 10**6)
                missed |= seconds > SECONDS * millions or gigabytes > GIGABYTES * millions
    sys.exit("A target was missed." if missed else 0)


if __name__ == "__main__":
    main()
