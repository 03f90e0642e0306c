"""Independent pieces of work on several cores, with results that do not depend on how many.

An operation that is split across threads adds its numbers in another order, so every operation
stays on one thread, and whole pieces of work go to threads or processes instead.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing import current_process
from pathlib import Path
from threading import get_native_id

import torch

from bpinn_cli.numerics.forks import shared_out


class _Pool:
    """Threads that start when there is work, and can be ended before a fork."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.threads = self._executor()
        self._tasks: list[Path] = []

    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.size, initializer=self._enter)

    def _enter(self) -> None:
        self._tasks.append(Path(f"/proc/self/task/{get_native_id()}"))
        torch.set_num_threads(1)
        _pool.set(None)

    def end_threads(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        # Linux goes on counting a thread for a moment after it has been joined.
        while self._tasks:
            if self._tasks[-1].exists():
                time.sleep(1e-4)
            else:
                self._tasks.pop()
        self.threads = self._executor()


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)


@contextmanager
def cores() -> Iterator[None]:
    """Let the two maps below use as many cores as torch would have."""
    if _pool.get():
        yield
        return
    # Once glibc has freed a block this large, it reuses smaller ones and does not unmap them.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    pool = _Pool(torch.get_num_threads())
    torch.set_num_threads(1)
    token = _pool.set(pool if pool.size > 1 else None)
    try:
        yield
    finally:
        _pool.reset(token)
        pool.end_threads()
        torch.set_num_threads(pool.size)


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> list[Output]:
    """`map`, on threads inside `cores()`. A call from within a worker runs in that worker."""
    pool, work = _pool.get(), list(items)
    return list(pool.threads.map(function, work) if pool and len(work) > 1 else map(function, work))


def map_in_processes[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> list[Output]:
    """The same for long runs of small operations, where threads would queue for the interpreter.

    It forks where that is safe, so `function` must change nothing but its result.
    """
    pool, work = _pool.get(), list(items)
    if not (pool and len(work) > 1):
        return list(map(function, work))
    pool.end_threads()
    if not _can_fork():
        return map_in_threads(function, work)
    token = _pool.set(None)
    try:
        return shared_out(lambda index: function(work[index]), len(work), min(pool.size, len(work)))
    finally:
        _pool.reset(token)


def _can_fork() -> bool:
    """A fork keeps the locks that other threads hold, and loses the threads that would free them.

    Of the libraries' own threads, OpenBLAS ends its before a fork, and `cores` starts no others.
    """
    is_alone = len(sys._current_frames()) == 1
    is_allowed = sys.platform == "linux" and not current_process().daemon
    return is_alone and is_allowed and not torch.cuda.is_initialized()


def pieces(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count), of nearly equal length."""
    parts = max(1, -(-count // max(size, 1)))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
