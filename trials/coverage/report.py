"""Each cell's figures, and whether they meet their targets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray

from trials.coverage.equations import MEDIANS, MISSING_TERMS
from trials.coverage.sets import CELLS, Cell

WIDEST = {("plain", 50): 1.25, ("plain", 500): 1.1}
WIDEST_WILD = 1.5
SLOWEST = 2.0
SHARES = ("ok", "miss if ok", "ok and miss", "runs ok and miss", "coverage")
RATIOS = ("width", "time")


@dataclass(frozen=True)
class Target:
    figure: str
    least: float = -math.inf
    most: float = math.inf

    def is_met(self, figures: dict[str, float]) -> bool:
        return self.least <= figures[self.figure] <= self.most


def targets(cell: Cell) -> Iterator[Target]:
    if cell.kind in MISSING_TERMS:
        yield Target("runs ok and miss", most=0.1)
        return
    # Drift is meant to be refused, so its few `ok` runs are counted against all its runs.
    misses = "ok and miss" if cell.kind == "drift" else "miss if ok"
    yield Target(misses, most=0.15 if cell.rows < 50 else 0.1)
    if cell.rows >= 50 and cell.kind != "drift":
        yield Target("ok", least=0.85)
    if cell.kind in ("plain", "columns"):
        yield Target("coverage", least=0.93)
    if widest := WIDEST_WILD if cell.kind == "wild" else WIDEST.get((cell.kind, cell.rows)):
        yield Target("width", most=widest)
    yield Target("time", most=SLOWEST)


def figures(runs: pd.DataFrame) -> dict[str, float]:
    """A fit that raised an error is not `ok`, and its intervals miss."""

    def both(part: str) -> ndarray:
        return runs[[f"{name}_{part}" for name in MEDIANS]].to_numpy(float)

    low, truth, high = both("q025"), both("truth"), both("q975")
    ok, miss = (runs["status"] == "ok").to_numpy(), ~((low <= truth) & (truth <= high))
    return {
        "ok": ok.mean(),
        "miss if ok": miss[ok].mean() if ok.any() else math.nan,
        "ok and miss": (miss & ok[:, None]).mean(),
        "runs ok and miss": (miss.any(1) & ok).mean(),
        "coverage": 1 - miss.mean(),
        "width": _median((high - low) / both("exact_width")),
        "time": _median((runs["seconds"] / runs["independent_seconds"]).to_numpy(float)),
    }


def _median(values: ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else math.nan


def _shown(name: str, value: float) -> str:
    return "" if math.isnan(value) else f"{value:.1%}" if name in SHARES else f"{value:.2f}"


def table(results: pd.DataFrame) -> tuple[str, int]:
    """The Markdown, and the number of targets that were missed."""
    header = ["errors", "rows", "sets", *SHARES, *RATIOS]
    lines, missed = [header, ["---"] * len(header)], 0
    for cell in CELLS:
        runs = results[(results["kind"] == cell.kind) & (results["rows"] == cell.rows)]
        if runs.empty:
            continue
        found = figures(runs)
        shown = {name: _shown(name, value) for name, value in found.items()}
        for target in targets(cell):
            is_met = target.is_met(found)
            shown[target.figure] += " met" if is_met else " **missed**"
            missed += not is_met
        lines.append([cell.kind, str(cell.rows), str(len(runs)), *shown.values()])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines), missed
