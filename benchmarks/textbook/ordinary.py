"""The cases with one coordinate."""

import numpy as np
from numpy import exp, linspace, ndarray
from scipy.integrate import solve_bvp

from benchmarks.textbook.cases import Case, marched

type Signals = list[ndarray]


def phenytoin(t: ndarray, **p: float) -> Signals:
    def rates(_: float, c: float) -> list[float]:
        return [-p["Vmax"] / p["V"] * c / (p["Km"] + c)]

    return list(marched(rates, [900 / p["V"]], t))


def seir(t: ndarray, **p: float) -> Signals:
    def rates(_: float, s: float, e: float, i: float) -> list[float]:
        infections = p["R0"] / p["infectious"] * s * i / 5e5
        return [-infections, infections - e / 5, e / 5 - i / p["infectious"]]

    return [p["reported"] * marched(rates, [5e5 - p["seeds"], 0, p["seeds"]], t)[1] / 5]


def potassium(t: ndarray, g: float, opening: float, closing: float, n0: float) -> Signals:
    def relaxed(n: float | ndarray, volts: float, time: ndarray) -> ndarray:
        up = opening * (volts + 55) / (1 - exp(-(volts + 55) / 10))
        rate = up + closing * exp(-(volts + 65) / 80)
        return np.asarray(up / rate + (n - up / rate) * exp(-rate * time))

    n = relaxed(relaxed(n0, 20, t.clip(max=10)), -50, (t - 10).clip(0))
    return [g * n**4 * (np.where(t < 10, 20, -50) + 77)]


def rlc(t: ndarray, **p: float) -> Signals:
    decay = p["R"] / (2 * p["L"])
    w = np.sqrt(1e8 / p["L"] - decay**2)
    return [5 - 5 * exp(-decay * t) * (np.cos(w * t) + decay / w * np.sin(w * t))]


def battery(t: ndarray, **p: float) -> Signals:
    def after(time: ndarray) -> ndarray:
        slow = (-p[f"R{i}"] * np.expm1(-time.clip(0) / p[f"R{i}"] / p[f"C{i}"]) for i in (1, 2))
        return np.asarray(2 * (p["R0"] * (time > 0) + sum(slow)))

    return [3.7 - after(t - 60) + after(t - 660)]


def pyrolysis(t: ndarray, **p: float) -> Signals:
    (spent,) = marched(lambda s, _: [p["A"] * exp(-p["Ea"] / 8.314 / (400 + 10 * s))], [0], t)
    return [p["char"] + (1 - p["char"]) * exp(-spent)]


def plankton(t: ndarray, **p: float) -> Signals:
    def rates(_: float, algae: float, grazers: float) -> list[float]:
        eaten = p["a"] * algae * grazers / (p["H"] + algae)
        return [p["r"] * algae * (1 - algae / p["K"]) - eaten, eaten / 2 - p["m"] * grazers]

    return list(marched(rates, [2, 0.5], t))


def fermenter(t: ndarray, **p: float) -> Signals:
    def rates(_: float, cells: float, sugar: float) -> list[float]:
        growth = p["mu"] * sugar / (p["Ks"] + sugar) * cells
        return [growth, -growth / p["Y"]]

    return list(marched(rates, [p["X0"], 20], t))


def swing(t: ndarray, length: float, drag: float, start: float) -> Signals:
    def rates(_: float, angle: float, speed: float) -> list[float]:
        return [speed, -drag * speed * abs(speed) - 9.81 / length * np.sin(angle)]

    return [marched(rates, [start, 0], t)[0]]


def glucose(t: ndarray, **p: float) -> Signals:
    def rates(time: float, sugar: float, action: float) -> list[float]:
        insulin = 120 * exp(-time / 25)
        return [p["SG"] * (90 - sugar) - action * sugar, p["p2"] * (p["SI"] * insulin - action)]

    return [marched(rates, [p["G0"], 0], t)[0]]


def supernova(t: ndarray, nickel: float, diffusion: float) -> Signals:
    def rates(time: float, light: float) -> list[float]:
        heating = nickel * (6.45 * exp(-time / 8.8) + 1.45 * exp(-time / 111.3))
        return [2 * time / diffusion**2 * (heating - light)]

    return list(1e43 * marched(rates, [0], t))


def warming(t: ndarray, **p: float) -> Signals:
    def rates(_: float, upper: float, deep: float) -> list[float]:
        flux = p["exchange"] * (upper - deep)
        return [(p["F"] - p["feedback"] * upper - flux) / p["C"], flux / p["Cd"]]

    upper = marched(rates, [0, 0], t)[0]
    return [upper, p["F"] - p["feedback"] * upper]


