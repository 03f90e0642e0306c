"""Our figures beside the published ones. With replicates, a cell is a mean over seeds."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from bpinn_cli.results.rates import Curve
from bpinn_cli.results.tables import Table
from reproduce.runs import CALIBRATED, DEFAULT, contraction_exponent, published

AGREEMENT = 1.3
"""Two rMSEs agree when neither is more than this many times the other."""
UNCONVERGED = "†"
RATES = (
    # quantity, its column, the theorem's exponent as the truth's smoothness grows without bound
    ("u: L2 error", "l2_error", "-1/2 (Theorem 2.2)", "-1/2 (Theorem 2.3)"),
    ("θ: squared error of the mean", "bias_squared", "-1 (Theorem 3.1)", "-1 (parametric)"),
    ("θ: squared W2 to the limit", "w2_squared", "-1 (Theorem 3.1)", None),
    ("θ: rMSE", "rmse", "-1/2 (the limit's sd)", "-1/2 (parametric)"),
)


def methods(runs: pd.DataFrame) -> list[str]:
    return sorted(set(runs["method"]), key=lambda method: (method == CALIBRATED, method != DEFAULT))


def status(runs: pd.DataFrame) -> str:
    counts = Counter(runs["status"])
    left_out = round(runs["left_out"].sum())
    if len(counts) == 1 and not left_out:
        return str(*counts)
    used = ", ".join(f"{count} {name}" for name, count in counts.items())
    return f"{used}; {left_out} not ok left out" if left_out else used


def _marked(runs: pd.DataFrame, column: str) -> str:
    return f"{runs[column].mean():.3g}{'' if runs['ok'].all() else UNCONVERGED}"


def _settings(runs: pd.DataFrame, pde: bool) -> Iterator[tuple[dict[str, Any], Any, pd.DataFrame]]:
    """Each published setting's first cells, its published row, and our runs of it."""
    for row in published().query("pde == @pde").itertuples():
        ours = runs[(runs["noise"] == row.noise) & (runs["n"] == row.n) & (runs["pde"] == pde)]
        yield {"noise": f"{row.noise:.0%}", "n": row.n}, row, ours


def _with(pde: bool) -> str:
    return "with the PDE" if pde else "without the PDE"


def table_1(runs: pd.DataFrame, pde: bool, metric: str) -> Table:
    """For "rmse", or for "w2_squared" to the paper's limit law."""
    is_rmse, rows = metric == "rmse", []
    shown = [m for m in methods(runs[runs["pde"] == pde]) if is_rmse or m != CALIBRATED]
    for cells, paper, ours in _settings(runs, pde):
        cells["published"] = getattr(paper, metric)
        for method in shown:
            own = ours[ours["method"] == method]
            cells[method] = own[metric if is_rmse else f"paper_{metric}"].mean()
            if is_rmse and method == DEFAULT:
                cells["ratio"] = round(cells[method] / paper.rmse, 2)
            cells[f"{method.partition(',')[0]} status"] = status(own)
        rows.append(cells)
    name = f"table_1_{metric}_{'pde' if pde else 'no_pde'}"
    if not is_rmse:
        note = "To the paper's limit law. The paper's column headed W2 is this square."
        return Table(name, f"Table 1: squared W2 {_with(pde)}", rows, note)
    close = sum(row.get("ratio", math.inf) <= AGREEMENT for row in rows)
    note = (
        f"The ratio is the default sampler's ({DEFAULT}) to the published value. "
        f"It is at most {AGREEMENT} in {close} of the {len(rows)} settings."
    )
    return Table(name, f"Table 1: rMSE {_with(pde)}", rows, note)


def table_2(runs: pd.DataFrame, method: str) -> Table:
    rows = []
    for cells, paper, ours in _settings(runs[runs["method"] == method], True):
        if len(ours):
            cells["published W2²"] = paper.w2_squared
            cells["published bounds"] = f"{paper.tvd_lower:.3f} to {paper.tvd_upper:.3f}"
            for law, prefix in (("paper's law", "paper_"), ("consistent law", "")):
                lower, upper = (ours[f"{prefix}tvd_{end}"].mean() for end in ("lower", "upper"))
                cells[f"{law}: W2²"] = ours[f"{prefix}w2_squared"].mean()
                cells[f"{law}: TVD"] = round(ours[f"{prefix}tvd"].mean(), 3)
                cells[f"{law}: bounds"] = f"{lower:.3f} to {upper:.3f}"
            rows.append(cells | {"status": status(ours)})
    gap = runs[runs["n"] == runs["n"].max()].iloc[0]
    note = (
        "The paper's limit law takes Σ* as an integral, but its loss takes a mean, so the "
        f"consistent law is {gap['limit_sd'] / gap['paper_limit_sd']:.2f} times as wide. Draws "
        f"that followed the consistent law exactly would still be at TVD {gap['gap_tvd']:.3f} "
        f"from the paper's, with bounds {gap['gap_tvd_lower']:.3f} to {gap['gap_tvd_upper']:.3f}."
    )
    name = f"table_2_{'sparse' if method == DEFAULT else 'sa_sgld'}"
    return Table(name, f"Table 2: W2 and total variation ({method})", rows, note)


