"""Independent pieces of work on several cores, with results that do not depend on how many.

A torch operation that is split across threads adds its numbers in another order, so every
operation stays on one thread, and whole pieces of work go to a pool instead.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch

Item = TypeVar("Item")
Output = TypeVar("Output")

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def cores() -> Iterator[None]:
    """Let `each` use as many cores as torch would have."""
    if _pool.get():
        yield
        return
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    token = _pool.set(pool if count > 1 else None)
    try:
        yield
    finally:
        _pool.reset(token)
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(count)


def each(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """`map`, in parallel inside `cores()`. A call from within a worker runs in that worker."""
    pool, work = _pool.get(), list(items)
    return list(pool.map(function, work) if pool and len(work) > 1 else map(function, work))


def pieces(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count), of nearly equal length."""
    parts = max(1, -(-count // max(size, 1)))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
