"""Everything that is reported about a finished run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bpinn_cli.analysis.diagnostics import Convergence, convergence_doubts, diagnose, verdict
from bpinn_cli.analysis.distances import Law
from bpinn_cli.analysis.metrics import field_metrics, parameter_metrics, probe_metrics
from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.analysis.prediction import STATISTICS, Predictor, summarise
from bpinn_cli.analysis.predictive import Pointwise, pointwise
from bpinn_cli.analysis.priors import marginal_widths
from bpinn_cli.analysis.residuals import standardised_residuals
from bpinn_cli.noise.patterns import misfit_doubts, unexplained_doubts
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.samplers.base import Outcome
from bpinn_cli.settings import Settings

IDENTIFIED_BELOW = 0.5
"""A parameter is identified when its sd is under this share of its prior's, on the normal scale."""


@dataclass(frozen=True)
class Assessment:
    """`summary` begins summary.json. `values` has the (chains, draws) of every number."""

    summary: dict[str, Any]
    values: dict[str, Tensor]
    residuals: dict[str, Tensor]
    predictor: Predictor
    pointwise: Pointwise | None = None


@dataclass(frozen=True)
class Yardsticks:
    """What a model is measured by: a law for its parameters near a point, and its own losses."""

    reference: Callable[[Tensor], Law | None]
    losses: Callable[[Predictor], dict[str, float]]


def assess(
    problem: Problem, truth: Truth, settings: Settings, yardsticks: Yardsticks, outcome: Outcome
) -> Assessment:
    draws, unknowns = outcome.draws, problem.unknowns
    values = problem.values(draws.standard)
    diagnostics = diagnose(draws, list(unknowns))
    widths = draws.standard.std((0, 1)) if unknowns else torch.zeros(0)
    if outcome.local_sd is not None:
        widths = torch.maximum(widths, outcome.local_sd)
    pooled = marginal_widths(problem, values)
    parameters: dict[str, dict[str, Any]] = {
        name: dict(zip(STATISTICS, summarise(values[name].flatten()).tolist(), strict=True))
        | {"ess": diagnostics[name].ess, "rhat": diagnostics[name].rhat}
        | {"identified": bool(pooled.get(name, width) < IDENTIFIED_BELOW)}
        | ({"truth": truth.parameters[name]} if name in truth.parameters else {})
        for name, width in zip(unknowns, widths, strict=True)
    }
    # Values that need the fields come from the solver, and the rest from the parameters.
    derived_values = draws.derived or {
        name: evaluate(value, values, draws.standard[..., 0])
        for name, value in problem.derived.items()
    }
    derived: dict[str, dict[str, Any]] = {}
    for name, chains in derived_values.items():
        mixed = Convergence.of(chains) if draws.ess is None else Convergence(None, draws.ess)
        statistics = dict(zip(STATISTICS, summarise(chains.flatten()).tolist(), strict=True))
        derived[name] = statistics | vars(mixed)
    predictor = Predictor(problem, outcome.fields, outcome.standard, errors=outcome.errors)
    residuals = standardised_residuals(predictor, {n: p["mean"] for n, p in parameters.items()})
    doubts = convergence_doubts(diagnostics, len(draws.standard)) + outcome.doubts
    inferred = outcome.details.get("errors", {})
    if settings.model == "calibrated":
        doubts += misfit_doubts(problem, {n: r for n, r in residuals.items() if n not in inferred})
        levels = {
            o.name: o.stated_sigma or parameters.get(o.sigma_name, {}).get("mean")
            for o in problem.observations
        }
        doubts += unexplained_doubts(
            problem, {n: residuals[n] * level for n, level in levels.items() if level}
        )
    status, reasons = verdict(doubts)

    metrics: dict[str, float] = {}
    omitted: list[str] = []
    reference_name = each_row = None
    with dispensable("the pointwise likelihood and predictions", omitted):
        each_row = pointwise(predictor)
    if problem.parameters:
        own = {name: values[name] for name in problem.parameters}
        metrics = parameter_metrics(own, truth, None)
        with dispensable("the distances to the reference", omitted):
            reference = yardsticks.reference(draws.standard.mean((0, 1))[: len(own)])
            metrics = parameter_metrics(own, truth, reference)
            reference_name = reference.name if reference else None
    else:
        with dispensable("the metrics at the probes", omitted):
            metrics = probe_metrics(problem, truth, draws.probes)
            reference_name = "truth" if metrics else None
    with dispensable("the fields' metrics", omitted):
        metrics |= field_metrics(predictor, truth)
    with dispensable("the losses", omitted):
        metrics |= yardsticks.losses(predictor)
    metrics["chi2"] = float(torch.cat(list(residuals.values())).square().mean())

    summary = {
        "model": settings.model,
        "solver": "network",
        "status": status,
        "reasons": reasons,
        "parameters": parameters,
        "derived": derived,
        "metrics": metrics,
        "reference": reference_name,
        "omitted": omitted,
        "sampler": settings.sampler.name,
        "diagnostics": {name: vars(result) for name, result in diagnostics.items()},
        "data": {
            o.name: {"rows": len(o.data.values), "missing": o.data.missing}
            | ({"sigma": o.sigma} if isinstance(o.sigma, float) else {})
            for o in problem.observations
        },
    }
    errors = {name: {"sentence": "errors were taken to be independent"} for name in residuals}
    summary = summary | outcome.details | {"errors": errors | inferred}
    return Assessment(summary, values | derived_values, residuals, predictor, each_row)
