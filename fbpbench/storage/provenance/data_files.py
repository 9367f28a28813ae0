"""Finds the files, other than Python's, that a plugin's code may read."""

from collections.abc import Sequence
from os.path import isfile
from pathlib import Path

from fbpbench.storage.files import content_digest, walk

_DATA = (
    *(".cfg", ".ini", ".json", ".toml", ".yaml", ".yml", ".csv", ".tsv", ".parquet"),
    *(".joblib", ".npy", ".npz", ".onnx", ".pkl", ".pt", ".pth", ".safetensors"),
)
_NOTES = (".conf", ".dat", ".jsonl", ".txt", ".xlsx", ".xml")
_NOT_DATA = (".ipynb", ".log", ".md", ".py", ".pyc", ".pyi", ".rst", ".typed")
_OUR_OUTPUT = {"results", "fbpbench-v1"}


def named_files(
    texts: Sequence[str], folders: Sequence[Path], notes: bool = False
) -> dict[Path, str]:
    """The hash of each data file that the texts name in any of the folders.

    Texts that follow each other are also tried as one path, as in `home / "conf" / "a.json"`.
    With `notes`, files such as `.txt` count too. Code often writes those, as logs.
    """
    found: dict[Path, str] = {}
    for end, text in enumerate(texts, 1):
        if text.lower().endswith(_DATA + _NOTES if notes else _DATA):
            names = (Path(*texts[start:end]) for start in range(max(0, end - 3), end))
            paths = (folder / name for name in names for folder in folders)
            found |= {path: content_digest(path) for path in filter(isfile, paths)}
    return found


def package_files(package: Path) -> dict[str, str]:
    """The hash of every data file in a package's folder."""
    inside = {file.relative_to(package): file for file in walk(package)}
    return {
        name.as_posix(): content_digest(file)
        for name, file in inside.items()
        if file.suffix not in _NOT_DATA and not _OUR_OUTPUT.intersection(name.parts)
    }
