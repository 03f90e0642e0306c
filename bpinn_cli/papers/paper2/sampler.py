"""Paper 2's posterior: each chain searches for basins by itself, warms up, and then samples.

Searches need one hidden layer, so deeper networks start empty and make local moves only.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bpinn_cli.analysis.diagnostics import MOST_RHAT, diagnose
from bpinn_cli.errors import InputError
from bpinn_cli.numerics.random import Random, spread
from bpinn_cli.numerics.workers import map_in_processes, map_in_threads
from bpinn_cli.papers.common.searches import Searched, SearchState, Standings
from bpinn_cli.papers.paper2.chain import Chain
from bpinn_cli.papers.paper2.finds import Finds
from bpinn_cli.papers.paper2.posterior import (
    AdaptivePosterior,
    cells_for,
    check_adaptive_problem,
    coarsened,
    default_clip,
    measured_rows,
)
from bpinn_cli.papers.paper2.prior import AdaptivePrior, Networks
from bpinn_cli.papers.paper2.rows import Rows
from bpinn_cli.papers.paper2.search import FINALISTS, MOST_RIDGES, Search
from bpinn_cli.papers.paper2.warm_up import chain_from, empty_chain, sweeps_in_block
from bpinn_cli.problem.schema import Problem
from bpinn_cli.samplers.base import Budget, Draws, Outcome
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.base import probe_points
from bpinn_cli.solvers.network.fields import Ensemble, Form
from bpinn_cli.solvers.resolution import reweighting_shift, unresolved

LEAST_SEARCHES = 3
PEAK_LAG = 1.0
"""In nats. Laplace's evidence for one basin can differ by half this between two chains."""
WARM_UP_SWEEPS = 16
LEAST_DRAWS = 100
KEPT = 400
MOST_RESTARTS = 3
TRIAL, BENEFIT = 1 / 8, 2.0
"""After this part of its budget, a run stops if its ESS, scaled up to the whole budget and then
multiplied by the benefit of the doubt, still falls short."""


@dataclass(frozen=True, kw_only=True)
class Peak(Searched):
    """A chain's best basin alone."""

    value: float

    @property
    def score(self) -> float:
        return self.value


