"""Two independent runs that agree, pooled into the marginals that the rule needs."""

from dataclasses import dataclass

import numpy as np

from trials.arrays import Array
from trials.integrate import Integrated
from trials.problem import Problem, band_name
from trials.reference.accuracy import NoReference, accurate
from trials.reference.importance import ENOUGH, Sample, importance_sample
from trials.reference.laplace import laplace
from trials.reference.mixture import Mixture
from trials.reference.target import Target
from trials.reference.tempering import temper
from trials.rule import LEVELS, SLACK, Marginal, quantile_score

EFFORTS = (1, 3, 9)
"""Multiples of the particles and draws, tried in turn until two runs agree."""
COMPONENTS = 12
"""Of the mixture that is fitted to the particles: more than the modes that hold 1% or more."""
PARTICLES, MORE_PARTICLES, FEW_ROWS = 500, 2000, 100
"""Few rows leave small modes, which resampling can lose. They also make closed forms cheap."""
AGREEMENT = 3.8
"""In standard errors, for each of some dozens of comparisons. A false alarm only costs time."""
NEGLIGIBLE = 1e-9
"""Draws of less weight are not kept. All of them together hold under 1e-3 of the posterior."""


@dataclass(frozen=True)
class Reference:
    """The stated unknowns by name, and each field at each probe by `band_name`."""

    parameters: dict[str, Marginal]
    bands: dict[str, Marginal]


def find_reference(problem: Problem, rng: np.random.Generator) -> Reference:
    """Raises `NoReference` if no effort gives two runs that agree."""
    with np.errstate(all="ignore"):  # The prior's far draws overflow, and get no weight.
        problem = accurate(problem, {})
        for effort in EFFORTS:
            while True:
                first, second = (_run(Target(problem), effort, own) for own in rng.spawn(2))
                if doubt := _disagreement(first, second):
                    break
                pooled = first.joined(second)
                finer = accurate(problem, _extremes(problem, pooled))
                if finer is problem:
                    return _marginals(problem, pooled)
                problem = finer
    raise NoReference(doubt)


def _run(target: Target, effort: int, rng: np.random.Generator) -> Sample:
    """Two runs of tempering can miss the same narrow mode and still agree.

    So draws are also proposed around the truth and its twins. That leaves their target unchanged.
    """
    problem = target.problem
    is_cheap = problem.rows <= FEW_ROWS and not isinstance(problem.solve, Integrated)
    particles = temper(target, (MORE_PARTICLES if is_cheap else PARTICLES) * effort, rng)
    found = Mixture.around(particles, round(COMPONENTS * np.sqrt(effort)), rng)
    known = [target.position({**problem.truth, **twin}) for twin in [{}, *problem.twins]]
    starts = np.vstack([known, found.centres] if is_cheap else known)
    proposal = Mixture.blend((0.7, found), (0.3, laplace(target, starts, rng)))
    return importance_sample(target, proposal, effort, rng)


def _disagreement(first: Sample, second: Sample) -> str | None:
    if not min(first.ess, second.ess) >= ENOUGH:
        return f"effective sizes of only {first.ess:.0f} and {second.ess:.0f}"
    variance = 1 / first.ess + 1 / second.ess
    if abs(first.log_evidence - second.log_evidence) > AGREEMENT * np.sqrt(variance):
        return "two runs disagree on the evidence"
    for name, draws in first.draws.items():
        quantiles = np.quantile(draws, LEVELS, weights=first.weights, method="inverted_cdf")
        other = Marginal(second.draws[name], second.weights)
        if quantile_score(other, dict(zip(LEVELS, quantiles, strict=True)), first.ess) > AGREEMENT:
            return f"two runs disagree on {name}"
    return None


def _extremes(problem: Problem, sample: Sample) -> dict[str, Array]:
    """The draws at which each unknown reaches its 0.5% and 99.5% points."""
    chosen: list[int] = []
    for name in problem.priors:
        order = np.argsort(sample.draws[name])
        chosen.extend(order[np.searchsorted(np.cumsum(sample.weights[order]), [0.005, 0.995])])
    return {name: sample.draws[name][np.unique(chosen)] for name in problem.priors}


def _marginals(problem: Problem, sample: Sample) -> Reference:
    kept = sample.weights > NEGLIGIBLE
    weights = sample.weights[kept] / sample.weights[kept].sum()
    draws = {name: values[kept] for name, values in sample.draws.items()}
    missing = problem.priors.keys() - problem.sections["parameters"].keys()
    parameters = {name: Marginal(draws[name], weights) for name in draws if name not in missing}
    values = problem.values({name: draws[name] for name in problem.priors})
    reported = problem.reported(values) if problem.reported else {}
    parameters |= {name: Marginal(own[:, 0], weights) for name, own in reported.items()}
    fields = problem.solve(values, **problem.probes)
    truths = [problem.solve(problem.values({}), **at) for at in (problem.points, problem.probes)]
    bands = {}
    for name in problem.sections["fields"]:
        slack = SLACK * float(np.ptp(np.hstack([truth[name] for truth in truths])))
        if not np.isfinite(fields[name]).all():
            raise NoReference(f"{name} is not finite at every probe")
        for probe, column in enumerate(fields[name].T):
            bands[band_name(name, probe)] = Marginal(column, weights, slack)
    return Reference(parameters, bands)
