"""Levenberg-Marquardt with geodesic acceleration, on all of a network's weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bpinn_cli.numerics.workers import map_in_threads, pieces
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Term

ROWS_AT_ONCE = 512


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
            split = pieces(len(term.target), ROWS_AT_ONCE)
            parts += [
                (t, source)
                for t in (map(term.subset, split) if term.weights.dim() == 1 else [term])
            ]
        return cls(posterior, model, parts, 0 if hold_parameters else posterior.count)

    def _rows(self, x: Tensor, with_slopes: bool) -> list[tuple[Tensor, Tensor]]:
        """Each piece's residual, and its (columns, rows) Jacobian if that is wanted."""
        model, size = self.model, len(self.model.free)
        numbers = self.posterior.numbers(self._standard(x)[None])

        def evaluate(part: tuple[Term, int | None]) -> tuple[Tensor, Tensor]:
            term = (
                part[0] if part[1] is None else part[0].scaled(1 / float(numbers.sigmas[part[1]]))
            )
            used = {jet.field for jet in term.operator.jets}
            fields = [
                (
                    field,
                    block,
                    field.form((x[block] * field.sd)[None], term.points, term.operator.jets),
                )
                for field, block in zip(model.fields, model.blocks, strict=True)
                if field.form.name in used
            ]
            values = dict(numbers.values)
            for _, _, evaluation in fields:
                values |= evaluation.values()
            if not with_slopes:
                return term.residual(values)[0], x[:0]
            tangent = term.tangent(values)
            slopes = x.new_zeros(len(x), len(term.target))
            for field, block, evaluation in fields:
                jacobian = term.weigh(evaluation.jacobian(tangent.by_jet)[0])
                torch.mul(jacobian, field.sd[:, None], out=slopes[block])
            slopes[size:] = term.parameter_slopes(tangent, numbers.slopes)[0, : self.count]
            return term.weigh(tangent.value)[0] - term.target, slopes

        return map_in_threads(evaluate, self.parts)

    def _standard(self, x: Tensor) -> Tensor:
        return torch.cat([x[len(self.model.free) :], self.model.standard[self.count :]])

    def _residual(self, x: Tensor) -> Tensor:
        return torch.cat([residual for residual, _ in self._rows(x, False)])

    def train(self, steps: int, damping: float) -> tuple[Model, float]:
        """The model after these steps or at convergence, and the damping reached."""
        x = torch.cat([self.model.free, self.model.standard[: self.count]])
        gains: list[float] = []
        for _ in range(steps):
            residuals, slopes = zip(*self._rows(x, True), strict=True)
            residual, jacobian = torch.cat(residuals), torch.cat(slopes, 1)
            energy = float(residual @ residual + x @ x) / 2
            gram, gradient = _gram(jacobian), jacobian @ residual + x
            for _ in range(12):
                damped = gram.clone()
                damped.diagonal().add_(1 + damping)
                cholesky = torch.linalg.cholesky_ex(damped).L
                velocity = -_solve(cholesky, gradient)
                bend = (
                    100 * (self._residual(x + velocity / 10) - residual) - 10 * velocity @ jacobian
                )
                moved = x + velocity - _solve(cholesky, jacobian @ bend)
                trial = self._residual(moved)
                if (gain := energy - float(trial @ trial + moved @ moved) / 2) > 0:
                    x, damping = moved, damping / 2.5
                    break
                damping = 4 * damping + 1
            gains.append(gain if gain > 0 else 0.0)
            if not gain > 0 or (len(gains) >= 4 and sum(gains[-4:]) < 2.0):
                break
        return self.model.at(x[: len(self.model.free)], self._standard(x)), damping


def _gram(jacobian: Tensor) -> Tensor:
    """The lower triangle of J J', which is all that Cholesky reads, for about half the work."""
    gram = jacobian.new_zeros(len(jacobian), len(jacobian))

    def fill(rows: slice) -> None:
        gram[rows, : rows.stop] = jacobian[rows] @ jacobian[: rows.stop].T

    map_in_threads(fill, pieces(len(jacobian), 160)[::-1])
    return gram


def _solve(cholesky: Tensor, vector: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(cholesky, vector[:, None], upper=False)
    solution: Tensor = torch.linalg.solve_triangular(cholesky.T, half, upper=True)
    return solution[:, 0]
