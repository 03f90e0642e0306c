"""One model in several experiments, which the column `run` names."""

import numpy as np

from trials.arrays import Array, Fields, Labels, Values, all_rounded, rounded
from trials.columns import Gaussian
from trials.draft import Draft
from trials.priors import broad, halfnormal, lognormal, normal
from trials.problem import Problem
from trials.responses import oral_doses


def _own(p: Values, name: str, count: int) -> Array:
    return np.hstack([p[f"{name}[{run}]"] for run in range(count)])


def _named(name: str, values: Array) -> Fields:
    return {f"{name}[{run}]": column[:, None] for run, column in enumerate(values.T)}


def arrhenius(draft: Draft) -> Problem:
    """A second-order reaction at several temperatures, each from a start of its own."""
    count = int(draft.rng.integers(2, 5))
    heat = all_rounded(np.sort(draft.rng.uniform(280, 330, count)), 4)

    def solve(p: Values, t: Array, run: Labels) -> Fields:
        start = _own(p, "c0", count)[:, run]
        rate = p["k"] * np.exp(-p["E"] * (1 / heat[run] - 1 / 300))
        return {"c": start / (1 + rate * start * t), "c0": start, "T": heat[run] + 0 * start}

    time, size = draft.duration(), draft.amount()
    draft.unknown("k", 1 / (time * size))
    draft.unknown("E", draft.between(2000, 6000), width=0.6)
    prior = (
        lognormal(size * draft.between(0.5, 2), 1) if draft.chance() else broad(size, 2, draft.rng)
    )
    draft.each("c0", prior.text, size * draft.rng.uniform(0.7, 1.4, count), prior)
    rows, last = draft.rows(5, 60), time * draft.between(2, 6)
    return draft.problem(
        domain={"t": (0, draft.horizon(last))},
        fields=["c"],
        experiments="run",
        inputs={"T": {"file": "runs.csv"}},
        tables={"runs.csv": {"run": np.arange(count), "T": heat}},
        reported=lambda p: _named("c0", _own(p, "c0", count)),
        equations=["c_t = -k*exp(-E*(1/T - 1/300))*c^2"],
        conditions={"t = 0": "c = c0"},
        solve=solve,
        points={
            "t": np.tile(draft.spread(0, last, rows), count),
            "run": np.arange(count).repeat(rows),
        },
        measured=[Gaussian("c", is_lognormal=draft.chance())],
    )


def population(draft: Draft) -> Problem:
    """Subjects with two or three samples each and a pooled rate, whose spread makes a funnel."""
    count, gap = int(draft.rng.integers(3, 11)), draft.duration()
    times = all_rounded(gap * np.append(np.zeros(count), draft.rng.uniform(0.8, 1, count)), 3)
    amounts = all_rounded(draft.amount() * draft.rng.uniform(0.5, 2, 2 * count), 3)

    def rates(p: Values) -> Array:
        return p["usual"] * np.exp(p["omega"] * _own(p, "ke", count))

    def solve(p: Values, t: Array, run: Labels) -> Fields:
        given, sizes = (own.reshape(2, 1, count)[..., run] for own in (times, amounts))
        own = rates(p)[:, run]
        return oral_doses(p["ka"], own, given, sizes, t) | {"ke": own}

    draft.unknown("usual", draft.between(0.4, 1) / gap)
    draft.either("ka", draft.between(6, 15) / gap, width=0.5)
    draft.unknown("omega", draft.between(0.05, 0.5), prior=halfnormal(draft.between(0.3, 0.7)))
    # The reference samples each subject's standard score.
    draft.each("ke", "lognormal(log(usual), omega)", draft.rng.standard_normal(count), normal(0, 1))
    rows = int(draft.rng.integers(2, 4))
    runs = np.arange(count).repeat(rows)
    return draft.problem(
        domain={"t": (0, rounded(3 * gap))},
        fields=["gut", "c"],
        experiments="run",
        events=[{"file": "doses.csv", "set": "gut = gut + amount"}],
        tables={"doses.csv": {"run": np.tile(np.arange(count), 2), "t": times, "amount": amounts}},
        reported=lambda p: _named("ke", rates(p)),
        equations=["gut_t = -ka*gut", "c_t = ka*gut - ke*c"],
        conditions={"t = 0": ["gut = 0", "c = 0"]},
        solve=solve,
        points={"t": gap * draft.rng.uniform(0.1, 2.2, len(runs)), "run": runs},
        measured=[Gaussian("c", is_lognormal=True, level=(0.12, 0.35))],
    )
