"""Paper 2's contraction rate: python -m benchmarks.paper2 [rates | boundary | dimensions]"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import OUT, Row, built_in, main, publish, summary
from bpinn_cli.results.rates import Curve

SEEDS = (0, 1, 2)
SIZES = (256, 1024, 4096, 16384)
SMOOTHNESS = ((1, 2.5), (1, 3.0), (1, 4.0), (2, 3.0), (2, 4.0))
TOLERANCE = 0.15
BUDGET = {"chains": 2, "sampler": {"searches": 1, "max_draws": 500}}
"""Of every run here. The prior has its defaults, and no run is told beta."""


def run(pde: str, n: int, beta: float | None = None, **keys: int) -> Row:
    source = built_in(pde, **({"constants": {"beta": beta}} if beta else {}))
    result = summary(source, model="paper", n=n, **BUDGET, **keys)
    row = {"pde": pde, "beta": beta, "n": n, **keys, "status": result["status"]}
    return row | {"width": result["network"]["width"]["mean"]} | result["metrics"]


def interior_exponent(dimension: int, beta: float) -> float:
    """Theorem 3.1's, for the PINN loss."""
    return -2 * (beta - 2) / (dimension + 2 * (beta - 2))


def boundary_exponent(dimension: int, beta: float) -> float:
    """Theorem 3.5's second term. The paper prints both exponents without their sign."""
    return -2 * beta / (dimension - 1 + 2 * beta)


def _geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def rates() -> Iterable[Row]:
    cases = [(d, beta, n, seed) for d, beta in SMOOTHNESS for n in SIZES for seed in SEEDS]
    runs = publish("rate_runs", (run(f"holder_{d}d", n, b, seed=s) for d, b, n, s in cases))
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels, slopes = figure.subplots(1, 2), []
    for colour, (dimension, beta) in enumerate(SMOOTHNESS):
        own = runs[(runs.pde == f"holder_{dimension}d") & (runs.beta == beta)]
        measured, error = Curve.of(own.n, own.pinn_loss).slope()
        theory = interior_exponent(dimension, beta)
        # The theorem is an upper bound, which sums of ridges may beat beyond one dimension.
        gap = abs(measured - theory) if dimension == 1 else measured - theory
        slopes.append({
            "d": dimension, "beta": beta, "slope": measured, "error": error, "theory": theory,
            "ok runs": int((own.status == "ok").sum()), "met": gap <= TOLERANCE,
        })  # fmt: skip
        panel, sizes = panels[dimension - 1], np.array(SIZES)
        label = f"β = {beta:g}: slope {measured:.2f}, theory {theory:.2f}"
        panel.loglog(own.n, own.pinn_loss, "o", color=f"C{colour}", markersize=4, label=label)
        line = _geometric_mean(own.pinn_loss) * (sizes / _geometric_mean(own.n)) ** theory
        panel.loglog(sizes, line, color=f"C{colour}", linewidth=1)
        panel.set(title=f"d = {dimension}", xlabel="n", ylabel="PINN loss")
        panel.legend(frameon=False, fontsize=8)
    figure.savefig(OUT / "paper2_rates.png", dpi=110)
    return slopes


def boundary() -> Iterable[Row]:
    """The bound has no constant, so it is drawn through the runs with as many of each."""
    beta, n = 4.0, 1024
    rows = [run("holder_2d", n, beta, n_boundary=size) for size in (4, 16, 64, 256, n)]
    runs = pd.DataFrame(rows)
    sizes = np.geomspace(runs.n_boundary.min(), n)
    bound = n ** interior_exponent(2, beta) + sizes ** boundary_exponent(2, beta)
    bound *= _geometric_mean(runs.pinn_loss[runs.n_boundary == n]) / bound[-1]
    figure = Figure(figsize=(5.5, 3.8), layout="constrained")
    panel = figure.subplots()
    panel.loglog(runs.n_boundary, runs.pinn_loss, "o", label="PINN loss")
    panel.loglog(runs.n_boundary, runs.pinn_loss_boundary, "x", label="its boundary part")
    panel.loglog(sizes, bound, "k", linewidth=1, label="Theorem 3.5's bound, scaled")
    panel.set(xlabel="boundary measurements", title=f"holder_2d, β = {beta:g}, n = {n}")
    panel.legend(frameon=False, fontsize=8)
    figure.savefig(OUT / "paper2_boundary.png", dpi=110)
    return rows


def dimensions() -> Iterable[Row]:
    return (run("elliptic_5d", n) for n in (500, 2000, 8000))


if __name__ == "__main__":
    main(rates=rates, boundary=boundary, dimensions=dimensions)
