"""Keeps a command from replacing a file that is the user's own."""

from collections.abc import Callable
from pathlib import Path

from fbpbench.api import UserError


def require_replaceable(
    path: Path, is_ours: Callable[[Path], bool], what: str, option: str = "--out"
) -> None:
    """Refuses a path unless it is free, an empty file, or a file that `is_ours` recognises.

    `what` names such a file in the message, as in "a file of predictions".
    """
    if not path.exists():
        return
    if not path.is_file() or (path.stat().st_size and not is_ours(path)):
        raise UserError(f"{path} exists, and is not {what}. Move it, or give another {option}.")


def begins_with(opening: str) -> Callable[[Path], bool]:
    """Recognises a file by its first characters."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(len(opening.encode())) == opening.encode()

    return recognises
