"""Boundary value problems."""

import numpy as np
from numpy import ndarray

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.numerics.roots import newton
from bpinn_cli.solvers.exact.followers import follow
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.solution import Solution, Steps
from bpinn_cli.solvers.exact.system import Discretised
from bpinn_cli.solvers.exact.typical import Typical


def solve_steady(
    system: Discretised, typical: Typical, batch: Batch, breaks: ndarray, tangent: bool
) -> Solution:
    """Newton's method, from a gentle slope at the level of the data."""
    layout, ones = system.layout, np.ones(batch.groups)
    given = system.given(batch.leaders, {}, breaks[:, :1])

    def residual(x: ndarray) -> ndarray:
        return system.residual(system.read([x], given), x.shape)

    def factor(x: ndarray) -> Solve:
        return system.factor(system.read([x], given), ones)

    # The slope keeps a term such as u*u_x, or u^2 at zero, from making the Jacobian singular.
    guess = (
        np.concatenate(
            [
                typical.level(name) + typical.variation(name) * (1 + layout.ramp(name)) / 10
                for name in layout.states
            ]
        )[:, None, None, None]
        * ones
    )
    sizes = np.repeat(
        [abs(typical.level(f)) + typical.variation(f) for f in layout.states], layout.sizes
    )
    if system.is_linear:
        solve = factor(guess)
        x = guess - solve(residual(guess))
        # Once more, in case the guess was far too large for the answer's digits.
        x -= solve(residual(x))
    else:
        x = newton(residual, factor, guess, 1e-2 * sizes[:, None, None, None])
    if batch.columns > 1:
        solve, given = solve if system.is_linear else factor(x), system.given(batch, {}, breaks)
        weights = None if tangent else ones / sizes[:, None]
        x = follow(lambda x: solve(residual(x)), x, batch.columns, weights)
    times = np.zeros((batch.groups, 1))
    steps = Steps(
        np.arange(batch.groups), times, times + 1, np.ascontiguousarray(x.transpose(3, 1, 0, 2))
    )
    return Solution(layout, batch, breaks, steps)
