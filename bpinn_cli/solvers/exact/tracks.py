"""Solves that stay close to a known solution of a chaotic system.

Chaos magnifies any error, of the unknowns or of a step, until one solve across a record means
nothing. But the errors that grow can be undone by a far smaller change of the unknowns, so a true
solution lies near each inexact one (shadowing: Hammel, Yorke and Grebogi, 1987). A solve finds that
one. At each node of a track it removes the part of its departure that has grown. It carries those
corrections back to the start, where they shrink, and solves again.

For that the unknowns get other coordinates: along a direction that grows, they say where the
solution ends, and not where it began. No unknown's value moves by more than a small share of its
posterior sd, and the posterior is nearly normal where it was a thin curved sheet.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import block_diag

from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.jumps import Sampled
from bpinn_cli.solvers.exact.solution import Solution
from bpinn_cli.solvers.exact.splines import Mesh, Spline
from bpinn_cli.solvers.exact.stepping import Guide
from bpinn_cli.solvers.exact.system import Layout

PASSES = 4
SETTLED = 0.03
"""In posterior sds of a solution, a negligible jump."""


@dataclass(frozen=True)
class March:
    """A way to solve batches. Two that have the same `key` give the same solutions."""

    solve: Callable[[Batch, Guide | None], Solution]
    key: object


@dataclass(frozen=True, eq=False)
class Track:
    """A solution at K times, and its slopes in the V numbers of the values that `sizes` names.

    Each node has coordinates of its own for those numbers. In them, the squared changes of the
    numbers, over `scale`, and of the states up to that node, times `weights`, sum to the identity.
    `states` are (K, levels, n), on the mesh `edges`, and `slopes` (K, levels, n, V). `backs`
    (K, V, V) turn a node's coordinates into those of the node before it.
    """

    sizes: Mapping[str, int]
    origin: ndarray
    scale: ndarray
    times: ndarray
    edges: tuple[float, ...]
    weights: ndarray
    states: ndarray
    slopes: ndarray
    backs: ndarray
    passes: int = PASSES

    def record(self) -> tuple[dict[str, Any], dict[str, ndarray]]:
        """Its fields that are small, and its arrays."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value for name, value in own.items() if isinstance(value, ndarray)}
        return {name: own[name] for name in own if name not in arrays}, arrays

    def closer(self) -> Track:
        return replace(self, passes=2 * self.passes)

    @cached_property
    def log_volume(self) -> float:
        """Of the true unknowns, for a unit volume of those that a solve is given."""
        return float(np.linalg.slogdet(self.backs)[1].sum())

    @cached_property
    def _turn(self) -> ndarray:
        """The rotation under which the directions that do not grow stay as they are."""
        whole = np.eye(len(self.origin))
        for back in self.backs:
            whole = whole @ back
        left, _, right = np.linalg.svd(whole)
        return (left @ right).T

    def coordinates(self, changes: ndarray) -> ndarray:
        """(K + 1, V, ...) at the start and at each node, for changes (V, ...) of the numbers."""
        found = [np.tensordot(self._turn / self.scale, changes, 1)]
        for back in self.backs[::-1]:
            found.append(np.tensordot(back, found[-1], 1))
        return np.array(found[::-1])


def numbers_of(batch: Batch, sizes: Mapping[str, int]) -> ndarray:
    """(V, C, G). A function may have more terms than a track knows of."""
    shape = (-1, batch.columns, batch.groups)
    return np.concatenate([batch.values[name].reshape(shape)[:n] for name, n in sizes.items()])


def with_numbers(batch: Batch, sizes: Mapping[str, int], numbers: ndarray) -> Batch:
    values, first = dict(batch.values), 0
    for name, size in sizes.items():
        values[name] = values[name].copy()
        rows = values[name].reshape(-1, batch.columns, batch.groups)
        rows[:size] = numbers[first : (first := first + size)]
    return replace(batch, values=values)


def _projection(layout: Layout, source: Mesh, target: Mesh) -> ndarray:
    """From the coefficients on one mesh to those on another."""
    places, weights = Mesh(tuple(np.union1d(source.array, target.array))).gauss(
        len(Sampled(layout).places) // (layout.mesh or source).elements
    )
    orders = [state.space_order for state in layout.states.values()]
    bases = [Spline(source, order).matrix(places).toarray() for order in orders]
    return block_diag(
        *(Spline(target, k).fit(places, weights, own) for k, own in zip(orders, bases, strict=True))
    )


