"""A step of ordinary equations that give their rates outright, by Dormand and Prince's DOP853.

It is a tenth of the cost of an implicit step, and hands over a group that turns out to be stiff
(Hairer, Nørsett and Wanner, Solving ODEs I, sections II.5 and II.10).
"""

import numpy as np
from numpy import ndarray
from scipy.integrate import DOP853
from sympy import Expr

from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.exact.givens import Batch, Givens
from bpinn_cli.solvers.exact.jumps import isolate
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.stepping import Allowance, Front, Pace, Trial
from bpinn_cli.solvers.exact.system import Layout

DEGREE = 7
END = DOP853.n_stages
"""The stage at the step's end. Three more follow it, for the values within the step."""
STRICTER = 0.1
"""An implicit step's end is far more exact than its tolerance, and this method's is not."""
UNSTABLE = 3.0
"""Step times stiffness. The method is stable up to about 6, and near that its steps stall."""
WILD = 3.8
"""Step times a mode's rate. The error estimate has zeros from 4.0 on, where the error is 10%."""
STIFF_STEPS = 130
"""A stiff group with more steps than this to go is quicker by the implicit method."""


def _tableau() -> tuple[ndarray, ndarray]:
    """The stages' weights, and those of the changes at the nodes of the step's polynomial."""
    stages = np.zeros((END + 4, END + 4))
    stages[:END, :END], stages[END, :END], stages[END + 1 :] = DOP853.A, DOP853.B, DOP853.A_EXTRA
    whole, (first, last) = stages[END], np.eye(END + 4)[[0, END]]
    shares, changes = np.append(0.0, radau(DEGREE).nodes)[:, None], 0.0
    for index, term in reversed(
        list(enumerate([whole, first - whole, 2 * whole - first - last, *DOP853.D]))
    ):
        changes = (changes + term) * (1 - shares if index % 2 else shares)
    return stages, np.array(changes)


STAGES, TO_NODES = _tableau()
ERRORS = np.array([DOP853.E5, DOP853.E3])


def rates_of(layout: Layout) -> list[Expr] | None:
    """Each state's highest derivative, if the equations can be solved for those."""
    structure = layout.structure
    if layout.mesh or not structure.time or not layout.time_orders.all():
        return None
    tops = [Jet(state.name, (structure.time,) * state.time_order) for state in structure.states]
    solved, left, _ = isolate(
        [layout.setting.linked(e.residual) for e in structure.equations], tops
    )
    rates: dict[Expr, Expr] = {}
    for jet, value in solved:
        rates[jet.symbol] = value.xreplace(rates)
    return None if left else [rates[jet.symbol] for jet in tops]


class Explicit:
    shares = np.concatenate([DOP853.C, [1.0], DOP853.C_EXTRA])
    order = 8

    def __init__(self, layout: Layout, allowance: Allowance, rates: list[Expr]) -> None:
        self.layout, self.allowance, self.time = layout, allowance, layout.structure.time or ""
        self.formula, self.givens = ArrayFormula(rates), Givens(layout.setting, rates)
        jets = layout.setting.state_jets(*rates)
        self.places = [
            (jet.symbol.name, (layout.level(jet) - 1, layout.first[jet.field])) for jet in jets
        ]
        self.own = (layout.time_orders - 1, np.arange(layout.size))
        self.varying = [self.time, *(key for key, *_ in self.givens.inputs + self.givens.functions)]

    def __call__(
        self, front: Front, batch: Batch, times: ndarray, widths: ndarray, pace: Pace
    ) -> Trial:
        start, given = front.state[1:], self.givens(batch, {self.time: times})
        varying = [(key, given[key][0]) for key in self.varying if np.ndim(given[key]) == 4]
        slopes = np.empty((END + 4, *start.shape))
        flat, states = slopes.reshape(END + 4, -1), []
        for stage in range(END + 4):
            y = (STAGES[stage, :stage] @ flat[:stage]).reshape(start.shape)
            y *= widths
            y += start
            states.append(y)
            for key, values in varying:
                given[key] = values[stage]
            for key, place in self.places:
                given[key] = y[place]
            slope = slopes[stage]
            for row, rate in enumerate(self.formula(given)):
                slope[0, row] = rate
            if len(y) > 1:
                slope[1:] = y[:-1]

        h, tolerance = widths[0], max(STRICTER * pace.tolerance, 1e-14)
        sizes = np.maximum(np.abs(start[:, :, 0]), np.abs(states[END][:, :, 0]))
        weights = self.allowance.weights(sizes, front, tolerance)
        leaders = slopes[:, :, :, 0]
        fifth, third = np.square(np.tensordot(ERRORS, leaders[: END + 1], 1) * weights).max((1, 2))
        error = h * fifth / np.sqrt(fifth + 0.01 * third + 1e-300) + 0 * leaders[-1].sum((0, 1))
        # The last two stages of the step are both at its end, so their ratio is a stiffness.
        pushed = np.abs((leaders[END] - leaders[END - 1]) * weights).max((0, 1))
        moved = np.abs((states[END] - states[END - 1])[:, :, 0] * weights).max((0, 1))
        is_wild = (h * pushed > WILD * moved) & (moved > 1)
        error = np.where(is_wild, np.maximum(error, (h * pushed / moved / WILD) ** 8 + 1), error)
        is_stiff = (h * pushed > UNSTABLE * moved) & (moved > 1e-3) & (error <= 1)

        def finish() -> tuple[ndarray, list[ndarray], ndarray]:
            own = slopes[:, *self.own]
            nodes = (TO_NODES @ own.reshape(END + 4, -1)).reshape(-1, *own.shape[1:])
            nodes *= widths
            nodes += start[self.own]
            return nodes.swapaxes(0, 1), [slopes[END, 0], *states[END]], front.memory

        return Trial(
            error, sizes, finish, is_stiff & (front.knots[-1, 0] - front.t > STIFF_STEPS * h)
        )
