"""Posterior draws of the fields, which are solved again when they are asked for."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy import ndarray
from sympy import Expr, Symbol
from torch import Tensor

from bpinn_cli.numerics.memory import BUDGET
from bpinn_cli.numerics.random import spread
from bpinn_cli.numerics.workers import pieces
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.base import Supplier
from bpinn_cli.solvers.exact.model import Equations, Model
from bpinn_cli.solvers.exact.solution import Solution
from bpinn_cli.solvers.exact.solver import Resolution

PATIENCE = 30
"""A draw may take this many times the usual number of steps."""
REMEMBERED_BATCHES, REMEMBERED = 3, 6 * BUDGET
"""So many batches' solutions are kept, or more if they hold no more than so many numbers."""


@dataclass(frozen=True)
class SolvedDraws:
    """`values` are the unknowns by name, with the columns and the groups of a batch as last axes.

    Without `mixing` each group is a draw. With it, a draw is a weighted sum over the batch, whose
    followers are small steps from their leaders: a Taylor series, or a polynomial fit.
    """

    equations: Equations
    resolution: Resolution
    values: Mapping[str, ndarray]
    shape: tuple[int, int]
    mixing: ndarray | None = None
    _solutions: dict[tuple[int, int], list[Solution]] = field(default_factory=dict, compare=False)

    @classmethod
    def direct(cls, model: Model, w: ndarray) -> SolvedDraws:
        return cls(model.equations, model.resolution, model.unknowns.values(w[None]), (1, len(w)))

    @classmethod
    def mixed(cls, model: Model, w: ndarray, moving: ndarray, weights: ndarray) -> SolvedDraws:
        """`weights` (1 + moving, points, draws) are of the values at w, then of their slopes."""
        steps = model.unknowns.differences(w)[:, moving].T
        solved = w[None].repeat(len(moving) + 1, 0)
        solved[np.arange(len(moving)) + 1, :, moving] += steps
        mixing = np.concatenate([weights[:1], weights[1:] / steps[..., None]])
        return cls(
            model.equations,
            model.resolution,
            model.unknowns.values(solved),
            solved.shape[:2],
            mixing,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.equations.problem.fields

    @property
    def cost(self) -> int:
        return math.prod(self.shape)

    def on_cpu(self) -> SolvedDraws:
        return self

    def thinned(self, count: int, networks: int) -> tuple[SolvedDraws, Tensor]:
        if self.mixing is not None:
            kept = spread(self.mixing.shape[-1], count)
            return replace(self, mixing=self.mixing[..., kept.numpy()]), kept
        # The draws are in random order, and taking the first lets equal counts share solutions.
        count = min(count, self.shape[1])
        values = {name: own[..., :count] for name, own in self.values.items()}
        return replace(self, values=values, shape=(1, count)), torch.arange(count)

    def _batches(self, part: int) -> list[tuple[ndarray, slice]]:
        """The columns and the groups of each solve. Every one has the leaders."""
        room, (columns, groups) = self.equations.room(part, self.resolution), self.shape
        return [
            (np.append(0, np.arange(1, columns)[followers]), some)
            for followers in pieces(columns - 1, room)
            for some in pieces(groups, max(1, room // columns))
        ]

    def _solve(self, part: int) -> Iterator[Solution]:
        if (key := (part, self.shape[1])) in self._solutions:
            yield from self._solutions[key]
            return
        solver, most = (
            self.equations.solver(part, self.resolution),
            300 + PATIENCE * self.resolution.steps,
        )
        whole, batches = self.equations.batch(part, self.values, self.shape), self._batches(part)
        size = 0
        solutions: list[Solution] = []
        for columns, groups in batches:
            solution = solver.solve(
                whole.take(groups).select(columns), self.resolution, math.inf, most, True
            )
            size += solution.size
            is_kept = len(batches) <= REMEMBERED_BATCHES or size <= REMEMBERED
            solutions = [*solutions, solution] if is_kept else []
            yield solution
        if solutions:
            self._solutions.clear()
            self._solutions[key] = solutions

    def bind(self, problem: Problem, expression: Expr, part: int) -> tuple[Expr, Supplier]:
        query = self.equations.solver(part, self.resolution).query(expression)

        def supply(points: Tensor, columns: Mapping[str, Tensor]) -> dict[str, Tensor]:
            named = dict(zip(problem.domain.coordinates, points.T, strict=True)) | dict(columns)
            rows = {name: values.numpy()[:, None, None, None] for name, values in named.items()}
            found = np.empty((len(points), *self.shape))
            with np.errstate(all="ignore"):
                for solution, (own, groups) in zip(
                    self._solve(part), self._batches(part), strict=True
                ):
                    values = query(solution, rows)
                    values[:, 1:] -= values[:, :1]
                    found[:, own, groups] = values
            draws = found[:, 0] if self.mixing is None else np.tensordot(found, self.mixing)
            return {"value()": torch.from_numpy(draws.T)}

        return Symbol("value()"), supply
