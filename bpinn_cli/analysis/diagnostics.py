"""Whether chains have converged, and the status that follows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bpinn_cli.samplers.base import Draws

MOST_RHAT = 1.01
LEAST_ESS = 400
STATUSES = ("unconverged", "unresolved", "misfit")


@dataclass(frozen=True)
class Convergence:
    """The worst rank R-hat and bulk ESS over a quantity's components. NaN is a failure.

    Draws that came from no chain have no R-hat.
    """

    rhat: float | None
    ess: float

    @classmethod
    def of(cls, chains: Tensor) -> Convergence:
        # Here, since it takes a second to load and runs without chains do not need it.
        from arviz_stats.base import array_stats

        values = chains.cpu().numpy()
        # One chain is compared with itself, half against half.
        half = values.shape[1] // 2
        split = values if len(values) > 1 else np.stack([values[0, :half], values[0, -half:]])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            rhat = array_stats.rhat(split, chain_axis=0, draw_axis=1)
            ess = array_stats.ess(values, chain_axis=0, draw_axis=1)
        return cls(float(np.max(rhat)), float(np.min(ess)))

    def passes(self, least_ess: float = LEAST_ESS) -> bool:
        return (self.rhat is None or self.rhat <= MOST_RHAT) and self.ess >= least_ess


def diagnose(draws: Draws, names: Sequence[str]) -> dict[str, Convergence]:
    """For each unknown number, each field's probes, and whatever else the sampler watches."""
    quantities = {name: draws.standard[..., index] for index, name in enumerate(names)}
    quantities |= {f"{field}_probe": probes for field, probes in draws.probes.items()}
    for name, values in draws.watched.items():
        if (values != values[0, 0]).any():
            quantities[name] = values
    if draws.ess is not None:
        return dict.fromkeys(quantities, Convergence(None, draws.ess))
    return {name: Convergence.of(values) for name, values in quantities.items()}


def convergence_doubts(diagnostics: dict[str, Convergence], chains: int) -> list[tuple[str, str]]:
    if any(result.rhat is None for result in diagnostics.values()):
        ess = min(result.ess for result in diagnostics.values())
        reason = (
            f"the draws amount to {ess:.0f} independent ones, and {LEAST_ESS} are needed. Raise "
            "draws "
            "or sampler.max_draws, or narrow the priors of what the data leave undetermined."
        )
        return [] if ess >= LEAST_ESS else [("unconverged", reason)]
    failures = [
        f"{name} (R-hat {result.rhat:.3f}, ESS {result.ess:.0f})"
        for name, result in diagnostics.items()
        if not result.passes()
    ]
    reasons = []
    if failures:
        reasons.append(
            f"the chains disagree or are too short on {', '.join(failures)}. R-hat must be at most "
            f"{MOST_RHAT} and ESS at least {LEAST_ESS}. Raise draws or sampler.max_draws."
        )
    if chains < 2:
        reasons.append("a single chain cannot show that it is stuck. Use chains=2 or more.")
    return [("unconverged", reason) for reason in reasons]


def verdict(doubts: Sequence[tuple[str, str]]) -> tuple[str, list[str]]:
    """The first status that applies, and every reason."""
    ordered = sorted(doubts, key=lambda doubt: STATUSES.index(doubt[0]))
    return ordered[0][0] if ordered else "ok", [f"{status}: {why}" for status, why in ordered]
