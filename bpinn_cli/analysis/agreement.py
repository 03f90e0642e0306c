"""Whether a network's posterior agrees with the exact solver's.

Draws are (draws, quantities), and gaps are in posterior sd, less their Monte Carlo error.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from torch import Tensor

from bpinn_cli.analysis.diagnostics import LEAST_ESS, Convergence
from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.problem.schema import Problem
from bpinn_cli.samplers.base import Outcome
from bpinn_cli.solvers.base import TOLERATED_SHIFT

type Gap = Callable[[ndarray, ndarray, float, float], float]

ERRORS = 3.0
"""Monte Carlo standard errors that a gap is forgiven."""
LEVELS = np.linspace(0.025, 0.975, 39)
LEAST_HELD = 0.9
"""Of the exact posterior, by a 95% interval that rests on other priors."""
WIDEST = 2.0
"""How many times wider other priors may make a number."""
WIDEST_MATCH = np.array([0.005, 0.995])
"""The interval that the one normal law for an average over error models may be as wide as."""
POINTS, GROSS = 256, 3.0
"""Between the probes, a mean this many sds off shows an event that the network has missed."""
DETERMINED = 1e-3
"""A field that no unknown moves has no sd, and is judged by this share of its size."""


@dataclass(frozen=True)
class Agreement:
    """With equal priors and physics the two must give the same law.

    With `other_priors`, on unknown functions, or `other_physics`, as a fixed weight makes it, the
    network may be less sure than the exact solver, but must not rule out what that finds likely.
    Under inferred errors the network matches only the 95% intervals, so those are compared.
    """

    problem: Problem
    other_priors: bool = False
    other_physics: bool = False

    def __call__(self, network: Outcome, exact: Outcome) -> list[tuple[str, str]]:
        ess = exact.draws.ess or 0.0
        measure = gap_of_intervals if network.errors else gap
        if ess < LEAST_ESS:
            found = f"has only {ess:.0f} effective draws, too few to verify the network"
        elif faults := [
            *self._numbers(network, exact, ess, measure),
            *self._fields(network, exact, ess, measure),
        ]:
            found = f"disagrees with the network: {'; '.join(faults)}"
        else:
            return []
        return [("unresolved", f"the exact solver {found}. Use solver=auto, without network keys.")]

    @property
    def _is_same_law(self) -> bool:
        return not (self.other_priors or self.other_physics)

    def _numbers(self, network: Outcome, exact: Outcome, ess: float, measure: Gap) -> Iterator[str]:
        for index, name in enumerate(self.problem.unknowns):
            chains, reference = (one.draws.standard[..., index, None] for one in (network, exact))
            ours, theirs, error = _pooled(chains), _pooled(reference), _error(chains, ess)
            if self._is_same_law:
                if not (shift := measure(ours, theirs, error, 0.0)) <= TOLERATED_SHIFT:
                    yield f"{name} is off by {shift:.2g} sd"
            elif not (share := held(ours, theirs)) >= LEAST_HELD:
                yield f"the 95% interval of {name} holds only {share:.0%} of its posterior"
            elif not self.other_physics and (ratio := ours.std() / theirs.std()) > WIDEST:
                yield f"{name} is {ratio:.2g} times too wide"

    def _fields(self, network: Outcome, exact: Outcome, ess: float, measure: Gap) -> Iterator[str]:
        points = self.problem.domain.interior.sobol(POINTS)
        for name, chains in network.draws.probes.items():
            ours, theirs = (
                Predictor(self.problem, one.fields, one.standard)
                .draws(Jet(name).symbol, points)
                .numpy()
                for one in (network, exact)
            )
            floor = _least_sd(theirs)
            sd = np.maximum(np.maximum(ours.std(0), theirs.std(0)), floor)
            worst = float(np.max(np.abs(ours.mean(0) - theirs.mean(0)) / sd))
            if not worst <= GROSS:
                yield f"{name} is off by up to {worst:.2g} sd"
            elif self._is_same_law:
                probes = _pooled(chains), _pooled(exact.draws.probes[name])
                if not (shift := measure(*probes, _error(chains, ess), floor)) <= TOLERATED_SHIFT:
                    yield f"{name} is off by {shift:.2g} sd"
            elif not (share := held(ours, theirs, TOLERATED_SHIFT * floor)) >= LEAST_HELD:
                yield f"the 95% band of {name} holds only {share:.0%} of its posterior"


def gap(ours: ndarray, theirs: ndarray, error: float, floor: float) -> float:
    """The most that a mean, the end of a two-sd interval or a quantile differs.

    `error` is the standard error of the difference of the means, in sds. Quantiles show a mode
    that is missing, or has the wrong mass.
    """
    sds = ours.std(0), theirs.std(0)
    slack = ERRORS * error
    centre = np.abs(ours.mean(0) - theirs.mean(0)) - slack * np.maximum(*sds)
    # An sd's standard error is sd sqrt((kurtosis - 1) / 4) times a mean's.
    kurtosis = np.mean(((theirs - theirs.mean(0)) / np.maximum(sds[1], 1e-300)) ** 4, 0)
    width = 2 * np.abs(sds[0] - sds[1]) - slack * sds[1] * np.sqrt(np.maximum(kurtosis - 1, 0))
    gaps = [centre, width]
    for one, other in ((ours, theirs), (theirs, ours)):
        own, (low, high) = np.quantile(one, LEVELS, 0), _quantiles(other, LEVELS, slack)
        gaps.append(np.maximum(low - own, own - high).max(0))
    return float(np.max(gaps / np.maximum(np.minimum(*sds), max(floor, 1e-300))))


def gap_of_intervals(ours: ndarray, theirs: ndarray, error: float, floor: float) -> float:
    """The most that an end of our 95% interval falls short of theirs, or that it is too wide.

    A quarter of their interval stands for an sd.
    """
    ends = LEVELS[[0, -1]]
    own, (low, high) = np.quantile(ours, ends, 0), _quantiles(theirs, ends, ERRORS * error)
    excess = own[1] - own[0] - np.ptp(np.quantile(theirs, WIDEST_MATCH, 0), axis=0)
    sd = np.maximum(np.ptp(np.quantile(theirs, ends, 0), axis=0) / 4, max(floor, 1e-300))
    return float(np.max([own[0] - high[0], low[1] - own[1], excess] / sd))


def _quantiles(draws: ndarray, levels: ndarray, slack: float) -> list[ndarray]:
    """The least and the most that they may be."""
    blur = slack * np.sqrt(levels * (1 - levels))
    return [np.quantile(draws, (levels + side * blur).clip(0, 1), 0) for side in (-1, 1)]


def held(ours: ndarray, theirs: ndarray, margin: float = 0.0) -> float:
    """The share of their draws within our 95% intervals."""
    low, high = np.quantile(ours, [0.025, 0.975], 0)
    return float(np.mean((theirs >= low - margin) & (theirs <= high + margin)))


def _pooled(chains: Tensor) -> ndarray:
    return chains.flatten(0, 1).numpy()


def _error(chains: Tensor, ess: float) -> float:
    """Chains without an ESS are stuck, and are already unconverged."""
    own = float(np.nan_to_num(Convergence.of(chains).ess, nan=1.0))
    return float(np.sqrt(1 / max(own, 1.0) + 1 / ess))


def _least_sd(field: ndarray) -> float:
    """Near a stated value, a point's own sd is next to nothing."""
    sd, size = float(np.sqrt(field.var(0).mean())), float(np.sqrt(np.square(field).mean()))
    return sd / 2 if sd > 1e-9 * size else DETERMINED * (size or 1.0)
