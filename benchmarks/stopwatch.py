"""Time one `bpinn` command, and print the result as JSON.

A process's peak memory starts at its parent's, so the parent must be a small one such as this.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.perf_counter()
    command = [sys.executable, "-m", "bpinn_cli", *sys.argv[1:]]
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    print(json.dumps({"seconds": seconds, "peak MB": peak, "exit": status}))
