"""How much faster two local workers finish a sweep than one single-threaded worker.

Run it with `python -m benchmarks.workers`, on a machine that is otherwise idle.
"""

import os
import subprocess
import sys
import tempfile
import time

SWEEP = ("pde=heat", "noise=0.1", "n=5000", "seed=range(6)")
GOAL = 1.7


def seconds(*launcher: str) -> float:
    """The whole command's wall time, with start-up and the sweep's report."""
    with tempfile.TemporaryDirectory() as out:
        words = [sys.executable, "-m", "bpinn_cli", "run", "-m", *SWEEP, *launcher, f"out={out}"]
        started = time.perf_counter()
        subprocess.run(
            words, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        return time.perf_counter() - started


def main() -> None:
    one = seconds()
    two = seconds("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    print(f"bpinn run -m {' '.join(SWEEP)}")
    print(f"one worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times as fast (goal {GOAL})")


if __name__ == "__main__":
    main()