class Tracker:
    """A track, for solves on one mesh."""

    def __init__(self, layout: Layout, track: Track) -> None:
        self.track, self.slopes = track, track.slopes
        self._last: tuple[object, ndarray, ndarray, Solution | None] | None = None
        self.senses = (track.slopes * np.square(track.weights)[..., None]).transpose(0, 3, 1, 2)
        self.offsets = np.einsum("kvln,kln->kv", self.senses, track.states)
        self.grams = np.eye(len(track.origin)) - track.backs.mT @ track.backs
        if layout.mesh and layout.mesh.edges != track.edges:
            self.slopes = _projection(layout, Mesh(track.edges), layout.mesh) @ self.slopes
            self.senses = self.senses @ _projection(layout, layout.mesh, Mesh(track.edges))

    def departure(self, node: int, state: ndarray, aims: ndarray) -> ndarray:
        """What has grown, (V, C, G) in the node's coordinates, of a (levels, n, C, G) state."""
        return np.tensordot(self.senses[node], state) - self.offsets[node, :, None, None] - aims

    def _guide(self, aims: ndarray, jumps: ndarray) -> Guide:
        def steer(node: int, state: ndarray, batch: Batch, groups: ndarray) -> ndarray:
            jump = self.departure(node, state, aims[node][..., groups])
            jumps[node][..., groups] = jump
            return state - np.tensordot(self.slopes[node], jump, 1)

        return Guide(self.track.times, steer)

    def _passes(
        self, batch: Batch, start: ndarray, aims: ndarray, march: March
    ) -> tuple[ndarray, ndarray, Solution | None]:
        """The changes of the start and the aims, and the last pass if that needed next to none."""
        track, first, solution = self.track, (start, aims), None
        aims = aims.copy()
        for _ in range(track.passes - 1):
            jumps = np.zeros_like(aims)
            solution = march.solve(self._true(batch, start), self._guide(aims, jumps))
            carried = np.zeros_like(start)
            for node, jump in reversed(list(enumerate(np.nan_to_num(jumps)))):
                carried += jump
                aims[node] += jump - np.tensordot(self.grams[node], carried, 1)
                carried = np.tensordot(track.backs[node], carried, 1)
            start = start - carried
            if not (np.square(jumps).sum(1) > SETTLED**2).any():
                break
            solution = None
        return start - first[0], aims - first[1], solution

    def _given(self, batch: Batch) -> tuple[ndarray, ndarray]:
        """The (V, C, G) coordinates of the start, and the (K, V, C, G) aims, to first order."""
        track = self.track
        found = track.coordinates(numbers_of(batch, track.sizes) - track.origin[:, None, None])
        return found[0], np.einsum("kvw,kwcg->kvcg", self.grams, found[1:], optimize=True)

    def _true(self, batch: Batch, start: ndarray) -> Batch:
        origin, scale = self.track.origin[:, None, None], self.track.scale[:, None, None]
        return with_numbers(batch, self.track.sizes, origin + scale * start)

    def as_leaders(self, batch: Batch, march: March) -> tuple[Batch, ndarray, Solution | None]:
        """The true unknowns and the aims, with every column corrected as its leader is."""
        (start, aims), leaders = self._given(batch), batch.leaders
        # A point is solved, and then its slopes are, in several batches with one leader.
        key = (march.key, [values.tobytes() for values in leaders.values.values()])
        if self._last is None or self._last[0] != key:
            self._last = (key, *self._passes(leaders, start[:, :1], aims[:, :, :1], march))
        _, of_start, of_aims, solution = self._last
        whole = solution if batch.columns == 1 else None
        return self._true(batch, start + of_start), aims + of_aims, whole

    def solve(self, batch: Batch, tangent: bool, march: March) -> Solution:
        if tangent or batch.columns == batch.groups == 1:
            true, aims, solution = self.as_leaders(batch, march)
        else:
            start, aims = self._given(batch)
            of_start, of_aims, solution = self._passes(batch, start, aims, march)
            true, aims = self._true(batch, start + of_start), aims + of_aims
        return solution or march.solve(true, self._guide(aims, np.zeros_like(aims)))
