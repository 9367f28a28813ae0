"""The search for near-identical images."""

import hashlib

import imagehash
import numpy as np
import torch

from fbpbench.data.images import duplicates
from fbpbench.data.images.neighbours import close_pairs
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest
from support import picture


def test_signatures_stay_those_that_checkpoints_hold(tmp_path):
    files, expected = {}, {}
    for seed in range(20):
        image, file = picture(seed, 30 + 17 * seed), tmp_path / f"{seed}.png"
        image.save(file)
        exact = hashlib.sha256(image.tobytes() + str(image.size).encode()).digest()
        looks = np.packbits(imagehash.phash(image, 16).hash).tobytes()
        files[content_digest(file)], expected[content_digest(file)] = file, exact + looks
    (broken := tmp_path / "broken.png").write_text("text")
    signed, unreadable = duplicates.sign({content_digest(broken): broken} | files, Cache(tmp_path))
    assert signed == expected
    assert list(unreadable) == [content_digest(broken)]


def test_links_join_groups_through_others():
    groups = duplicates.connect("gfedcba", ["fe", "dcb", "eb", "cf"])
    assert groups == {"a": "a", "g": "g"} | dict.fromkeys("bcdef", "b")


def test_near_images_are_found_across_tiles():
    rows = np.random.default_rng(0).integers(256, size=(2500, 64), dtype=np.uint8)
    pairs = [(3, 900), (5, 2400), (1023, 1024), (1500, 2499)]
    for first, second in pairs:
        rows[second, 34:] = rows[first, 34:]
    rows[2000] = rows[7]  # identical, which is not near
    signatures = [row.tobytes() for row in rows]
    found = duplicates.near_pairs({f"{n:04}": value for n, value in enumerate(signatures)})
    assert [(int(a), int(b)) for a, b in found] == pairs
    seen = duplicates.among(signatures[:1200], signatures[1200:])
    assert np.flatnonzero(seen).tolist() == [5, 7]


def test_a_large_search_finds_even_the_least_alike_pairs():
    random = np.random.default_rng(0)
    signs = random.choice([-1, 1], size=(9001, 256)).astype(np.int8)
    signs[-200:] = signs[:200]
    for row in signs[-200:]:
        row[random.choice(256, duplicates.NEAR_BITS, replace=False)] *= -1
    found = close_pairs(torch.from_numpy(signs), 256 - 2 * duplicates.NEAR_BITS)
    assert found == [(n, 8801 + n) for n in range(200)]
