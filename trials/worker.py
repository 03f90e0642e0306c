"""Fits in another process, which is kept between problems and replaced if it has to be stopped."""

import importlib
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from trials.fitting import Answer, fit_folder

LOG_FILE = "fit.log"


class Worker:
    """Close it when done. The limit is in seconds, and does not count bpinn's imports."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._running: tuple[BaseProcess, Connection] | None = None

    def fit(self, folder: Path, keys: Mapping[str, Any]) -> Answer:
        start = time.perf_counter()
        try:
            connection = self._connection()
            start = time.perf_counter()
            connection.send((folder, keys))
            if connection.poll(self._limit):
                return connection.recv()
            status, reason = "timeout", f"no answer in {self._limit:g} s"
        except EOFError, OSError:
            status, reason = "crash", "the process died"
        seconds = time.perf_counter() - start
        self.close()
        return Answer(status, seconds, reason)

    def close(self) -> None:
        if self._running is None:
            return
        (process, connection), self._running = self._running, None
        assert process.pid is not None
        with suppress(ProcessLookupError):  # Its group holds the chains that bpinn forked.
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        connection.close()

    def _connection(self) -> Connection:
        if self._running is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,))
            process.start()
            theirs.close()
            self._running = process, ours
            ours.recv()
        return self._running[1]


def _serve(connection: Connection) -> None:
    os.setpgrp()
    importlib.import_module("bpinn_cli.api")
    connection.send("ready")
    with suppress(EOFError, BrokenPipeError):
        while True:
            folder, keys = connection.recv()
            with (folder / LOG_FILE).open("w") as log:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(log.fileno(), stream.fileno())
            answer = fit_folder(folder, keys)
            sys.stdout.flush()
            connection.send(answer)
