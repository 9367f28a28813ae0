"""Measures the face detector and the search for copies on a real dataset.

    python benchmarks/copies.py scut-fbp5500

The dataset must be under FBPBENCH_DATA. Set OMP_NUM_THREADS=1 for the speed of one core.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import torch
from PIL import Image, ImageOps

from fbpbench.config.plugins import choose_one
from fbpbench.data.faces.copies import copied_faces
from fbpbench.data.faces.detection import detect, mtcnn
from fbpbench.data.images.decoding import Pinned, decode
from fbpbench.data.images.neighbours import close_pairs
from fbpbench.data.load import LoadedDataset, load_dataset
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest

COUNT = 100


def cropped(image: Image.Image) -> Image.Image:
    """A tenth less in width and in height, at a random place."""
    left, top = random.random() / 10, random.random() / 10
    box = left, top, left + 0.9, top + 0.9
    return image.crop(
        [round(share * side) for share, side in zip(box, image.size * 2, strict=True)]
    )


def face_box(image: Image.Image) -> Image.Image:
    """The detector's own box, as most preprocessing cuts it."""
    boxes, _ = mtcnn().detect(ImageOps.contain(image, (400, 400)))
    scale = max(image.size) / 400
    return image if boxes is None else image.crop([round(end * scale) for end in boxes[0]])


EDITS = {
    "mirrored": ImageOps.mirror,
    "cropped by 10%": cropped,
    "turned by 5°": lambda image: image.rotate(random.choice([-5, 5]), Image.Resampling.BICUBIC),
    "given quarter turns": lambda image: image.rotate(random.choice([90, 180, 270]), expand=True),
    "cut to the face's box": face_box,
    "cut to that box and made square": lambda image: face_box(image).resize((224, 224)),
}


def planted(dataset: LoadedDataset, scratch: Path) -> dict[str, Pinned]:
    """Edited JPEG copies, each of another image, named `EDIT|ORIGINAL`."""
    files, copies = dataset.files, {}
    names = iter(random.sample(sorted(files), COUNT * len(EDITS)))
    for edit in (edit for edit in EDITS for _ in range(COUNT)):
        name, path = next(names), scratch / f"{len(copies)}.jpg"
        EDITS[edit](decode(files[name])).save(path)
        copies[f"{edit}|{name}"] = Pinned(path, content_digest(path))
    return copies


def main(name: str) -> None:
    random.seed(0)
    cache, plugin = Cache.default(), choose_one("dataset", name, "small", {}).plugin
    dataset = load_dataset(name, plugin, None, frozenset(), cache)
    files = dataset.files
    counts = [face.count for face in detect(list(files.values()), cache)]
    print(f"No face in {counts.count(0)} of {len(files)}; several in {sum(n > 1 for n in counts)}")
    with tempfile.TemporaryDirectory() as scratch:
        copies = planted(dataset, Path(scratch))
        pairs = {frozenset(pair) for pair in copied_faces(files | copies, cache)}
        began = time.process_time()
        detect(random.sample(list(files.values()), 3 * COUNT), Cache(Path(scratch)))
        print(f"Detection: {3 * COUNT / (time.process_time() - began):.0f} images a CPU second")
    found = [key for key in copies if {key, key.partition("|")[2]} in pairs]
    for edit in EDITS:
        print(f"Copies {edit}: {sum(key.startswith(edit) for key in found)} of {COUNT} found")
    own = {p for p in pairs if p <= files.keys() and len({dataset.signatures[n] for n in p}) > 1}
    listed = set(map(frozenset, dataset.data.copies or ()))
    print(f"Its own pairs: {len(own)} found, {len(listed)} listed, {len(own & listed)} in both")
    for count in (55_000, 220_000):
        hashes, began = (
            torch.randint(2, (count, 256), dtype=torch.int8) * 2 - 1,
            time.process_time(),
        )
        close_pairs(hashes, 184)
        print(f"Searching {count:,} hashes: {time.process_time() - began:.1f} CPU seconds")


if __name__ == "__main__":
    main(sys.argv[1])