@dataclass(frozen=True, kw_only=True)
class AdaptiveState(SearchState[Finds]):
    """`warm_up` counts the sweeps that are still to be discarded. `networks` has the draws.

    `outlook` is the ESS that the whole budget would have given, if that ended the run.
    """

    lag, gulf = 0.3, 3.0

    warm_up: int
    chains: list[Chain] | None = None
    networks: list[Networks] | None = None
    restarts: int = 0
    outlook: float | None = None

    def without_draws(self) -> AdaptiveState:
        """Draws from before a catalogue changed are not kept."""
        return replace(self, stage="warming up", warm_up=WARM_UP_SWEEPS, draws=None, networks=None)

    @property
    def peaks(self) -> Standings[Peak]:
        return Standings([Peak(value=own.peak) for own in self.finds], PEAK_LAG, self.gulf)

    def searching(self, most: int) -> list[int]:
        """The chains that search next: first for the best basin, and then for all the evidence.

        Chains that are nearly all far apart would seldom meet, so they get fewer searches.
        """
        peaks = sorted(own.peak for own in self.finds)
        if len(peaks) >= 4:
            gap = peaks[1] - peaks[0]
            share = 6 if gap > 10 * self.gulf else 2 if gap > self.gulf else 1
            most = min(most, max(2, most // share))
        behind = self.peaks.lagging
        if not (self.peaks.lost or any(own.pending is not None for own in self.finds)):
            behind += self.standings.lagging
        return [
            chain
            for chain, own in enumerate(self.finds)
            if own.searches < most
            and (chain in behind or own.gain > PEAK_LAG or own.searches < LEAST_SEARCHES)
        ]


class AdaptiveSampler:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        check_adaptive_problem(problem)
        if settings.network.width is not None:
            raise InputError(
                "prior=adaptive_sparse samples the width, so leave out network.width. "
                "prior.lambda_w sets the width's prior."
            )
        self.problem, self.settings = problem, settings
        chosen, inputs = settings.prior, len(problem.domain.coordinates)
        self.prior = prior = AdaptivePrior(
            inputs, settings.network.depth or 1, chosen.lambda_w, chosen.lambda_s, chosen.lambda_b
        )
        self.measured = measured = measured_rows(problem, settings.device)
        length = float(problem.domain.half_width.max())
        self.clip = settings.network.clip or default_clip(measured, length)
        coarse = coarsened(measured, 0)
        self.levels = {0: AdaptivePosterior.of(coarse, prior, self.clip)}
        self.search = Search(measured, coarse, prior) if prior.depth == 1 else None
        self.budget = Budget.of(settings, 8000 if self.search else 1000)

    def posterior(self, level: int = 0) -> AdaptivePosterior:
        if level not in self.levels:
            rows = coarsened(self.measured, level)
            self.levels[level] = AdaptivePosterior.of(rows, self.prior, self.clip)
        return self.levels[level]

    def start(self) -> AdaptiveState:
        if self.search:
            finds = [Finds()] * self.budget.chains
            return AdaptiveState(stage="searching", finds=finds, warm_up=WARM_UP_SWEEPS)
        chains = [empty_chain(self.posterior())] * self.budget.chains
        sweeps = self.settings.sampler.burn_in // 2
        return AdaptiveState(stage="warming up", finds=[], warm_up=sweeps, chains=chains)

    def advance(self, state: AdaptiveState, random: Random) -> AdaptiveState:
        if state.chains is None:
            return self._search(state, random)
        posterior = self.posterior(state.level)
        is_trapped = any(chain.trap for chain in state.chains)
        if is_trapped and state.restarts < MOST_RESTARTS and not state.standings.lost:
            return self._repair(state, state.chains, random)
        sweeps = min(sweeps_in_block(posterior, chain) for chain in state.chains)
        if not state.warm_up:
            return self._sample(state, state.chains, sweeps, random)
        sweeps = min(sweeps, state.warm_up)
        chains = map_in_processes(
            lambda item: item[1].run(posterior, sweeps, random.branch(item[0]), tune=True)[0],
            enumerate(state.chains),
        )
        return replace(state, chains=chains, warm_up=state.warm_up - sweeps)

    def _search(self, state: AdaptiveState, random: Random) -> AdaptiveState:
        search = self.search
        assert search is not None

        posterior = self.posterior()
        searching = state.searching(self.settings.sampler.searches)
        waiting = [chain for chain, own in enumerate(state.finds) if own.pending is not None]

        def work(chain: int) -> Finds:
            own, stream = state.finds[chain], random.branch(chain)
            if not searching:
                return own.surveyed(search, posterior, stream)
            # An archive that is full of one wrong family seldom leaves it.
            is_stale = own.searches >= LEAST_SEARCHES and own.searches % 2 == 1
            return own.searched(search, is_stale and chain in state.peaks.lost, stream)

        if chosen := searching or waiting:
            found = dict(zip(chosen, map_in_processes(work, chosen), strict=True))
            state = replace(state, finds=[found.get(c, own) for c, own in enumerate(state.finds)])
            return replace(state, stage=state.peaks.stage)
        chains = [chain_from(posterior, own, random) for own in state.finds]
        return replace(state, stage="warming up", chains=chains)

    def _repair(self, state: AdaptiveState, chains: list[Chain], random: Random) -> AdaptiveState:
        """Give each trapped chain's catalogue what it lacked, and start all the draws anew."""
        search, posterior = self.search, self.posterior()
        assert search is not None

        def repaired(index: int) -> tuple[Finds, Chain]:
            own, chain, stream = state.finds[index], chains[index], random.branch(index)
            if chain.trap is None:
                return own, chain
            own = own.covering(search, posterior, chain.trap, stream)
            return own, replace(chain_from(posterior, own, stream), network=chain.network)

        pairs = map_in_processes(repaired, range(len(chains)))
        finds, chains = [own for own, _ in pairs], [chain for _, chain in pairs]
        state = replace(state, finds=finds, chains=chains, restarts=state.restarts + 1)
        return state.without_draws()

    def _sample(
        self, state: AdaptiveState, chains: list[Chain], sweeps: int, random: Random
    ) -> AdaptiveState:
        posterior = self.posterior(state.level)
        count = self.budget.block(state, sweeps * min(chain.schedule.draws for chain in chains))

        def run(index: int) -> tuple[Chain, Networks, Draws]:
            stream, chain = random.branch(index), chains[index]
            chain, networks = chain.run(posterior, -(-count // chain.schedule.draws), stream)
            return chain, networks[-count:], self._record(networks[-count:], stream)

        moved, networks, blocks = map(
            list, zip(*map_in_processes(run, range(len(chains))), strict=True)
        )
        if state.networks:
            networks = [
                Networks.join([*pair]) for pair in zip(state.networks, networks, strict=True)
            ]
        else:
            state = replace(state, shift=self._shift(state.level, Networks.join(networks)))
            if state.needs_refining:
                level = state.level + 1
                return replace(state, stage="refining", chains=moved, level=level, warm_up=sweeps)
        state = replace(state, chains=moved, networks=networks)
        return self._judged(state.sampled(self.budget, blocks, LEAST_DRAWS))

    def _judged(self, state: AdaptiveState) -> AdaptiveState:
        """After a trial that has not converged: search again, go on, or give up."""
        assert state.draws is not None
        length, most = state.draws.length, self.budget.most
        if state.exhausted or self.budget.draws or length < max(TRIAL * most, LEAST_DRAWS):
            return state
        results = diagnose(state.draws, []).values()
        finds = [replace(own, gain=math.inf) for own in state.finds]
        again = replace(state, finds=finds, restarts=state.restarts + 1).without_draws()
        # Chains that jump freely and still differ have not found the same basins.
        if (
            any((result.rhat or 0.0) > MOST_RHAT for result in results)
            and all(chain.schedule.rounds for chain in state.chains or ())
            and state.restarts < MOST_RESTARTS
            and length < 2 * TRIAL * most
            and again.searching(self.settings.sampler.searches)
        ):
            return replace(again, stage="searching", chains=None)
        outlook = min(result.ess for result in results) * most / length
        if BENEFIT * outlook < self.settings.sampler.ess:
            return replace(state, exhausted=True, outlook=outlook)
        return state

    def _shift(self, level: int, networks: Networks) -> float:
        """How far, in sd, the raw measurements could move the answer."""
        if not any(cells_for(rows, level) for rows in self.measured):
            return 0.0
        posterior = self.posterior(level)
        workspace, some = networks.workspace, networks.weights[spread(len(networks.weights), 12)]

        def raw(rows: Rows) -> Tensor:
            # A copy, so that the tables which it caches are freed at once.
            return replace(posterior, blocks=[replace(rows)]).potential(workspace, some)

        exact = sum(map_in_threads(raw, (block for rows in self.measured for block in rows.blocks)))
        return reweighting_shift(exact - posterior.potential(workspace, some))

    def _record(self, networks: Networks, random: Random) -> Draws:
        weights = networks.weights
        probes = probe_points(self.problem.domain).to(weights).T.contiguous()
        bounds = self.prior.bound(weights, random.uniform(len(weights)))
        return Draws(
            weights.new_zeros(1, len(weights), 0),
            {self.problem.fields[0]: networks.workspace(weights, probes).output()[None]},
            {"B": bounds[None]},
            {"active_weights": (weights != 0).sum(1)[None], "width": networks.widths[None]},
        )

    def conclude(self, state: AdaptiveState) -> Outcome:
        assert state.draws is not None and state.networks is not None
        networks = Networks.join(state.networks)
        networks = Networks.join([networks[spread(len(networks.weights), KEPT)]])
        form = Form.raw(self.problem.fields[0], self.problem.space, networks.workspace)
        stats = state.draws.stats | state.draws.watched
        details: dict[str, Any] = {
            "clip": self.clip,
            "shift_on_refining": state.shift,
            "searches": [finds.searches for finds in state.finds],
            "log_evidence_by_chain": [-finds.score for finds in state.finds],
            "network": {name: _summary(values.flatten()) for name, values in stats.items()},
        }
        standard = networks.weights.new_zeros(len(networks.weights), 0)
        doubts = self._doubts(state, networks)
        return Outcome(state.draws, [Ensemble(form, networks.weights)], standard, doubts, details)

    def _doubts(self, state: AdaptiveState, networks: Networks) -> list[tuple[str, str]]:
        searches = self.settings.sampler.searches
        doubts = state.standings.doubts(searches) or state.peaks.doubts(searches)
        if state.outlook is not None:
            assert state.draws is not None
            doubts.append((
                "unconverged",
                f"sampling stopped early, at {state.draws.length} draws a chain, because all "
                f"{self.budget.most} would give an ESS of only about {state.outlook:.0f}. "
                "Raise sampler.max_draws, or use model=calibrated.",
            ))  # fmt: skip
        doubts += unresolved(
            state.shift,
            "the measurements were averaged over small cells, which",
            "The cells are refined only once the searches agree.",
        )
        if any(finds.is_truncated for finds in state.finds):
            doubts.append((
                "unconverged",
                f"the posterior is spread over more than the {FINALISTS} basins that a chain "
                "jumps between, so all chains may neglect the same ones. Use model=calibrated.",
            ))  # fmt: skip
        if networks.room >= MOST_RIDGES:
            doubts.append((
                "unresolved",
                f"searches stop growing at {MOST_RIDGES} neurons, and these data may need more.",
            ))  # fmt: skip
        some = networks.weights[spread(len(networks.weights), 32)]
        reach = float(self.posterior().reach(networks.workspace, some).median())
        if self.settings.network.clip is None and reach > self.clip:
            doubts.append((
                "unresolved",
                f"the field reaches the cutoff at {self.clip:.3g}, which was guessed "
                "from the data. Set network.clip above the field's largest size.",
            ))  # fmt: skip
        return doubts


def _summary(values: Tensor) -> dict[str, Any]:
    """The mean and 95% interval, and for whole numbers the share of the draws that each has."""
    low, high = torch.quantile(
        values.double(), values.new_tensor([0.025, 0.975], dtype=torch.float64)
    ).tolist()
    summary: dict[str, Any] = {"mean": float(values.double().mean()), "q025": low, "q975": high}
    if not values.is_floating_point():
        counts = sorted(Counter(values.tolist()).items())
        summary["probabilities"] = {str(value): count / len(values) for value, count in counts}
    return summary
