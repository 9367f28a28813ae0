"""The cache: damage, clearing, and folders that cannot be written to."""

import errno
import os
import shutil
import subprocess
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import filelock
import pytest
import torch

from fbpbench.api import Backbone, Encoder, Preprocess, UserError
from fbpbench.data import external
from fbpbench.data.external import read_corpus
from fbpbench.data.images.guard import Guard
from fbpbench.data.images.pixel_cache import CachedPixels
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest
from fbpbench.storage.shards import Shards
from fbpbench_heads.ridge import Ridge
from support import COMMAND, cli, own_dataset, picture, pictures, predictions, tiny

METHOD = {"backbone": "dit", "augmenter": "omega", "head": "mlp", "protocol": "8:2"}


def test_rows_come_from_any_shard_in_the_order_asked(tmp_path):
    rows, store = torch.arange(12.0).view(4, 3), Shards(tmp_path / "rows")
    store.fill("ab", lambda keys: [(keys, rows[:2])], "")
    Shards(store.folder).fill("abcd", lambda keys: [(keys, rows[2:])], "")
    assert store.missing("abcde") == ["e"]
    assert store.rows("dacab").equal(rows[[3, 0, 2, 0, 1]])
    shutil.rmtree(store.folder)
    with pytest.raises(UserError, match="deleted or cut short while it was in use"):
        store.rows("a")


def halved(content):
    return content[: len(content) // 2]


def overwritten(content):
    return halved(content).ljust(len(content), b"\x42")


@pytest.mark.parametrize("damage", [halved, overwritten])
def test_every_damaged_cache_file_is_made_again(damage, cold, tmp_path):
    archive = shutil.make_archive("faces", "zip", own_dataset(tmp_path / "faces"))
    method = METHOD | {"dataset": "folder", "data_dir": archive}
    cache = cold()
    expected = predictions(tiny(**method))
    files = [path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]
    assert {".png", ".csv", ".bin", ".safetensors", ".json"} <= {path.suffix for path in files}
    for keep_indexes in (True, False):
        for path in files:
            if not (keep_indexes and path.suffix == ".json"):
                path.write_bytes(damage(path.read_bytes()))
        assert predictions(tiny(out=f"again-{keep_indexes}", **method)) == expected


@dataclass(frozen=True)
class Downloaded(Backbone):
    """The variable WEIGHTS stands for what a model hub holds."""

    def is_predictable(self):
        return True

    def build(self):
        torch.manual_seed(int(os.environ["WEIGHTS"]))
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 5))
        return Encoder(module, Preprocess(4, (0.1, 0.2, 0.3)), "noise", downloaded=True)


def test_a_predictable_backbone_is_built_only_for_missing_features(cold, monkeypatch):
    cache = cold()
    monkeypatch.setenv("WEIGHTS", "1")
    first = tiny(backbone=Downloaded())
    monkeypatch.delenv("WEIGHTS")  # so that building it would fail
    again = tiny(backbone=Downloaded(), out="again")
    assert predictions(again) == predictions(first)
    assert all(again.record[key] == first.record[key] for key in ("backbone", "stamp"))

    monkeypatch.setenv("WEIGHTS", "1")
    tiny(backbone=Downloaded(), set={"dataset.n_samples": 65})
    (note,) = cache.rglob("encoder.safetensors")
    note.write_bytes(overwritten(note.read_bytes()))
    assert predictions(tiny(backbone=Downloaded(), out="damaged")) == predictions(first)


def test_features_of_a_predictable_backbone_that_changed_are_never_mixed(cold, monkeypatch):
    larger = {"backbone": Downloaded(), "set": {"dataset.n_samples": 65}}
    cold()
    monkeypatch.setenv("WEIGHTS", "1")
    tiny(backbone=Downloaded())
    monkeypatch.setenv("WEIGHTS", "2")
    with pytest.raises(UserError, match="has changed since its features were cached"):
        tiny(**larger)
    found = predictions(tiny(**larger))
    cold()
    assert found == predictions(tiny(**larger, out="fresh"))


