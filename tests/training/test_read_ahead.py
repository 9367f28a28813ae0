"""The next batch is read while the present one trains."""

import threading

import pytest

from fbpbench.data.pixel_cache import CachedPixels
from support import tiny


@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "dit"},
        {"augmenter": "gan"},
        {"head": "linear", "tune": "full", "set": {"train.batch_size": 8, "train.patience": None}},
    ],
    ids=str,
)
def test_most_batches_are_read_early_and_none_in_vain(options, monkeypatch, cold):
    cold()
    early, asked = [], []
    read, get = CachedPixels._read, CachedPixels.__getitem__

    def reading(self, rows):
        if threading.current_thread() is not threading.main_thread():
            early.append(rows)
        return read(self, rows)

    def getting(self, rows):
        asked.append(tuple(rows.tolist()))
        return get(self, rows)

    monkeypatch.setattr(CachedPixels, "_read", reading)
    monkeypatch.setattr(CachedPixels, "__getitem__", getting)
    tiny(protocol="8:2", **options)
    assert len(early) >= 3
    assert set(early[:-1]) <= set(asked)  # the last is for a step that never comes
