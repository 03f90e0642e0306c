"""Where a mesh is too coarse: for the known coefficients, or for a solution."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from bpinn_cli.solvers.elements.layout import PlaneLayout
from bpinn_cli.solvers.elements.sites import Sites, Space
from bpinn_cli.solvers.elements.system import PlaneSystem
from bpinn_cli.solvers.elements.triangulation import MOST_TRIANGLES, Triangulation
from bpinn_cli.solvers.exact.radau import radau
from bpinn_cli.solvers.exact.solution import Solution

SMOOTH, SINGULAR = 4.0, 0.8
"""The power of a triangle's size that its error is taken to fall with, and the same at a corner."""
LEAST_GROWTH, GROWTH = 1.3, 4.0
"""What one refinement multiplies the triangles by. There is a limit, since wiggles spread far."""
SEARCHED = 1_000
"""The most triangles that refining makes, unless the answer is known to need more."""
SMALLEST = 1e-6
"""Of the domain's size. A value that jumps at a corner is no smoother in a smaller triangle."""
ROUGH = 0.1
"""Of its range, how far a known coefficient may be from a polynomial within a triangle."""
LATTICE = 12
TIMES, EARLIEST = 6, 0.01
"""No mesh resolves a sudden start from the very beginning, but from this share of the time on."""


def resolving(mesh: Triangulation, known: Callable[[Sites], ndarray]) -> Triangulation:
    """`known` gives (points, functions)."""
    x, y = (np.indices((LATTICE, LATTICE)).reshape(2, -1) + 1 / 3) / LATTICE
    local = np.column_stack([x, y])[x + y < 1][None]
    while len(mesh) < MOST_TRIANGLES / 4:
        sites = Sites(Space(mesh), np.arange(len(mesh)), local)
        values = np.nan_to_num(known(sites), posinf=0, neginf=0).reshape(
            len(mesh), local.shape[1], -1
        )
        smooth = np.linalg.qr(sites.table()[0])[0]
        misses = np.abs(values - smooth @ (smooth.T @ values)).max(1)
        is_rough = (
            misses > ROUGH * np.ptp(values, axis=(0, 1)) + 1e-9 * np.abs(values).max((0, 1))
        ).any(1)
        is_marked = is_rough & (mesh.sizes > 1e-3 * np.ptp(mesh.points, axis=0).max())
        if not is_marked.any():
            break
        mesh = mesh.refined(is_marked)
    return mesh


def errors(solution: Solution, finer: PlaneSystem, is_whole: bool) -> ndarray:
    """For each triangle, the error that arises there, relative to the fields' ranges.

    It is the solution's residual on the halved mesh, over the size of each row of the Jacobian
    there: about what one sweep of relaxation would change. Unlike the difference of two solutions,
    it does not count an error again wherever that has spread to.
    """
    coarse, fine, steps = solution.layout, finer.layout, solution.steps
    assert isinstance(coarse, PlaneLayout)
    count, nodes, time = len(coarse.triangles), fine.space.nodes, fine.structure.time
    raised = coarse.space.within(nodes.cells % count, nodes.points[:, 0]).matrix()
    fields = steps.nodes[:, -1, :, 0].reshape(len(steps.groups), len(coarse.states), -1)
    ranges = np.ptp(fields, axis=(0, 2)) + 1e-6 * np.abs(fields).max((0, 2)) + 1e-300
    worst = np.zeros(fine.size)
    for index in _watched(solution, is_whole):
        own, width = steps.nodes[index, :, :, 0], float(steps.widths[index, 0])
        own = np.vstack([raised @ own[:, coarse.own(name)].T for name in coarse.states])
        levels, times = [own[..., None, None]], {}
        if time:
            method, end = radau(own.shape[1] - 1), np.ones(1)
            rates = [own @ method.weights(end, p).T / width**p for p in range(fine.depth + 1)]
            orders = fine.time_orders.repeat(fine.sizes)
            levels = [
                np.choose((orders[:, None] - level).clip(0), rates)[..., None, None]
                for level in range(fine.depth + 1)
            ]
            times = {
                time: np.full((1, 1, 1, 1), steps.starts[index, 0] + width - solution.rounding)
            }
        group = solution.batch.take(steps.groups[[index]]).leaders
        values = finer.read(levels, finer.given(group, times, solution.breaks))
        change = np.empty(fine.size)
        change[finer.order] = np.abs(finer.residual(values, levels[0].shape)).ravel()
        change *= width ** fine.time_orders.repeat(fine.sizes) / finer.row_sizes(values, width)
        worst = np.fmax(worst, change / ranges.repeat(fine.sizes))
    by_node = worst.reshape(len(fine.states), -1).max(0)
    return by_node[fine.space.dofs].max(1).reshape(4, count).max(0)


