"""Adaptive importance sampling. The last proposal is fixed, so its weights are exact."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from trials.arrays import Array
from trials.reference.mixture import Mixture
from trials.reference.target import Target
from trials.reference.weights import effective_size, normalised

ROUND = 2000
"""Draws at a time, at the least effort."""
ADAPTATIONS = 3
MOST_ROUNDS = 12
ENOUGH = 4000
"""The effective size of one run. Two together add 5% to the variance that the rule allows bpinn."""
FROM_PRIOR, WIDE, WIDENING = 0.05, 0.1, 3
"""Defensive shares (Hesterberg, 1995) from the prior and from a wider copy, which bound weights."""


@dataclass(frozen=True)
class Sample:
    """`draws` has each unknown by name, including those of the errors."""

    positions: Array
    draws: dict[str, Array]
    log_weights: Array

    @property
    def weights(self) -> Array:
        return normalised(self.log_weights)

    @property
    def ess(self) -> float:
        return effective_size(self.weights)

    @property
    def log_evidence(self) -> float:
        """Up to a constant that is the same for every sample of a problem."""
        return float(logsumexp(self.log_weights) - np.log(self.log_weights.size))

    def joined(self, other: Sample) -> Sample:
        return Sample(
            np.vstack([self.positions, other.positions]),
            {name: np.concatenate([own, other.draws[name]]) for name, own in self.draws.items()},
            np.concatenate([self.log_weights, other.log_weights]),
        )


def importance_sample(
    target: Target, proposal: Mixture, effort: int, rng: np.random.Generator
) -> Sample:
    count, first = ROUND * effort, proposal
    seen = None
    for _ in range(ADAPTATIONS):
        latest = _weighed(target, proposal, count, rng)
        seen = latest if seen is None else seen.joined(latest)
        # Clipping (Ionides, 2008) keeps one heavy draw from collapsing a component.
        weights = np.minimum(seen.weights, seen.log_weights.size**-0.5)
        proposal = proposal.fitted(seen.positions, weights / weights.sum(), rounds=3)
    proposal = Mixture.blend((1 - WIDE, proposal), (WIDE, first))
    sample = _weighed(target, proposal, count, rng)
    for _ in range(MOST_ROUNDS):
        if sample.ess >= ENOUGH:
            break
        sample = sample.joined(_weighed(target, proposal, count, rng))
    return sample


def _weighed(target: Target, proposal: Mixture, count: int, rng: np.random.Generator) -> Sample:
    proposal = Mixture.blend((1 - WIDE, proposal), (WIDE, proposal.widened(WIDENING)))
    from_prior = round(FROM_PRIOR * count)
    points = np.vstack([target.draw_prior(from_prior, rng), proposal.draw(count - from_prior, rng)])
    log_prior = target.log_prior(points)
    log_proposal = np.logaddexp(
        np.log(FROM_PRIOR) + log_prior, np.log1p(-FROM_PRIOR) + proposal.log_density(points)
    )
    log_weights, errors = target.complete(points, rng)
    draws = target.unknowns(points) | errors
    return Sample(points, draws, log_weights + log_prior - log_proposal)
