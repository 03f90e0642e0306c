"""Adaptive importance sampling from a mixture of t laws.

Each round draws from a mixture that was fitted to all the rounds before it, weighted as one sample
from the average of their proposals (Cornuet, Marin, Mira and Robert, 2012). Those weights are
biased by the fitting, so the answer uses only the weights of draws under their own proposal.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from bpinn_cli.samplers.bends import Bend, Bent, Proposal
from bpinn_cli.samplers.mixture import SHRINK, Mixture, log_sum_exp

DEFENSIVE = 0.08
"""The share of each proposal that is kept wide, and at every mode, whatever the fit says."""
FITTED_POINTS = 4000
MOST_COMPONENTS = 64
REMEMBERED = 8
GOOD = 0.5
"""At this efficiency a proposal needs no more components."""
ALONE = 0.95
"""The share from which on a mode counts as the only one."""
STARVED = 50.0
"""A point with this many times the average weight is one that a proposal all but misses."""


@dataclass(frozen=True)
class Weighed:
    """A target's log density at some points. `failed` marks those where it is not known.

    `kept` is whatever else the target wants back with the draws, a row for each point.
    """

    log_density: ndarray
    failed: ndarray
    kept: dict[str, ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Round:
    proposal: Proposal
    points: ndarray
    weighed: Weighed
    log_weights: ndarray

    @classmethod
    def of(cls, proposal: Proposal, points: ndarray, weighed: Weighed) -> Round:
        log_weights = weighed.log_density - proposal.log_density(points)
        return cls(
            proposal, points, weighed, np.where(np.isfinite(log_weights), log_weights, -np.inf)
        )

    @property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / len(self.points)


def normalised(log_weights: ndarray) -> ndarray:
    return np.nan_to_num(np.exp(log_weights - log_sum_exp(log_weights)))


def effective_size(log_weights: ndarray) -> float:
    """Kish's."""
    squares = float(np.square(normalised(log_weights)).sum())
    return 1 / squares if squares else 0.0


def resample(
    log_weights: ndarray, count: int, generator: np.random.Generator, are_sorted: bool = False
) -> ndarray:
    """Systematically, and then shuffled. Sorted points are taken at the middle of each stratum."""
    levels = (np.arange(count) + (0.5 if are_sorted else generator.random())) / count
    chosen = np.searchsorted(normalised(log_weights).cumsum(), levels * (1 - 1e-12))
    return generator.permutation(chosen.clip(max=len(log_weights) - 1))


def _pooled(rounds: Sequence[Round]) -> tuple[ndarray, ndarray, ndarray]:
    """The points that matter, the target there, and their weights as one sample."""
    points = np.concatenate([one.points for one in rounds])
    target = np.concatenate([one.weighed.log_density for one in rounds])
    kept = np.concatenate([np.isfinite(one.log_weights) for one in rounds])
    points, target = points[kept], target[kept]
    proposed = [math.log(len(one.points)) + one.proposal.log_density(points) for one in rounds]
    return points, target, target - log_sum_exp(np.array(proposed))


def _tempered(log_weights: ndarray, least: float) -> ndarray:
    """Flattened until they amount to `least` points, so a poor proposal moves part of the way."""
    power = 1.0
    while power > 1e-9 and effective_size(power * log_weights) < min(least, len(log_weights) / 4):
        power *= 0.7
    return power * log_weights


def next_proposal(
    rounds: Sequence[Round], modes: Mixture, generator: np.random.Generator
) -> Proposal:
    """Bent, where there is one mode and that fits the draws better."""
    last = rounds[-1].proposal
    points, target, log_weights = _pooled(rounds[-REMEMBERED:])
    if not (len(points) and points.shape[1]):
        return last
    log_weights = _tempered(log_weights, 10 * points.shape[1] + 20)
    size = effective_size(log_weights)
    chosen, repeats = np.unique(resample(log_weights, FITTED_POINTS, generator), return_counts=True)
    points, target, weights = points[chosen], target[chosen], repeats / FITTED_POINTS
    mixture = last.straight if isinstance(last, Bent) else last
    if len(rounds) > 1:
        # The defensive components come last, and are added afresh.
        mixture = mixture.take(np.arange(len(mixture.shares) - len(modes.shares) - 1))
    may_grow = (len(rounds) > 1 or points.shape[1] < 5) and rounds[-1].efficiency < GOOD

    def refitted(bend: Bend | None) -> Proposal:
        centres = last.bend.curved(mixture.centres) if isinstance(last, Bent) else mixture.centres
        moved = np.vstack([centres, modes.centres, points])
        moved = bend.straightened(moved) if bend else moved
        centres, peaks, places = np.split(moved, np.cumsum([len(centres), len(modes.centres)]))
        start = replace(mixture, centres=centres)
        fit = _refitted(start, places, target, weights, size * may_grow, generator)
        straight = Mixture.join([
            (1 - DEFENSIVE, fit),
            (DEFENSIVE / 2, replace(modes, centres=peaks)),
            (DEFENSIVE / 2, _blanket(places, weights, fit)),
        ])  # fmt: skip
        return Bent(straight, bend) if bend else straight

    bends = [last.bend if isinstance(last, Bent) else None]
    if modes.shares.max() > ALONE and rounds[-1].efficiency < GOOD:
        bends += filter(None, [Bend.fitted(points, weights, size)])
    return max(map(refitted, bends), key=lambda one: float(weights @ one.log_density(points)))


