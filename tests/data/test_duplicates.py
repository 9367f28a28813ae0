"""The parts that work in blocks give what the whole would."""

import shutil

import numpy as np
import torch

from fbpbench.data import duplicates
from fbpbench.storage.shards import RowStore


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


def test_rows_come_from_any_shard_in_the_order_asked(tmp_path):
    rows, store = torch.arange(12.0).view(4, 3), RowStore(tmp_path / "rows")
    store.add(["a", "b"], rows[:2])
    RowStore(store.folder).add(["c", "d"], rows[2:])
    assert store.missing("abcde") == ["e"]
    assert store.rows("dacab").equal(rows[[3, 0, 2, 0, 1]])
    shutil.rmtree(store.folder)
    assert store.missing("ab") == ["a", "b"]
