"""The first steps of a run: searches, repeated until no mode seems to be missing."""

import math
from dataclasses import replace

import numpy as np

from bpinn_cli.errors import InputError
from bpinn_cli.noise.patterns import has_pattern
from bpinn_cli.numerics.random import Random
from bpinn_cli.posteriors.exact import accuracy, search
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.following import horizon_of
from bpinn_cli.posteriors.exact.outcome import estimate_in_words
from bpinn_cli.posteriors.exact.peaks import MATTERS, Peaks, along_ridges, climb
from bpinn_cli.posteriors.exact.progress import CHEAP, Progress
from bpinn_cli.posteriors.exact.thinning import shortened
from bpinn_cli.samplers.mixture import Mixture
from bpinn_cli.solvers.exact.solver import Resolution

SEARCHES = 4


class Searcher:
    def __init__(self, density: Density) -> None:
        self.whole = self.density = density
        self._horizon = math.inf

    def _at(self, resolution: Resolution) -> Density:
        self.density = self.density.at(resolution)
        return self.density

    def _for(self, state: Progress) -> Density:
        if (horizon := math.inf if state.horizon is None else state.horizon) != self._horizon:
            equations, self._horizon = self.whole.equations, horizon
            own = shortened(equations, horizon) if math.isfinite(horizon) else equations
            self.density = Density(own, state.resolution, reported=False)
        return self._at(state.resolution)

    def _again(self, state: Progress) -> Progress:
        """After a search that came to nothing."""
        if state.searches < SEARCHES:
            return replace(state, task="begin", stage="searching again, from more starts")
        if state.peaks:
            return self._found(state)
        raise InputError(
            "the equations could not be solved, or gave impossible values for the measurements, "
            "anywhere that the "
            "search tried in the prior. Check the signs, the conditions and the priors' ranges."
        )

    def begin(self, state: Progress, random: Random) -> Progress:
        found = search.begin(self._for(state), state.searches, random)
        state = replace(state, searches=state.searches + 1)
        if found is None:
            return self._again(state)
        count = len(found.points)
        return replace(
            state,
            task="descend",
            search=found,
            starts=state.starts + count,
            stage=f"fitting from {count} starts",
        )

    def descend(self, state: Progress) -> Progress:
        assert state.search
        density = self._for(state)
        is_last = math.isinf(window := state.search.window)
        moved, resolution, descent = search.advance(
            density, state.search, density.model.seconds()[0] < CHEAP
        )
        after = self._at(resolution)
        if state.peaks:
            state = replace(
                state,
                peaks=replace(
                    state.peaks, points=after.unknowns.adopt(state.peaks.points, density.unknowns)
                ),
            )
        state = replace(state, search=moved, resolution=resolution)
        if not len(moved.points):
            return self._again(state)
        words = estimate_in_words(after, moved.points[0])
        if not is_last and state.horizon is None and not state.peaks:
            best = moved.points[np.argmin(moved.until)]
            if (horizon := horizon_of(after, best, window, moved.window)) is not None:
                until = np.full_like(moved.until, math.inf)
                state = replace(
                    state, horizon=max(horizon, window), search=replace(moved, until=until)
                )
        if not is_last:
            return replace(state, stage=f"fitting a longer stretch of the record. So far {words}")
        ridges = along_ridges(after, descent, moved.anchors)
        if ridges and state.ridges:
            ridges = Mixture.join([(1, ridges), (1, state.ridges)]).take(
                np.arange(len(ridges.shares) + len(state.ridges.shares))[:64]
            )
        return replace(
            state,
            task="climb",
            ridges=ridges or state.ridges,
            stage=f"finding the modes. So far {words}",
        )

    def climb(self, state: Progress) -> Progress:
        assert state.search
        density, points, hits = (
            self._for(state),
            state.search.points,
            state.search.hits,
        )
        if state.peaks:
            points, hits = (
                np.vstack([state.peaks.points, points]),
                np.append(state.peaks.hits, hits),
            )
        elif len(points) > 1:
            # Modes cannot be told apart, or compared, until the solver's error is small.
            for _ in range(3):
                if max(shifts := accuracy.shifts_on_refining(density, points[:1])) < 1:
                    break
                density = self._at(accuracy.refined(density, points[:1], *shifts))
        peaks, self.density = climb(density, points, hits)
        if peaks is None:
            return self._again(state)
        known, state = (
            state.peaks,
            replace(state, peaks=peaks, search=None, resolution=self.density.resolution),
        )
        words = estimate_in_words(self.density, peaks.points[0], peaks.laws)
        is_new = peaks.count > (known.count if known else 1)
        is_poor = (
            state.searches < 2
            and peaks.hits[0] < state.starts / 4
            and self._leaves_pattern(self.density, peaks)
        )
        if (is_new or is_poor or self._is_lucky(state)) and state.searches < SEARCHES:
            return replace(state, task="begin", stage=f"searching for other modes. So far {words}")
        if self._is_lucky(state):
            doubt = (
                f"only one of {state.starts} starts reached a mode that holds {peaks.unseen:.0%} "
                "of the posterior, so others may have been missed. Narrow the priors where you can."
            )
            state = replace(state, doubts=[*state.doubts, ("unconverged", doubt)])
        return self._found(replace(state, stage=f"checking the solver's error. So far {words}"))

    def _found(self, state: Progress) -> Progress:
        return replace(state, task="follow" if math.isfinite(self._horizon) else "refine")

    def _is_lucky(self, state: Progress) -> bool:
        assert state.peaks
        return state.starts > state.searches and state.peaks.unseen > 10 * MATTERS

    @staticmethod
    def _leaves_pattern(density: Density, peaks: Peaks) -> bool:
        if len(density.unknowns.inner) or density.model.seconds()[0] > CHEAP:
            return False
        predicted = density.predict(peaks.points[:1])
        workings = density.working(peaks.points[:1], predicted)
        return any(
            has_pattern(o.data.points.numpy(), w.residual[: len(o.data.values), 0])
            for o, w in zip(density.problem.observations, workings, strict=False)
        )
