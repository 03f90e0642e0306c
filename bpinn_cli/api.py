"""What the command does, for notebooks and scripts.

>>> result = fit("rod.yaml", seed=1)
>>> result.status, result.summary["parameters"], result.inference_data
"""

from datetime import datetime
from pathlib import Path
from typing import Any

from bpinn_cli.errors import InputError
from bpinn_cli.problem.reader import read_problem
from bpinn_cli.results.result import Result
from bpinn_cli.run import Job, run
from bpinn_cli.settings import parse_settings

__all__ = ["InputError", "Result", "fit"]


def fit(problem: str | Path, out: str | Path | None = None, **settings: Any) -> Result:
    """Sample a problem file's posterior into the run folder `out`.

    The settings are the command's keys, with a dict for a group: `network={"width": 96}`.
    """
    folder = Path(out or f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")
    return run(Job(str(problem), read_problem(Path(problem)), parse_settings(settings), folder))
