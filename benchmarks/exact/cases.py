"""The whole command on each reference data set, at its worst over several seeds."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.common import Row
from benchmarks.exact import modes
from benchmarks.exact.answers import answer, distance_from_one
from benchmarks.exact.commands import reference_folder, whole_command
from bpinn_cli.api import Result

LARGE = (
    *("rod", "lynx_hare", "sand_column", "pumping_test", "tritium", "fitzhugh_nagumo"),
    *("burgers_smooth", "burgers_shock", "kdv", "kuramoto", "boehm", "cholera", "bruno"),
)
SMALL = (
    *("growth", "two_modes", "aliases", "short_pulse", "ring_down", "three_points", "layers"),
    *("bump", "doses", "rain", "subjects"),
)
NAMES = (*LARGE, *(f"small/{name}" for name in SMALL))
WITH_DEFAULTS = (
    *("sand_column", "pumping_test", "tritium", "cholera", "bruno"),
    *(f"small/{name}" for name in ("doses", "rain", "subjects", "streambed")),
)
FIELD_VALUE = re.compile(r"(\w+) at (\w+) = (\S+)")
FIGURES = ("seconds", "peak MB", "shift in sd", "sd ratio", "truth in sd", "mass error", "in band")
BADNESS = {"sd ratio": distance_from_one, "in band": lambda share: -share}


def cases(names: Sequence[str], seeds: int, limit: float, errors: str) -> Iterator[Row]:
    for name in names:
        runs = []
        for seed in range(seeds):
            runs.append(_run(name, seed, limit, errors))
            if runs[-1]["status"] == "timeout":
                break
        statuses = Counter(run["status"] for run in runs)
        row: Row = {"data": name, "status": ", ".join(f"{n} {s}" for s, n in statuses.items())}
        for figure in FIGURES:
            values = [run[figure] for run in runs if figure in run]
            row[figure] = max(values, key=BADNESS.get(figure, float), default=None)
        yield row | {"matches": "yes" if all(_matches(name, run) for run in runs) else "no"}


def with_defaults(names: Sequence[str], seeds: int, limit: float) -> Iterator[Row]:
    """The references take errors as independent, so these need not match them."""
    for row in cases(names, seeds, limit, "auto"):
        yield {key: value for key, value in row.items() if key != "matches"}


def _run(name: str, seed: int, limit: float, errors: str) -> Row:
    problem, expected = reference_folder(name) / "problem.yaml", answer(name)
    with tempfile.TemporaryDirectory() as folder:
        run = whole_command(problem, Path(folder), limit, errors=errors, seed=seed)
        if "summary" not in run:
            return run
        result = Result.load(folder)
        fields = {key: _field(result, key) for key in expected.truth if FIELD_VALUE.match(key)}
        run |= expected.distances(result.summary["parameters"] | fields)
        if name in modes.LABELS:
            posterior = result.inference_data["posterior"]
            draws = {key: posterior[key].to_numpy() for key in expected.posterior}
            run["mass error"] = modes.mass_error(name, draws)
    bands = [v for key, v in result.summary["metrics"].items() if key.startswith("coverage")]
    return run | ({"in band": min(bands)} if bands else {})


def _field(result: Result, key: str) -> Row:
    ((field, coordinate, place),) = FIELD_VALUE.findall(key)
    band = result.predict(pd.DataFrame({coordinate: [float(place)]}))
    return {part: band[f"{field}_{part}"].item() for part in ("mean", "sd")}


def _matches(name: str, run: Row) -> bool:
    """Whatever the status: on measured data, independent errors can rightly be a misfit."""
    shift, width = (0.2, 0.15) if name in LARGE else (0.15, 0.1)
    return (
        "summary" in run
        and run.get("shift in sd", 0) <= shift
        and distance_from_one(run.get("sd ratio", 1)) <= width
        and run.get("truth in sd", 0) <= 3
        and run.get("mass error", 0) <= 0.05
        and run.get("in band", 1) >= 0.9
    )
