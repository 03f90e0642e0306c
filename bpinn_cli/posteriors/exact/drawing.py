"""The last steps of a run: rounds of importance sampling, and the checks of their draws.

Where solves are costly, or there are inner unknowns, the linear model is sampled first. If exact
solves show that it is not close enough, an emulator takes over, or every draw is solved.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from statistics import median

import numpy as np

from bpinn_cli.posteriors.exact import accuracy
from bpinn_cli.posteriors.exact.answer import (
    CLOSE,
    Answer,
    checked,
    draw_count,
    from_linear_model,
    from_weights,
    shift_on_draws,
)
from bpinn_cli.posteriors.exact.emulator import FIRST_DEGREE, Emulator, can_emulate, solves_for
from bpinn_cli.posteriors.exact.errors import under_other_models
from bpinn_cli.posteriors.exact.outcome import as_draws, estimate_in_words
from bpinn_cli.posteriors.exact.peaks import first_proposal
from bpinn_cli.posteriors.exact.progress import CHEAP, MOST_SECONDS, Progress
from bpinn_cli.posteriors.exact.tails import ess_for_sds
from bpinn_cli.posteriors.exact.targets import POOLED, Method, Targets
from bpinn_cli.samplers.importance import REMEMBERED, Estimate, Round, next_proposal
from bpinn_cli.samplers.mixture import Mixture
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.base import TOLERATED_SHIFT

EMULATED = 1.5e-3
"""Estimated seconds a solve, above which an emulator is worth fitting."""
BENT = 0.4
"""The variance of the linear model's log weights, from which a second solve for each draw pays."""
EMULATIONS, SUSPICIOUS = 5, 2
"""The most checks of an emulator, and the failure from which the solver is checked too. After that
the solver must be as close as the emulator is asked to be."""
DRAWS_SHIFT = TOLERATED_SHIFT / 1.5
REDRAWS = 2
AMPLE_ESS, AMPLE_SECONDS = 4000, 1.5
"""Sampling goes on beyond the least ESS to this one, or to what heavy tails call for, while it has
cost less than these seconds."""
MOST_PROPOSALS = 300_000
HEAVIEST, MISSED, LOST = 0.015, 0.01, 0.02
"""The most posterior mass on one draw, beyond the proposal's reach, and lost to failed solves."""
COPIES, PILOT = (16, 64), 32
NOISY = 0.3
"""About the variance of a log weight's noise, below which more draws gain more than more copies."""


def _is_sound(estimate: Estimate) -> bool:
    return estimate.heaviest < HEAVIEST and estimate.missed < MISSED


