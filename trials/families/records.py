"""Systems that are driven by a table or by events, and counts."""

import numpy as np

from trials.arrays import Array, Fields, Values, all_rounded, rounded
from trials.columns import Counts, Gaussian
from trials.draft import Draft
from trials.problem import Problem
from trials.responses import oral_doses

MODES = np.pi * np.arange(1, 17)
"""Of `logged_wall`. The next has decayed to 1e-7 by a fifth of the way to the next reading."""


def _at_knots(decay: Array, kicks: Array) -> Array:
    """x_0 = kicks_0 and x_k = decay x_(k-1) + kicks_k, along the first axis."""
    states = kicks.copy()
    for index in range(1, len(states)):
        states[index] += decay * states[index - 1]
    return states


def catchment(draft: Draft) -> Problem:
    """K Q_t = share*rain - Q, for rain that is held or linear between 20 to 1,000 readings."""
    step, size, count = draft.duration(), draft.amount(), round(draft.between(20, 1000))
    knots, is_held = all_rounded(step * np.arange(count + 1), 9), draft.chance()
    rain = size * draft.rng.exponential(1, count + 1) * (draft.rng.random(count + 1) < 0.5)
    rain = all_rounded(rain + 0.05 * size, 4)
    slopes = np.append(np.diff(rain) / step, 0) * (not is_held)

    def solve(p: Values, t: Array) -> Fields:
        # Q is a straight line in each interval, plus a decay that takes up that line's jumps.
        lines = p["share"] * (rain - p["K"] * slopes)
        before = np.hstack([p["Q0"], (lines + p["share"] * slopes * step)[:, :-1]])
        left = _at_knots(np.exp(-step / p["K"][:, 0]), (before - lines).T).T
        index = (np.searchsorted(knots, t) - 1).clip(0)
        since = t - knots[index]
        line = lines[:, index] + p["share"] * slopes[index] * since
        flow = line + left[:, index] * np.exp(-since / p["K"])
        return {"Q": flow, "rain": rain[index] + slopes[index] * since + 0 * flow}

    draft.unknown("K", step * draft.between(0.5, 10))
    draft.either("share", draft.between(0.2, 0.9), width=0.5)
    draft.either("Q0", size * draft.between(0.1, 2))
    return draft.problem(
        domain={"t": (0, float(knots[-1]))},
        fields=["Q"],
        inputs={"rain": {"file": "rain.csv", "between": "hold" if is_held else "linear"}},
        tables={"rain.csv": {"t": knots, "rain": rain}},
        equations=["K*Q_t = share*rain - Q"],
        conditions={"t = 0": "Q = Q0"},
        solve=solve,
        points={"t": draft.spread(0, 0.7532 * knots[-1], draft.rows(10, 600))},
        measured=[Gaussian("Q", is_lognormal=draft.chance())],
    )


def logged_wall(draft: Draft) -> Problem:
    """A wall whose face follows a logger, linearly between its 30 to 90 readings."""
    step, depth, count = draft.duration(), draft.length(), round(draft.between(30, 90))
    knots = all_rounded(step * np.arange(count + 1), 9)
    wander = np.append([0, 0], draft.rng.standard_normal(count - 1).cumsum())
    face = all_rounded(draft.amount() * wander, 4)
    slopes = np.diff(face) / step

    def solve(p: Values, t: Array, x: Array) -> Fields:
        # A steady ramp lags by a cubic, and each bend of the face starts a transient.
        index, y, time = (np.searchsorted(knots, t) - 1).clip(0), x / depth, depth**2 / p["D"]
        since, rates = t - knots[index], MODES**2 / time
        bends = np.diff(slopes, prepend=0)[:, None, None] * 2 / (MODES * rates)
        left = _at_knots(np.exp(-rates * step), bends)[index]
        left *= np.exp(-rates * since[:, None, None])
        now = face[index] + slopes[index] * since
        u = now * (1 - y) - slopes[index] * time * y * (1 - y) * (2 - y) / 6
        u += np.einsum("pdm,pm->dp", left, np.sin(MODES * y[:, None]))
        return {"u": u, "face": now + 0 * u}

    def between_readings(count: int, low: int, high: int) -> Array:
        cells = np.sort(draft.rng.integers(low, high, count))
        return step * (cells + draft.rng.uniform(0.2, 0.98, count))

    draft.unknown("D", depth**2 / step * draft.between(0.03, 0.2))
    rows, last = draft.rows(12, 100), round(0.75 * count)
    sensors = depth * draft.rng.uniform(0.1, 0.8, 3)
    return draft.problem(
        domain={"t": (0, float(knots[-1])), "x": (0, depth)},
        fields=["u"],
        inputs={"face": {"file": "face.csv"}},
        tables={"face.csv": {"t": knots, "face": face}},
        equations=["u_t = D*u_xx"],
        conditions={"t = 0": "u = 0", "x = 0": "u = face", f"x = {depth!r}": "u = 0"},
        solve=solve,
        points={"t": between_readings(rows, 2, last), "x": draft.rng.choice(sensors, rows)},
        probes={"t": between_readings(4, 2, count), "x": depth * draft.rng.uniform(0.1, 0.9, 4)},
        measured=[Gaussian("u")],
    )


