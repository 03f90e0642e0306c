"""The whole default command on each textbook problem: python -m benchmarks.textbook"""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from benchmarks import common
from benchmarks.common import Row
from benchmarks.exact.commands import whole_command
from benchmarks.textbook import in_space, ordinary
from benchmarks.textbook.cases import Case
from bpinn_cli.api import Result

SEEDS, LIMIT = (2, 3), 150
NARROW = 0.1
"""Where every relative sd is below this, Fisher's information should give the widths."""


def _run(case: Case, seed: int, folder: Path) -> Row:
    problem = folder / "problem.yaml"
    shutil.copyfile(Path(__file__).parent / f"problems/{case.solve.__name__}.yaml", problem)
    case.table(np.random.default_rng(seed)).to_csv(folder / "data.csv", index=False)
    run = whole_command(problem, folder / "run", LIMIT, seed=seed)
    if "summary" not in run:
        return run
    posterior, sds = Result.load(folder / "run").inference_data["posterior"], case.relative_sds()
    scores, widths = [], []
    for name, value in case.truth.items():
        draws = np.asarray(posterior[name]).ravel()
        scores.append(abs(ndtri(((draws < value).sum() + 0.5) / (len(draws) + 1))))
        widths.append(np.ptp(np.quantile(draws, [0.025, 0.975])) / (3.92 * value * sds[name]))
    run["truth's score"] = float(max(scores))
    return run | ({"least width": float(min(widths))} if max(sds.values()) < NARROW else {})


def worst(cases: Sequence[Case]) -> Iterator[Row]:
    """Over the seeds. A score is the normal deviate of the truth's place among the draws."""
    for case in cases:
        runs = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                runs.append(_run(case, seed, Path(folder)))
        statuses = Counter(run["status"] for run in runs)
        row: Row = {"problem": case.solve.__name__}
        row["status"] = ", ".join(f"{count} {status}" for status, count in statuses.items())
        for figure, pick in (("seconds", max), ("truth's score", max), ("least width", min)):
            row[figure] = pick((run[figure] for run in runs if figure in run), default=None)
        yield row


if __name__ == "__main__":
    common.main(ordinary=partial(worst, ordinary.CASES), in_space=partial(worst, in_space.CASES))
