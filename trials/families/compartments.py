"""Linear compartments whose data leave two answers, a ridge, or a great deal open."""

import numpy as np

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.priors import Prior, lognormal
from trials.problem import Problem
from trials.responses import two_decays


def flip_flop(draft: Draft) -> Problem:
    """Bateman's curve for an oral dose. Swapping ka and ke, with V ke/ka for V, leaves it alone."""

    def solve(p: Values, t: Array) -> Fields:
        blood = p["dose"] * p["ka"] / p["V"] * two_decays(p["ka"], p["ke"], t)
        return {"gut": p["dose"] * np.exp(-p["ka"] * t), "conc": blood}

    def around(centre: float) -> Prior:
        return lognormal(centre * draft.between(0.6, 1.7), draft.between(0.8, 1.5))

    slow, ratio, volume = 1 / draft.duration(), draft.between(2, 8), draft.between(0.1, 5000)
    middle = slow * np.sqrt(ratio)
    absorption = draft.unknown("ka", slow * ratio, prior=around(middle))
    elimination = draft.unknown("ke", slow, prior=around(middle))
    volume = draft.unknown("V", volume, prior=around(volume / np.sqrt(ratio)))
    draft.known("dose", draft.amount())
    last = draft.between(3, 6) / slow
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["gut", "conc"],
        equations=["gut_t = -ka*gut", "conc_t = ka*gut/V - ke*conc"],
        conditions={"t = 0": ["gut = dose", "conc = 0"]},
        solve=solve,
        points={"t": last * draft.spread(0.1, 1, draft.rows(10, 1000)) ** 2},
        measured=[Gaussian("conc", is_lognormal=draft.chance(0.4))],
        twins=[{"ka": elimination, "ke": absorption, "V": volume * elimination / absorption}],
    )


def ridge(draft: Draft) -> Problem:
    """A capacitor charges as V = supply (1 - exp(-t/(R C))), which shows only the product R C."""

    def solve(p: Values, t: Array) -> Fields:
        return {"V": -p["supply"] * np.expm1(-t / (p["R"] * p["C"]))}

    time = draft.duration()
    draft.unknown("C", time / draft.unknown("R", draft.amount()))
    draft.either("supply", draft.between(0.01, 500))
    last = time * draft.between(1.5, 5)
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["V"],
        equations=["R*C*V_t = supply - V"],
        conditions={"t = 0": "V = 0"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows())},
        measured=[Gaussian("V")],
    )


def few_points(draft: Draft) -> Problem:
    """c = c0 exp(-k t) or c0 / (1 + k c0 t), from three to eight noisy points."""
    is_first_order = draft.chance()

    def solve(p: Values, t: Array) -> Fields:
        if is_first_order:
            return {"c": p["c0"] * np.exp(-p["k"] * t)}
        return {"c": p["c0"] / (1 + p["k"] * p["c0"] * t)}

    time, start = draft.duration(), draft.unknown("c0", draft.amount(), width=0.7)
    draft.unknown("k", 1 / time if is_first_order else 1 / (time * start))
    last, rows = time * draft.between(1.5, 4), int(draft.rng.integers(3, 9))
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["c"],
        equations=["c_t = -k*c" if is_first_order else "c_t = -k*c^2"],
        conditions={"t = 0": "c = c0"},
        solve=solve,
        points={"t": draft.spread(0, last, rows)},
        measured=[Gaussian("c", draft.chance(0.3), level=(0.15, 0.5), must_state_sigma=rows < 6)],
    )
