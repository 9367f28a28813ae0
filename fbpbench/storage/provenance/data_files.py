"""Finds the files, other than Python's, that a plugin's code may read."""

from collections.abc import Iterable
from pathlib import Path

from fbpbench.storage.files import content_digest, walk

_DATA = (
    *(".cfg", ".ini", ".json", ".toml", ".yaml", ".yml", ".csv", ".tsv", ".parquet"),
    *(".joblib", ".npy", ".npz", ".onnx", ".pkl", ".pt", ".pth", ".safetensors"),
)
_NOT_DATA = (".ipynb", ".log", ".md", ".py", ".pyc", ".pyi", ".rst", ".typed")
_LONGEST_NAME = 255
_OUR_OUTPUT = {"results", "fbpbench-v1"}


def named_files(texts: Iterable[str], home: Path) -> dict[str, str]:
    """For each text that names a data file, in `home` or in the current folder, the file's hash."""
    found = {}
    for text in (text for text in texts if text.endswith(_DATA) and len(text) < _LONGEST_NAME):
        files = (path for path in (home / text, Path(text)) if path.is_file())
        found[text] = next(map(content_digest, files), "")
    return found


def package_files(package: Path) -> dict[str, str]:
    """The hash of every data file in a package's folder."""
    inside = {file.relative_to(package): file for file in walk(package)}
    return {
        name.as_posix(): content_digest(file)
        for name, file in inside.items()
        if file.suffix not in _NOT_DATA and not _OUR_OUTPUT.intersection(name.parts)
    }
