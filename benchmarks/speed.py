"""Times the suite beside bare loops. Run it on an idle machine, with FBPBENCH_DATA set:

python benchmarks/speed.py [SECTION]...
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np

import bare
import measuring
from fbpbench.data.faces.copies import copied_faces
from fbpbench.data.images.decoding import Pinned
from fbpbench.results.statistics.means import summarise
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest

Line = tuple[str, str]

CLONE = Path(__file__).absolute().parents[1]
ON_SCUT = "run", "--dataset=scut-fbp5500", "--head=ridge"


def command(scratch: Path, cache: str, *arguments: object) -> tuple[float, float]:
    """In a folder of its own, and with the cache of this name."""
    os.environ["FBPBENCH_CACHE"] = str(scratch / cache)
    with chdir(tempfile.mkdtemp(dir=scratch)):
        return measuring.command(*arguments)


def scut_images() -> list[Path]:
    return sorted(Path(os.environ["FBPBENCH_DATA"], "SCUT-FBP5500_v2", "Images").glob("*.jpg"))


def find_faces(scratch: Path, cache: str, files: Sequence[Path]) -> str:
    """A run on a folder looks for copied faces. Here that is done first, and timed apart."""
    pinned, began = {f.name: Pinned(f, content_digest(f)) for f in files}, time.perf_counter()
    copied_faces(pinned, Cache(scratch / cache))
    seconds = time.perf_counter() - began
    return f"{seconds:.0f} s, or {len(files) / seconds:.0f} images a second"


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
    yield "warm run", f"{warm:.1f} s, 1/{forward / warm:.1f} of the bare pass"
    yield "peak memory of the cold run", f"{peak:.2f} GB"


def predict(scratch: Path) -> Iterator[Line]:
    """Five models of `clip-fast`, fitted to a tenth of SCUT-FBP5500, score OMI's faces."""
    out, photos = scratch / "fast", sorted(Path(os.environ["FBPBENCH_DATA"], "omi").rglob("*.jpg"))
    flags = "--dataset=folder", "--data-dir", tenth(scratch / "rated")[0], "--method=clip-fast"
    command(scratch, "fast", "run", *flags, "--out", out)
    for count in (1, 100, 1000):
        arguments = "predict", *out.glob("folder_*"), *photos[:count]
        seconds, peak = command(scratch, f"photos{count}", *arguments)
        yield f"predict, {count} new photos", f"{seconds:.1f} s, {peak:.1f} GB"


def tenth(folder: Path) -> tuple[Path, list[Path], np.ndarray]:
    """A dataset of every tenth image of SCUT-FBP5500, with random scores."""
    folder.mkdir()
    files = scut_images()[::10]
    scores = np.random.default_rng(0).uniform(1, 5, len(files))
    for file in files:
        (folder / file.name).symlink_to(file.absolute())
    rows = (f"{file.name},{score}" for file, score in zip(files, scores, strict=True))
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder, files, scores


def script(scratch: Path) -> Iterator[Line]:
    folder, files, scores = tenth(scratch / "tenth")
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


def paper(scratch: Path) -> Iterator[Line]:
    """It needs a GPU and no dataset."""
    import suite

    os.environ["FBPBENCH_CACHE"] = str(scratch / "paper")
    for job, work in suite.paper(sorted(measuring.generated(scratch / "noise", 640).glob("*.jpg"))):
        pace = statistics.median([rate(work) for _ in range(4)][1:])
        yield (
            f"a step of the {job.name}",
            f"{1000 / pace:.0f} ms, or {job.steps / pace / 3600:.1f} h",
        )


def rate(work: Callable[[], int]) -> float:
    began = time.perf_counter()
    return work() / (time.perf_counter() - began)


def corpus(scratch: Path) -> Iterator[Line]:
    peaks = []
    for count in (7_000, 70_000):
        flags = "--out=dit", "--sheets=0", "--set=backbone.patch=8", "--set=backbone.steps=50"
        folder = measuring.generated(scratch / str(count), count)
        _, peak = command(scratch, f"cache{count}", "dit", "pretrain", *flags, "--corpus", folder)
        peaks.append(f"{peak:.2f} GB")
    yield "peak memory of pre-training, 7,000 and 70,000 files", " and ".join(peaks)


if __name__ == "__main__":
    sections = {f.__name__: f for f in (leaderboard, frozen, predict, script, training, corpus)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or sections:
            for measure, value in (sections | {"paper": paper})[name](Path(scratch)):
                print(f"| {measure} | {value} |", flush=True)