def calibrated(runs: pd.DataFrame) -> Table:
    columns = {"bias": "bias", "sd": "sd", "W2²": "w2_squared", "TVD": "tvd"}
    rows = [
        cells | {name: ours[c].mean() for name, c in columns.items()} | {"status": status(ours)}
        for cells, _, ours in _settings(runs[runs["method"] == CALIBRATED], True)
        if len(ours)
    ]
    note = "W2 and TVD are to the exact posterior of the closed-form solution, on the same data."
    return Table("calibrated", "The calibrated model", rows, note)


def disagreements(runs: pd.DataFrame) -> Table:
    rows = []
    for pde in (True, False):
        for cells, paper, ours in _settings(runs, pde):
            for method in methods(ours):
                own = ours[ours["method"] == method]
                ratio = own["rmse"].mean() / paper.rmse
                if method != CALIBRATED and not 1 / AGREEMENT <= ratio <= AGREEMENT:
                    excess = paper.rmse**2 - own["limit_sd"].mean() ** 2
                    rows.append({
                        **cells,
                        "PDE": pde,
                        "sampler": method.partition(",")[0],
                        "ratio": round(ratio, 2),
                        "our bias": own["bias"].mean(),
                        "our sd": own["sd"].mean(),
                        "limit's sd": own["limit_sd"].mean(),
                        "published |bias|": math.sqrt(max(excess, 0)),
                        "weights on": round(own["weights"].mean()),
                        "status": status(own),
                    })  # fmt: skip
    note = (
        f"Every rMSE that is not within a factor {AGREEMENT} of the published one. rMSE² is bias² "
        "plus sd². The paper gives no bias, so its size is inferred by taking the limit's sd "
        "for theirs."
    )
    return Table("disagreements", "Disagreements with the paper", rows, note)


def sparsity(runs: pd.DataFrame) -> Table:
    """The settings that were run at more than one u."""
    rows = []
    for pde in (True, False):
        for cells, paper, ours in _settings(runs[runs["method"] == DEFAULT], pde):
            if ours["u"].nunique() > 1:
                cells |= {"PDE": pde, "published": paper.rmse}
                for u, own in ours.groupby("u"):
                    cells[f"u = {u:g}"] = f"{_marked(own, 'rmse')} ({own['weights'].mean():.0f})"
                rows.append(cells | {"status": status(ours)})
    note = (
        "The paper never states u, and a weight costs (u + 1) log q nats. Each cell is the rMSE "
        f"of θ, and in brackets the weights that are on. {UNCONVERGED} marks runs that are not ok."
    )
    return Table("sparsity", "The prior's u", rows, note)


def _slope(runs: pd.DataFrame, column: str) -> dict[str, Any]:
    slope, error = Curve.of(list(runs["n"]), list(runs[column])).slope()
    ok = runs[runs["ok"]]
    of_ok = Curve.of(list(ok["n"]), list(ok[column])).slope()[0]
    cells = {"slope": slope, "standard error": error, "slope of the ok runs": of_ok}
    return {name: round(value, 2) for name, value in cells.items()}


def rates(runs: pd.DataFrame) -> Table:
    rows = [
        {"quantity": quantity, "method": method.partition(",")[0], "noise": f"{noise:.0%}"}
        | _slope(own, column)
        | {"theory": theory, "status": status(own)}
        for quantity, column, for_paper, for_calibrated in RATES
        for method in methods(runs)
        if (theory := for_calibrated if method == CALIBRATED else for_paper)
        for noise, own in runs[runs["pde"] & (runs["method"] == method)].groupby("noise")
        if own["n"].nunique() > 2
    ]
    note = (
        "Slopes of log error against log n, with the PDE. For a truth of smoothness β in m = 2 "
        "coordinates, Theorem 2.2 bounds u's error by n^(-β/(m+2β)), and Theorem 3.1 bounds θ's "
        "squared errors by n^(-2(β-2)/(m+2β)). This truth is analytic, so the exponents shown "
        "are their limits in β. All ignore logarithms."
    )
    return Table("rates", "Measured rates", rows, note)


def contraction(runs: pd.DataFrame) -> Table:
    rows = [
        {"d": own["d"].iloc[0], "β": float(own["beta"].iloc[0])}
        | {f"loss at n = {n}": _marked(at, "pinn_loss") for n, at in own.groupby("n")}
        | _slope(own, "pinn_loss")
        | {"theory": round(contraction_exponent(own["d"].iloc[0], own["beta"].iloc[0]), 2)}
        | {"status": status(own)}
        for _, own in runs.groupby(["d", "beta"])
    ]
    note = "Paper 2's Theorem 3.1 bounds the loss by n^(-2(β-2)/(d+2(β-2))), times log n."
    note += f" {UNCONVERGED} marks a loss from runs that are not ok."
    return Table("contraction", "Paper 2: contraction of the PINN loss", rows, note)
