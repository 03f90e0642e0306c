"""A Markov chain on the hidden weights H and the unknown numbers z, with the rest integrated out.

A cycle is one move of H, and then several independence moves of z, evaluated in one batch. The free
weights are drawn with each accepted move. The target is `Conditional`'s density of z at H, times
H's standard normal prior. Where that density is an importance weight, the chain is pseudo-marginal
(Andrieu and Roberts, 2009), and still exact.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random, spread
from bpinn_cli.posteriors.network.hidden_moves import HiddenMove
from bpinn_cli.samplers.base import independence_chain
from bpinn_cli.samplers.transport import Mixture
from bpinn_cli.solvers.network.calibration import Fit
from bpinn_cli.solvers.network.conditional import Conditional
from bpinn_cli.solvers.network.system import System


@dataclass(frozen=True)
class ChainState:
    """`hidden` is by field. `step` is the size of a move of it, as a share of the largest."""

    hidden: list[Tensor]
    standard: Tensor
    free: Tensor
    log_density: float = -math.inf
    step: float = 1.0


@dataclass(frozen=True)
class Path:
    """Cycles of K moves. Each field's `hidden` is (cycles, P), and the rest (cycles, K, ...)."""

    hidden: list[Tensor]
    standard: Tensor
    free: Tensor
    probes: Tensor
    accepted: Tensor
    failed: Tensor

    @property
    def _moves(self) -> tuple[Tensor, ...]:
        return self.standard, self.free, self.probes, self.accepted, self.failed

    @staticmethod
    def join(paths: list[Path]) -> Path:
        hidden = map(torch.cat, zip(*(path.hidden for path in paths), strict=True))
        moves = map(torch.cat, zip(*(path._moves for path in paths), strict=True))
        return Path(list(hidden), *moves)

    def thinned(self, cycles: int) -> Path:
        rows = spread(len(self.free), cycles)
        return Path([own[rows] for own in self.hidden], *(part[rows] for part in self._moves))


@dataclass(frozen=True)
class Kernel:
    system: System
    modes: list[Fit]
    move: HiddenMove
    proposal: Mixture
    moves: int

    def start(self, random: Random) -> ChainState:
        """Hidden weights from their prior. The chain takes its first proposal of the rest."""
        model = self.system.model
        hidden = [random.normal(len(field.hidden)) for field in model.fields]
        return ChainState(hidden, model.standard, model.free)

    def given(self, hidden: list[Tensor]) -> Conditional:
        return Conditional(self.system.with_hidden(hidden), self.modes)

    def run(
        self, position: ChainState, cycles: int, adapt: bool, random: Random
    ) -> tuple[ChainState, Path]:
        conditional, paths = self.given(position.hidden), []
        for _ in range(cycles):
            if math.isfinite(position.log_density) and len(position.hidden[0]):
                position, conditional, chance = self._move_hidden(position, conditional, random)
                if adapt:
                    position = replace(position, step=self.move.adapted(position.step, chance))
            position, path = self._move_numbers(position, conditional, random)
            paths.append(path)
        return position, Path.join(paths)

    def _move_hidden(
        self, position: ChainState, conditional: Conditional, random: Random
    ) -> tuple[ChainState, Conditional, float]:
        """The state and its conditional after the move, and the chance that the move had."""
        hidden, expected = self.move.propose(
            self.system, position.hidden, position.standard, position.step, random
        )
        offered, noise = self.given(hidden), random.normal(1, len(position.free))
        free, log_density = offered.draw(position.standard[None], noise)
        log_ratio = log_density - position.log_density - expected
        if random.accepts(log_ratio):
            moved = replace(position, hidden=hidden, free=free[0], log_density=float(log_density))
            position, conditional = moved, offered
        return position, conditional, float(log_ratio.clamp(max=0).exp())

    def _move_numbers(
        self, position: ChainState, conditional: Conditional, random: Random
    ) -> tuple[ChainState, Path]:
        offered = self.proposal.draw(self.moves, random)
        free, log_density = conditional.draw(offered, random.normal(self.moves, len(position.free)))
        # The present state goes last, where the path's index -1 finds it.
        standard = torch.cat([offered, position.standard[None]])
        free = torch.cat([free, position.free[None]])
        log_density = torch.cat([log_density, log_density.new_tensor([position.log_density])])
        log_weights = log_density - self.proposal.log_density(standard)
        held = torch.tensor(independence_chain(float(log_weights[-1]), log_weights[:-1], random))
        standard, free = standard[held], free[held]
        probes = conditional.system.probes(free)
        accepted = (held == torch.arange(self.moves)).to(free.device)
        parts = (standard, free, probes, accepted, log_density[:-1].isinf())
        path = Path([own[None] for own in position.hidden], *(part[None] for part in parts))
        moved = ChainState(
            position.hidden, standard[-1], free[-1], float(log_density[held[-1]]), position.step
        )
        return moved, path
