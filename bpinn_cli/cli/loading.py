"""The libraries make a million lasting objects, and searching those for garbage is wasted time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

RARE_COLLECTION = 200_000
"""New objects between two searches for garbage, in a process of the command's own."""


@contextmanager
def loading() -> Iterator[None]:
    """Around slow imports: no search runs meanwhile, and later ones skip what was loaded."""
    # Later jobs in one process load little, and would only keep their garbage for ever.
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
