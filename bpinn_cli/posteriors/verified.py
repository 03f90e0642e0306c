"""A network's posterior, verified by the exact solver, which shares no basis or search with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.random import Random
from bpinn_cli.samplers.base import Outcome, Sampler, State
from bpinn_cli.samplers.driver import sample

STREAM = 2**31
"""Beyond any step's, so that the two solvers share no random numbers."""


@dataclass(frozen=True)
class Verified[S: State]:
    """It takes the network's steps. `exact` runs at the end, from the seed alone."""

    network: Sampler[S]
    exact: Sampler[Any]
    compare: Callable[[Outcome, Outcome], list[tuple[str, str]]]
    seed: int

    def start(self) -> S:
        return self.network.start()

    def advance(self, state: S, random: Random) -> S:
        return self.network.advance(state, random)

    def conclude(self, state: S) -> Outcome:
        outcome = self.network.conclude(state).on_cpu()
        return replace(outcome, doubts=outcome.doubts + self._doubts(outcome))

    def _doubts(self, outcome: Outcome) -> list[tuple[str, str]]:
        """An answer that is itself in doubt vouches for nothing, so its doubts are passed on."""
        exact, random = self.exact, Random(self.seed).branch(STREAM)
        try:
            state = sample(exact, exact.start(), random, lambda _: False, lambda _: None)
            reference = exact.conclude(state)
        except InputError as reason:
            return [("unresolved", f"the exact solver could not verify the network: {reason}")]
        # A misfit is then the news, and a disagreement would take its place as the status.
        is_misfit = any(status == "misfit" for status, _ in reference.doubts)
        return ([] if is_misfit else self.compare(outcome, reference)) + [
            (status, f"by the exact solver, which verifies the network, {reason}")
            for status, reason in reference.doubts
        ]
