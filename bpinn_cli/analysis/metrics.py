"""Errors against the truth."""

from statistics import fmean

import torch
from torch import Tensor

from bpinn_cli.analysis.distances import Law, distances
from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import true_values
from bpinn_cli.solvers.base import probe_points


def parameter_metrics(
    draws: dict[str, Tensor], truth: Truth, reference: Law | None
) -> dict[str, float]:
    """For the draws of the problem's own parameters, by name."""
    squares = {
        name: float((values - truth.parameters[name]).square().mean())
        for name, values in draws.items()
        if name in truth.parameters
    }
    metrics = {"rmse": sum(squares.values()) ** 0.5} if len(squares) == len(draws) else {}
    if len(draws) > 1:
        metrics |= {f"rmse_{name}": square**0.5 for name, square in squares.items()}
    if reference is not None:
        metrics |= distances(torch.stack([part.flatten() for part in draws.values()], 1), reference)
    return metrics


def probe_metrics(problem: Problem, truth: Truth, probes: dict[str, Tensor]) -> dict[str, float]:
    """The same for a problem without parameters, as averages over the fields' probes.

    The reference is N(truth, the posterior's own variance), so W2 and TVD measure bias.
    """
    points, rows = probe_points(problem.domain), []
    for field in truth.fields:
        true = true_values(Jet(field).symbol, points, problem, truth)
        for draws, value in zip(probes[field].flatten(0, 1).T, true, strict=True):
            variance = draws.var().clamp(min=1e-300)
            reference = Law.normal("truth", value[None], variance[None, None])
            error = {"rmse": float((draws - value).square().mean())}
            rows.append(error | distances(draws[:, None], reference))
    metrics = {name: fmean(row[name] for row in rows) for name in rows[0]} if rows else {}
    return metrics | ({"rmse": metrics["rmse"] ** 0.5} if rows else {})


def field_metrics(predictor: Predictor, truth: Truth) -> dict[str, float]:
    """The L2 error of the posterior mean, and the share of the domain that 95% bands cover."""
    problem = predictor.problem
    points = problem.domain.interior.sobol(2048, seed=1)
    bands = predictor.bands(points) if truth.fields else {}
    errors, covered = {}, {}
    for field in truth.fields:
        true = true_values(Jet(field).symbol, points, problem, truth)
        errors[field] = float((bands[f"{field}_mean"] - true).square().mean().sqrt())
        inside = (bands[f"{field}_q025"] <= true) & (true <= bands[f"{field}_q975"])
        covered[field] = float(inside.double().mean())
    if not errors:
        return {}
    metrics = {
        "l2_error": sum(error**2 for error in errors.values()) ** 0.5,
        "coverage": fmean(covered.values()),
    }
    for field in errors if len(errors) > 1 else ():
        metrics |= {f"l2_error_{field}": errors[field], f"coverage_{field}": covered[field]}
    return metrics
