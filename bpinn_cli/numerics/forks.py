"""Jobs shared between this process and forks of it, which start with all that it has loaded."""

import multiprocessing
import os
import pickle
import signal
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from threading import Thread


def shared_out[Output](job: Callable[[int], Output], count: int, workers: int) -> list[Output]:
    """Each worker takes the next job until none is left.

    What a fork fails to return is done again here, so errors are raised with their own traceback.
    An error that arises only in a fork gives a warning.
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
        results, failures = work(), []
        for reader in readers:
            with suppress(EOFError, OSError):
                match pickle.loads(reader.recv_bytes()):
                    case str(failure):
                        failures.append(failure)
                    case done:
                        results |= done
    outputs = [results[index] if index in results else job(index) for index in range(count)]
    if failures:
        message = f"work that failed in a fork was done again on one core: {failures[0]}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return outputs


def _serve(work: Callable[[], object], writer: Connection) -> None:
    # Interrupts and a scheduler's warnings are for the parent to act on.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    Thread(target=_end_with_parent, daemon=True).start()
    try:
        # `send` would move every tensor into shared memory, with an open file for each.
        answer = pickle.dumps(work())
    except Exception as error:
        answer = pickle.dumps(repr(error))
    with suppress(OSError):
        writer.send_bytes(answer)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
