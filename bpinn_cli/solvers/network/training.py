"""Levenberg-Marquardt with geodesic acceleration, on all of a network's weights."""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from bpinn_cli.numerics.gauss_newton import GENTLE, geodesic_step, minimise, ridge_cholesky
from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.workers import map_in_threads, pieces
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Term

RETRIES = 12
STALLED = 2.0
"""Training ends once four steps together gain fewer nats than this."""


@dataclass(frozen=True, eq=False)
class _Progress:
    """(1, columns) x, and the energy at the start and after each step that led to it."""

    x: Tensor
    energies: tuple[float, ...]

    @property
    def energy(self) -> float:
        return self.energies[-1]


@dataclass(frozen=True)
class Trainer:
    """Least squares in x, which is c and then the first `count` parameters.

    Each part is a few rows of a term, with the index of its sigma if it has one.
    """

    posterior: GaussianPosterior
    model: Model
    parts: list[tuple[Term, int | None]]
    count: int

    @classmethod
    def of(cls, posterior: GaussianPosterior, model: Model, hold_parameters: bool) -> Trainer:
        system, parts = System.of(posterior, model), []
        for index, term in enumerate(system.terms):
            source = index - len(system.physics) if index >= len(system.physics) else None
            # Most passes need no Jacobian, and smaller parts would only add calls.
            split = batches(len(term.target), system.size // 2)
            parts += [
                (t, source)
                for t in (map(term.subset, split) if term.weights.dim() == 1 else [term])
            ]
        return cls(posterior, model, parts, 0 if hold_parameters else posterior.count)

    def _rows(self, x: Tensor, with_slopes: bool) -> Tensor:
        """(1, columns, rows): the Jacobian if that is wanted, and then the residual."""
        model, numbers = self.model, self.posterior.numbers(self._standard(x)[None])
        rows = x.new_zeros(1, with_slopes * x.shape[1] + 1, sum(self._heights))

        def fill(job: tuple[tuple[Term, int | None], Tensor]) -> None:
            (term, source), out = job
            term = term if source is None else term.scaled(1 / float(numbers.sigmas[source]))
            jets, values = term.operator.jets, dict(numbers.values)
            fields = [
                (block, field.sd, field.form(x[:, block] * field.sd, term.points, jets))
                for field, block in zip(model.fields, model.blocks, strict=True)
                if any(jet.field == field.form.name for jet in jets)
            ]
            for _, _, evaluation in fields:
                values |= evaluation.values()
            if not with_slopes:
                out[:, -1] = term.residual(values)
                return
            tangent, one = term.tangent(values), x.new_ones(())
            chain = (
                (block, evaluation.jacobian(tangent.by_jet).mul_(sd[:, None]), one)
                for block, sd, evaluation in fields
            )
            term.linearise(tangent, numbers.slopes if self.count else {}, chain, out)

        map_in_threads(fill, zip(self.parts, rows.split(self._heights, 2), strict=True))
        return rows

    @property
    def _heights(self) -> list[int]:
        return [len(term.target) for term, _ in self.parts]

    def _standard(self, x: Tensor) -> Tensor:
        return torch.cat([x[0, len(self.model.free) :], self.model.standard[self.count :]])

    def _residual(self, x: Tensor) -> Tensor:
        return self._rows(x, False)[:, -1]

    def _energy(self, x: Tensor) -> float:
        return float(self._residual(x).square().sum() + x.square().sum()) / 2

    def train(self, steps: int, damping: float) -> tuple[Model, float]:
        """The model after these steps or at convergence, and the damping reached."""

        # The Jacobian costs far more than the residual, so it is taken only at kept points.
        @lru_cache(maxsize=1)
        def linearised(here: _Progress) -> tuple[Tensor, Tensor, Tensor]:
            rows = self._rows(here.x, True)
            return rows[:, -1], rows[:, :-1], _gram(rows[0, :-1])[None]

        def step(here: _Progress, damping: Tensor, _: Tensor) -> _Progress:
            residual, jacobian, gram = linearised(here)
            cholesky = ridge_cholesky(gram, 1 + damping.to(gram))
            x = geodesic_step(here.x, residual, jacobian, cholesky, self._residual, probe=0.1)
            return _Progress(x, (*here.energies, self._energy(x)))

        def is_done(here: _Progress) -> bool:
            taken = len(here.energies) - 1
            return taken >= steps or (taken >= 4 and here.energies[-5] - here.energy < STALLED)

        x = torch.cat([self.model.free, self.model.standard[: self.count]])[None]
        start, trials = _Progress(x, (self._energy(x),)), steps * RETRIES
        end, reached = minimise(
            start, step, trials, is_done, damping=damping, rates=GENTLE, retries=RETRIES
        )
        free = end.x[0, : len(self.model.free)]
        return self.model.at(free, self._standard(end.x)), float(reached)


def _gram(jacobian: Tensor) -> Tensor:
    """The lower triangle of J J', which is all that Cholesky reads, for about half the work."""
    gram = jacobian.new_zeros(len(jacobian), len(jacobian))

    def fill(rows: slice) -> None:
        gram[rows, : rows.stop] = jacobian[rows] @ jacobian[: rows.stop].T

    map_in_threads(fill, pieces(len(jacobian), 160)[::-1])
    return gram
