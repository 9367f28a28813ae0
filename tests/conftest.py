import os
import sys

import pytest
from safetensors.torch import save_file

from support import Site, own_dataset

# A mirror of Hugging Face may ask for an endless wait, on which httpcore2 overflows.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > (DAY := 86_400):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(DAY)


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """No test sees the user's datasets or cache. The tests share one cache, for speed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBPBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("FBPBENCH_DATA", raising=False)
        patch.delenv("FBPBENCH_DISABLE", raising=False)
        if "TEST_DEVICE" not in os.environ:  # which tests/devices sets
            patch.setenv("CUDA_VISIBLE_DEVICES", "")  # only a CPU repeats itself exactly
        yield


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cold(tmp_path_factory, monkeypatch):
    """A function that moves to a new, empty cache."""

    def move():
        cache = tmp_path_factory.mktemp("cold")
        monkeypatch.setenv("FBPBENCH_CACHE", str(cache))
        return cache

    return move


@pytest.fixture
def faces(tmp_path):
    """A dataset that is just large enough for each fold to have scores of its own."""
    return own_dataset(tmp_path / "faces", count=50)


@pytest.fixture(scope="session")
def random_vgg(tmp_path_factory):
    """Settings for a brief projection with a file of random weights."""
    from torchvision.models import vgg  # slow to import

    file = tmp_path_factory.mktemp("vgg") / "vgg.safetensors"
    save_file(vgg.make_layers(vgg.cfgs["D"]).state_dict(prefix="features."), file)
    return {"augmenter.project_steps": 2, "augmenter.vgg_weights": str(file)}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A place to install plugins, for this process and its children."""
    site = Site(tmp_path / "site")
    site.folder.mkdir()
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PYTHONPATH", str(site.folder), prepend=os.pathsep)
    yield site
    site.restart()
