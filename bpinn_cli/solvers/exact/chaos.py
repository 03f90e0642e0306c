"""Whether a solution is chaotic, and a track along one that is."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy import ndarray
from sympy import Symbol

from bpinn_cli.problem.language.calculus import inputs_in, jets_in
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.marching import START
from bpinn_cli.solvers.exact.model import Model
from bpinn_cli.solvers.exact.stepping import Guide
from bpinn_cli.solvers.exact.tracks import Track, numbers_of, with_numbers

DISTURBANCE, SATURATED = 1e-9, 1e-3
"""Relative changes of a state: the first that is followed, and the last that is still linear."""
FASTER = 1.5
"""A drift in phase grows in proportion to time. Chaos grows at least this much faster."""
AT_REST = 2.0
"""A fit whose path is shorter than this many times its size says too little of its growth."""
MARGIN = 7.0
"""A change of the unknowns is negligible if the states feel it this many times more, in sds.
That leaves an error of 1% in an sd."""
STEP = 1e-4
"""Of the differences along a track, in posterior sds of the states."""
ROUGHLY, PRECISE = 0.01, 1e-4
"""A state's posterior sd as a share of its size: the first guess, and the least."""


def can_be_chaotic(model: Model) -> bool:
    """Not in under three dimensions (Poincaré and Bendixson), nor by one diffusion equation."""
    solver, *others = model.solvers
    structure, held = solver.structure, solver.structure.expressions
    if others or structure.planar or structure.surplus or not structure.time:
        return False
    order = int(solver.layout.time_orders.sum())
    is_forced = bool(inputs_in(*held) or solver.setting.problem.events) or any(
        part.has(Symbol(structure.time)) for part in held
    )
    is_free = order + is_forced > 2 or (
        bool(solver.mesh) and (order > 1 or structure.states[0].space_order > 2)
    )
    return is_free and not solver.system.is_linear


def _batch(model: Model, w: ndarray) -> Batch:
    """The points w as the columns of one group."""
    return model.equations.batch(0, model.unknowns.values(w[:, None]), (len(w), 1))


def growth_rate(
    model: Model, w: ndarray, fitted: float, until: float, lasting: bool = True
) -> float:
    """The rate at which a small change of the first state grows, or zero if not exponentially.

    Changes are relative to each field's size so far, so growth from a small start does not count.
    Nor does the fall from an unstable rest, up to the time to which w was `fitted`. Growth that
    is `lasting` goes on in the second half.
    """
    solver, twice = model.solvers[0], _batch(model, np.array([w, w]))
    start = solver.marcher.initial(twice, solver.breaks_of(twice))
    start[:, :, 1] *= 1 + DISTURBANCE * np.random.default_rng(0).normal(size=start[:, :, 1].shape)
    twice = replace(twice, values={**twice.values, START: start})
    steps = solver.solve(twice, model.resolution, until, model.most_steps, True).steps
    if len(steps.groups) < 2:
        return 0.0
    largest, (own, other) = solver.marcher.allowance.largest, steps.nodes[:, -1].T
    sizes = np.maximum.accumulate(largest(np.abs(own)), 1)
    changes = (largest(np.abs(other - own)) / (sizes + 1e-300)).max(0)
    times = steps.starts[:, 0] + steps.widths[:, 0] - solver.marcher.lower
    end = times[np.argmax(np.append(changes[:-1], np.inf) > SATURATED)]
    # Medians, since a mere shift in time is a large change wherever a field moves fast. The
    # quarters' middles are at times 1, 3, 5 and 7.
    first, second, _, last = np.median(
        np.interp(np.linspace(0, end, 200), times, changes).reshape(4, -1), 1
    )
    is_fast = last / 7 > FASTER * max(first, lasting * second / 3) and first > 0
    rate = math.log(last / first) / (0.75 * end) if is_fast else 0.0
    moves = largest(np.abs(own - steps.nodes[:, 0, :, 0].T)) / (sizes + 1e-300)
    return rate if moves.max(0)[steps.starts[:, 0] < fitted].sum() > AT_REST else 0.0


def _felt(model: Model, batch: Batch) -> Mapping[str, int]:
    solver = model.solvers[0]
    held = [*solver.of_space, *(event.time for event in solver.setting.problem.events)]
    names = {s.name for part in held for s in part.free_symbols}
    names |= {jet.field for jet in jets_in(*held)}
    return {name: own[..., 0, 0].size for name, own in batch.values.items() if name in names}