@dataclass(frozen=True)
class Drawer:
    targets: Targets
    settings: Settings

    def first(self, state: Progress) -> Progress:
        targets = self.targets
        is_costly = targets.seconds("exact") > CHEAP and len(targets.peaks.weighty) == 1
        return self._restart(
            state, "linear" if is_costly or len(targets.unknowns.inner) else "exact"
        )

    def _restart(
        self, state: Progress, method: Method, emulator: Emulator | None = None
    ) -> Progress:
        targets = self.targets
        ridges = (
            targets.in_terms_of(method, state.ridges)
            if state.ridges and method == "exact"
            else None
        )
        proposal = first_proposal(targets.in_terms_of(method, targets.peaks.laws), ridges)
        peaks = targets.peaks
        if others := under_other_models(targets.density, peaks.points[0], peaks.laws):
            share = float(np.clip(others.shares.sum(), 0.05, 0.7))
            proposal = Mixture.join(
                [(1 - share, proposal), (share, targets.in_terms_of(method, others))]
            )
        is_adapted = method != "linear" and len(targets.unknowns.inner)
        return replace(
            state,
            task="sample",
            method=method,
            emulator=emulator,
            proposal=state.proposal if is_adapted else proposal,
            rounds=[],
            seconds=0.0,
        )

    def _goal(self, state: Progress, estimate: Estimate) -> float:
        """Resampling repeats some draws, so the weights need more than the least ESS."""
        settings = self.settings
        least = settings.chains * settings.draws if settings.draws else 1.8 * settings.sampler.ess
        is_ample = (
            not settings.draws
            and state.seconds < AMPLE_SECONDS
            and self.targets.seconds(state.method, state.copies) < CHEAP
        )
        ample = float(AMPLE_ESS)
        if is_ample and state.method != "linear" and estimate.ess > AMPLE_ESS / 4:
            ample = max(ample, ess_for_sds(estimate, self.targets.unknowns))
        return max(least, ample * is_ample, 1.5 * least * (state.method == "linear"))

    def _round_size(self, state: Progress, before: Estimate | None, limit: float) -> int:
        """Small while the proposal is poor, and then enough to finish."""
        each = self.targets.seconds(state.method, state.copies)
        count = np.clip(0.1 / each, 100 + 20 * len(self.targets.unknowns.outer), 1500)
        if before:
            efficiency = state.rounds[-1].efficiency
            needed = (
                1.1
                * (self._goal(state, before) - before.ess * (efficiency > 0.2))
                / min(0.9, 1.2 * efficiency + 1e-3)
            )
            needed = max(needed, len(before.log_weights) / 3 * (before.heaviest >= HEAVIEST))
            most = count * max(2, len(state.rounds) / 2)
            count = np.clip(
                needed, count / 3, most if efficiency < 0.3 else max(most, min(4 / each, 8000))
            )
        return int(max(min(count, limit - state.drawn), 16))

    def sample(self, state: Progress, generator: np.random.Generator) -> Progress:
        assert state.proposal
        targets, settings, proposal = self.targets, self.settings, state.proposal
        limit = settings.chains * (settings.sampler.max_draws or 0) or MOST_PROPOSALS
        earlier = Estimate.of(state.rounds) if state.rounds else None
        points = proposal.draw(self._round_size(state, earlier, limit), generator)
        weighed = targets(state.method, points, generator, state.emulator, state.copies, earlier)
        rounds = [*state.rounds[1 - 2 * REMEMBERED :], Round.of(proposal, points, weighed)]
        estimate, is_solved = Estimate.of(rounds), state.method not in ("linear", "emulated")
        seconds = len(points) * (
            targets.seconds(state.method, state.copies) + 1e-5 * (1 + len(proposal.shares) / 2)
        )
        state = replace(
            state,
            rounds=rounds,
            drawn=state.drawn + len(points) * is_solved,
            seconds=state.seconds + seconds,
        )

        goal = self._goal(state, estimate)
        is_enough = estimate.ess >= 0.9 * goal and (bool(settings.draws) or _is_sound(estimate))
        is_hopeless = (
            len(rounds) > 1.5 * REMEMBERED
            and estimate.ess * MOST_SECONDS < 2 * goal * state.seconds
        )
        is_late = state.seconds > MOST_SECONDS and not (settings.sampler.max_draws and is_solved)
        if not (is_enough or is_hopeless or is_late or state.drawn >= limit):
            proposal = next_proposal(
                rounds, targets.in_terms_of(state.method, targets.peaks.laws), generator
            )
            words = estimate_in_words(targets.density, targets.peaks.points[0], proposal)
            return replace(
                state,
                proposal=proposal,
                stage=f"sampling, with {estimate.ess:.0f} effective draws. So far {words}",
            )
        count = draw_count(estimate.ess, settings.chains, settings.draws)
        if state.method == "linear":
            return self._after_linear(state, estimate, count, generator)
        if not estimate.ess:
            return (
                self._restart(state, "exact")
                if state.emulator
                else self._give_up(state, count, generator)
            )
        answer = from_weights(targets, estimate, count, generator)
        if state.emulator:
            emulator, is_close = checked(targets, state.emulator, answer)
            state = replace(state, emulator=emulator, emulations=state.emulations + 1)
            if not is_close:
                # More solves cannot help where it is their own errors that no polynomial follows.
                enough = CLOSE if state.emulations > SUSPICIOUS else DRAWS_SHIFT
                if state.emulations >= SUSPICIOUS and (
                    again := self._redrawn(state, answer, enough)[0]
                ):
                    return again
                return (
                    replace(state, rounds=[], seconds=0.0)
                    if state.emulations < EMULATIONS
                    else self._restart(state, "exact")
                )
        return self._finish(state, estimate, answer)

    def _after_linear(
        self, state: Progress, estimate: Estimate, count: int, generator: np.random.Generator
    ) -> Progress:
        targets, variance = self.targets, math.inf
        if estimate.ess:
            answer, variance = from_linear_model(targets, estimate, count, state.ridges, generator)
            if answer:
                return self._finish(state, estimate, answer)
        if can_emulate(targets.density) and targets.seconds("exact") > EMULATED:
            laws, size = targets.peaks.laws.take(np.arange(1)), len(targets.density.active)
            normal = generator.standard_normal(
                (solves_for(size, FIRST_DEGREE), laws.centres.shape[1])
            )
            emulator = Emulator.of(
                targets.density, laws, laws.centres + 1.6 * normal @ laws.roots[0].T
            )
            if len(emulator.w):
                return self._restart(state, "emulated", emulator)
        if targets.owners is not None:
            return self._pool(state, generator)
        is_implicit = (
            len(targets.unknowns.inner)
            and variance > 1
            and targets.seconds("implicit") < MOST_SECONDS / 2000
        )
        if is_implicit:
            return self._restart(state, "implicit")
        is_planar = targets.density.equations.structures[0].planar
        is_bent = is_planar and len(targets.unknowns.inner) and variance > BENT
        return self._restart(state, "sheared" if is_bent else "exact")

    def _pool(self, state: Progress, generator: np.random.Generator) -> Progress:
        """The cheapest way to make the noise of a weight small, or else the least noisy."""
        assert state.proposal
        targets = self.targets
        noises: dict[tuple[Method, int], float] = {}
        outer = state.proposal.draw(PILOT, generator).repeat(2, 0)
        models = np.zeros((len(outer), len(targets.density.columns)), int)
        for method, copies in product(POOLED, COPIES):
            if noises and targets.seconds(method, copies) > MOST_SECONDS / 2000:
                continue
            twice = targets.pooled(method, outer, models, copies, generator).log_density
            # The median leaves out the proposal's tails, where little of the posterior lies.
            squares: list[float] = np.square(twice[::2] - twice[1::2]).tolist()
            noises[method, copies] = median(math.inf if math.isnan(x) else x for x in squares)
            if noises[method, copies] < NOISY:
                break
        method, copies = min(noises, key=noises.__getitem__)
        return self._restart(replace(state, copies=copies), method)

    def _give_up(self, state: Progress, count: int, generator: np.random.Generator) -> Progress:
        """No draw had any weight, so the best estimate is Laplace's."""
        targets = self.targets
        models = np.zeros((count, len(targets.density.columns)), int)
        z = targets.completed(
            targets.peaks.laws.take(np.arange(1)).draw(count, generator), models, generator
        )[0]
        reported = targets.linearised().predict(targets.unknowns.centred(z), targets.reported).T
        answer = Answer(z, models, reported, 0.0, math.nan, is_linear=True)
        return replace(
            state,
            answer=answer,
            draws=as_draws(targets, answer, self.settings.chains),
            rounds=[],
            exhausted=True,
        )

    def _redrawn(
        self, state: Progress, answer: Answer, enough: float = DRAWS_SHIFT
    ) -> tuple[Progress | None, float]:
        """The state to sample again from, if the draws need a finer solver; and their shift."""
        targets, density = self.targets, self.targets.density
        shift = shift_on_draws(targets, answer, 64 if targets.seconds("exact") < CHEAP else 8)
        if not (shift > enough and state.redraws < REDRAWS and answer.ess > 100):
            return None, shift
        w = density.unknowns.centred(answer.z[:12])
        finer = accuracy.refined(density, w, shift, 2 * shift * any(density.resolution.edges))
        emulator = state.emulator and Emulator.of(
            density.at(finer), targets.peaks.laws, state.emulator.w
        )
        return replace(
            state,
            resolution=finer,
            emulator=emulator,
            rounds=[],
            seconds=0.0,
            redraws=state.redraws + 1,
            stage="refining the solver for the draws",
        ), shift

    def _finish(self, state: Progress, estimate: Estimate, answer: Answer) -> Progress:
        targets, doubts, shift = self.targets, list(state.doubts), state.shift
        # The mode's check already covers a posterior over which the model is linear.
        if not answer.is_linear and shift < TOLERATED_SHIFT:
            again, shift = self._redrawn(state, answer)
            if again:
                return again
        if not _is_sound(estimate):
            doubt = (
                "the importance weights have a heavy tail, so part of the posterior may be "
                "missing. Raise sampler.max_draws, or narrow the priors."
            )
            doubts.append(("unconverged", doubt))
        if estimate.lost > LOST:
            doubt = (
                f"the equations could not be solved for {estimate.lost:.0%} of the draws near the "
                "posterior, which were left out. "
                "Look for a blow-up, or a root or logarithm of a negative number, and keep the "
                "priors away from it."
            )
            doubts.append(("unresolved", doubt))
        draws = as_draws(targets, answer, self.settings.chains)
        return replace(
            state,
            answer=answer,
            draws=draws,
            doubts=doubts,
            shift=max(shift, state.shift),
            rounds=[],
            exhausted=True,
            stage="checking the answer",
        )
