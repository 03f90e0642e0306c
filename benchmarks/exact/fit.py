"""Time one fit, from reading the problem file to the assessed posterior, and print it as JSON."""

import json
import sys
import time
from pathlib import Path

from benchmarks.common import summary
from bpinn_cli.problem.reader import read_problem

if __name__ == "__main__":
    started = time.perf_counter()
    found = summary(read_problem(Path(sys.argv[1])), **json.loads(sys.argv[2]))
    seconds = time.perf_counter() - started
    print(json.dumps({key: found[key] for key in ("status", "parameters")} | {"seconds": seconds}))
