"""From starts across the prior to the posterior's modes.

Half the starts meet the data a window at a time, from the beginning of the record, which widens
the basin of anything that oscillates. Until the last stage each start keeps the prior centred on
itself (randomised maximum likelihood), so that the starts end up spread along any ridge.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.numerics.random import Random
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.fitting import Fit, fit, has_population, retuned
from bpinn_cli.samplers.modes import Descent, promising, spread_over_prior
from bpinn_cli.solvers.exact.solver import Resolution
from bpinn_cli.solvers.exact.structure import Structure
from bpinn_cli.solvers.exact.unknowns import BROAD, Vague

SECONDS_A_STEP = 0.06
"""What the starts of a first search may cost in each of their steps, by estimate."""
FEWEST_STARTS, MOST_STARTS = 6, 48
MOST_SCREENED = 512
GROWTH = 2.5
"""A fit over one window predicts the phase over this many."""
MOST_WINDOWS = 5
LOST = 0.15
"""A forecast is lost once its errors have this share of the data's variance."""


@dataclass(frozen=True)
class Search:
    """Points w, each with the start that it came from and the time up to which it sees the data."""

    points: ndarray
    anchors: ndarray
    hits: ndarray
    until: ndarray

    @property
    def window(self) -> float:
        return float(self.until.min(initial=math.inf))


def _spread(density: Density, count: int, random: Random) -> tuple[ndarray, ndarray]:
    """Points z across the priors of the numbers and of each stated function's level; and those."""
    unknowns, functions = density.unknowns, density.unknowns.priors.functions
    levels = {
        unknowns.coefficients[f].start: functions[f]
        for f in functions
        if f in density.problem.fields
    }
    # Those that place a population, and not those that spread it.
    centres = [
        unknowns.index[symbol.name]
        for prior in unknowns.pooled.values()
        for symbol in prior.arguments[0].free_symbols
    ]
    free = np.intersect1d(density.active, unknowns.outer)
    free = np.union1d(free, [*levels, *centres]).astype(int)
    z = np.zeros((count if len(free) else 1, unknowns.size))
    z[:, free] = spread_over_prior(len(z), len(free), random).numpy()
    # Priors that were made broad to be safe are searched near the size of the data.
    broad = [
        unknowns.index[name] for name, prior in unknowns.own.items() if isinstance(prior, Vague)
    ]
    broad += [
        index for index, function in levels.items() if function.mean_sd and not function.positive
    ]
    z[:, broad] /= BROAD
    return z, free


