"""What `export` and `explain` both need before they start: their libraries, and a free folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from fbpbench.api import UserError
from fbpbench.config.request import PathArgument
from fbpbench.storage.files import replacing


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        install = f'pip install ".[{extra}]"'
        raise UserError(f"This needs {' and '.join(missing)}. In fbpbench's folder, run: {install}")


@contextmanager
def new_folder(out: PathArgument) -> Iterator[Path]:
    """A temporary folder, whose files go to `out` if the block succeeds. People edit a model card
    or a figure, so not even this command's own earlier files are replaced."""
    folder = Path(out).expanduser()

    def require_free() -> None:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} exists, and is not an empty folder. Give another --out.")

    require_free()
    with TemporaryDirectory() as scratch:
        yield Path(scratch)
        require_free()
        for file in Path(scratch).iterdir():
            with replacing(folder / file.name) as temporary:
                shutil.move(file, temporary)
