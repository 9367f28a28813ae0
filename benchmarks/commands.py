"""Times every command, and its Python function, on an input and on one ten times as large.

python benchmarks/commands.py [IMAGES]

The dataset has IMAGES generated pictures (500), and the backbone is `pixels`, which costs nothing.
So the harness is what is measured. Run it on an idle machine.
"""

import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import fbpbench
from measuring import command, generated

DATA = {"dataset": "folder", "data_dir": "../data"}
ON_DATA, WITH_DATA = "--dataset folder --data-dir ../data", "--data-dir ../data"
RUN = f"run {ON_DATA} --backbone pixels"
GRID = """dataset = "folder"
data_dir = "../data"
backbone = "pixels"
head = "ridge"
set.backbone.size = [4, 8]
"""
TINY_GAN = "--preset demo --set augmenter.kimg=1 --set augmenter.project_steps=5"

Job = tuple[str, str, Callable[[], object] | None]
"""A title, the command's arguments, and the same in Python if it has a function."""


def jobs(count: int) -> Iterator[Job]:
    """In order, since later ones use what earlier ones leave in the current folder."""
    run = partial(fbpbench.run, **DATA, backbone="pixels")
    yield "`--help`", "--help", None
    yield "`plugins`", "plugins", None
    yield "`run`, from an empty cache", f"{RUN} --head ridge", partial(run, head="ridge")
    yield "`run`, finished", f"{RUN} --head ridge", partial(run, head="ridge")
    yield "`run --dry-run`", f"{RUN} --head mlp --dry-run", None
    yield "`run --head mlp`", f"{RUN} --head mlp", partial(run, head="mlp")
    ridge, mlp = (next(Path("results").glob(f"*_{head}_*")) for head in ("ridge", "mlp"))
    yield "`data check`", f"data check {ON_DATA}", None
    yield "`data splits`", f"data splits {ON_DATA}", partial(fbpbench.splits, **DATA)
    for name in ("report", "subgroups", "verify", "upgrade"):
        call = partial(getattr(fbpbench, name), ridge, data_dir="../data")
        yield f"`{name}`", f"{name} {ridge} {WITH_DATA}", call
    call = partial(fbpbench.compare, ridge, mlp, data_dir="../data")
    yield "`compare`", f"compare {ridge} {mlp} {WITH_DATA}", call
    call = partial(fbpbench.ensemble, [ridge, mlp], data_dir="../data")
    yield "`ensemble`", f"ensemble {ridge} {mlp} {WITH_DATA}", call
    table = ridge / "predictions.csv"
    call = partial(fbpbench.import_predictions, table, name="own", **DATA)
    yield "`import`", f"import {table} --name own {ON_DATA}", call
    yield "`table`", "table results", partial(fbpbench.table, format="markdown")
    yield "`leaderboard`", "leaderboard", fbpbench.write_leaderboards
    Path("grid.toml").write_text(GRID)
    yield "`tune`, two cells", "tune grid.toml", partial(fbpbench.tune, "grid.toml")
    yield "`sweep`, two cells", "sweep grid.toml", None
    photo, photos = "../new/0.jpg", "../new"
    yield (
        "`predict`, one photo",
        f"predict {ridge} {photo}",
        partial(fbpbench.predict, ridge, photo),
    )
    call = partial(fbpbench.predict, ridge, photos)
    yield "`predict`, a fifth as many photos", f"predict {ridge} {photos}", call
    call = partial(fbpbench.evaluate, ridge, "folder", photos)
    yield "`evaluate` on those", f"evaluate {ridge} --dataset folder --data-dir {photos}", call
    few = [f"../new/{number}.jpg" for number in range(max(2, count // 100))]
    call = partial(fbpbench.explain, ridge, few, "maps")
    yield "`explain`, a hundredth as many", f"explain {ridge} {' '.join(few)} --out maps", call
    yield "`export`", f"export {ridge} --out onnx", partial(fbpbench.export, ridge, "onnx")
    yield (
        "`dit pretrain --preset demo`",
        "dit pretrain --preset demo --corpus ../data --out dit",
        None,
    )
    yield "`dit sample`", f"dit sample dit --count {count // 50}", None
    yield "`gan train`, 1 kimg", f"gan train {ON_DATA} {TINY_GAN} --kid none --out gan", None
    yield "`gan sample`", f"gan sample gan --count {count // 50} --out gan.png", None
    yield "`gan project`, a hundredth as many", f"gan project gan {' '.join(few)} {TINY_GAN}", None
    yield "`cache info`", "cache info", None


def measured(home: Path, count: int) -> dict[str, str]:
    """By job, the cells of its time and memory as a command, and of its time in Python. The two
    have folders and caches of their own. Python's time leaves out the import of torch."""
    generated(home / "data", count)
    generated(home / "new", count // 5, first_seed=count)
    found = {}
    for door in ("command", "python"):
        (home / door).mkdir()
        os.environ["FBPBENCH_CACHE"] = str(home / door / "cache")
        with chdir(home / door):
            for title, arguments, call in jobs(count):
                if door == "command":
                    seconds, peak = command(*shlex.split(arguments))
                    found[title] = f"{seconds:.1f} s, {peak:.1f} GB |"
                elif call:
                    began = time.perf_counter()
                    call()
                    found[title] += f" {time.perf_counter() - began:.1f} s"
    return found


if __name__ == "__main__":
    counts = [factor * int(*sys.argv[1:] or [500]) for factor in (1, 10)]
    fbpbench.run  # noqa: B018
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measured(Path(scratch, str(count)), count) for count in counts)
    print("| Job |", *(f"{count:,} images | In Python |" for count in counts))
    print("|---" * 5 + "|")
    for title, cells in small.items():
        print(f"| {title} | {cells} | {large[title]} |")
