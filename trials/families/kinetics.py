"""Chemical reactions, most of them stiff and so measured at times that grow geometrically."""

import numpy as np
from scipy.special import wrightomega

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.integrate import Integrated
from trials.problem import Problem
from trials.responses import two_decays


def stiff_chain(draft: Draft) -> Problem:
    """A <-> B -> C with a fast equilibrium, by the two eigenvalues of its linear system."""

    def solve(p: Values, t: Array) -> Fields:
        trace = p["kf"] + p["kb"] + p["k"]
        fast = (trace + np.sqrt(trace**2 - 4 * p["kf"] * p["k"])) / 2
        slow = p["kf"] * p["k"] / fast
        transfer = p["A0"] * two_decays(slow, fast, t)
        a, b = p["A0"] * np.exp(-slow * t) + (slow - p["kf"]) * transfer, p["kf"] * transfer
        return {"A": a, "B": b, "C": p["A0"] - a - b}

    slow = draft.unknown("k", 1 / draft.duration())
    fast = draft.unknown("kf", slow * draft.between(1e2, 1e6), width=1.5)
    draft.unknown("kb", fast * draft.between(0.3, 3), width=1.5)
    draft.known("A0", draft.amount())
    end = draft.horizon(6 / slow)
    return draft.problem(
        domain={"t": (0, end)},
        fields=["A", "B", "C"],
        equations=["A_t = kb*B - kf*A", "B_t = kf*A - kb*B - k*B", "C_t = k*B"],
        conditions={"t = 0": ["A = A0", "B = 0", "C = 0"]},
        solve=solve,
        points={"t": np.geomspace(0.1 / fast, 6 / slow, draft.rows(15, 600))},
        measured=[Gaussian(name) for name in ("AC" if draft.chance() else "B")],
        probes={"t": np.array([0.5 / fast, 0.1 / slow, 2 / slow, 0.95 * end])},
    )


def robertson(draft: Draft) -> Problem:
    """Robertson's (1966) autocatalysis. Half the time, conservation replaces the third equation."""

    def rates(p: Values, a: Array, b: Array) -> list[Array]:
        gain = p["k3"] * b * (p["A0"] - a - b) - p["k1"] * a
        return [gain, -gain - p["k2"] * b * b]

    def fields(p: Values, a: Array, b: Array) -> Fields:
        return {"A": a, "B": b, "C": p["A0"] - a - b}

    total = draft.known("A0", draft.amount())
    k1 = draft.unknown("k1", 1 / draft.duration())
    ratio = draft.between(1e5, 1e9)
    draft.unknown("k2", k1 * ratio / total)
    draft.unknown("k3", k1 * np.sqrt(ratio) * draft.between(2, 10) / total)
    fast, last = 1 / (k1 * np.sqrt(ratio)), draft.between(10, 1000) / k1
    end = draft.horizon(last)
    third = "A + B + C = A0" if draft.chance() else "C_t = k2*B^2"
    return draft.problem(
        domain={"t": (0, end)},
        fields=["A", "B", "C"],
        equations=["A_t = -k1*A + k3*B*C", "B_t = k1*A - k3*B*C - k2*B^2", third],
        conditions={"t = 0": ["A = A0", "B = 0", *(["C = 0"] if "C_t" in third else [])]},
        solve=Integrated(rates, lambda p: [p["A0"], 0 * p["A0"]], fields, end, fastest=fast / 2),
        points={"t": np.geomspace(0.3 * fast, last, draft.rows(15, 150))},
        measured=[Gaussian("A"), Gaussian("B")],
        probes={"t": np.array([fast, 0.3 / k1, 0.3 * last, 0.95 * end])},
    )


def enzyme(draft: Draft) -> Problem:
    """E + S <-> ES -> E + P by mass action, with the free enzyme from an algebraic relation."""

    def rates(p: Values, substrate: Array, bound: Array) -> list[Array]:
        binding = p["kon"] * (p["E0"] - bound) * substrate - p["koff"] * bound
        return [-binding, binding - p["kcat"] * bound]

    def fields(p: Values, substrate: Array, bound: Array) -> Fields:
        return {"S": substrate, "ES": bound, "E": p["E0"] - bound}

    substrate = draft.known("S0", draft.amount())
    total = draft.known("E0", substrate * draft.between(1e-4, 1e-2))
    turnover = draft.unknown("kcat", 1 / draft.duration())
    release = draft.unknown("koff", turnover * draft.between(1, 10))
    saturation = substrate * draft.between(0.2, 2)
    binding = draft.unknown("kon", (release + turnover) / saturation)
    fast = 1 / (binding * (substrate + saturation))
    last = (substrate + 2 * saturation) / (turnover * total)
    end, rows = draft.horizon(last), draft.rows(16, 150)
    early = np.geomspace(0.3 * fast, 0.05 * last, rows // 2)
    return draft.problem(
        domain={"t": (0, end)},
        fields=["S", "ES", "E"],
        equations=["S_t = koff*ES - kon*E*S", "ES_t = kon*E*S - (koff + kcat)*ES", "E + ES = E0"],
        conditions={"t = 0": ["S = S0", "ES = 0"]},
        solve=Integrated(rates, lambda p: [p["S0"], 0 * p["S0"]], fields, end, fastest=fast),
        points={"t": np.concatenate([early, draft.spread(0.05 * last, last, rows // 2)])},
        measured=[Gaussian("S"), Gaussian("ES")],
        probes={"t": np.array([fast, 0.1 * last, 0.6 * last, 0.95 * end])},
    )


def michaelis_menten(draft: Draft) -> Problem:
    """S = Km W((S0/Km) exp((S0 - Vmax t)/Km)), with Lambert's W (Schnell and Mendoza, 1997)."""

    def solve(p: Values, t: Array) -> Fields:
        exponent = np.log(p["S0"] / p["Km"]) + (p["S0"] - p["Vmax"] * t) / p["Km"]
        return {"S": p["Km"] * wrightomega(exponent)}

    start = draft.either("S0", draft.amount(), width=0.5)
    saturation = draft.unknown("Km", start * draft.between(0.05, 3), width=1.5)
    speed = draft.unknown("Vmax", start / draft.duration(), width=1.5)
    last = (start + saturation * draft.between(1, 4)) / speed
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["S"],
        equations=["S_t = -Vmax*S/(Km + S)"],
        conditions={"t = 0": "S = S0"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(8, 400))},
        measured=[Gaussian("S", is_lognormal=draft.chance(0.3))],
    )
