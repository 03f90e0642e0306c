"""Interacting populations, counted with lognormal errors."""

import numpy as np

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.integrate import Integrated
from trials.problem import Problem


def predator_prey(draft: Draft) -> Problem:
    """Lotka and Volterra's equations, over one to three cycles."""

    def rates(p: Values, prey: Array, hunters: Array) -> list[Array]:
        return [prey * (p["a"] - p["b"] * hunters), hunters * (p["d"] * prey - p["c"])]

    def fields(p: Values, prey: Array, hunters: Array) -> Fields:
        return {"prey": prey, "predators": hunters}

    birth = draft.unknown("a", 1 / draft.duration(), width=0.5)
    death = draft.unknown("c", birth * draft.between(0.5, 2), width=0.5)
    prey = draft.amount()
    hunters = prey * draft.between(0.03, 1)
    draft.unknown("b", birth / hunters, width=0.7)
    draft.unknown("d", death / prey, width=0.7)
    draft.either("prey0", prey * draft.between(1.5, 3), width=0.7)
    draft.either("predators0", hunters * draft.between(0.4, 2), width=0.7)
    last = 2 * np.pi * draft.between(1.3, 3) / np.sqrt(birth * death)
    end = draft.horizon(last)
    return draft.problem(
        domain={"t": (0, end)},
        fields=["prey", "predators"],
        equations=[
            "prey_t = a*prey - b*prey*predators",
            "predators_t = d*prey*predators - c*predators",
        ],
        conditions={"t = 0": ["prey = prey0", "predators = predators0"]},
        solve=Integrated(rates, lambda p: [p["prey0"], p["predators0"]], fields, end),
        points={"t": draft.spread(0, last, draft.rows(16, 200))},
        measured=[Gaussian(name, is_lognormal=True) for name in ("prey", "predators")],
    )


def epidemic(draft: Draft) -> Problem:
    """Kermack and McKendrick's SIR model from a few cases. The record may stop before the peak."""

    def rates(p: Values, susceptible: Array, infected: Array) -> list[Array]:
        new = p["beta"] / p["N"] * susceptible * infected
        return [-new, new - p["gamma"] * infected]

    def fields(p: Values, susceptible: Array, infected: Array) -> Fields:
        return {"S": susceptible, "I": infected, "R": p["N"] - susceptible - infected}

    people = draft.known("N", 1 if draft.chance(0.25) else draft.between(1e4, 1e8))
    recovery = draft.unknown("gamma", 1 / draft.duration(), width=0.6)
    contact = draft.unknown("beta", recovery * draft.between(1.6, 6), width=0.6)
    cases = draft.unknown("I0", people * draft.between(1e-6, 1e-3))
    last = np.log(people / cases) / (contact - recovery) * draft.between(0.8, 2)
    end = draft.horizon(last)
    return draft.problem(
        domain={"t": (0, end)},
        fields=["S", "I", "R"],
        equations=["S_t = -beta*S*I/N", "I_t = beta*S*I/N - gamma*I", "R_t = gamma*I"],
        conditions={"t = 0": ["S = N - I0", "I = I0", "R = 0"]},
        solve=Integrated(rates, lambda p: [p["N"] - p["I0"], p["I0"]], fields, end),
        points={"t": draft.spread(0, last, draft.rows(10, 300))},
        measured=[Gaussian("I", is_lognormal=True)],
    )