def _weights(model: Model, spreads: ndarray | None, nodes: int) -> ndarray:
    """(levels, n), under which the posterior's widest change, over all the nodes, has norm one."""
    layout = model.solvers[0].layout
    weights = np.zeros((layout.depth + 1, layout.size))
    for index, (name, field) in enumerate(layout.states.items()):
        if not field.is_flux:
            size = model.equations.typical.variation(name)
            sd = ROUGHLY * size if spreads is None else max(spreads[index], PRECISE * size)
            count = nodes * len(layout.states) * layout.sizes[index]
            weights[field.time_order, layout.own(name)] = 1 / (sd * math.sqrt(count))
    return weights


def _spreads(model: Model, changes: ndarray) -> ndarray:
    """Each field's sd along the present track, for a root (V, any) of the covariance.

    They are scaled by the share of the whole spread that lies in its widest direction.
    """
    old = model.resolution.track
    assert old
    layout = model.equations.solver(0, replace(model.resolution, edges=(old.edges,))).layout
    states = old.slopes @ old.coordinates(changes)[1:, None]
    fields = [states[:, one.time_order, layout.own(name)] for name, one in layout.states.items()]
    norms = [np.linalg.norm(own) + 1e-300 for own in fields]
    rows = np.vstack(
        [own.reshape(-1, own.shape[-1]) / n for own, n in zip(fields, norms, strict=True)]
    )
    widest = np.linalg.norm(rows, 2) / np.linalg.norm(rows)
    return widest * np.array(norms) / np.sqrt([own[..., 0].size for own in fields])


def tracked(
    model: Model, w: ndarray, root: ndarray, times: ndarray, until: float
) -> tuple[Track, ndarray] | None:
    """A track along the solution at w, and that solution's w on it; or none if its solve fails.

    `root` (unknowns, any) is of the posterior's covariance. `times` begin with any present track's,
    and the solve goes on `until` their end or later.
    """
    solver, resolution, old = model.solvers[0], model.resolution, model.resolution.track
    batch, steps = _batch(model, w[None]), model.unknowns.differences(w[None])[0]
    sizes, moved = _felt(model, batch), _batch(model, w + np.diag(steps))
    given = numbers_of(batch, sizes)[:, 0]
    jacobian = (numbers_of(moved, sizes)[..., 0] - given) / steps
    scale = np.linalg.norm(jacobian @ root, axis=1) / MARGIN
    march = solver.marching(resolution, until, model.most, True)
    tracker, aims, spread = old and solver.tracker(old), np.zeros(0), None
    if old and tracker:
        known = (numbers_of(moved, old.sizes) - numbers_of(batch, old.sizes))[..., 0] / steps
        spread, (batch, aims, _) = _spreads(model, known @ root), tracker.as_leaders(batch, march)
    origin, count = numbers_of(batch, sizes)[:, 0, 0], len(scale)
    layout = solver.layout
    weights = _weights(model, spread, len(times))
    nodes: dict[int, tuple[ndarray, ndarray, ndarray]] = {}

    def rebase(node: int, state: ndarray, own: Batch, groups: ndarray) -> ndarray:
        leader, slopes = state[:, :, 0, 0], (state[:, :, 1:, 0] - state[:, :, :1, 0]) / STEP
        if tracker and node < len(aims):
            jump = tracker.departure(node, state[:, :, :1], aims[node])[:, 0, 0]
            leader = leader - tracker.slopes[node] @ jump
        rows = np.vstack([np.eye(count), (weights[..., None] * slopes).reshape(-1, count)])
        back = np.linalg.inv(np.linalg.qr(np.nan_to_num(rows), mode="r"))
        nodes[node] = (leader, slopes @ back, back)
        numbers = numbers_of(own, sizes)
        numbers[:, 1:, 0] = origin[:, None] + (numbers[:, 1:, 0] - origin[:, None]) @ back
        own.values.update(with_numbers(own, sizes, numbers).values)
        columns = np.pad(STEP * nodes[node][1], [(0, 0), (0, 0), (1, 0)])
        return (leader[..., None] + columns)[..., None]

    numbers = origin[:, None] + np.pad(STEP * np.diag(scale), [(0, 0), (1, 0)])
    wide = with_numbers(batch.select(np.zeros(count + 1, int)), sizes, numbers[..., None])
    march.solve(wide, Guide(times, rebase, is_all=True))
    if len(nodes) < len(times):
        return None
    states, slopes, backs = (np.array(part) for part in zip(*nodes.values(), strict=True))
    if not np.isfinite(slopes).all():
        return None
    edges = layout.mesh.edges if layout.mesh else ()
    track = Track(sizes, origin, scale, times, edges, weights, states, slopes, backs)
    return track, w + np.linalg.lstsq(jacobian / scale[:, None], (origin - given[:, 0]) / scale)[0]
