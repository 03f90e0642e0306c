"""Runs on the same data, side by side."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bpinn_cli.analysis.comparison import LeaveOneOut, separation
from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.analysis.predictive import pointwise
from bpinn_cli.errors import InputError
from bpinn_cli.numerics.workers import cores
from bpinn_cli.results.observed import by_column
from bpinn_cli.results.result import Result

COLUMNS = ("run", "status", "log_evidence", "elpd", "elpd_se", "w2", "tvd")


@cores()
def comparison(results: Sequence[Result], warn: Callable[[str], None]) -> pd.DataFrame:
    """Best first: by `log_evidence` if every run has one, and otherwise by `elpd`."""
    if len(results) < 2:
        raise InputError("name at least two runs to compare.")
    first, rows = results[0], []
    values = _measurements(first)
    for result in results[1:]:
        _require_same_data(first, values, result)
    for result in results:
        row: dict[str, Any] = {"run": str(result.folder), "status": result.status}
        row["log_evidence"] = result.summary.get("log_evidence")
        if result.status != "ok":
            warn(f"the status of {result.folder} is {result.status}.")
        with dispensable(f"the elpd of {result.folder}", [], writes=True):
            loo = LeaveOneOut.of(_log_likelihood(result), len(values))
            row |= {"elpd": loo.elpd, "elpd_se": loo.se}
            if loo.doubtful:
                warn(
                    f"the elpd of {result.folder} may be too high: its fit leans heavily on "
                    f"{loo.doubtful} of the measurements (Pareto k above 0.7)."
                )
        if shared := [n for n in first.summary["parameters"] if n in result.summary["parameters"]]:
            with dispensable(f"the distances to {result.folder}", []):
                own, other = (np.array(r.draws[shared], float) for r in (result, first))
                is_same = np.array_equal(own, other)
                row |= {"w2": 0.0, "tvd": 0.0} if is_same else separation(own, other)
        rows.append(row)
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(dict.fromkeys(COLUMNS[2:], float))
    key = "log_evidence" if table["log_evidence"].notna().all() else "elpd"
    return table.sort_values(key, ascending=False, kind="stable", ignore_index=True)


def _measurements(result: Result) -> np.ndarray:
    """Sorted, since models may name, split and place the same measurements differently."""
    columns = by_column(result.inference_data, "observed_data").values()
    return np.sort(np.concatenate([values.to_numpy() for values in columns]))


def _require_same_data(first: Result, values: np.ndarray, other: Result) -> None:
    own = _measurements(other)
    if len(own) != len(values):
        cause = f"{len(values)} and {len(own)} measurements"
    elif not np.allclose(own, values, rtol=1e-12, atol=0):
        cause = "measurements with other values"
    else:
        return
    raise InputError(
        f"{first.folder} and {other.folder} are runs on different data, with {cause}. "
        "Only fits to the same data can be compared."
    )


def _log_likelihood(result: Result) -> np.ndarray:
    """(rows, draws). A folder of format 1 does not hold it."""
    if "log_likelihood" not in result.inference_data.children:
        return np.concatenate([*pointwise(result.measured).log_likelihood.values()])
    columns = by_column(result.inference_data, "log_likelihood").values()
    flat = [own.to_numpy().reshape(math.prod(own.shape[:2]), -1).T for own in columns]
    return np.concatenate(flat).astype(float)
