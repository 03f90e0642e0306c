"""One data set through bpinn, in memory, into a row of results."""

import math
import time
from typing import Any

from bpinn_cli.inference import Inference
from bpinn_cli.problem.objects import problem_from
from bpinn_cli.settings import parse_settings
from trials.coverage.equations import EQUATIONS, MEDIANS
from trials.coverage.quadrature import exact_widths
from trials.coverage.sets import Cell, DataSet, simulate

TIMED = 30
"""The sets of a cell that are also fitted with `errors=independent`. Times vary little."""
COLUMNS = (
    *("kind", "rows", "number", "equation", "status", "seconds", "independent_seconds"),
    *(f"{name}_{part}" for name in MEDIANS for part in ("truth", "q025", "q975", "exact_width")),
    "reason",
)


def warm_up() -> None:
    """A first fit pays for imports and caches, which would count against one setting."""
    for number in range(len(EQUATIONS)):
        _fit(simulate(Cell("plain", 15), 0, number), "auto", 0)


def measure(cell: Cell, seed: int, number: int) -> dict[str, Any]:
    data = simulate(cell, seed, number)
    row = vars(cell) | {"number": number, "equation": data.equation.name}
    row |= {f"{name}_truth": value for name, value in data.truth.items()}
    if cell.kind in ("plain", "wild"):
        row |= {f"{name}_exact_width": width for name, width in exact_widths(data).items()}
    if number < TIMED:
        row["independent_seconds"] = _fit(data, "independent", number)["seconds"]
    return row | _fit(data, "auto", number)


def _fit(data: DataSet, errors: str, seed: int) -> dict[str, Any]:
    """The time is the processor's, so that other work on the machine matters little."""
    start = time.process_time()
    try:
        settings = parse_settings({"errors": errors, "seed": seed})
        summary = Inference.of(problem_from(data.sections()), settings).run()[1].summary
    except Exception as error:
        return {"status": "error", "seconds": math.nan, "reason": repr(error)}
    return {
        "status": summary["status"],
        "seconds": time.process_time() - start,
        "reason": " ".join(summary["reasons"]),
    } | {f"{n}_{end}": summary["parameters"][n][end] for n in MEDIANS for end in ("q025", "q975")}
