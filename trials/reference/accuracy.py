"""The error of an integrated forward map against scipy's, in units that matter to the posterior."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trials.arrays import Array
from trials.integrate import Integrated
from trials.problem import Problem

MOST_ERROR = 0.03
"""The norm of the error in the standardised residuals. To first order, no unknown's posterior
moves by more sds than this, and the rule's limit is about ten times as much."""
MOST_FIELD_ERROR = 3e-5
"""At the probes, as a share of the field's range: under a third of the rule's slack."""
MOST_REFINEMENTS = 8


class NoReference(Exception):
    """The reason why a problem's posterior is not known well enough to judge by."""


def accurate(problem: Problem, unknowns: Mapping[str, Array]) -> Problem:
    """The problem with enough steps for each of these draws: itself, if it has enough already."""
    solver = problem.solve
    if not isinstance(solver, Integrated):
        return problem
    values, rows = problem.values(unknowns), problem.rows
    t = np.concatenate([problem.points["t"], problem.probes["t"]])
    count = len(next(iter(values.values())))
    each = [solver.exact({name: v[[i]] for name, v in values.items()})(t) for i in range(count)]
    exact = {name: np.vstack([fields[name] for fields in each]) for name in each[0]}
    for _ in range(MOST_REFINEMENTS):
        found = solver(values, t)
        errors = [
            column.residuals(found[column.name][:, :rows])
            - column.residuals(exact[column.name][:, :rows])
            for column in problem.columns
        ]
        fits_data = np.all(np.linalg.norm(np.hstack(errors), axis=1) < MOST_ERROR)
        if fits_data and all(
            np.abs(found[name] - field)[:, rows:].max() < MOST_FIELD_ERROR * np.ptp(field)
            for name, field in exact.items()
        ):
            return problem if solver is problem.solve else replace(problem, solve=solver)
        solver = solver.refined()
    raise NoReference("the integrator does not reach scipy's solution")
