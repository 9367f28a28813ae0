"""Times the suite beside bare loops. Run it on an idle machine, with FBPBENCH_DATA set:

python benchmarks/speed.py [SECTION]...
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import bare
from fbpbench.data.faces.copies import copied_faces
from fbpbench.data.images.decoding import Pinned
from fbpbench.results.statistics.means import summarise
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest

Line = tuple[str, str]

CLONE, FIRST_RELEASE = Path(__file__).absolute().parents[1], "130026b"
ON_SCUT = "run", "--dataset=scut-fbp5500", "--head=ridge"


def command(
    scratch: Path, cache: str, *arguments: object, source: Path = CLONE
) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a command, in a process and a folder of its own."""
    packages = os.pathsep.join(map(str, (source, source / "plugins")))
    # A child's peak starts at its parent's size, so a small process stands between the two.
    measure = "import resource, subprocess, sys, time; began = time.perf_counter()\n"
    measure += "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
    measure += "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss\n"
    measure += "print(time.perf_counter() - began, peak)"
    output = subprocess.check_output(
        [sys.executable, "-c", measure, sys.executable, "-m", "fbpbench", *map(str, arguments)],
        cwd=tempfile.mkdtemp(dir=scratch),
        env=os.environ | {"FBPBENCH_CACHE": str(scratch / cache), "PYTHONPATH": packages},
    )
    seconds, peak = map(float, output.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def scut_images() -> list[Path]:
    return sorted(Path(os.environ["FBPBENCH_DATA"], "SCUT-FBP5500_v2", "Images").glob("*.jpg"))


def generated(folder: Path, count: int) -> Path:
    """Distinct 64 px images, with a label table. Every size of test links to the same files."""
    pool, lines = folder.with_name("pool"), ["image,score"]
    pool.mkdir(exist_ok=True)
    folder.mkdir()
    for name in (f"{number}.jpg" for number in range(count)):
        if not (pool / name).exists():
            pixels = np.random.default_rng(len(lines)).integers(256, size=(16, 16, 3), dtype="u1")
            Image.fromarray(pixels).resize((64, 64)).save(pool / name)
        (folder / name).hardlink_to(pool / name)
        lines.append(f"{name},{1 + len(lines) % 41 / 10}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def find_faces(scratch: Path, cache: str, files: Sequence[Path]) -> str:
    """A run on a folder looks for copied faces. Here that is done first, and timed apart."""
    pinned, began = {f.name: Pinned(f, content_digest(f)) for f in files}, time.perf_counter()
    copied_faces(pinned, Cache(scratch / cache))
    seconds = time.perf_counter() - began
    return f"{seconds:.0f} s, or {len(files) / seconds:.0f} images a second"


def start(scratch: Path) -> Iterator[Line]:
    for argument in ("--help", "plugins"):
        seconds = statistics.median(command(scratch, "none", argument)[0] for _ in range(5))
        yield f"fbpbench {argument}", f"{seconds:.2f} s"


def leaderboard(scratch: Path) -> Iterator[Line]:
    """Copies of the project's largest result file, each with other scores."""
    committed = CLONE.glob("leaderboards/results/*_reg_*/result.json")
    record = json.loads(max(committed, key=lambda path: path.stat().st_size).read_bytes())
    random = np.random.default_rng(0)
    for number in range(1000):
        for split in record["splits"]:
            split["metrics"]["pcc"] = random.uniform(0.6, 0.9)
        record |= {"id": f"copy{number:08}", "metrics": summarise(record["splits"])}
        (scratch / "copies" / record["id"]).mkdir(parents=True)
        (scratch / "copies" / record["id"] / "result.json").write_text(json.dumps(record, indent=1))
    arguments = "--results", scratch / "copies", "--baseline", record["id"]
    yield (
        "leaderboard of 1,000 results",
        f"{command(scratch, 'none', 'leaderboard', *arguments)[0]:.1f} s",
    )


def frozen(scratch: Path) -> Iterator[Line]:
    """The bare pass is timed in two halves, around the run, so that drift affects both alike."""
    files = scut_images()
    run = partial(command, scratch, "clip", *ON_SCUT, "--backbone=clip")
    forward = bare.clip_forward(files[: len(files) // 2])
    (cold, peak), (warm, _) = run(), run()
    forward += bare.clip_forward(files[len(files) // 2 :])
    yield (
        "cold run over a bare forward pass",
        f"{cold:.0f} s / {forward:.0f} s = {cold / forward:.2f}",
    )
    yield "warm run", f"{warm:.1f} s, 1/{cold / warm:.1f} of the cold run"
    yield "peak memory of the cold run", f"{peak:.2f} GB"


def release(scratch: Path) -> Iterator[Line]:
    """Today's code and the first release's take three turns each."""
    first = scratch / FIRST_RELEASE
    subprocess.run(["git", "archive", "-o", f"{first}.zip", FIRST_RELEASE], cwd=CLONE, check=True)
    shutil.unpack_archive(f"{first}.zip", first)
    sources = {"clip": CLONE, "first-clip": first}  # by the name of each one's warm cache

    def seconds(cache: str, backbone: str, source: Path) -> float:
        return command(scratch, cache, *ON_SCUT, f"--backbone={backbone}", source=source)[0]

    for cache, source in sources.items():
        seconds(cache, "clip", source)
    for backbone, state in (("pixels", "cold"), ("clip", "warm")):
        turns = [
            [seconds(c if state == "warm" else f"{c}{n}", backbone, s) for c, s in sources.items()]
            for n in range(3)
        ]
        now, before = map(statistics.median, zip(*turns, strict=True))
        yield (
            f"{state} {backbone} run, over {FIRST_RELEASE}'s",
            f"{now:.1f} s / {before:.1f} s = {now / before:.2f}",
        )


def script(scratch: Path) -> Iterator[Line]:
    folder, files = scratch / "tenth", scut_images()[::10]
    folder.mkdir()
    scores = np.random.default_rng(0).uniform(1, 5, len(files))
    for file in files:
        (folder / file.name).symlink_to(file.absolute())
    rows = (f"{file.name},{score}" for file, score in zip(files, scores, strict=True))
    (folder / "labels.csv").write_text("\n".join(rows))
    yield f"finding and comparing {len(files)} faces", find_faces(scratch, "script", files)
    flags = "--dataset=folder", f"--data-dir={folder}", "--backbone=resnet18", "--head=ridge"
    ours, theirs = command(scratch, "script", "run", *flags)[0], bare.per_fold_script(files, scores)
    yield (
        f"cold run over a per-fold script, {len(files)} images",
        f"{ours:.0f} s / {theirs:.0f} s = {ours / theirs:.2f}",
    )


def training(scratch: Path) -> Iterator[Line]:
    import suite

    os.environ["FBPBENCH_CACHE"] = str(scratch / "training")
    files = scut_images()[:640]
    for what, ours, theirs in (
        ("--tune full, ResNet-18 at 64 px", suite.tuning(files), bare.tuning(len(files))),
        ("DiT pre-training, mini at 32 px", suite.denoising(files), bare.denoising()),
    ):
        rates = [(rate(ours), rate(theirs)) for _ in range(6)][1:]  # in turn; the first warms up
        own, other = (statistics.median(side) for side in zip(*rates, strict=True))
        yield (
            f"{what}, over a bare loop",
            f"{own:.0f} / {other:.0f} images a second = {own / other:.2f}",
        )
    step = suite.adversarial(files)
    median = statistics.median([rate(step) for _ in range(6)][1:])
    yield "GAN step without regularisers or ADA", f"{median:.0f} images a second"


def rate(work: Callable[[], int]) -> float:
    began = time.perf_counter()
    return work() / (time.perf_counter() - began)


def scaling(scratch: Path) -> Iterator[Line]:
    """`pixels` costs nothing, so the harness is what is measured. It has 768 features."""
    flags = "--dataset=folder", "--backbone=pixels", "--head=ridge"
    folders = {f"cache{n}": generated(scratch / str(n), n) for n in (5_500, 55_000)}
    for cache, folder in folders.items():
        files = list(folder.glob("*.jpg"))
        yield f"looking for faces in {len(files):,} images", find_faces(scratch, cache, files)
    (short, low), (long, high) = (
        command(scratch, cache, "run", *flags, "--data-dir", folder)
        for cache, folder in folders.items()
    )
    yield "55,000 images over 5,500", f"{long:.0f} s / {short:.0f} s = {long / short:.1f}"
    yield "peak memory, 5,500 and 55,000 images", f"{low:.2f} and {high:.2f} GB"
    yield "growth, and the features' own", f"{high - low:.2f} and {49_500 * 768 * 4 / 1e9:.2f} GB"


def corpus(scratch: Path) -> Iterator[Line]:
    flags = (
        "--out=dit",
        "--set=backbone.size=64",
        "--set=backbone.patch=8",
        "--set=backbone.steps=50",
    )
    low, high = (
        command(
            scratch,
            f"cache{n}",
            "dit",
            "pretrain",
            *flags,
            "--sheets=0",
            "--corpus",
            generated(scratch / str(n), n),
        )[1]
        for n in (7_000, 70_000)
    )
    yield "peak memory of pre-training, 7,000 and 70,000 files", f"{low:.2f} and {high:.2f} GB"


if __name__ == "__main__":
    sections = {
        f.__name__: f
        for f in (start, leaderboard, frozen, release, script, training, scaling, corpus)
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or sections:
            for measure, value in sections[name](Path(scratch)):
                print(f"| {measure} | {value} |", flush=True)
