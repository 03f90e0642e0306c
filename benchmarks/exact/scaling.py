"""The cost of ten times the record, and of a million rows."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.common import Row
from benchmarks.exact.answers import Answer
from benchmarks.exact.commands import fit_alone, whole_command
from benchmarks.exact.records import K, written

TENFOLD = {"forced": (20, 200), "reservoir": (200, 200), "heat": (10, 300)}
MILLION = {"forced": (5, 10**6), "heat": (2, 10**6), "scattered_heat": (2, 10**6)}
"""The record's length, in periods or days, and its rows."""
NAMES = (*(f"tenfold_{name}" for name in TENFOLD), *(f"million_{name}" for name in MILLION))
ERRORS = ("independent", "auto")
TIMES = {"seconds": "growth", "fit seconds": "fit's growth"}
"""Start-up flatters the whole command's growth, so the fit is also timed alone."""


def scaling(names: Sequence[str], limit: float) -> Iterator[Row]:
    for name in names:
        study, _, record = name.partition("_")
        if study == "million":
            yield from _runs(record, *MILLION[record], limit, times_fit=False)
            continue
        length, rows = TENFOLD[record]
        shorter = list(_runs(record, length, rows, limit))
        yield from shorter
        for short, long in zip(shorter, _runs(record, 10 * length, 10 * rows, limit), strict=True):
            yield long | {
                growth: long[time] / short[time]
                for time, growth in TIMES.items()
                if "fit seconds" in short and "fit seconds" in long
            }


def _runs(name: str, length: int, rows: int, limit: float, times_fit: bool = True) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        problem = written(name, length, rows, Path(folder))
        for errors in ERRORS:
            run = whole_command(problem, Path(folder) / errors, limit, errors=errors)
            row = {"problem": name, "length": length, "rows": rows, "errors": errors}
            row |= {key: run.get(key) for key in ("status", "seconds", "peak MB")}
            if "summary" in run:
                row |= Answer(truth={"k": K}).distances(run["summary"]["parameters"])
                if times_fit and "parameters" in (fit := fit_alone(problem, limit, errors=errors)):
                    row["fit seconds"] = fit["seconds"]
            yield row
