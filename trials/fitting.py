"""A problem's folder through bpinn's public API, into the numbers that the rule judges."""

import shutil
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trials.problem import HELD_OUT_FILE, PROBES_FILE, PROBLEM_FILE, band_name
from trials.rule import LEVELS, Estimate

if TYPE_CHECKING:
    from bpinn_cli.api import Result

RUN_FOLDER = "run"


@dataclass(frozen=True)
class Answer:
    """`status` is bpinn's, or `error`, `crash` or `timeout`, which come without estimates.

    `covered` says of each held-out measurement whether its 95% interval held it.
    """

    status: str
    seconds: float
    reason: str = ""
    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    covered: tuple[bool, ...] = ()


def fit_folder(folder: Path, keys: Mapping[str, Any]) -> Answer:
    """The time is that of `fit` alone. Any earlier run is removed, since `fit` would return it."""
    from bpinn_cli import api  # Here, so that references need neither bpinn nor its start-up.

    # The references take errors to be independent, as does a bpinn that lacks this key.
    defaults = {"errors": "independent"} if "errors" in api.Keys.__optional_keys__ else {}
    settings: dict[str, Any] = defaults | dict(keys)
    shutil.rmtree(folder / RUN_FOLDER, ignore_errors=True)
    start = time.perf_counter()
    try:
        result = api.fit(folder / PROBLEM_FILE, out=folder / RUN_FOLDER, **settings)
        seconds = time.perf_counter() - start
        estimates = _parameters(result) | _bands(result, folder / PROBES_FILE)
        covered = _covered(result, folder / HELD_OUT_FILE)
    except Exception as error:
        traceback.print_exc()
        return Answer("error", time.perf_counter() - start, f"{type(error).__name__}: {error}")
    reasons = " ".join(map(str, result.summary["reasons"]))
    return Answer(result.status, seconds, reasons, estimates, covered)


def _covered(result: Result, held_out: Path) -> tuple[bool, ...]:
    if not held_out.exists():
        return ()
    seen, table = pd.read_csv(held_out), result.predict(held_out, observed=True)
    return tuple(
        is_inside
        for name in result.summary["data"]
        for is_inside in seen[name].between(
            table[f"{name}_observed_q025"], table[f"{name}_observed_q975"]
        )
    )


def _parameters(result: Result) -> dict[str, Estimate]:
    """The 95% interval as the summary reports it, and the inner quantiles from the draws."""
    estimates, posterior = {}, result.inference_data["posterior"]
    for name, row in (result.summary["parameters"] | result.summary["derived"]).items():
        if name in posterior:
            _, *inner, _ = np.quantile(np.asarray(posterior[name]), LEVELS)
            quantiles = np.array([row["q025"], *inner, row["q975"]], dtype=float).tolist()
            estimates[name] = Estimate(dict(zip(LEVELS, quantiles, strict=True)))
    return estimates


def _bands(result: Result, probes: Path) -> dict[str, Estimate]:
    table = result.predict(probes)
    fields = [name.removesuffix("_q025") for name in table.columns if name.endswith("_q025")]
    return {
        band_name(name, probe): Estimate(
            {0.025: row[f"{name}_q025"], 0.975: row[f"{name}_q975"]}, row[f"{name}_mean"]
        )
        for name in fields
        for probe, row in enumerate(table.to_dict("records"))
    }
