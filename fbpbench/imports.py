"""Makes the import of large libraries quicker."""

import gc
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

seconds = 0.0
"""How long the import took that brought in torch. Each run's cost includes it."""


@contextmanager
def importing() -> Iterator[None]:
    """torch makes half a million objects that last as long as the process. Python's garbage
    collector would search them again and again, so it pauses here, and then sets them aside.

    torch is also asked for huge pages. On Linux, each large tensor's memory is otherwise fetched
    from the system in thousands of small pieces.
    """
    global seconds
    collecting, first, began = gc.isenabled(), "torch" not in sys.modules, time.monotonic()
    gc.disable()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        yield
    finally:
        if first and "torch" in sys.modules:  # any later, a user's network would be set aside too
            gc.freeze()
            seconds = time.monotonic() - began
        if collecting:
            gc.enable()
