"""A search for every mode of a posterior, from starts across its prior.

Points are in units of prior sds. Starts that meet are merged, and counted: a mode that one start
alone has reached suggests that others like it were missed (the Good-Turing estimate).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.special import ndtri

from bpinn_cli.numerics.gauss_newton import Quadratic, minimise
from bpinn_cli.numerics.random import Random

INFLATION = 1.3
"""Starts reach further than the prior, since a mode in its tail can still hold mass."""
SETTLED = 0.02
"""Nats. Importance weights correct what is left."""
NEAR = 3.0
TRIALS_AT_A_TIME = 4
HOPELESS = 25.0
"""Nats above the best, which no width of a mode makes up for."""


def spread_over_prior(count: int, size: int, random: Random) -> Tensor:
    """Sobol points of the widened prior, after its centre."""
    engine = torch.quasirandom.SobolEngine(max(size, 1), True, int(random.numpy.integers(2**31)))
    points = INFLATION * ndtri(
        engine.draw(count, dtype=torch.float64)[:, :size].clamp(1e-4, 1 - 1e-4)
    )
    points[0] = 0.0
    return points


def promising(points: Tensor, energies: Tensor, count: int) -> Tensor:
    """Which screened points to start from.

    Up to half are lower than all their neighbours, and so in basins of their own (Törn and
    Viitanen's topographical method). A quarter are the lowest, and the rest are taken as they come.
    """
    energies = energies.nan_to_num(torch.inf, torch.inf)
    near = torch.cdist(points, points).topk(
        min(len(points), 2 * points.shape[1] + 3), largest=False
    )
    is_lowest = energies <= energies[near.indices].amin(1)
    order = energies.argsort(stable=True)
    ranked = [order[is_lowest[order]][: count // 2], order[: count // 4], torch.arange(len(points))]
    chosen = [i for i in dict.fromkeys(torch.cat(ranked).tolist()) if energies[i].isfinite()]
    return torch.tensor(chosen[:count], dtype=torch.long)


@dataclass(frozen=True)
class Descent[Point: Quadratic]:
    """Where the starts that are left have come to. `hits` counts those that each stands for."""

    at: Point
    starts: Tensor
    hits: Tensor
    damping: Tensor

    def take(self, rows: Tensor) -> Descent[Point]:
        at = replace(self.at, **{name: part[rows] for name, part in vars(self.at).items()})
        return Descent(at, self.starts[rows], self.hits[rows], self.damping[rows])

    def merged(self, kinds: Tensor) -> Descent[Point]:
        """Best first, without failures, and without any that is within an sd of a better one."""
        order = self.at.energy.argsort(stable=True)
        alive = self.take(order[self.at.energy[order].isfinite()])
        x, own = alive.at.x, kinds[alive.starts]
        distances = ((x - x[:, None]) @ alive.at.upper.mT).norm(dim=2)
        is_same = (distances.maximum(distances.T) < 1) & (own == own[:, None])
        hits = alive.hits.clone()
        kept: list[int] = []
        for index, row in enumerate(is_same.tolist()):
            if (better := next((other for other in kept if row[other]), None)) is None:
                kept.append(index)
            else:
                hits[better] += hits[index]
        return replace(alive, hits=hits).take(torch.tensor(kept, dtype=torch.long))


def descend[Point: Quadratic](
    evaluate: Callable[[Tensor, Tensor], Point],
    x: Tensor,
    hits: Tensor,
    trials: int,
    patience: int,
    kinds: Tensor | None = None,
    damping: float = 0.3,
) -> Descent[Point]:
    """Levenberg-Marquardt from every start. `evaluate(points, starts)` may differ between kinds.

    After `patience` trials, those that are far behind the best of their kind are given up.
    """
    starts = torch.arange(len(x))
    kinds = 0 * starts if kinds is None else kinds
    state = Descent(evaluate(x, starts), starts, hits, x.new_full((len(x),), damping))

    def step(here: Point, damping: Tensor, active: Tensor) -> Point:
        gradient = (here.pull[:, None] @ here.upper)[:, 0].norm(dim=1)
        # A ridge of |gradient| / length keeps a step within that length, and fades at the optimum.
        ridge = damping * gradient
        full = here.step(0 * ridge)
        is_short = full.norm(dim=1) * damping < 0.3
        trial = evaluate(
            here.x + full.where(is_short[:, None], here.step(ridge)), state.starts[active]
        )
        # Near a mode, an adaptive solver's noise can hide a fall in energy, but not one in slope.
        is_nearer = (here.decrement < NEAR) & (trial.decrement < here.decrement / 3)
        is_nearer &= trial.energy < here.energy + NEAR
        lower = here.energy - 1e-12 * (1 + here.energy.abs())
        return replace(trial, energy=trial.energy.where(~is_nearer, trial.energy.minimum(lower)))

    def given_up(state: Descent[Point], done: int) -> Descent[Point]:
        if done < patience or not len(state.starts):
            return state
        own, energy = kinds[state.starts], state.at.energy
        best = energy.where(own == own[:, None], torch.inf).amin(1)
        hope = state.at.decrement * (10 if done <= TRIALS_AT_A_TIME else 1.5)
        return state.take(energy - hope < best + HOPELESS)

    for done in range(0, trials, TRIALS_AT_A_TIME):
        state = given_up(state.merged(kinds), done)
        if not (
            is_open := ~_is_done(state.at)
            & (state.damping < 1e9)
            & ((state.damping < 20) | (state.at.decrement > 1))
        ).any():
            break
        # Once in a valley, which may be curved, a step may go uphill for the next to repair.
        at, damping_now = minimise(
            state.at,
            step,
            min(TRIALS_AT_A_TIME, trials - done),
            _is_done,
            damping=state.damping,
            rates=(4.0, 8.0),
            patience=2 if done else 1,
        )
        if (at.energy >= state.at.energy)[is_open].all() and (at.decrement[is_open] < 1).all():
            break
        state = replace(state, at=at, damping=damping_now)
    return given_up(state.merged(kinds), trials)


def _is_done(at: Quadratic) -> Tensor:
    return at.decrement < SETTLED
