"""A chaotic record, whose mode is found on its beginning and then followed to its end."""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray

from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.fitting import fit
from bpinn_cli.posteriors.exact.outcome import estimate_in_words
from bpinn_cli.posteriors.exact.peaks import Peaks
from bpinn_cli.posteriors.exact.progress import Progress
from bpinn_cli.posteriors.exact.search import lost_at
from bpinn_cli.solvers.exact.chaos import can_be_chaotic, growth_rate, tracked
from bpinn_cli.solvers.exact.tracks import PASSES

SEARCHED, FORECAST = 3, 6
"""In times over which errors grow by a factor e: the stretch that is searched, and the longest
forecast, or gap in the data."""
NODES = 4
"""A track has so many in such a time, since errors grow far faster in some places."""
LINEAR = 0.02
"""A forecast's errors, as a share of the data's variance, that a few steps of a fit remove."""
TRIALS, ROUNDS = 3, 4
NEAR = 0.35
"""As a share of a posterior draw's distance from the mode."""
INFORMED = 0.5
"""In prior sds. The search can have met the modes of a parameter only if it is narrower."""


def horizon_of(
    density: Density, w: ndarray, fitted: float, until: float, lasting: bool = True
) -> float | None:
    """How far a search can go, if the solution at w is chaotic."""
    model, until = density.model, min(until, density.horizon)
    if not (can_be_chaotic(model) and (rate := growth_rate(model, w, fitted, until, lasting))):
        return None
    return model.solvers[0].marcher.lower + SEARCHED / rate


def retracked(
    density: Density,
    peaks: Peaks,
    until: float = math.inf,
    times: ndarray | None = None,
    rougher: Density | None = None,
) -> tuple[Density, Peaks] | None:
    """Fit the data up to a time, and lay a track along that fit: by default, a longer one."""
    trials = TRIALS - bool(rougher)
    at = fit(density, peaks.points[:1], trials, until=until, damping=0.01, rougher=rougher).at
    if not len(at.energy):
        return None
    w, active, track = at.w.numpy()[0], density.active, density.resolution.track
    root = np.zeros((len(w), len(active)))
    root[active] = density.unknowns.law(w)[1][active, None] * np.linalg.inv(at.upper[0].numpy())
    # While a track is still growing, the next one removes what its solves leave.
    passes = 2
    if track and math.isinf(until):
        times, passes = track.times, max(PASSES, track.passes)
    elif times is None:
        times = _longer(density, w, until)
        density = density.at(density.model.adapted(w[None], times[-1]))
    if not (found := tracked(density.model, w, root, times, max(until, times[-1]))):
        return None
    resolution = replace(density.resolution, track=replace(found[0], passes=passes))
    return density.at(resolution), peaks.moved_to(found[1])


def settled(density: Density, peaks: Peaks) -> tuple[Density, Peaks]:
    """With the track so near the mode that its coordinates are true there."""
    for _ in range(ROUNDS):
        assert density.resolution.track
        left = density.quadratic(peaks.points, math.inf, 0.0, False)[0].decrement
        if density.resolution.track.passes >= PASSES and 2 * left < NEAR**2 * len(density.active):
            break
        density, peaks = retracked(density, peaks) or (density, peaks)
    return density, peaks


def _longer(density: Density, w: ndarray, until: float) -> ndarray:
    """The nodes, up to where a forecast is lost."""
    track = density.resolution.track
    assert track and density.times is not None
    lower, last = density.model.solvers[0].marcher.lower, density.times.max()
    ahead = until + (track.times[0] - lower) * np.arange(NODES * FORECAST + 1)
    lost = lost_at(density, w, ahead, 1, LINEAR)
    return np.unique(np.append(track.times, ahead[1 : max(NODES // 2 + 1, lost)]).clip(max=last))


def _doubts(density: Density, peaks: Peaks, spacing: float) -> list[tuple[str, str]]:
    assert density.times is not None
    unknowns, reasons = density.unknowns, []
    sds = dict(zip(unknowns.outer, np.linalg.norm(peaks.laws.roots[0], axis=1), strict=True))
    if peaks.count > 1:
        reasons.append("its beginning has several modes")
    reasons += [
        f"its beginning says little of {name}"
        for name in unknowns.stated
        if (index := unknowns.index[name]) in density.active and sds.get(index, 0) > INFORMED
    ]
    if np.diff(np.sort(density.times)).max() > FORECAST * spacing:
        reasons.append("no forecast can cross a gap in its data")
    doubt = "the record is chaotic, and {}, so other solutions may fit as well."
    return [("unconverged", doubt.format(reason)) for reason in reasons[:1]]


def follow(density: Density, state: Progress) -> Progress:
    """One more stretch. `density` has the whole record."""
    assert state.peaks and state.horizon is not None and density.times is not None
    peaks, track, last = state.peaks, state.resolution.track, density.times.max()
    searched = state.horizon
    if track:
        found = retracked(density, peaks, track.times[-1])
    elif (horizon := horizon_of(density, peaks.points[0], searched, math.inf, False)) is None:
        # Only a poor fit was chaotic.
        resolution, stage = state.resolution, "searching the whole record"
        return Progress(resolution=resolution, horizon=math.inf, stage=stage)
    else:
        lower = density.model.solvers[0].marcher.lower
        count = math.ceil(NODES * SEARCHED * (searched - lower) / (horizon - lower))
        # Each node ends a step.
        count = max(SEARCHED, min(count, state.resolution.steps // 2))
        times = np.linspace(lower, min(searched, last), count + 1)[1:]
        doubts = _doubts(density, peaks, (horizon - lower) / SEARCHED)
        state = replace(state, doubts=[*state.doubts, *doubts], ridges=None)
        found = retracked(density, peaks, searched, times)
    if not found:
        doubt = ("unresolved", "the record is chaotic, and could not be followed to its end.")
        return replace(state, task="refine", doubts=[*state.doubts, doubt])
    density, peaks = found
    track = density.resolution.track
    assert track
    # The solver's error is judged at a fit, and the last stretch has only been forecast.
    if track.times[-1] >= last and len(w := fit(density, peaks.points, TRIALS, damping=0.01).at.w):
        peaks = peaks.moved_to(w[0].numpy())
    words = estimate_in_words(density, peaks.points[0])
    return replace(
        state,
        task="follow" if track.times[-1] < last else "refine",
        peaks=peaks,
        resolution=density.resolution,
        stage=f"following a chaotic record to {track.times[-1]:.4g}. So far {words}",
    )
