"""Growth from a tiny start, where a small error early on becomes a large one."""

import numpy as np

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.problem import Problem


def logistic(draft: Draft) -> Problem:
    """u = K / (1 + (K/u0 - 1) exp(-r t))."""

    def solve(p: Values, t: Array) -> Fields:
        return {"u": p["K"] / (1 + (p["K"] / p["u0"] - 1) * np.exp(-p["r"] * t))}

    rate = draft.unknown("r", 1 / draft.duration())
    capacity = draft.either("K", draft.amount())
    start = draft.either("u0", capacity * draft.between(1e-7, 1e-2), width=1.5)
    last = (np.log(capacity / start) + draft.between(1, 6)) / rate
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["u"],
        equations=["u_t = r*u*(1 - u/K)"],
        conditions={"t = 0": "u = u0"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(12))},
        measured=[Gaussian("u", is_lognormal=draft.chance(0.3))],
    )


def exponential(draft: Draft) -> Problem:
    """N = N0 exp(r t), over two to six decades."""

    def solve(p: Values, t: Array) -> Fields:
        return {"N": p["N0"] * np.exp(p["r"] * t)}

    rate = draft.unknown("r", 1 / draft.duration(), width=0.7)
    folds = draft.between(5, 14)
    draft.either("N0", draft.amount() * np.exp(-folds), width=1.5)
    return draft.problem(
        domain={"t": (0, draft.horizon(folds / rate))},
        fields=["N"],
        equations=["N_t = r*N"],
        conditions={"t = 0": "N = N0"},
        solve=solve,
        points={"t": draft.spread(0, folds / rate, draft.rows(10))},
        measured=[Gaussian("N", is_lognormal=draft.chance())],
    )
