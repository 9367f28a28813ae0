"""Messages for names that the user got wrong."""

from collections.abc import Iterable
from difflib import get_close_matches

from fbpbench.api import UserError


def unknown(what: str, name: object, valid: Iterable[str], more: str = "") -> UserError:
    choices = sorted(valid)
    message = f"Unknown {what} {name!r}."
    for nearest in get_close_matches(str(name).lower(), choices, n=1, cutoff=0):
        message += f" Did you mean {nearest!r}? Choose from: {', '.join(choices)}."
    return UserError(message + ("" if choices else " There are none.") + more)


def some(lines: Iterable[str], limit: int = 10) -> str:
    """An indented list that says how much it leaves out."""
    shown = list(lines)
    if len(shown) > limit:
        shown[limit:] = [f"... and {len(shown) - limit} more"]
    return "".join(f"\n  {line}" for line in shown)
