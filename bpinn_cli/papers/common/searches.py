"""Search, then sample: how chains that search for themselves know when to go on, and to stop.

Chains share no network and no draw. All that passes between them is a score, which is minus the
log evidence of what each has found. One that is behind another searches again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from bpinn_cli.numerics.random import Random
from bpinn_cli.numerics.workers import map_in_processes
from bpinn_cli.samplers.base import Budget, Draws, State
from bpinn_cli.solvers.base import TOLERATED_SHIFT


@dataclass(frozen=True, kw_only=True)
class Searched(ABC):
    """What one chain has found, in so many searches."""

    searches: int = 0

    @property
    @abstractmethod
    def score(self) -> float: ...


@dataclass(frozen=True)
class Standings[F: Searched]:
    """A chain lags when it is `lag` nats behind the best, and is lost at `gulf` nats."""

    finds: Sequence[F]
    lag: float
    gulf: float

    def _behind(self, nats: float) -> list[int]:
        best = min((own.score for own in self.finds), default=0.0)
        return [chain for chain, own in enumerate(self.finds) if not own.score < best + nats]

    @property
    def lagging(self) -> list[int]:
        return self._behind(self.lag)

    @property
    def lost(self) -> list[int]:
        return self._behind(self.gulf)

    @property
    def stage(self) -> str:
        count = len(self.finds)
        return f"searching: {count - len(self.lagging)} of {count} chains agree"

    def searching(self, least: int, most: int) -> list[int]:
        """The chains that search next.

        Where three or more have all failed to find another's network in a third of their searches,
        they would seldom all find it in the rest. Where they are far behind, a sixth shows that.
        """
        for nats, share in ((10 * self.gulf, 6), (self.gulf, 3)):
            if len(self._behind(nats)) == len(self.finds) - 1 >= 3:
                allowed = max(least, most // share)
                break
        else:
            allowed = most
        wanted = [allowed if c in self.lagging else least for c in range(len(self.finds))]
        return [c for c, own in enumerate(self.finds) if own.searches < min(wanted[c], most)]

    def searched(
        self, chains: list[int], search: Callable[[F, Random], F], random: Random
    ) -> list[F]:
        """The finds after these chains have searched. A chain on its own searches twice at once."""
        jobs = chains * 2 if len(chains) == 1 < len(self.finds) else chains
        found = map_in_processes(
            lambda job: search(self.finds[job[1]], random.branch(job[0])), enumerate(jobs)
        )
        finds = list(self.finds)
        for chain in chains:
            own = [new for job, new in zip(jobs, found, strict=True) if job == chain]
            best = min(own, key=lambda new: new.score)
            finds[chain] = replace(best, searches=finds[chain].searches + len(own))
        return finds

    def doubts(self, searches: int) -> list[tuple[str, str]]:
        reason = (
            f"{len(self.lost)} of {len(self.finds)} independent searches did not find the best "
            "network, so a still better one may exist. Raise sampler.searches "
            f"(now {searches}), or use model=calibrated."
        )
        return [("unconverged", reason)] if self.lost else []


@dataclass(frozen=True, kw_only=True)
class SearchState[F: Searched](State):
    """A run that searches, checks its first draws at finer and finer levels, and then samples.

    `shift` bounds, in sd, how far a calculation finer than this `level` could move the answer.
    """

    lag: ClassVar[float]
    gulf: ClassVar[float]

    finds: list[F]
    level: int = 0
    shift: float = 0.0

    @property
    def standings(self) -> Standings[F]:
        return Standings(self.finds, self.lag, self.gulf)

    def searched(
        self, least: int, most: int, search: Callable[[F, Random], F], random: Random
    ) -> Self | None:
        """After one more round of searches, or None if they are over."""
        if not (chains := self.standings.searching(least, most)):
            return None
        state = replace(self, finds=self.standings.searched(chains, search, random))
        return replace(state, stage=state.standings.stage)

    @property
    def needs_refining(self) -> bool:
        """A finer level cannot help chains that disagree."""
        return not (self.shift < TOLERATED_SHIFT / 2 or self.standings.lost)

    def sampled(
        self, budget: Budget, chains: Sequence[Draws], if_lost: int, if_lagging: float = math.inf
    ) -> Self:
        """With each chain's new draws.

        More draws cannot reconcile chains that ended their searches in different places. So unless
        the user has fixed their number, they stop at `if_lost` or `if_lagging`.
        """
        state = budget.extend(self, Draws.join(list(chains), 0))
        assert state.draws is not None
        standings = self.standings
        most = if_lost if standings.lost else if_lagging if standings.lagging else math.inf
        is_hopeless = budget.draws is None and state.draws.length >= most
        return replace(state, stage="sampling", exhausted=state.exhausted or is_hopeless)