def _refitted(
    mixture: Mixture,
    points: ndarray,
    target: ndarray,
    weights: ndarray,
    size: float,
    generator: np.random.Generator,
) -> Mixture:
    """With more components where it is starved, as many as `size` effective points can fit."""
    mixture = mixture.widened(1 / SHRINK).fitted(points, weights, 3)
    room = min(MOST_COMPONENTS, int(size / (4 * points.shape[1] + 8))) - len(mixture.shares)
    if (wanted := min(room, 2 + len(mixture.shares))) > 0:
        terms = mixture.terms(points)
        need = weights * normalised(_tempered(target - log_sum_exp(terms), 4 * wanted))
        starved = np.unique(resample(np.log(need), wanted, generator))
        shapes = 0.7 * mixture.roots[terms[:, starved].argmax(0)]
        mixture = Mixture.join(
            [(2, mixture), (1, Mixture(np.ones(len(starved)), points[starved], shapes))]
        )
        mixture = mixture.fitted(points, weights, 6)
    return mixture.widened(SHRINK)


def _blanket(points: ndarray, weights: ndarray, mixture: Mixture) -> Mixture:
    """One wide component over all the points."""
    centre, size = weights @ points, points.shape[1]
    rows = np.vstack(
        [
            (points - centre) * np.sqrt(weights)[:, None],
            0.1 * mixture.roots[mixture.shares.argmax()].T,
        ]
    )
    root = np.linalg.qr(rows, mode="r").T * (1 + 2 / math.sqrt(size))
    return Mixture(np.ones(1), centre[None], root[None])


@dataclass(frozen=True)
class Estimate:
    """The latest rounds, as many as give the most effective draws, and what they say.

    `lost` is the share of draws that failed, among those where the proposal expects most of the
    posterior. `earlier` are the rounds that were left out.
    """

    rounds: Sequence[Round]
    log_weights: ndarray
    ess: float
    log_evidence: float
    heaviest: float
    lost: float
    earlier: Sequence[Round]

    @classmethod
    def of(cls, rounds: Sequence[Round]) -> Estimate:
        def weights(first: int) -> ndarray:
            return np.concatenate([one.log_weights for one in rounds[first:]])

        first = max(range(len(rounds)), key=lambda first: effective_size(weights(first)))
        log_weights, last = weights(first), rounds[-1]
        log_evidence = float(log_sum_exp(log_weights)) - math.log(len(log_weights))
        heights = last.proposal.log_density(last.points)
        is_central = heights >= np.quantile(heights, 0.2)
        return cls(
            rounds[first:],
            log_weights,
            effective_size(log_weights),
            log_evidence,
            float(normalised(log_weights).max()),
            float(last.weighed.failed[is_central].mean()),
            rounds[:first],
        )

    @cached_property
    def missed(self) -> float:
        """The mass that earlier draws found where the last proposal hardly goes."""
        if not self.earlier:
            return 0.0
        points, target, pooled = _pooled([*self.earlier, *self.rounds][-REMEMBERED:])
        excess = target - self.rounds[-1].proposal.log_density(points) - self.log_evidence
        limit = math.log(max(STARVED, len(self.log_weights) / 20))
        return float(normalised(pooled)[excess > limit].sum())

    def kept(self, chosen: ndarray) -> dict[str, ndarray]:
        names = self.rounds[0].weighed.kept
        return {
            name: np.concatenate([r.weighed.kept[name] for r in self.rounds])[chosen]
            for name in names
        }