def river(x: ndarray, **p: float) -> Signals:
    decayed, aired = (exp(-p[rate] * x / 20) for rate in ("kd", "ka"))
    return [9.1 - 1.1 * aired - p["kd"] * p["L0"] / (p["ka"] - p["kd"]) * (decayed - aired)]


def radiator(x: ndarray, emissivity: float, root: float) -> Signals:
    solution = solve_bvp(
        lambda _, y: np.array([y[1], 2 * emissivity * 5.67e-8 / 0.17 * y[0] ** 4]),
        lambda left, right: [left[0] - root, right[1]],
        linspace(0, 0.5, 400),
        np.outer([root, 0], np.ones(400)),
        tol=1e-6,
        max_nodes=10_000,
    )
    return [solution.sol(x)[0]]


def influenza(t: ndarray, beta: float, p: float, delta: float) -> Signals:
    def rates(_: float, targets: float, infected: float, virus: float) -> list[float]:
        infections = beta * targets * virus
        return [-infections, infections - delta * infected, p * infected - 4 * virus]

    return [np.log10(marched(rates, [4e8, 0, 0.1], t)[2])]


SAMPLES = np.array(
    [2.0, 4, 6, 8, 10, 12, 14, 16, 19, 22, 27, 32, 42, 52, 62, 72, 92, 122, 162, 180]
)
CASES = [
    Case(phenytoin, {"t": linspace(1, 96, 16)}, {"Vmax": 18, "Km": 5, "V": 42}, {"C": 0.07}, True),
    Case(
        seir,
        {"t": linspace(1, 150, 150)},
        {"R0": 2.6, "infectious": 4.5, "seeds": 30, "reported": 0.2},
        {"cases": 0.2},
        True,
    ),
    Case(
        potassium,
        {"t": linspace(0.05, 24.95, 250)},
        {"g": 36, "opening": 0.01, "closing": 0.125, "n0": 0.32},
        {"current": 25},
    ),
    Case(rlc, {"t": linspace(0, 2e-4, 1000)}, {"R": 33, "L": 1.2e-3}, {"v": 0.08}),
    Case(
        battery,
        {"t": linspace(1, 2399, 1200)},
        {"R0": 0.035, "R1": 0.012, "R2": 0.025, "C1": 1500, "C2": 14000},
        {"volts": 5e-4},
    ),
    Case(
        pyrolysis,
        {"t": linspace(0.2, 40, 200)},
        {"A": 3e14, "Ea": 1.8e5, "char": 0.12},
        {"m": 0.004},
    ),
    Case(
        plankton,
        {"t": linspace(2, 120, 60)},
        {"r": 0.8, "K": 4, "a": 1.2, "H": 1.3, "m": 0.25},
        {"N": 0.15, "P": 0.15},
        True,
    ),
    Case(
        fermenter,
        {"t": linspace(1, 16, 16)},
        {"mu": 0.45, "Ks": 1.5, "Y": 0.48, "X0": 0.08},
        {"X": 0.15, "S": 0.3},
    ),
    Case(
        swing,
        {"t": linspace(0.04, 30, 750)},
        {"length": 0.74, "drag": 0.035, "start": 1.2},
        {"theta": 0.015},
    ),
    Case(glucose, {"t": SAMPLES}, {"SG": 0.025, "SI": 4e-4, "p2": 0.04, "G0": 265}, {"G": 3}),
    Case(
        supernova, {"t": linspace(3, 120, 40)}, {"nickel": 0.6, "diffusion": 14}, {"L": 0.06}, True
    ),
    Case(
        warming,
        {"t": linspace(1, 150, 150)},
        {"F": 7.4, "feedback": 1.15, "exchange": 0.65, "C": 7.5, "Cd": 90},
        {"T": 0.1, "imbalance": 0.25},
    ),
    Case(river, {"x": linspace(5, 200, 14)}, {"kd": 0.3, "ka": 0.65, "L0": 22}, {"O2": 0.2}),
    Case(radiator, {"x": linspace(0.03, 0.5, 10)}, {"emissivity": 0.85, "root": 360}, {"T": 0.7}),
    Case(
        influenza,
        {"t": linspace(0.5, 9, 18)},
        {"beta": 2.7e-5, "p": 0.012, "delta": 3},
        {"titre": 0.3},
    ),
]
