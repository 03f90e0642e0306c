"""Time one `bpinn` command, and print the result as JSON.

A process's peak memory starts at its parent's, so the parent must be a small one such as this.
"""

import json
import resource
import sys
import time
from contextlib import suppress
from subprocess import DEVNULL, Popen
from threading import Thread

import psutil

held = [0]


def watch(process: psutil.Process) -> None:
    """Note the memory of the command together with what its forks and workers do not share."""
    while True:
        with suppress(psutil.Error):
            others = process.children(recursive=True)
            own = process.memory_info().rss
            held.append(own + sum(other.memory_full_info().uss for other in others))
        time.sleep(0.5)


if __name__ == "__main__":
    started = time.perf_counter()
    command = Popen([sys.executable, "-m", "bpinn_cli", *sys.argv[1:]], stdout=DEVNULL)
    Thread(target=watch, args=(psutil.Process(command.pid),), daemon=True).start()
    status = command.wait()
    seconds = time.perf_counter() - started
    peak = max(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, *held)
    print(json.dumps({"seconds": seconds, "peak MB": peak // 2**20, "exit": status}))
