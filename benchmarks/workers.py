"""Two local workers beside one single-threaded worker: python -m benchmarks.workers"""

import os
import tempfile
from collections.abc import Iterator

from benchmarks.common import Row, main, timed

SWEEP = ("pde=heat", "noise=0.1", "n=5000", "seed=range(6)")


def seconds(*launcher: str) -> float:
    """The whole command's wall time, with start-up and the sweep's report."""
    with tempfile.TemporaryDirectory() as out:
        return timed("run", "-m", *SWEEP, *launcher, f"out={out}")["seconds"]


def workers() -> Iterator[Row]:
    os.environ["OMP_NUM_THREADS"] = "1"
    one, two = seconds(), seconds("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    yield {"one worker": one, "two workers": two, "times faster": one / two}


if __name__ == "__main__":
    main(workers=workers)
