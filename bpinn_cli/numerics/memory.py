"""The one budget that says how much of a batch is computed at a time.

It is fixed, and not read from the machine, because the size of a batch can change the order of a
sum, and a run must repeat anywhere. Sizes count the numbers in a batch's largest array.
"""

from bpinn_cli.numerics.workers import pieces

BUDGET = 2**22
"""32 MB of doubles. With its temporaries, a batch takes a few times that in each thread."""
CACHE = BUDGET // 16
"""What stays in a core's cache, where elementwise passes are several times faster."""


def batch_size(numbers_each: int, budget: int = CACHE) -> int:
    """How many items of this size go in a batch: at least one, however large it is."""
    return max(1, budget // max(numbers_each, 1))


def batches(count: int, numbers_each: int, budget: int = CACHE) -> list[slice]:
    """Slices that cover range(count). Pass `BUDGET` where each batch has a high fixed cost."""
    return pieces(count, batch_size(numbers_each, budget))
