"""Small commands beside the time of importing their libraries: python -m benchmarks.startup"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Row, main, timed, timed_run
from benchmarks.exact.commands import DATA, reference_folder

IMPORTS = "import torch, pandas, sympy, xarray, matplotlib.pyplot"
REFERENCES = ("rod", "lynx_hare", "sand_column", "burgers_shock")
SEEDS = range(3)


def _imports() -> Row:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)
    return {"seconds": time.perf_counter() - started}


def _round(starter: Path, seed: int) -> Iterator[tuple[str, Row]]:
    yield "the imports", _imports()
    yield "`--help`", timed("--help")
    yield "`run --help`", timed("run", "--help")
    yield "`check`, the starter", timed("check", starter)
    references = REFERENCES if DATA in os.environ else ()
    problems = {f"`{name}`": reference_folder(name) / "problem.yaml" for name in references}
    for name, problem in ({"the starter": starter} | problems).items():
        cost, summary = timed_run(f"problem={problem}", f"seed={seed}")
        yield f"`run`, {name}", cost | {"status": summary["status"]}


def startup() -> Iterator[Row]:
    """The commands take turns, so that a slow spell of the machine falls on all alike."""
    with tempfile.TemporaryDirectory() as folder:
        timed("init", folder)
        rounds = [dict(_round(Path(folder) / "problem.yaml", seed)) for seed in SEEDS]
    imports = median(own["the imports"]["seconds"] for own in rounds)
    for name in rounds[0]:
        seconds = [own[name]["seconds"] for own in rounds]
        yield {
            "command": name,
            "status": ", ".join(sorted({own[name].get("status", "") for own in rounds})),
            "seconds": median(seconds),
            "slowest": max(seconds),
            "times the imports": median(seconds) / imports,
        }


if __name__ == "__main__":
    main(startup=startup)
