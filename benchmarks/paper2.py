"""Paper 2's contraction rate, and how its sampler scales: python -m benchmarks.paper2 [PART ...]

Each run has its own folder, so an interrupted benchmark goes on where it stopped. Tables and
figures are written for every part whose runs are all finished.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from matplotlib.figure import Figure

from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.run import Job, run
from bpinn_cli.settings import parse_settings

SEEDS = (0, 1, 2)
SIZES = (256, 1024, 4096, 16384)
SMOOTHNESS = ((1, 2.5), (1, 3.0), (1, 4.0), (2, 3.0), (2, 4.0))
TOLERANCE = 0.15
CHAINS, SEARCHES, MAX_DRAWS = 2, 1, 500
"""The one budget of every run here. The prior has its defaults, and no run is told beta."""


@dataclass(frozen=True)
class Case:
    """`apart` runs it in a process of its own, whose peak memory is recorded."""

    pde: str
    n: int
    seed: int = 0
    beta: float | None = None
    n_boundary: int | None = None
    apart: bool = False

    @property
    def name(self) -> str:
        beta = f"_beta{self.beta:g}" if self.beta else ""
        boundary = f"_boundary{self.n_boundary}" if self.n_boundary not in (None, self.n) else ""
        return f"{self.pde}{beta}_n{self.n}{boundary}_seed{self.seed}"

    def is_finished(self, out: Path) -> bool:
        return (out / self.name / ("memory.json" if self.apart else "summary.json")).exists()

    def run(self, out: Path) -> None:
        if self.apart:
            self._run_apart(out / self.name)
            return
        problem = yaml.safe_load((files("bpinn_cli.conf") / f"pde/{self.pde}.yaml").read_text())
        if self.beta:
            problem["constants"]["beta"] = self.beta
        source = parse_problem(yaml.safe_dump(problem, sort_keys=False), self.pde, Path.cwd())
        settings = parse_settings({
            "model": "paper", "n": self.n, "n_boundary": self.n_boundary, "seed": self.seed,
            "chains": CHAINS, "sampler": {"searches": SEARCHES, "max_draws": MAX_DRAWS},
        })  # fmt: skip
        run(Job(self.pde, source, settings, out / self.name))

    def _run_apart(self, folder: Path) -> None:
        command = [
            sys.executable, "-m", "bpinn_cli", "run", f"pde={self.pde}", f"n={self.n}",
            f"seed={self.seed}", f"chains={CHAINS}", f"sampler.searches={SEARCHES}",
            f"sampler.max_draws={MAX_DRAWS}", f"out={folder}",
        ]  # fmt: skip
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, 3):
            raise subprocess.CalledProcessError(process.returncode, command)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        (folder / "memory.json").write_text(json.dumps({"peak_gb": peak / 1e9}))

    def row(self, out: Path) -> dict[str, object]:
        summary = json.loads((out / self.name / "summary.json").read_text())
        memory = json.loads((out / self.name / "memory.json").read_text()) if self.apart else {}
        row = {"pde": self.pde, "beta": self.beta, "n": self.n, "seed": self.seed}
        row |= {"n_boundary": self.n_boundary or self.n, "status": summary["status"]}
        row |= {name: values["mean"] for name, values in summary["network"].items()}
        return row | summary["metrics"] | memory | {"seconds": summary["seconds"]}


def interior_exponent(dimension: int, beta: float) -> float:
    """Theorem 3.1's, for the PINN loss."""
    return -2 * (beta - 2) / (dimension + 2 * (beta - 2))


def boundary_exponent(dimension: int, beta: float) -> float:
    """Theorem 3.5's second term. The paper prints both exponents without their sign."""
    return -2 * beta / (dimension - 1 + 2 * beta)


def slope(sizes: pd.Series, losses: pd.Series) -> tuple[float, float]:
    """Of log loss against log size by least squares, with its standard error."""
    fit, covariance = np.polyfit(np.log(sizes), np.log(losses), 1, cov=True)
    return float(fit[0]), float(covariance[0, 0] ** 0.5)


def _geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def _statuses(values: pd.Series) -> str:
    return ", ".join(values)


