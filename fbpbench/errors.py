"""Turns mistakes and failures into messages for the user."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from fbpbench.api import UserError

_NO_MEMORY = "can't allocate memory", "not enough memory", "out of memory"  # as torch words it


def lacks_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error) for words in _NO_MEMORY)


@contextmanager
def blaming(who: str, memory_option: str = "") -> Iterator[None]:
    """Name the plugin whose code raises. Its author needs the traceback, so that is kept.
    `memory_option` is the one to lower if memory runs out."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        if lacks_memory(error):
            lower = memory_option or "the options that set its size"
            raise UserError(
                f"{who} needs more memory than this machine has. Lower {lower}. "
                f"({' '.join(str(error).split())[:200]})"
            ) from error
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise PluginError(f"{who} failed: {type(error).__name__}: {error}\n\n{trace}") from error


class PluginError(UserError):
    pass


def unknown(what: str, name: object, valid: Iterable[str], more: str = "") -> UserError:
    choices = sorted(valid)
    message = f"Unknown {what} {name!r}."
    for nearest in get_close_matches(str(name).lower(), choices, n=1, cutoff=0):
        message += f" Did you mean {nearest!r}? Choose from: {', '.join(choices)}."
    return UserError(message + ("" if choices else " There are none.") + more)


def indented_list(lines: Iterable[str], limit: int = 10) -> str:
    """An indented list that says how much it leaves out."""
    shown = list(lines)
    if len(shown) > limit:
        shown[limit:] = [f"... and {len(shown) - limit} more"]
    return "".join(f"\n  {line}" for line in shown)
