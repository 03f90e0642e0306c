"""Linear diffusion in time, from a sudden change at one end."""

import numpy as np
from scipy.special import erfc, erfcx

from trials.arrays import Array, Fields, Values
from trials.columns import Gaussian
from trials.draft import Draft
from trials.problem import Problem


def heated_share(time: Array, place: Array) -> Array:
    """How far a bar has come to the temperature at its end, at D t/L^2 and x/L.

    Two pairs of images serve up to a time of 0.1 and five modes after it, both within 1e-12.
    """
    time, place = np.broadcast_arrays(time, place)
    share, early = np.empty(time.shape), time < 0.1
    s, reach = place[early], 2 * np.sqrt(time[early] + 1e-100)
    images = ((1, s), (1, 2 - s), (-1, 2 + s), (-1, 4 - s))
    share[early] = sum(sign * erfc(distance / reach) for sign, distance in images)
    waves = np.pi * (np.arange(5) + 0.5)
    modes = (2 / k * np.sin(k * place) * np.exp(-(k**2) * time) for k in waves)
    return np.where(early, share, 1 - sum(modes, np.zeros(time.shape)))


def heated_bar(draft: Draft) -> Problem:
    """A bar with one end put in a bath and the other insulated (Carslaw and Jaeger, 1959)."""
    length = draft.length()

    def solve(p: Values, t: Array, x: Array) -> Fields:
        share = heated_share(p["D"] * t / length**2, x / length)
        return {"T": p["start"] + (p["bath"] - p["start"]) * share}

    last = draft.duration()
    draft.unknown("D", length**2 / last * draft.between(0.05, 1.5), width=1.5)
    start, rise = draft.known("start", float(draft.rng.choice([0, 20, 293]))), draft.between(5, 200)
    if draft.chance():
        draft.signed("bath", start + rise, rise)
    else:
        draft.known("bath", start + rise)
    return draft.problem(
        domain={"t": (0, draft.horizon(last)), "x": (0, length)},
        fields=["T"],
        equations=["T_t = D*T_xx"],
        conditions={"t = 0": "T = start", "x = 0": "T = bath", f"x = {length:g}": "T_x = 0"},
        solve=solve,
        points=draft.record(last, (0.05 * length, 0.7 * length), draft.rows(15, 600)),
        measured=[Gaussian("T")],
    )


def tracer(draft: Draft) -> Problem:
    """A step or a pulse of tracer through a finite column, with Danckwerts's conditions."""
    length, is_pulse = draft.length(), draft.chance(0.4)

    def solve(p: Values, t: Array, x: Array) -> Fields:
        share = _breakthrough(p["v"], p["D"], length, t, x)
        if is_pulse:
            share -= _breakthrough(p["v"], p["D"], length, t - p["stop"][0], x)
        return {"c": p["feed"] * share}

    passage = draft.duration()
    speed = draft.unknown("v", length / passage, width=0.7)
    draft.unknown("D", speed * length / draft.between(40, 400), width=1.3)
    draft.known("feed", draft.amount())
    if is_pulse:
        draft.known("stop", passage * draft.between(0.15, 0.4))
    last = passage * draft.between(0.7, 1.2)
    end, inflow = draft.horizon(last), "v*feed*step(stop - t)" if is_pulse else "v*feed"
    times = np.array([0.2 * last, 0.5 * last, 0.9 * last, 0.95 * end])
    near_front = np.minimum(speed * times * draft.rng.uniform(0.85, 1.1, 4), length)
    return draft.problem(
        domain={"t": (0, end), "x": (0, length)},
        fields=["c"],
        equations=["c_t + v*c_x = D*c_xx"],
        conditions={
            "t = 0": "c = 0",
            "x = 0": f"v*c - D*c_x = {inflow}",
            f"x = {length:g}": "c_x = 0",
        },
        solve=solve,
        points=draft.record(last, (0.1 * length, 0.9 * length), draft.rows(40, 400)),
        measured=[Gaussian("c", level=(0.01, 0.1))],
        probes={"t": times, "x": near_front},
    )


def _breakthrough(v: Array, dispersion: Array, length: float, t: Array, x: Array) -> Array:
    """The response to a unit step at t = 0, with its reflection at the outlet (Brenner, 1962).

    Further reflections are below exp(-v L/D), which is 1e-17 at the least Peclet number drawn.
    """
    rate, travel = v / dispersion, v * np.maximum(t, 1e-100)
    reach = 2 * np.sqrt(travel / rate)
    gain = np.sqrt(rate * travel / np.pi)
    lead, image = (x - travel) / reach, 2 * length - x + travel
    direct = gain - (1 + rate * (x + travel)) / 2 * erfcx((x + travel) / reach)
    reflected = 2 * gain * (1 + rate * image / 4)
    reflected -= rate * (image + travel / 2 + rate * image**2 / 4) * erfcx(image / reach)
    return (
        erfc(lead) / 2
        + np.exp(-(lead**2)) * direct
        + np.exp(rate * length - (image / reach) ** 2) * reflected
    )
