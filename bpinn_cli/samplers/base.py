"""What every sampler provides. A state is all that a resume needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.base import FieldDraws

__all__ = ["Budget", "Draws", "Outcome", "Random", "Sampler", "State"]


@dataclass(frozen=True)
class Draws:
    """Chains of draws, as tensors of shape (chains, draws, ...).

    `standard` has each unknown number on its prior's standard normal scale, and `probes` each
    field at the probe points. `watched` must converge too, and `stats` is only recorded.
    Draws that came from no chain are independent but for repeats, and state their own `ess`.
    """

    standard: Tensor
    probes: dict[str, Tensor]
    watched: dict[str, Tensor] = field(default_factory=dict)
    stats: dict[str, Tensor] = field(default_factory=dict)
    derived: dict[str, Tensor] = field(default_factory=dict)
    ess: float | None = None

    @property
    def length(self) -> int:
        return self.standard.shape[1]

    @staticmethod
    def join(parts: list[Draws], dim: int) -> Draws:
        """Side by side as chains (dim 0), or one after another (dim 1)."""

        def joined(tables: list[dict[str, Tensor]]) -> dict[str, Tensor]:
            return {name: torch.cat([table[name] for table in tables], dim) for name in tables[0]}

        return Draws(
            torch.cat([part.standard for part in parts], dim),
            joined([part.probes for part in parts]),
            joined([part.watched for part in parts]),
            joined([part.stats for part in parts]),
        )


@dataclass(frozen=True, kw_only=True)
class State:
    """`step` counts calls of `advance`, and `stage` says in a few words what comes next."""

    stage: str
    step: int = 0
    draws: Draws | None = None
    exhausted: bool = False


@dataclass(frozen=True)
class Outcome:
    """The end of a run. `fields` holds a few hundred of the draws, and `standard` their numbers.

    `doubts` are the sampler's own reasons against status ok, as (status, plain words).
    """

    draws: Draws
    fields: Sequence[FieldDraws]
    standard: Tensor
    doubts: list[tuple[str, str]]
    details: dict[str, Any]
    local_sd: Tensor | None = None
    """Each unknown's sd by the curvature at the mode, which shows a ridge that chains may not."""
    errors: dict[str, Any] = field(default_factory=dict)
    """For each column whose errors were inferred, the error models of the draws in `fields`."""

    def on_cpu(self) -> Outcome:
        draws = self.draws
        tables = (draws.probes, draws.watched, draws.stats)
        moved = ({name: values.cpu() for name, values in table.items()} for table in tables)
        fields = [one.on_cpu() for one in self.fields]
        probes, watched, stats = moved
        draws = replace(
            draws, standard=draws.standard.cpu(), probes=probes, watched=watched, stats=stats
        )
        return replace(self, draws=draws, fields=fields, standard=self.standard.cpu())


class Sampler[S: State](Protocol):
    def start(self) -> S: ...

    def advance(self, state: S, random: Random) -> S:
        """Do a second or so of work. The result depends on the two arguments alone."""

    def conclude(self, state: S) -> Outcome: ...


@dataclass(frozen=True)
class Budget:
    """How many draws each chain makes: exactly `draws` if given, and otherwise up to `most`."""

    chains: int
    draws: int | None
    most: int

    @classmethod
    def of(cls, settings: Settings, most: int) -> Budget:
        """`most` is the sampler's own limit, which the user's replaces."""
        return cls(settings.chains, settings.draws, settings.sampler.max_draws or most)

    def block(self, state: State, usual: int) -> int:
        return min(usual, (self.draws or self.most) - (state.draws.length if state.draws else 0))

    def extend[S: State](self, state: S, block: Draws) -> S:
        draws = Draws.join([state.draws, block], 1) if state.draws else block
        return replace(state, draws=draws, exhausted=draws.length >= (self.draws or self.most))


def independence_chain(current: float, log_weights: Tensor, random: Random) -> list[int]:
    """Which proposal is held after each Metropolis-Hastings step, or -1 for the starting state.

    A log weight is log target minus log proposal density. Proposals do not depend on the state,
    so they are all evaluated beforehand, in one batch.
    """
    held, path = -1, []
    thresholds = (log_weights - random.uniform(len(log_weights)).log()).tolist()
    for index, (weight, threshold) in enumerate(zip(log_weights.tolist(), thresholds, strict=True)):
        if threshold > current:
            held, current = index, weight
        path.append(held)
    return path
