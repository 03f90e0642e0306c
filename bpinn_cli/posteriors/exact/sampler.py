"""The steps of a run: search, refine, sample, and check."""

from dataclasses import replace
from typing import Any

import numpy as np

from bpinn_cli.noise.selection import PLAIN, Selection
from bpinn_cli.numerics.random import Random
from bpinn_cli.posteriors.exact import accuracy
from bpinn_cli.posteriors.exact.bounds import pressed_bounds
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.drawing import Drawer
from bpinn_cli.posteriors.exact.errors import Errors
from bpinn_cli.posteriors.exact.fitting import LONG_SERIES
from bpinn_cli.posteriors.exact.following import follow, retracked, settled
from bpinn_cli.posteriors.exact.outcome import conclude, estimate_in_words
from bpinn_cli.posteriors.exact.peaks import Peaks, climb
from bpinn_cli.posteriors.exact.progress import MOST_SECONDS, Progress
from bpinn_cli.posteriors.exact.searching import Searcher
from bpinn_cli.posteriors.exact.targets import Targets
from bpinn_cli.posteriors.exact.thinning import thinned
from bpinn_cli.samplers.base import Outcome
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.exact.model import Equations
from bpinn_cli.solvers.exact.tracks import PASSES

REFINEMENTS = 7
ERROR_ROUNDS = 2
ROUGH = 1.0
"""In posterior sds, the shift on refining at which a chaotic fit can settle."""


class ExactSampler:
    """What it keeps between steps is only a cache, so a resumed run takes the same steps."""

    def __init__(self, equations: Equations, settings: Settings) -> None:
        self.settings, first = settings, equations.first_resolution()
        self.density = Density(equations, first)
        self.searcher = Searcher(Density(thinned(equations), first, reported=False))
        self.errors = Errors(self.density, settings.errors == "auto")
        self._first = first
        self._selections: dict[str, Selection] = {}
        self._targets: Targets | None = None

    def start(self) -> Progress:
        return Progress(stage="searching from across the prior", resolution=self._first)

    def advance(self, state: Progress, random: Random) -> Progress:
        with np.errstate(all="ignore"):
            match state.task:
                case "begin":
                    return self.searcher.begin(state, random)
                case "descend":
                    return self.searcher.descend(state)
                case "climb":
                    return self.searcher.climb(state)
                case "follow":
                    return follow(self.searcher.whole.at(state.resolution), state)
                case "refine":
                    return self._refine(state, random)
                case "errors":
                    return self._select_errors(state, random)
            return self._drawer(state).sample(state, random.numpy)

    def conclude(self, state: Progress) -> Outcome:
        assert state.answer and state.draws and state.peaks
        details: dict[str, Any] = {
            "modes": state.peaks.count,
            "starts": state.starts,
            "proposals": state.drawn,
            "shift_on_refining": state.shift,
        }
        targets = self._drawer(state).targets
        findings = self.errors.findings(targets.density, state.errors, state.answer.models)
        details["errors"] = {
            name: own for found in findings.values() for name, own in found.summaries().items()
        }
        with np.errstate(all="ignore"):
            doubts = [
                *state.doubts,
                *self.errors.doubts(targets.density, findings, state.peaks.points[0]),
                *pressed_bounds(targets.density, self.errors, state.peaks.points[0]),
            ]
            outcome = conclude(targets, state.answer, state.emulator, state.draws, doubts, details)
        kept = state.answer.models[: len(outcome.standard)]
        return replace(outcome, errors=self.errors.draws(targets.density, state.errors, kept))

    def _density(self, state: Progress) -> Density:
        if state.errors is not self._selections:
            self._selections = state.errors
            self.density = self.density.with_errors(self.errors.alternatives(state.errors))
        self.density = self.density.at(state.resolution)
        return self.density

    def _drawer(self, state: Progress) -> Drawer:
        density = self._density(state)
        assert state.peaks
        if not (
            self._targets
            and self._targets.density is density
            and self._targets.peaks is state.peaks
        ):
            self._targets = Targets(density, state.peaks)
        return Drawer(self._targets, self.settings)

    def _refine(self, state: Progress, random: Random) -> Progress:
        assert state.peaks
        density, peaks = self._density(state), state.peaks
        is_long = max(density.resolution.terms.values(), default=0) >= LONG_SERIES
        if is_long and self.errors.inferred and not state.error_rounds:
            # The errors say how long the series must be.
            errors = self.errors.select(density, peaks.points[0], random.numpy)
            return replace(state, errors=errors, error_rounds=1, stage="inferring the errors")
        if track := density.resolution.track:
            # A rough solver's noise would keep a fit from settling, so that is checked first.
            if track.passes < PASSES and (finer := self._finer(state, density, peaks, ROUGH)[0]):
                return finer
            density, peaks = settled(density, peaks)
        if (
            is_long
            or track
            or state.refinements
            or state.errors
            or density.problem is not self.searcher.whole.problem
        ):
            refitted, self.density = climb(density, peaks.points, peaks.hits)
            if refitted:
                density, peaks = self.density, refitted
        finer, shift = self._finer(state, density, peaks, accuracy.ENOUGH)
        if finer:
            return finer
        state = replace(state, peaks=peaks, resolution=density.resolution, shift=shift)
        words = estimate_in_words(density, peaks.points[0], peaks.laws)
        if self.errors.inferred and state.error_rounds < ERROR_ROUNDS:
            return replace(state, task="errors", stage=f"inferring the errors. So far {words}")
        return self._drawer(state).first(replace(state, stage=f"sampling. So far {words}"))

    def _finer(
        self, state: Progress, density: Density, peaks: Peaks, enough: float
    ) -> tuple[Progress | None, float]:
        """The run at a finer resolution, if it needs one and can have it; and the present shift.

        Otherwise the run keeps the resolution that it has, and may end as unresolved.
        """
        shift = max(shifts := accuracy.shifts_on_refining(density, peaks.weighty[:4]))
        if shift <= enough or state.refinements >= REFINEMENTS:
            return None, shift
        finer = density.at(accuracy.refined(density, peaks.weighty[:4], *shifts))
        if finer is density or finer.model.seconds()[0] > MOST_SECONDS / 30:
            return None, shift
        if density.resolution.track:
            finer, peaks = retracked(finer, peaks, rougher=density) or (finer, peaks)
        # The next step starts from this linearisation, so it costs nothing.
        if not np.isfinite(finer.linearise(peaks.points[:1])[0][: finer.outputs.measured]).all():
            return None, shift
        self.density = finer
        words = estimate_in_words(density, peaks.points[0], peaks.laws)
        return replace(
            state,
            peaks=peaks,
            resolution=finer.resolution,
            shift=shift,
            refinements=state.refinements + 1,
            stage=f"refining the solver. So far {words}",
        ), shift

    def _select_errors(self, state: Progress, random: Random) -> Progress:
        """A likelier error model moves the mode, which then calls for another look."""
        assert state.peaks
        before = {name: one.forms[0] for name, one in state.errors.items()}
        errors = self.errors.select(self._density(state), state.peaks.points[0], random.numpy)
        is_same = all(one.forms[0] == before.get(name, PLAIN) for name, one in errors.items())
        is_far = any(one.is_far for one in errors.values())
        rounds = state.error_rounds + 1 if is_far and not is_same else ERROR_ROUNDS
        state = replace(state, errors=errors, error_rounds=rounds)
        return self._drawer(state).first(state) if is_same else replace(state, task="refine")