def begin(density: Density, attempt: int, random: Random) -> Search | None:
    """The starts. Later attempts take more."""
    unknowns, (lead, follow) = density.unknowns, density.model.seconds()
    effort, window = SECONDS_A_STEP * 2**attempt, first_window(density)
    affordable = effort / (lead + follow * len(density.active))
    count = int(np.clip(affordable, FEWEST_STARTS * (1 + attempt), MOST_STARTS * 2**attempt))
    if unknowns.coefficients.keys() - density.problem.fields:
        # Without its missing conditions, a point's fit says too little to screen by.
        if all(_diffuses(structure) for structure in density.equations.structures):
            window = math.inf
        z = _spread(density, count, random)[0]
        predicted = density.predict(w := unknowns.centred(z), until=window)
        energies = density.energy(z, predicted, window)
        return _started(
            density, w, z, predicted[:, [energies.argmin()]], window, np.full(len(z), window)
        )
    z, free = _spread(
        density, int(np.clip(2 * effort / lead, 2 * count, MOST_SCREENED * 2**attempt)), random
    )
    predicted = density.predict(w := unknowns.centred(z))
    energies = density.energy(unknowns.standardised(density.profile(w, predicted)), predicted)
    chosen = promising(torch.from_numpy(z[:, free]), torch.from_numpy(energies), count).numpy()
    until = np.full(len(chosen), math.inf)
    if math.isfinite(window) and _oscillates(density, predicted):
        # With inner unknowns all the starts share one noise level, and so one window.
        until[0 if len(unknowns.inner) else len(chosen) // 2 :] = window
        # A solve that fails late may still fit an early window.
        late = np.flatnonzero(np.isinf(energies))[: count - len(chosen)]
        chosen, until = np.append(chosen, late), np.append(until, np.full(len(late), window))
    return _started(
        density, w[chosen], z[chosen], predicted[:, chosen[:1]], until.min(initial=math.inf), until
    )


def _diffuses(structure: Structure) -> bool:
    """Linearly in a plane, where it has no phase to lose and a window costs much."""
    is_linear = bool(structure.planar and structure.planar.is_linear)
    return is_linear and all(state.time_order < 2 for state in structure.states)


def _started(
    density: Density, w: ndarray, z: ndarray, best: ndarray, window: float, until: ndarray
) -> Search | None:
    if len(w) and len(density.unknowns.inner):
        # The starts are compared under one noise level, well below that of no fit at all.
        w = density.profile(w, density.explained(best, 0.7).repeat(len(w), 1), window)
    return Search(w, z, np.ones(len(w), int), until) if len(w) else None


def _oscillates(density: Density, predicted: ndarray) -> bool:
    """Whether many of the screened predictions fail, or turn several times along the record."""
    if density.times is None:
        return False
    first, is_wild = 0, np.zeros(predicted.shape[1], bool)
    for output in density.outputs.all:
        rows = slice(first, first := first + len(output.points))
        own = predicted[rows][np.lexsort(output.points.numpy().T)]
        changes = np.diff(own, axis=0)
        changes[np.abs(changes) < 1e-3 * np.ptp(own, axis=0)] = 0.0
        is_wild |= ((changes[1:] * changes[:-1] < 0).sum(0) > 2) | np.isnan(own).any(0)
    return bool(is_wild.mean() > 0.1)


def first_window(density: Density) -> float:
    if density.times is None or not density.is_local:
        return math.inf
    times, unknowns = np.sort(density.times), density.unknowns
    structure = density.equations.structures[0]
    # Every experiment needs rows for all the numbers that it feels.
    needed = sum(2 * int((own < len(unknowns.index)).sum()) + 4 for own in density.model.influences)
    rows = max(
        needed
        + 3
        * sum(
            unknowns.terms[f]
            for f, along in structure.functions.items()
            if along == structure.space and f in unknowns.terms
        ),
        len(times) / GROWTH**MOST_WINDOWS,
    )
    distinct = np.unique(times)
    if rows > len(times) / 1.5 or len(distinct) < 5:
        return math.inf
    return float(max(times[int(rows)], distinct[2]))


def lost_at(density: Density, w: ndarray, edges: ndarray, fewest: int, share: float) -> int:
    """The first edge before which a forecast from the first one is lost, on so many rows."""
    assert density.times is not None
    predicted = density.predict(w[None], until=edges[-1])[:, 0]
    likelihoods = [column.likelihood for column in density.columns]
    errors = np.concatenate(
        [np.square(predicted[c.mean] - c.values) / (c.values.var() or 1.0) for c in likelihoods]
    )
    stretch = np.searchsorted(edges, np.concatenate([density.times[c.mean] for c in likelihoods]))
    usual = errors[stretch == 0].mean()
    for index in range(1, len(edges)):
        if (
            len(ahead := errors[stretch == index]) >= fewest
            and not ahead.mean() < share + 2 * usual
        ):
            return index
    return len(edges)


def _next_window(density: Density, search: Search) -> float:
    assert density.times is not None
    times, window, structure = density.times, search.window, density.equations.structures[0]
    if (
        structure.time in structure.functions.values()
        and len(search.points) == 1
        and density.model.solvers[0].system.is_linear
    ):
        # Nothing is left to choose between, and a window costs as many terms as the whole.
        return math.inf
    start = density.model.solvers[0].marcher.lower
    later = float(np.sort(times)[min(int(1.2 * (times <= window).sum()), len(times) - 1)])
    reach = max(start + GROWTH * (window - start), later)
    if set(structure.functions.values()) == {structure.space}:
        # An unknown first state may be chaotic, so go only a little beyond what can be forecast.
        edges = np.linspace(window, reach, 7)
        if (lost := lost_at(density, search.points[0], edges, 9, LOST)) < len(edges):
            reach = max(float(edges[lost]), later)
    return math.inf if (times <= reach).mean() > 0.9 else reach


def _shortest(resolution: Resolution) -> float:
    sizes = (np.diff(own) if isinstance(own, tuple) else own.sizes for own in resolution.edges)
    return min(float(own.min(initial=math.inf)) for own in sizes)


def _moved(search: Search, descent: Descent[Fit]) -> Search:
    starts = descent.starts.numpy()
    return Search(
        descent.at.w.numpy(), search.anchors[starts], descent.hits.numpy(), search.until[starts]
    )


def _rescued(density: Density, search: Search) -> Search:
    """A short window may leave the numbers anywhere, since inner unknowns make up for them.

    So each start goes back to its first numbers, if those forecast the new window better.
    """
    numbers, back = np.intersect1d(density.active, density.unknowns.outer), search.points.copy()
    back[:, numbers] = search.anchors[:, numbers]
    both = np.vstack([search.points, back])
    predicted = density.predict(both, until=search.window)
    energies = density.energy(density.unknowns.standardised(both), predicted, search.window)
    is_better = np.less(*np.split(energies, 2)[::-1])
    return replace(search, points=np.where(is_better[:, None], back, search.points))


def advance(
    density: Density, search: Search, is_cheap: bool
) -> tuple[Search, Resolution, Descent[Fit]]:
    """Fit the present window, let the solver's resolution catch up, and open the next window."""
    is_last, has_inner = math.isinf(search.window), len(density.unknowns.inner) > 0
    trials = 12 if is_last and is_cheap else 8 if is_last or not is_cheap else 4
    for done in range(8):
        # Each start's population is still that of its guess, so its energy says nothing yet.
        is_raw = not done and has_population(density) and len(search.points) > 1
        descent = fit(
            density,
            search.points,
            4 if has_inner else trials,
            hits=search.hits,
            anchors=search.anchors,
            until=search.until,
            patience=trials if is_cheap and not has_inner else 2,
            apart=is_raw,
        )
        search, before = _moved(search, descent), density.resolution
        if not len(search.points):
            return search, before, descent
        best = int(np.argmin(search.until))
        is_settled = True
        if has_inner:
            tuned, points = retuned(density, search.points, search.window)
            is_settled = not is_raw and (
                float(descent.at.decrement[best]) < 2 + len(density.active) / 4
                and tuned.log_mass > -math.inf
            )
            levels = [
                column.levels(search.points[best, None]) / column.levels(points[best, None])
                for column in density.columns
            ]
            old, (density, points) = (
                density.unknowns,
                tuned.lengthened(points),
            )
            search = replace(
                search, points=points, anchors=density.unknowns.adopt(search.anchors, old)
            )
            is_settled = is_settled and density.resolution == before and np.vstack(levels).max() < 2
        if is_last or (any(before.edges) and not is_settled):
            density = density.at(
                density.model.adapted(
                    search.points[best, None], min(search.window, density.horizon)
                )
            )
            is_settled = is_settled and sum(map(len, density.resolution.edges)) <= 1.5 * sum(
                map(len, before.edges)
            )
        if is_settled:
            break
    if not is_last:
        search = replace(
            search, until=np.where(np.isinf(search.until), math.inf, _next_window(density, search))
        )
        if density.unknowns.coefficients and len(search.points) > 1:
            search = _rescued(density, search)
        # A front may form in the new window, which the present mesh would not survive.
        for _ in range(4 * any(density.resolution.edges)):
            before = density.resolution
            density = density.at(
                density.model.adapted(
                    search.points[best, None], min(search.window, density.horizon)
                )
            )
            if set(density.resolution.edges) == set(before.edges) or _shortest(
                density.resolution
            ) > 0.6 * _shortest(before):
                break
    return search, density.resolution, descent
