"""A steady solution's followers, by one substitution for each value that is read of them.

To first order a follower is x - J^-1 r, for its residual r at the leader's x. So a reading g of it
is g x - (J^-T g)' r, which is the cheaper way round where readings are fewer than followers.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from bpinn_cli.solvers.elements.system import PlaneSystem
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.solution import Solution


class Adjoint:
    """Of one group. A column that moves only unknown functions needs no residual of its own."""

    def __init__(self, system: PlaneSystem, batch: Batch, leader: ndarray) -> None:
        self.system, self.batch, levels = system, batch, [leader.reshape(-1, 1, 1, 1)]
        self.values = system.read(levels, system.given(batch.leaders, {}, np.zeros(0)))
        self.solve = system.pattern.factor(system.entries(self.values)[0, 0], is_transposed=True)
        self.is_whole = np.arange(batch.columns) == 0
        for number in (own for own in batch.values.values() if own.ndim == 2):
            self.is_whole |= number[:, 0] != number[0, 0]
        some = batch.select(self.is_whole)
        values = system.read(levels, system.given(some, {}, np.zeros(0)))
        self.residuals = system.integrals(values, (leader.size, 1, some.columns, 1))[:, 0, :, 0]

    def __call__(self, readings: ndarray) -> ndarray:
        """(count, C): how far each column is from the leader, in the (n, count) readings."""
        adjoints = self.solve(readings)
        whole = adjoints.T @ self.residuals
        found = whole[:, :1].repeat(self.batch.columns, 1)
        for function, slopes in self.system.slopes_in_terms(self.values, adjoints):
            terms = self.batch.values[function][..., 0]
            found += slopes @ (terms - terms[:, :1])
        found[:, self.is_whole] = whole
        return -found


@dataclass(frozen=True)
class AdjointSolution(Solution):
    """Its `steps` hold the leaders alone."""

    adjoints: list[Adjoint] = field(kw_only=True)

    @classmethod
    def of(cls, leaders: Solution, system: PlaneSystem, batch: Batch) -> AdjointSolution:
        adjoints = [
            Adjoint(system, batch.take(slice(group, group + 1)), nodes)
            for group, nodes in enumerate(leaders.steps.nodes)
        ]
        return cls(leaders.layout, batch, leaders.breaks, leaders.steps, adjoints=adjoints)

    def combined(self, weights: ndarray, taken: ndarray) -> ndarray:
        weights, taken = np.broadcast_arrays(weights, taken)
        size, count = self.layout.size, len(weights)
        found = np.empty((count, self.batch.columns, self.batch.groups))
        for group, adjoint in enumerate(self.adjoints):
            own, places = weights[:, :, group], taken[:, :, group] % size
            readings = np.zeros((size, count))
            np.add.at(readings, (places[:, 0], np.arange(count)[:, None]), own[:, 0])
            # A follower may read elsewhere than its leader, but only by a hair.
            at_leader = (own * self.steps.nodes[group, 0, places, 0]).sum(2)
            found[..., group] = at_leader + adjoint(readings)
        return found
