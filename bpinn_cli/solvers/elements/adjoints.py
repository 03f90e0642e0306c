"""A steady solution's followers, by one substitution for each value that is read of them.

To first order a follower is x - J^-1 r, for its residual r at the leader's x. So a reading g of it
is g x - (J^-T g)' r, which is the cheaper way round where readings are fewer than followers.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy import ndarray

from bpinn_cli.numerics.linear_systems import Solve
from bpinn_cli.solvers.elements.system import PlaneSystem
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.solution import Solution


@dataclass(frozen=True)
class AdjointSolution(Solution):
    """`steps` hold the leaders alone. Each group has J^-T and its followers' (n, C) residuals."""

    groups: list[tuple[Solve, ndarray]] = field(kw_only=True)

    @classmethod
    def of(cls, leaders: Solution, system: PlaneSystem, batch: Batch) -> AdjointSolution:
        groups = []
        for group, nodes in enumerate(leaders.steps.nodes):
            own, levels = batch.take(slice(group, group + 1)), [nodes.reshape(-1, 1, 1, 1)]
            first, every = (
                system.read(levels, system.given(some, {}, leaders.breaks))
                for some in (own.leaders, own)
            )
            residuals = system.integrals(every, (nodes.size, 1, batch.columns, 1))[:, 0, :, 0]
            groups.append((system.pattern.factor(system.entries(first)[0, 0], True), residuals))
        return cls(leaders.layout, batch, leaders.breaks, leaders.steps, groups=groups)

    def combined(self, weights: ndarray, taken: ndarray) -> ndarray:
        size = self.layout.size
        weights, taken = np.broadcast_arrays(weights, taken)
        count = len(weights)
        found = np.empty((count, self.batch.columns, self.batch.groups))
        for group, (solve, residuals) in enumerate(self.groups):
            own, places = weights[:, :, group], taken[:, :, group] % size
            readings = np.zeros((size, count))
            np.add.at(readings, (places[:, 0], np.arange(count)[:, None]), own[:, 0])
            # A follower may read elsewhere than its leader, but only by a hair.
            at_leader = (own * self.steps.nodes[group, 0, places, 0]).sum(2)
            found[..., group] = at_leader - solve(readings).T @ residuals
        return found
