"""Independent pieces of work on several cores, with results that do not depend on how many.

An operation that is split across threads adds its numbers in another order, so every operation
stays on one thread, and whole pieces of work go to threads or processes instead.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import current_process
from pathlib import Path
from threading import get_native_id

import joblib
import scipy.linalg  # noqa: F401  # So that its own BLAS is there to be limited.
import torch
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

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
        _pool.set(_SERIAL)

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
_SERIAL = _Pool(1)
"""What a worker sees, so that it starts no workers of its own."""


def available_cores() -> int:
    """`OMP_NUM_THREADS`, or else the cores that affinity, a cgroup's quota and SLURM all allow.

    torch's own count would follow `MKL_NUM_THREADS` first, and knows of no quota.
    """
    if given := _count("OMP_NUM_THREADS"):
        return given
    allowed: int = joblib.cpu_count()
    return min(allowed, _count("SLURM_CPUS_PER_TASK") or allowed)


def _count(variable: str) -> int:
    # OpenMP allows a list, with a number for each level of nesting.
    first = os.environ.get(variable, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else 0


def load_linear_algebra(device: str) -> None:
    """torch loads CUDA's routines at the first call, which fails if two threads make it at once.

    See PyTorch's issue 90613.
    """
    torch.linalg.inv(torch.ones(1, 1, device=device))


@contextmanager
def cores() -> Iterator[None]:
    """Let the two maps below use the available cores, and hold each library to one thread."""
    if _pool.get():
        yield
        return
    # Once glibc has freed a block this large, it reuses smaller ones and does not unmap them.
    torch.empty(30 * 2**20, dtype=torch.uint8)
    pool, before = _Pool(available_cores()), torch.get_num_threads()
    torch.set_num_threads(1)
    token = _pool.set(pool)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        _pool.reset(token)
        pool.end_threads()
        torch.set_num_threads(before)


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> list[Output]:
    """`map`, on threads inside `cores()`. A call from within a worker runs in that worker."""
    pool, work = _pool.get() or _SERIAL, list(items)
    is_shared = min(pool.size, len(work)) > 1
    return list(pool.threads.map(function, work) if is_shared else map(function, work))


def map_in_processes[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> list[Output]:
    """The same for long runs of small operations, where threads would queue for the interpreter.

    It forks where that is safe, so `function` must change nothing but its result.
    """
    pool, work = _pool.get() or _SERIAL, list(items)
    if min(pool.size, len(work)) < 2:
        return list(map(function, work))
    pool.end_threads()
    if not _can_fork():
        return map_in_threads(function, work)
    token = _pool.set(_SERIAL)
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
    return is_alone and is_allowed and not (torch.cuda.is_initialized() or _autograd_has_threads())


def _autograd_has_threads() -> bool:
    """Where it sees a GPU, its first use starts them, and it then refuses to work in a fork."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            if name.read_bytes().startswith(b"pt_autograd"):
                return True
    return False


def pieces(count: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover range(count), of nearly equal length."""
    parts = max(1, -(-count // max(size, 1)))
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]
