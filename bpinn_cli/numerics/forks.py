"""Jobs shared between this process and forks of it, which start with all that it has loaded."""

import multiprocessing
import os
import pickle
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from threading import Thread


def shared_out[Output](job: Callable[[int], Output], count: int, workers: int) -> list[Output]:
    """Each worker takes the next job until none is left.

    What a fork fails to return is done again here, so errors are raised with their own traceback.
    """
    context = multiprocessing.get_context("fork")
    taken = context.Value("i", 0)

    def take() -> int:
        with taken:
            taken.value += 1
            return int(taken.value) - 1

    def work() -> dict[int, Output]:
        done = {}
        while (index := take()) < count:
            done[index] = job(index)
        return done

    with ExitStack() as stack:
        readers = []
        for _ in range(workers - 1):
            reader, writer = map(stack.enter_context, context.Pipe(duplex=False))
            fork = context.Process(target=_serve, args=(work, writer))
            fork.start()
            stack.callback(fork.join)
            stack.callback(fork.kill)
            writer.close()
            readers.append(reader)
        results = work()
        for reader in readers:
            with suppress(EOFError, OSError):
                results |= pickle.loads(reader.recv_bytes())
    return [results[index] if index in results else job(index) for index in range(count)]


def _serve(work: Callable[[], object], writer: Connection) -> None:
    # Interrupts and a scheduler's warnings are for the parent to act on.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    Thread(target=_end_with_parent, daemon=True).start()
    with suppress(Exception):
        # `send` would move every tensor into shared memory, with an open file for each.
        writer.send_bytes(pickle.dumps(work()))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