def doses(draft: Draft) -> Problem:
    """Oral doses from a file, of which an unknown share is absorbed, or at unknown times."""
    gap, size, count = draft.duration(), draft.amount(), int(draft.rng.integers(2, 12))
    times = all_rounded(gap * (np.arange(count) + draft.rng.uniform(0, 0.3, count)), 4)
    has_lag = draft.chance(0.4)
    amounts = all_rounded(size * draft.rng.uniform(0.5 + 1.5 * has_lag, 2, count), 3)

    def solve(p: Values, t: Array) -> Fields:
        given = times[:, None, None] + (p["lag"] if has_lag else 0)
        return oral_doses(p["ka"], p["ke"], given, p["F"] * amounts[:, None, None], t)

    slow = draft.unknown("ke", draft.between(0.5, 2) / gap)
    fast = draft.unknown("ka", draft.between(5, 15) / gap)
    share = draft.unknown("F", draft.between(0.3, 0.9), width=0.5)
    if has_lag:
        draft.unknown("lag", gap * draft.between(0.05, 0.15), width=0.4)
        listed = [f"{time!r} + lag" for time in times.tolist()]
        event = {"times": listed, "set": f"gut = gut + F*{amounts.tolist()[0]!r}"}
    else:
        event = {"file": "doses.csv", "set": "gut = gut + F*amount"}
    return draft.problem(
        domain={"t": (0, rounded(gap * (count + 1)))},
        fields=["gut", "c"],
        events=[event],
        tables={} if has_lag else {"doses.csv": {"t": times, "amount": amounts}},
        derived={"half_life": "log(2)/ke"},
        reported=lambda p: {"half_life": np.log(2) / p["ke"]},
        equations=["gut_t = -ka*gut", "c_t = ka*gut - ke*c"],
        conditions={"t = 0": ["gut = 0", "c = 0"]},
        solve=solve,
        points={"t": draft.spread(0, gap * (count - 1) + gap / 2, draft.rows(15, 300))},
        measured=[Gaussian("c")],
        twins=[{"ka": slow, "ke": fast, "F": share * fast / slow}],
    )


def sightings(draft: Draft) -> Problem:
    """Counts, from mostly zero to thousands, of a share of a logistic population."""

    def solve(p: Values, t: Array) -> Fields:
        size = p["K"] / (1 + (p["K"] / p["N0"] - 1) * np.exp(-p["r"] * t))
        return {"N": size, "seen": p["share"] * size}

    rate, share = draft.unknown("r", 1 / draft.duration()), draft.known("share", 0.02)
    capacity = draft.unknown("K", draft.between(3, 3000) / share)
    start = draft.either("N0", capacity * draft.between(1e-3, 0.05))
    last = (np.log(capacity / start) + draft.between(0.5, 4)) / rate
    dispersion = rounded(draft.between(2, 30), 2) if draft.chance() else None
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["N"],
        equations=["N_t = r*N*(1 - N/K)"],
        conditions={"t = 0": "N = N0"},
        solve=solve,
        points={"t": draft.spread(0, last, draft.rows(10, 300))},
        measured=[Counts("seen", "share*N", dispersion)],
    )
