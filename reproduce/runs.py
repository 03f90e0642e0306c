"""The finished runs as two tables, one for each paper, with a row a run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml

from bpinn_cli.analysis.distances import Law, distances, total_variation
from bpinn_cli.papers.paper1.losses import limit_law
from bpinn_cli.results.result import Result
from bpinn_cli.results.sweep import Record
from bpinn_cli.settings import WeightPrior

CALIBRATED = "calibrated"
DEFAULT = "sparse"
USUAL_U = WeightPrior().u


def published() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("published.csv"), comment="#")


def limit_laws(result: Result, n: int) -> tuple[Law, Law]:
    """Theorem 3.1's limit with Sigma* as a mean over the domain, and as paper 1's integral.

    The loss (4.3) takes means, so the first is the law that its posterior approaches.
    """
    problem, truth = result.problem_file.problem, result.problem_file.truth
    # The conditions hold no parameter, so they add nothing to Sigma*.
    problem = replace(problem, relations=tuple(r for r in problem.relations if not r.is_condition))
    consistent = limit_law(problem, truth, [n for _ in problem.relations])
    papers = limit_law(problem, truth, [n * r.region.measure for r in problem.relations])
    assert consistent and papers, "the problem needs a truth"
    return consistent, papers


def _shared(record: Record) -> tuple[Result, dict[str, Any]]:
    result = Result.load(record.folder.path)
    stats = result.inference_data["sample_stats"].to_dataset()
    assert record.row
    row = {"n": int(record.row["n"]), "status": record.status, **result.summary["metrics"]}
    if "active_weights" in stats:
        row["weights"] = float(stats["active_weights"].mean())
    return result, row


def _unmixed(rows: list[dict[str, Any]], setting: list[str]) -> pd.DataFrame:
    """Where a setting has runs that are ok, only those, so that no mean is over both kinds.

    The runs that stay share out the count of those that are `left_out`.
    """
    runs = pd.DataFrame(rows).assign(ok=lambda own: own["status"] == "ok")
    replicates = runs.groupby(setting)["ok"]
    good, count = replicates.transform("sum"), replicates.transform("size")
    runs["left_out"] = ((count - good) / good.clip(lower=1)).where(good > 0, 0.0)
    return runs[runs["ok"] | (good == 0)]


def paper_1(records: list[Record]) -> pd.DataFrame:
    """Distances are to each run's own reference, and those named paper_ to the paper's law."""
    rows = []
    for record in records:
        result, row = _shared(record)
        assert record.row
        ((name, theta),) = result.summary["parameters"].items()
        draws = result.inference_data["posterior"].to_dataset()[name].to_numpy().reshape(-1, 1)
        consistent, papers = limit_laws(result, row["n"])
        assert consistent.gaussian
        row |= {f"paper_{k}": v for k, v in distances(torch.tensor(draws), papers).items()}
        row |= {f"gap_{k}": v for k, v in total_variation(consistent.gaussian, papers).items()}
        rows.append({
            **row,
            "method": _method(result.summary),
            "noise": float(record.row["noise"]),
            "pde": record.row["physics.enabled"] == "True",
            "u": float(record.row["prior.u"]),
            "truth": theta["truth"],
            "bias": theta["mean"] - theta["truth"],
            "bias_squared": (theta["mean"] - theta["truth"]) ** 2,
            "sd": theta["sd"],
            "limit_sd": float(consistent.covariance.sqrt()),
            "paper_limit_sd": float(papers.covariance.sqrt()),
            "draws": draws[:, 0],
        })  # fmt: skip
    return _unmixed(rows, ["method", "noise", "n", "pde", "u"])


def _method(summary: dict[str, Any]) -> str:
    if summary["model"] == CALIBRATED:
        return CALIBRATED
    if summary["sampler"] == "sa_sgld":
        return f"SA-SGLD, {summary['iterations']:,} iterations"
    return str(summary["sampler"])


def paper_2(records: list[Record]) -> pd.DataFrame:
    rows = []
    for record in records:
        result, row = _shared(record)
        text = (record.folder / "problem.yaml").read_text(encoding="utf-8")
        dimension = len(result.problem_file.problem.domain.coordinates)
        rows.append(row | {"d": dimension, "beta": yaml.safe_load(text)["constants"]["beta"]})
    return _unmixed(rows, ["d", "beta", "n"])


def contraction_exponent(dimension: int, beta: float) -> float:
    """Of paper 2's Theorem 3.1: the PINN loss is at most of order n to this power, times log n."""
    return -2 * (beta - 2) / (dimension + 2 * (beta - 2))
