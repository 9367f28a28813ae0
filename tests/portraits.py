"""Images that the face detector accepts, made from the public-domain portrait in matplotlib."""

import csv

import numpy as np
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import map_coordinates, zoom

from support import picture

SIDE = 128


def portrait(seed):
    """Each seed bends the face in its own way and gives it another background, so
    that no two are copies."""
    with get_sample_data("grace_hopper.jpg") as file:
        head = Image.open(file).crop((110, 60, 410, 360)).resize((SIDE, SIDE))
    bend = zoom(np.random.RandomState(seed).normal(0, 1.8, (2, 10, 10)), (1, SIDE / 10, SIDE / 10))
    places = np.indices((SIDE, SIDE)) + bend
    bands = [map_coordinates(np.asarray(band), places, mode="nearest") for band in head.split()]
    face = Image.fromarray(np.stack(bands, 2))
    oval = Image.new("L", face.size)
    ImageDraw.Draw(oval).ellipse((20, 8, 108, 124), 255)
    return Image.composite(face, picture(1000 + seed, SIDE), oval)


def on_canvas(image, size, corner):
    canvas = Image.new("RGB", size, "white")
    canvas.paste(image, corner)
    return canvas


def face_box(image):
    return image.crop((26, 22, 104, 122))


EDITS = [
    lambda image: face_box(image).resize((160, 160)),
    face_box,
    lambda image: image.rotate(90),
    lambda image: image.rotate(180),
    lambda image: ImageOps.mirror(image).crop((13, 0, 128, 115)),
    lambda image: image.rotate(5, Image.Resampling.BICUBIC),
]
"""Ways to copy a portrait that a hash of the whole image does not see through."""


def edited_copies():
    """Names and images: a copy of each of the first portraits."""
    return [(f"copy{seed}.png", edit(portrait(seed))) for seed, edit in enumerate(EDITS)]


def portrait_dataset(folder, count=30, first_seed=0, more=()):
    """A folder with labels.csv, in which a brighter face has a higher score. `more` has pairs of a
    name and an image."""
    folder.mkdir()
    scores = {f"{n:03}.png": 1 + n * 7 % 41 / 10 for n in range(count)}
    for seed, (name, score) in enumerate(scores.items(), first_seed):
        portrait(seed).point(lambda value, by=0.5 + score / 10: value * by).save(folder / name)
    for name, image in more:
        image.save(folder / name)
        scores[name] = 3
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "score"), *scores.items()])
    return folder
