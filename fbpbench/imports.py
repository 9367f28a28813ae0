"""Makes the import of large libraries quicker."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """torch makes half a million objects that last as long as the process. Python's garbage
    collector would search them again and again, so it pauses here, and then sets them aside."""
    collecting, first = gc.isenabled(), "torch" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first and "torch" in sys.modules:  # any later, a user's network would be set aside too
            gc.freeze()
        if collecting:
            gc.enable()
