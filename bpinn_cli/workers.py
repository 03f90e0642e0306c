"""Independent pieces of work on several cores, with results that do not depend on how many.

A torch operation that is split across threads adds its numbers in another order, so every
operation stays on one thread, and whole pieces of work go to threads or processes instead.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing import current_process
from typing import TypeVar

import torch

from bpinn_cli.forks import shared_out

Item = TypeVar("Item")
Output = TypeVar("Output")

_cores: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("cores", default=None)


@contextmanager
def cores() -> Iterator[None]:
    """Let `each` and `apart` use as many cores as torch would have."""
    if _cores.get():
        yield
        return
    # Once glibc has freed a block this large, it reuses smaller ones and does not unmap them.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,))
    token = _cores.set((pool, count) if count > 1 else None)
    try:
        yield
    finally:
        _cores.reset(token)
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(count)


def each(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """`map`, on threads inside `cores()`. A call from within a worker runs in that worker."""
    free, work = _cores.get(), list(items)
    return list(free[0].map(function, work) if free and len(work) > 1 else map(function, work))


def apart(function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """`each` for long runs of small operations, where threads would queue for the interpreter.

    It uses processes where forking is safe, so `function` must change nothing but its result.
    """
    free, work = _cores.get(), list(items)
    is_safe = sys.platform == "linux" and not torch.cuda.is_initialized()
    if not (free and len(work) > 1 and is_safe) or current_process().daemon:
        return each(function, work)
    token = _cores.set(None)
    try:
        return shared_out(lambda index: function(work[index]), len(work), min(free[1], len(work)))
    finally:
        _cores.reset(token)


def pieces(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count), of nearly equal length."""
    parts = max(1, -(-count // max(size, 1)))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
