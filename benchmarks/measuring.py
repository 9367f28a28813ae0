"""What the benchmarks share: a stopwatch for a command, and generated datasets."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

# A child's peak starts at its parent's size, so a small process stands between the two.
_MEASURE = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def command(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a command."""
    ours = sys.executable, "-m", "fbpbench", *map(str, arguments)
    seconds, peak = map(
        float, subprocess.check_output([sys.executable, "-c", _MEASURE, *ours]).split()
    )
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def generated(folder: Path, count: int, first_seed: int = 0) -> Path:
    """Distinct images of 64 px, with a label table. A brighter one has a higher score."""
    folder.mkdir(parents=True)
    lines = ["image,score,gender"]
    for number in range(count):
        random = np.random.default_rng(first_seed + number)
        pixels = random.integers(256, size=(16, 16, 3), dtype="u1")
        Image.fromarray(pixels).resize((64, 64)).save(folder / f"{number}.jpg")
        score = np.clip(3 + (pixels.mean() - 127.5) / 4 + random.normal(0, 0.3), 1, 5)
        lines.append(f"{number}.jpg,{score:.2f},{('female', 'male')[number % 2]}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder
