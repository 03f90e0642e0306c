"""The one budget that says how much of a batch is computed at a time.

It is fixed, and not read from the machine, because the size of a batch can change the order of a
sum, and a run must repeat anywhere. Sizes count the numbers in a batch's largest array.
"""

from collections.abc import Callable

from bpinn_cli.numerics.workers import map_in_threads, pieces

BUDGET = 2**22
"""32 MB of doubles. With its temporaries, a batch takes a few times that in each thread."""
CACHE = BUDGET // 16
"""What stays in a core's cache, where elementwise passes are several times faster."""
IN_FLIGHT = 6 * BUDGET
"""For all threads together, so that more cores do not need more memory."""


def batch_size(numbers_each: int, budget: int = CACHE) -> int:
    """How many items of this size go in a batch: at least one, however large it is."""
    return max(1, budget // max(numbers_each, 1))


def batches(count: int, numbers_each: int, budget: int = CACHE) -> list[slice]:
    """Slices that cover range(count). Pass `BUDGET` where each batch has a high fixed cost."""
    return pieces(count, batch_size(numbers_each, budget))


def map_batches[Output](
    function: Callable[[slice], Output], count: int, numbers_each: int, budget: int = CACHE
) -> list[Output]:
    """`function` of each batch, in as many threads at a time as `IN_FLIGHT` allows."""
    parts = batches(count, numbers_each, budget)
    waves = batches(len(parts), max(numbers_each, budget), IN_FLIGHT)
    return [output for wave in waves for output in map_in_threads(function, parts[wave])]
