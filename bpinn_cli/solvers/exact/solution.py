"""Solved states, as piecewise polynomials that can be evaluated anywhere."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from scipy import sparse

from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.splines import to_mesh
from bpinn_cli.solvers.exact.system import Layout


@dataclass(frozen=True)
class Steps:
    """R steps, sorted by group and then by time. A steady solution is one step for each group.

    `nodes` is (R, S + 1, n, C): the coefficients at a step's start and at its stages.
    `starts` and `widths` are (R, C), or (R, 1) where followers keep their leader's times.
    """

    groups: ndarray
    starts: ndarray
    widths: ndarray
    nodes: ndarray

    @classmethod
    def in_order(cls, records: Sequence[tuple[ndarray, ...]]) -> Steps:
        """From pieces in order of time."""
        if not (records := [record for record in records if len(record[0])]):
            return cls(np.zeros(0, int), np.zeros((0, 1)), np.zeros((0, 1)), np.zeros((0, 1, 0, 1)))
        groups, starts, widths = (
            np.concatenate([record[i] for record in records]) for i in range(3)
        )
        order, first = np.argsort(groups, stable=True), 0
        nodes, rank = np.empty((len(order), *records[0][3].shape[1:])), np.argsort(order)
        for *_, own in records:
            nodes[rank[first : (first := first + len(own))]] = own
        return cls(groups[order], starts[order], widths[order], nodes)

    def replaced(self, groups: ndarray, other: Steps) -> Steps:
        """With these groups' steps taken from `other`, whose degree may be lower."""
        kept = ~np.isin(self.groups, groups)
        records = [(self.groups[kept], self.starts[kept], self.widths[kept], self.nodes[kept])]
        if len(other.groups):
            shares = np.append(0.0, radau(self.nodes.shape[1] - 1).nodes)
            raised = np.einsum(
                "ij,rjnc->rinc", radau(other.nodes.shape[1] - 1).weights(shares), other.nodes
            )
            records.append((groups[other.groups], other.starts, other.widths, raised))
        return Steps.in_order(records)


@dataclass(frozen=True)
class Solution:
    """A group's steps end early where its solve failed, and its values are NaN from there on.

    A point at the very end of a step, give or take `rounding`, belongs to that step.
    """

    layout: Layout
    batch: Batch
    breaks: ndarray
    steps: Steps
    rounding: float = 0.0
    is_stiff: bool = False

    @property
    def reach(self) -> float:
        """The latest time that any group came to."""
        return float((self.steps.starts + self.steps.widths).max(initial=-np.inf)) + self.rounding

    @property
    def size(self) -> int:
        """The numbers that it holds."""
        return self.steps.nodes.size

    def _locate(self, t: ndarray) -> tuple[ndarray, ndarray]:
        """The step (P, 1, G) that holds each of the leaders' times, and whether there is one."""
        steps, groups = self.steps, np.arange(self.batch.groups)
        assert self.layout.structure.time
        lower, upper = self.layout.setting.interval(self.layout.structure.time)
        ends = steps.starts[:, 0] + steps.widths[:, 0]
        # Groups in turn, each on its own stretch of one axis.
        keys = 2 * steps.groups + (ends - lower) / (upper - lower)
        wanted = 2 * groups[:, None] + (t[:, 0].T - lower - self.rounding) / (upper - lower)
        index = np.searchsorted(keys, wanted).T[:, None]
        is_found = np.append(steps.groups, -1)[index] == groups
        return np.where(is_found, index, 0), is_found

    def in_steps(self, t: ndarray | None) -> tuple[ndarray, ndarray, ndarray, ndarray]:
        """Each time's step, whether it has one, its share of that step, and the step's width."""
        if t is None:
            ones = np.ones((1, 1, 1))
            return np.arange(self.batch.groups)[None, None], np.ones(1, bool), ones, ones
        index, is_found = self._locate(t)
        starts, widths = (
            part[index[:, 0]].swapaxes(1, 2) for part in (self.steps.starts, self.steps.widths)
        )
        return index, is_found, (t - starts) / widths, widths

    def combined(self, weights: ndarray, taken: ndarray) -> ndarray:
        """(P, C, G) weighted sums of the nodes, which `taken` counts by step, stage and place.

        Both are (P or 1, C or 1, G or 1, terms).
        """
        columns, groups = self.batch.columns, self.batch.groups
        *shape, width = np.broadcast_shapes((1, 1, groups, 1), weights.shape, taken.shape)
        nodes, rows = self.steps.nodes.reshape(-1, columns), math.prod(shape)
        if shape[1] > 1:
            # Each column has its own points, and so its own row of the matrix below.
            nodes, taken = nodes.reshape(-1, 1), taken * columns + np.arange(columns)[:, None, None]
        weights, taken = (
            np.broadcast_to(part, (*shape, width)).ravel() for part in (weights, taken)
        )
        matrix = sparse.csr_array((weights, taken, np.arange(rows + 1) * width), (rows, len(nodes)))
        found = matrix @ nodes
        if shape[1] > 1:
            return found.reshape(shape)
        return found.reshape(shape[0], groups, -1).swapaxes(1, 2)

    def values(self, jets: list[Jet], t: ndarray | None, x: ndarray | None) -> dict[str, ndarray]:
        """Jets as (P, C, G), at coordinates of shape (P, C or 1, G or 1)."""
        layout, steps, batch = self.layout, self.steps, self.batch
        count = max(len(part) for part in (t, x) if part is not None)
        if not len(steps.groups):
            return {
                jet.symbol.name: np.full((count, batch.columns, batch.groups), np.nan)
                for jet in jets
            }
        index, is_found, shares, widths = self.in_steps(t)
        places = lengths = np.ones((1, 1, 1))
        if x is not None:
            places, lengths = to_mesh(x, self.breaks)
        in_step, stride = np.arange(steps.nodes.shape[1]), layout.size
        values = {}
        for jet in jets:
            in_time, in_space = (
                jet.along.count(x) for x in (layout.structure.time, layout.structure.space)
            )
            weights = (
                np.ones((1, 1, 1, 1))
                if t is None
                else radau(len(in_step) - 1).weights(shares, in_time)
            )
            if in_time:
                weights /= widths[..., None] ** in_time
            taken = (index[..., None] * len(in_step) + in_step) * stride + layout.first[jet.field]
            if x is not None:
                first, local = layout.splines[jet.field].local(places.ravel(), in_space)
                local = local.reshape(*places.shape, 1, -1) / lengths[..., None, None] ** in_space
                weights = weights[..., None] * local
                taken = (taken + first.reshape(*places.shape, 1))[..., None] + np.arange(
                    local.shape[-1]
                )
                weights, taken = (part.reshape(*part.shape[:3], -1) for part in (weights, taken))
            found = self.combined(weights, taken)
            values[jet.symbol.name] = found if is_found.all() else np.where(is_found, found, np.nan)
        return values
