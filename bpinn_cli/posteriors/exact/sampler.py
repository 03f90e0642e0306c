"""The steps of a run: search, refine, sample, and check."""

from dataclasses import replace

import numpy as np

from bpinn_cli.numerics.random import Random
from bpinn_cli.posteriors.exact import accuracy
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.drawing import Drawer
from bpinn_cli.posteriors.exact.outcome import conclude, estimate_in_words
from bpinn_cli.posteriors.exact.peaks import climb
from bpinn_cli.posteriors.exact.progress import MOST_SECONDS, Progress
from bpinn_cli.posteriors.exact.searching import Searcher
from bpinn_cli.posteriors.exact.targets import Targets
from bpinn_cli.posteriors.exact.thinning import thinned
from bpinn_cli.samplers.base import Outcome
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.exact.model import Equations
from bpinn_cli.solvers.exact.solver import Resolution

REFINEMENTS = 7


class ExactSampler:
    """What it keeps between steps is only a cache, so a resumed run takes the same steps."""

    def __init__(self, equations: Equations, settings: Settings) -> None:
        self.settings, first = settings, equations.first_resolution()
        self.density = Density(equations, first)
        self.searcher = Searcher(Density(thinned(equations), first, reported=False))
        self._first = first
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
                case "refine":
                    return self._refine(state)
            return self._drawer(state).sample(state, random.numpy)

    def conclude(self, state: Progress) -> Outcome:
        assert state.answer and state.draws and state.peaks
        details = {
            "modes": len(state.peaks.weighty),
            "starts": state.starts,
            "proposals": state.drawn,
            "shift_on_refining": state.shift,
        }
        with np.errstate(all="ignore"):
            return conclude(
                self._drawer(state).targets,
                state.answer,
                state.emulator,
                state.draws,
                state.doubts,
                details,
            )

    def _density(self, resolution: Resolution) -> Density:
        self.density = self.density.at(resolution)
        return self.density

    def _drawer(self, state: Progress) -> Drawer:
        density = self._density(state.resolution)
        assert state.peaks
        if not (
            self._targets
            and self._targets.density is density
            and self._targets.peaks is state.peaks
        ):
            self._targets = Targets(density, state.peaks)
        return Drawer(self._targets, self.settings)

    def _refine(self, state: Progress) -> Progress:
        assert state.peaks
        density, peaks = self._density(state.resolution), state.peaks
        if state.refinements or density.problem is not self.searcher.density.problem:
            refitted, self.density = climb(density, peaks.points, peaks.hits)
            if refitted:
                density, peaks = self.density, refitted
        shifts = accuracy.shifts_on_refining(density, peaks.weighty[:4])
        state = replace(state, peaks=peaks, resolution=density.resolution, shift=max(shifts))
        words = estimate_in_words(density, peaks.points[0], peaks.laws)
        if state.shift > accuracy.ENOUGH and state.refinements < REFINEMENTS:
            finer = accuracy.refined(density, peaks.weighty[:4], *shifts)
            if self._density(finer).model.seconds()[0] < MOST_SECONDS / 30:
                return replace(
                    state,
                    resolution=finer,
                    refinements=state.refinements + 1,
                    stage=f"refining the solver. So far {words}",
                )
        return self._drawer(state).first(replace(state, stage=f"sampling. So far {words}"))