def _watched(solution: Solution, is_whole: bool) -> list[int]:
    """Some steps across the measurements and, if `is_whole`, across all but the first instants."""
    layout, steps = solution.layout, solution.steps
    if not (time := layout.structure.time):
        return list(range(len(steps.groups)))
    problem, lower = layout.setting.problem, layout.setting.interval(time)[0]
    last, axis = solution.reach - 2 * solution.rounding, problem.domain.coordinates.index(time)
    measured = np.concatenate([[last], *(o.data.points[:, axis] for o in problem.observations)])
    times = np.quantile(measured[measured > lower], np.linspace(0.1, 1, TIMES))
    if is_whole:
        times = np.append(times, lower + (last - lower) * np.geomspace(EARLIEST, 1, TIMES))
    index, is_found, *_ = solution.in_steps(times.clip(max=last)[:, None, None])
    return list(np.unique(index[is_found]).tolist())


def adapted(
    space: Space, error: ndarray, tolerance: float, share: float, stages: int
) -> Triangulation:
    """The mesh on which no triangle is expected to err by more than the tolerance.

    With a `share` below one, the tolerance is that share of the present error instead.
    """
    mesh = first = space.mesh
    smallest = SMALLEST * np.ptp(mesh.points, axis=0).max()
    error = np.where(mesh.sizes > 2 * smallest, error, 0.0)
    # An error that is spread evenly needs this many more triangles.
    growth = min(max(share ** (-2 / SMOOTH), LEAST_GROWTH), GROWTH) if share < 1 else GROWTH
    room = min(growth * len(mesh), MOST_TRIANGLES if share < 1 else SEARCHED / stages)
    if room < (least := LEAST_GROWTH * len(mesh)) or not error.any():
        return mesh

    def expected(tolerance: float) -> float:
        halvings = np.ceil(np.log2(np.maximum(error / tolerance, 1)) / SMOOTH)
        return float((4**halvings).sum())

    if share < 1:
        tolerance = share * error.max()
        # The largest error may be one that matters little, as in a corner.
        while expected(tolerance) < least:
            tolerance /= 1.1
    while expected(tolerance) > room and expected(1.1 * tolerance) >= least:
        tolerance *= 1.1
    excess = np.maximum(error / tolerance, 1e-9)
    wanted = mesh.sizes * excess ** (-1 / SMOOTH)
    at_points = np.full(len(mesh.points), np.inf)
    np.minimum.at(at_points, mesh.triangles, (mesh.sizes * excess ** (-1 / SINGULAR))[:, None])
    at_corners = np.where(_are_peaks(mesh, error)[mesh.corners], at_points[mesh.corners], np.inf)
    while True:
        limits = np.full(len(mesh.points), np.inf)
        limits[mesh.corners] = at_corners
        parents = space.locate(mesh.centres)[0].cells if mesh is not first else slice(None)
        limits = np.minimum(wanted[parents], limits[mesh.triangles].min(1))
        # A triangle that was just split is let off, if it is nearly small enough.
        is_marked = mesh.sizes > np.maximum(limits, smallest) * (1 if mesh is first else 1.3)
        if not is_marked.any() or len(mesh) >= min(2 * room, 1.2 * MOST_TRIANGLES):
            return mesh
        mesh = mesh.refined(is_marked)


def _are_peaks(mesh: Triangulation, error: ndarray) -> ndarray:
    """For each point, whether the triangles around it err more than all those around them."""
    near, far = np.zeros((2, len(mesh.points)))
    np.maximum.at(near, mesh.triangles, error[:, None])
    np.maximum.at(far, mesh.triangles, near[mesh.triangles].max(1, keepdims=True))
    return near >= far
