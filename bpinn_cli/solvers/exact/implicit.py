"""A step of any system F(t, u, u_t, ...) = 0, by Newton's method at Radau's points.

Its error is estimated from the defect of the step's polynomial, passed through the step's own
Jacobian so that stiff components do not inflate it.
"""

import numpy as np
from numpy import ndarray

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.solvers.exact.followers import follow
from bpinn_cli.solvers.exact.givens import Batch, Values
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.stepping import Allowance, Front, Pace, Trial
from bpinn_cli.solvers.exact.system import Discretised

NEWTON_STEPS = 7
NEWTON_SHARE = 0.05
"""Of the tolerance, what Newton's method may leave."""
QUORUM = 0.9
"""Once this share of the groups has converged, the rest take a shorter step instead."""


class Implicit:
    """For one march. Its memory is the slope of level 0, from which the next step is guessed."""

    def __init__(self, system: Discretised, allowance: Allowance) -> None:
        self.system, self.layout, self.allowance = system, system.layout, allowance
        self.method = radau(len(system.integral))
        self.shares, self.order = (
            np.append(self.method.nodes, self.method.checks),
            self.method.stages + 1,
        )
        self.orders = self.layout.time_orders.repeat(self.layout.sizes)
        self.field_of = np.arange(len(self.layout.sizes)).repeat(self.layout.sizes)
        self._factored: tuple[ndarray, Solve] | None = None

    def __call__(
        self, front: Front, batch: Batch, times: ndarray, widths: ndarray, pace: Pace
    ) -> Trial:
        system, stages, time, h = (
            self.system,
            self.method.stages,
            self.layout.structure.time,
            widths[0],
        )
        assert time
        leaders, breaks = batch.leaders, front.breaks[:, :1]
        given = system.given(leaders, {time: times[:, :stages, :1]}, breaks)
        kept = self._factored if system.is_constant else None
        is_same = (
            kept is not None and len(kept[0]) == len(h) and np.abs(h / kept[0] - 1).max() < 1e-10
        )
        levels, solve, is_solved, weights, sizes = self._newton(
            front, given, h, pace.tolerance, kept[1] if kept and is_same else None
        )
        self._factored = (h, solve)
        checks = system.given(leaders, {time: times[:, stages:, :1]}, breaks)
        error = self._error(levels, checks, solve, front, h, weights)

        def finish() -> tuple[ndarray, list[ndarray], ndarray]:
            every = levels
            if batch.columns > 1:
                exact = solve if system.is_linear else system.factor(system.read(levels, given), h)
                own = system.given(batch, {time: times[:, :stages]}, front.breaks)
                weight = None if pace.tangent else self._weight_of_top(weights, h)
                every = self._follow(levels[0], front.state, own, exact, widths, weight)
            trend = (every[0][:, -1, 0] - every[0][:, -2, 0]) / (h * (1 - self.method.nodes[-2]))
            return self.nodes(every, front.state), [level[:, -1] for level in every], trend

        return Trial(np.where(is_solved, error, np.nan), sizes, finish)

    def _integrate(self, matrix: ndarray, level: ndarray, h: ndarray) -> ndarray:
        changes = matrix @ level.reshape(*level.shape[:2], -1)
        changes = changes.reshape(len(level), -1, *level.shape[2:])
        changes *= h
        return changes

    def levels(self, top: ndarray, state: ndarray, h: ndarray) -> list[ndarray]:
        levels = [top]
        for start in state[1:]:
            levels.append(self._integrate(self.method.integral, levels[-1], h))
            levels[-1] += start[:, None]
        return levels

    def _weights(
        self, levels: list[ndarray], front: Front, h: ndarray, tolerance: float
    ) -> tuple[ndarray, ndarray]:
        """One over the error allowed in each watched level of each field, and their sizes."""
        allowance = self.allowance
        sizes = np.array(
            [allowance.largest(np.abs(levels[i][:, :, 0]).max(1)) for i in allowance.watched]
        )
        weights = allowance.weights(sizes, front, tolerance)
        # On a mesh, rounding rings at frequencies that no step could follow. It is tiny in the
        # field
        # and not in its rates, so those are held only to what they do to the field within a step.
        for index in reversed(range(len(weights) - 1)) if self.layout.has_space else ():
            weights[index] = np.where(
                allowance.mask[index + 1] > 0,
                np.minimum(weights[index], h * weights[index + 1]),
                weights[index],
            )
        return weights, sizes

    def _weight_of_top(self, weights: ndarray, h: ndarray) -> ndarray:
        """(n, G): what a change in level 0 does to the others."""
        combined = (weights * h ** np.array(self.allowance.watched)[:, None, None]).max(0)
        return combined[self.field_of] if self.layout.has_space else combined

    def _error(
        self,
        levels: list[ndarray],
        given: list[Values],
        solve: Solve,
        front: Front,
        h: ndarray,
        weights: ndarray,
    ) -> ndarray:
        """Each leader's error over what is allowed."""
        method, system, state = self.method, self.system, front.state[:, :, None, :1]
        checked = [self._integrate(method.at_checks, levels[0], np.ones(1))]
        for level, start in zip(levels, state[1:], strict=False):
            checked.append(start + self._integrate(method.integral_to_checks, level, h))
        defect = system.residual(system.read(checked, given), checked[0].shape)
        # A boundary value may jump at a switch, which no length of step would cure.
        defect[system.interior :] *= ~front.is_fresh
        defect = defect[:, None, :, 0] * method.error_of_defect[:, None]
        change, errors = solve(defect.repeat(method.stages, 1)), []
        for index in range(self.layout.depth + 1):
            if index:
                change = self._integrate(method.integral, change, h)
            if index in self.allowance.watched:
                error = np.abs(change).max((1, 2))
                if index > 1:
                    slip = (
                        checked[index - 1][:, 0, 0]
                        - method.at_checks[0] @ levels[index - 1][:, :, 0]
                    )
                    error += method.error_of_defect[0] * h * np.abs(slip)
                if self.layout.has_space:
                    squares = np.add.reduceat(error**2, self.layout.firsts)
                    error = np.sqrt(squares / np.array(self.layout.sizes)[:, None])
                errors.append(error)
        return (np.array(errors) * weights).max((0, 1))

    def _newton(
        self, front: Front, given: list[Values], h: ndarray, tolerance: float, solve: Solve | None
    ) -> tuple[list[ndarray], Solve, ndarray, ndarray, ndarray]:
        """The leaders' levels, the last factorisation, which converged, and `_weights`."""
        system, state = self.system, front.state[:, :, :1]
        top = state[0][:, None] + front.memory[:, None, None] * (
            self.method.nodes[:, None, None] * h
        )
        levels, last = self.levels(top, state, h), np.full(len(h), np.nan)
        is_stale = solve is None
        for iteration in range(NEWTON_STEPS):
            values = system.read(levels, given)
            if is_stale or solve is None:
                solve = system.factor(values, h)
            change = solve(system.residual(values, top.shape))
            top -= change
            levels = self.levels(top, state, h)
            if iteration < 2:
                weights, sizes = self._weights(levels, front, h, tolerance)
                weight = self._weight_of_top(weights, h)
            if system.is_linear:
                return levels, solve, np.ones(len(h), bool), weights, sizes
            size = (np.abs(change[:, :, 0]).max(1) * weight).max(0)
            rate, last = np.fmin(size / last, 0.9), size
            is_converged = size * rate / (1 - rate) < NEWTON_SHARE
            waiting = np.count_nonzero(~is_converged & np.isfinite(size))
            if waiting <= (1 - QUORUM) * len(h):
                break
            # Renew the Jacobian if two more steps at the present rate would not be enough.
            expected = rate if iteration else size * tolerance
            is_stale = bool(
                np.count_nonzero(size * expected**3 > NEWTON_SHARE) > (1 - QUORUM) * len(h)
            )
        assert solve
        return levels, solve, is_converged, weights, sizes

    def nodes(self, levels: list[ndarray], state: ndarray) -> ndarray:
        """The fields' own coefficients at the start and the stages: (n, S + 1, C, G)."""
        nodes = np.empty((len(self.orders), self.method.stages + 1, *levels[0].shape[2:]))
        for order in set(self.layout.time_orders.tolist()):
            rows = slice(None) if (self.layout.time_orders == order).all() else self.orders == order
            level = nodes[rows, 1:] = levels[order][rows]
            nodes[rows, 0] = (
                state[order][rows]
                if order
                else np.tensordot(self.method.at_checks[0], level, (0, 1))
            )
        return nodes

    def _follow(
        self,
        top: ndarray,
        state: ndarray,
        given: list[Values],
        solve: Solve,
        h: ndarray,
        weights: ndarray | None,
    ) -> list[ndarray]:
        def correction(top: ndarray) -> ndarray:
            values = self.system.read(self.levels(top, state, h), given)
            return solve(self.system.residual(values, top.shape))

        return self.levels(follow(correction, top, state.shape[2], weights), state, h)
