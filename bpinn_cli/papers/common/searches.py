"""How chains that search for themselves know when to stop.

Chains share no network and no draw. All that passes between them is a score, which is minus the
log evidence of what each has found. One that is behind another searches again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from bpinn_cli.numerics.random import Random
from bpinn_cli.numerics.workers import map_in_processes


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