def test_a_batch_that_is_read_ahead_waits_in_memory_but_only_for_a_gpu(tmp_path):
    rows, store = torch.arange(48).view(4, 2, 2, 3), Shards(tmp_path / "rows")
    store.fill("abcd", lambda keys: [(keys, rows)], "")
    wanted = torch.tensor([2, 0])
    on_cpu, away = (CachedPixels(store, "abcd", torch.device(d)) for d in ("cpu", "meta"))
    for pixels in (on_cpu, away):
        pixels.read_ahead(wanted)
        pixels._reader.shutdown()
    shutil.rmtree(store.folder)
    assert away[wanted].equal(rows[wanted].permute(0, 3, 1, 2))
    with pytest.raises(UserError, match="deleted"):
        on_cpu[wanted]


def test_cache_clear_leaves_other_files(cold):
    cache = cold()
    (cache / "data").mkdir()
    (cache / "data" / "mine.txt").write_text("mine")
    tiny()
    assert "features" in cli("cache", "info").stdout
    cli("cache", "clear")
    assert [path.name for path in cache.rglob("*") if path.is_file()] == ["mine.txt"]


def test_cache_clear_refuses_during_a_run(cold):
    outcomes = []

    @dataclass(frozen=True)
    class Clearing(Ridge):
        def fit(self, *arguments):
            outcomes.append(subprocess.run([*COMMAND, "cache", "clear"], capture_output=True))
            return super().fit(*arguments)

    cold()
    assert predictions(tiny(head=Clearing(), protocol="8:2")) == predictions(tiny(protocol="8:2"))
    assert outcomes[0].returncode == 1
    assert outcomes[0].stderr.startswith(b"Error: Another fbpbench command is using the cache")


def test_a_warm_cache_that_cannot_be_written_to(cold, monkeypatch):
    """Permissions do not bind root, as whom tests may run, so each way to write is made to fail."""
    cache = cold()
    expected = predictions(tiny(**METHOD))

    def refuse(owner, name, is_write):
        real = getattr(owner, name)

        def guarded(self, *arguments, **options):
            path = Path(getattr(self, "lock_file", self))
            if path.is_relative_to(cache) and is_write(path, *arguments, **options):
                raise OSError(errno.EROFS, "Read-only file system", str(path))
            return real(self, *arguments, **options)

        monkeypatch.setattr(owner, name, guarded)

    refuse(filelock.BaseFileLock, "acquire", lambda *given, **options: True)
    refuse(Path, "touch", lambda *given, **options: True)
    refuse(Path, "unlink", lambda *given, **options: True)
    refuse(Path, "mkdir", lambda path, *given, **options: not path.exists())
    refuse(Path, "open", lambda path, mode="r", *given, **options: "w" in mode)
    assert predictions(tiny(out="again", **METHOD)) == expected


def test_threads_never_read_one_zip_at_once(tmp_path, cold, monkeypatch):
    """Some versions of Python lose the shared file's position if they do."""
    folder = pictures(tmp_path / "faces", [f"{n}.png" for n in range(40)])
    archive, reading, most = shutil.make_archive("faces", "zip", folder), [], []
    open_member = zipfile.ZipFile.open

    def opening(*arguments, **options):
        reading.append(member := open_member(*arguments, **options))
        time.sleep(0.002)
        most.append(sum(not each.closed for each in reading))
        return member

    cold()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(zipfile.ZipFile, "open", opening)
    assert len(read_corpus(Path(archive), Guard(), Cache.default()).images) == 40
    assert max(most) == 1


def test_a_corpus_is_hashed_again_only_where_it_may_have_changed(tmp_path, monkeypatch):
    folder, read = pictures(tmp_path / "faces", ["a.bmp", "b.bmp", "c.bmp"]), []
    monkeypatch.setattr(external, "content_digest", lambda f: read.append(f) or content_digest(f))

    def hashed():
        read.clear()
        digests = read_corpus(folder, Guard(), Cache.default()).digests
        assert list(digests) == sorted(map(content_digest, folder.iterdir()))
        return sorted(file.stem for file in read)

    monkeypatch.setattr(external, "_CLOCK_TICK", 1000)
    assert hashed() == hashed() == ["a", "b", "c"]  # they are too new for their times to be trusted
    monkeypatch.setattr(external, "_CLOCK_TICK", -1000)
    assert (hashed(), hashed()) == (["a", "b", "c"], [])
    before = (folder / "b.bmp").stat()
    picture(9).save(folder / "b.bmp")
    os.utime(folder / "b.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (folder / "b.bmp").stat().st_size == before.st_size
    assert hashed() == ["b"]