def rates(runs: pd.DataFrame, figures: Path) -> list[pd.DataFrame]:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels, slopes = figure.subplots(1, 2), []
    for colour, (dimension, beta) in enumerate(SMOOTHNESS):
        own = runs[(runs.pde == f"holder_{dimension}d") & (runs.beta == beta)]
        (measured, error), theory = slope(own.n, own.pinn_loss), interior_exponent(dimension, beta)
        # The theorem is an upper bound, which sums of ridges may beat beyond one dimension.
        gap = abs(measured - theory) if dimension == 1 else measured - theory
        slopes.append({
            "d": dimension, "beta": beta, "slope": measured, "error": error, "theory": theory,
            "of_mean": slope(own.n, own.pinn_loss_of_mean)[0], "met": gap <= TOLERANCE,
        })  # fmt: skip
        panel, sizes = panels[dimension - 1], np.array(SIZES)
        label = f"β = {beta:g}: slope {measured:.2f}, theory {theory:.2f}"
        panel.loglog(own.n, own.pinn_loss, "o", color=f"C{colour}", markersize=4, label=label)
        line = _geometric_mean(own.pinn_loss) * (sizes / _geometric_mean(own.n)) ** theory
        panel.loglog(sizes, line, color=f"C{colour}", linewidth=1)
        panel.set(title=f"d = {dimension}", xlabel="n", ylabel="PINN loss")
        panel.legend(frameon=False, fontsize=8)
    figure.savefig(figures / "paper2_rates.png", dpi=110)
    return [pd.DataFrame(slopes), _by_size(runs, ["pde", "beta", "n"])]


def boundary(runs: pd.DataFrame, figures: Path) -> list[pd.DataFrame]:
    """The bound has no constant, so it is drawn through the runs with as many of each."""
    beta, n = float(runs.beta.iloc[0]), int(runs.n.iloc[0])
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
    figure.savefig(figures / "paper2_boundary.png", dpi=110)
    return [_by_size(runs, ["n_boundary"], ["pinn_loss_interior", "pinn_loss_boundary"])]


def dimensions(runs: pd.DataFrame, figures: Path) -> list[pd.DataFrame]:
    return [_by_size(runs, ["pde", "n"], ["l2_error", "h_half_error"])]


def memory(runs: pd.DataFrame, figures: Path) -> list[pd.DataFrame]:
    return [_by_size(runs, ["pde", "n"], ["peak_gb"])]


def _by_size(runs: pd.DataFrame, keys: list[str], extra: list[str] | None = None) -> pd.DataFrame:
    """Geometric means over seeds, and each run's status."""
    columns = dict.fromkeys(["pinn_loss", *(extra or ()), "width"], _geometric_mean)
    return runs.groupby(keys).agg(columns | {"coverage": "mean", "status": _statuses}).reset_index()


Report = Callable[[pd.DataFrame, Path], list[pd.DataFrame]]
PARTS: dict[str, tuple[list[Case], Report]] = {
    "rates": (
        [
            Case(f"holder_{d}d", n, seed, beta)
            for seed in SEEDS
            for d, beta in SMOOTHNESS
            for n in SIZES
        ],
        rates,
    ),
    "boundary": (
        [Case("holder_2d", 1024, 0, 4.0, size) for size in (4, 16, 64, 256, 1024)],
        boundary,
    ),
    "dimensions": ([Case("elliptic_5d", n) for n in (500, 2000, 8000)], dimensions),
    "memory": ([Case("elliptic", 100_000, apart=True)], memory),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; or all")
    parser.add_argument("--out", type=Path, default=Path("outputs/bench/paper2"))
    parser.add_argument("--figures", type=Path, help="where figures go, if not in --out")
    parser.add_argument("--limit", type=int, help="stop after this many new runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part '{min(unknown)}'. Choose from {', '.join(PARTS)}.")
    out, figures, made = options.out, options.figures or options.out, 0
    for folder in (out, figures):
        folder.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        cases, report = PARTS[part]
        for case in cases:
            if not case.is_finished(out) and made != options.limit:
                case.run(out)
                made, row = made + 1, case.row(out)
                print(f"{case.name}: {row['status']}, PINN loss {row['pinn_loss']:.3g}", flush=True)
        if left := sum(not case.is_finished(out) for case in cases):
            print(f"{part}: {left} of {len(cases)} runs are left")
            continue
        runs = pd.DataFrame([case.row(out) for case in cases])
        runs.to_csv(out / f"{part}.csv", index=False)
        for table in report(runs, figures):
            print(f"\n{part}\n{table.to_string(index=False, float_format='{:.3g}'.format)}")


if __name__ == "__main__":
    main()
