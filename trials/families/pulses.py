"""Sources that are brief or sudden, and so easy to step over."""

import numpy as np
from scipy.special import log_ndtr

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.priors import uniform
from trials.problem import Problem


def infusion(draft: Draft) -> Problem:
    """Two brief infusions into a decay. The second comes after the last measurement."""

    def solve(p: Values, t: Array) -> Fields:
        k, level = p["k"], p["c0"] * np.exp(-p["k"] * t)
        for start in (p["first"][0], p["second"][0]):
            during = np.clip(t - start, 0, p["length"][0])
            after = np.maximum(t - start - during, 0)
            level -= p["rate"] / k * np.expm1(-k * during) * np.exp(-k * after)
        return {"c": level}

    decay = draft.unknown("k", 1 / draft.duration())
    last, start = draft.between(2, 6) / decay, draft.either("c0", draft.amount())
    end = draft.horizon(last)
    first = draft.known("first", last * draft.rng.uniform(0.2, 0.6))
    second = draft.known("second", last + 0.3 * (end - last))
    length = draft.known("length", last * draft.between(1e-4, 2e-2))
    draft.either("rate", start * draft.between(0.5, 3) / length)
    return draft.problem(
        domain={"t": (0, end)},
        fields=["c"],
        definitions={
            "pump": "step(t - first)*step(first + length - t)"
            " + step(t - second)*step(second + length - t)"
        },
        equations=["c_t = rate*pump - k*c"],
        conditions={"t = 0": "c = c0"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(10, 1000))},
        measured=[Gaussian("c", is_lognormal=draft.chance(0.3))],
        probes={"t": np.array([first / 2, first + length / 2, second + 2 * length, 0.98 * end])},
    )


def flash(draft: Draft) -> Problem:
    """A narrow Gaussian pulse of heat into a cooling body, within the record or after it.

    The pulse convolved with exp(-k t) is an exponential times a difference of normal CDFs.
    """

    def solve(p: Values, t: Array) -> Fields:
        k, width = p["k"], p["width"]
        decayed = (k * width) ** 2 / 2 - k * (t - p["t0"])
        now = log_ndtr((t - p["t0"]) / width - k * width)
        before = log_ndtr(-p["t0"] / width - k * width)
        pulse = np.exp(decayed + now) - np.exp(decayed + before)
        return {"u": p["u0"] * np.exp(-k * t) + np.sqrt(2 * np.pi) * p["peak"] * width * pulse}

    decay = draft.unknown("k", 1 / draft.duration())
    last, start = draft.between(2, 5) / decay, draft.either("u0", draft.amount())
    end, is_late = draft.horizon(last), draft.chance(0.4)
    centre = draft.known("t0", 1.08 * last if is_late else last * draft.rng.uniform(0.2, 0.7))
    width = draft.known("width", last * draft.between(2e-4, 1e-2))
    (draft.known if is_late else draft.unknown)("peak", start * draft.between(0.2, 2) / width)
    return draft.problem(
        domain={"t": (0, end)},
        fields=["u"],
        equations=["u_t = -k*u + peak*exp(-(t - t0)^2/(2*width^2))"],
        conditions={"t = 0": "u = u0"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(10, 500))},
        measured=[Gaussian("u")],
        probes={"t": np.array([centre / 2, centre, centre + 5 * width, 0.98 * end])},
    )


def switch_time(draft: Draft) -> Problem:
    """A heater comes on at an unknown time: T = room + rise (1 - exp(-(t - t_on)/tau)) after it."""

    def solve(p: Values, t: Array) -> Fields:
        return {"T": p["room"] - p["rise"] * np.expm1(-np.maximum(t - p["t_on"], 0) / p["tau"])}

    time = draft.unknown("tau", draft.duration())
    last = time * draft.between(3, 10)
    draft.unknown("t_on", last * draft.rng.uniform(0.15, 0.6), prior=uniform(0, last))
    draft.unknown("rise", draft.between(1, 200))
    draft.known("room", draft.rng.choice([0, 20, 293.15]), digits=5)
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["T"],
        equations=["tau*T_t = room - T + rise*step(t - t_on)"],
        conditions={"t = 0": "T = room"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(12))},
        measured=[Gaussian("T")],
    )
