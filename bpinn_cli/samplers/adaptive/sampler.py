"""Paper 2's posterior: each chain searches for basins by itself, warms up, and then samples.

Chains share no network and no draw. All that passes between them is a score: a chain whose best
evidence is below another's searches again. Searches need one hidden layer, so deeper networks
start empty and make local moves only.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.model.adaptive import (
    AdaptivePosterior,
    check_adaptive_problem,
    default_clip,
    measured_rows,
)
from bpinn_cli.model.adaptive_prior import AdaptivePrior, Networks
from bpinn_cli.model.fields import Ensemble, Form, probe_points
from bpinn_cli.problem.schema import Problem
from bpinn_cli.samplers.adaptive.chain import Chain
from bpinn_cli.samplers.adaptive.ridges import Ridges
from bpinn_cli.samplers.adaptive.search import FINALISTS, FINE, MOST_RIDGES, Search
from bpinn_cli.samplers.adaptive.warm_up import chain_from, empty_chain, sweeps_in_block
from bpinn_cli.samplers.base import Budget, Draws, Outcome, Random, State, spread
from bpinn_cli.settings import Settings
from bpinn_cli.workers import each

LEAST_SEARCHES = 2
LAG = 1.0
"""A search whose best basin is this many nats behind another's has not found the same one."""
WARM_UP_SWEEPS = 24
LEAST_DRAWS = 100
KEPT = 400
MOST_IN_TAIL = 0.02


@dataclass(frozen=True)
class Finds:
    finalists: Ridges | None = None
    searches: int = 0

    @property
    def score(self) -> float:
        return float(self.finalists.scores[0]) if self.finalists else math.inf

    @property
    def is_truncated(self) -> bool:
        """Whether the last quarter of a full list of basins still holds much of the evidence."""
        if self.finalists is None or len(self.finalists) < FINALISTS:
            return False
        return float((-self.finalists.scores).softmax(0)[-FINALISTS // 4 :].sum()) > MOST_IN_TAIL


@dataclass(frozen=True, kw_only=True)
class AdaptiveState(State):
    """`warm_up` counts the sweeps that are still to be discarded. `networks` has the draws."""

    finds: list[Finds]
    warm_up: int
    chains: list[Chain] | None = None
    networks: list[Networks] | None = None


class AdaptiveSampler:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings = problem, settings
        chosen, depth = settings.prior, settings.network.depth or 1
        prior = AdaptivePrior(
            len(problem.domain.coordinates),
            depth,
            chosen.lambda_w,
            chosen.lambda_s,
            chosen.lambda_b,
        )
        measured = measured_rows(problem, settings.device)
        clip = settings.network.clip or default_clip(
            measured, float(problem.domain.half_width.max())
        )
        self.posterior = AdaptivePosterior.of(measured, prior, clip)
        self.search = Search(measured, problem.domain, prior) if depth == 1 else None
        most = settings.sampler.max_draws or (8000 if self.search else 1000)
        self.budget = Budget(settings.chains, settings.draws, most)

    def start(self) -> AdaptiveState:
        if self.search:
            finds = [Finds()] * self.budget.chains
            return AdaptiveState(stage="searching", finds=finds, warm_up=WARM_UP_SWEEPS)
        chains = [empty_chain(self.posterior)] * self.budget.chains
        sweeps = self.settings.sampler.burn_in // 2
        return AdaptiveState(stage="warming up", finds=[], warm_up=sweeps, chains=chains)

    def advance(self, state: AdaptiveState, random: Random) -> AdaptiveState:
        if state.chains is None:
            return self._search(state, random)
        sweeps = min(sweeps_in_block(self.posterior, chain) for chain in state.chains)
        if not state.warm_up:
            return self._sample(state, state.chains, sweeps, random)
        sweeps = min(sweeps, state.warm_up)
        chains = each(
            lambda item: item[1].run(self.posterior, sweeps, random.branch(item[0]), tune=True)[0],
            enumerate(state.chains),
        )
        return replace(state, chains=chains, warm_up=state.warm_up - sweeps)

    def _search(self, state: AdaptiveState, random: Random) -> AdaptiveState:
        search, lagging = self.search, _lagging(state.finds)
        assert search is not None

        def is_done(index: int) -> bool:
            wanted = math.inf if index in lagging else LEAST_SEARCHES
            return state.finds[index].searches >= min(wanted, self.settings.sampler.searches)

        def look(index: int) -> Finds:
            old = state.finds[index]
            return Finds(search.run(old.finalists, random.branch(index)), old.searches + 1)

        def begin(index: int) -> Chain:
            finalists = state.finds[index].finalists
            assert finalists is not None
            fitter = search.fitter(finalists, FINE)
            return chain_from(self.posterior, fitter, finalists, random.branch(index))

        indices = range(self.budget.chains)
        if not (searching := [index for index in indices if not is_done(index)]):
            return replace(state, stage="warming up", chains=each(begin, indices))
        found = dict(zip(searching, each(look, searching), strict=True))
        finds = [found.get(index, old) for index, old in enumerate(state.finds)]
        agreed = len(finds) - len(_lagging(finds))
        return replace(
            state, stage=f"searching: {agreed} of {len(finds)} chains agree", finds=finds
        )

    def _sample(
        self, state: AdaptiveState, chains: list[Chain], sweeps: int, random: Random
    ) -> AdaptiveState:
        count = self.budget.block(state, sweeps * min(chain.schedule.draws for chain in chains))

        def run(index: int) -> tuple[Chain, Networks, Draws]:
            stream, chain = random.branch(index), chains[index]
            chain, networks = chain.run(self.posterior, -(-count // chain.schedule.draws), stream)
            return chain, networks[-count:], self._record(networks[-count:], stream)

        moved, networks, blocks = map(list, zip(*each(run, range(len(chains))), strict=True))
        if state.networks:
            networks = [
                Networks.join([*pair]) for pair in zip(state.networks, networks, strict=True)
            ]
        state = self.budget.extend(state, Draws.join(blocks, 0))
        assert state.draws is not None
        # More draws cannot reconcile chains that ended their searches in different places.
        hopeless = bool(_lagging(state.finds, 3 * LAG)) and state.draws.length >= LEAST_DRAWS
        exhausted = state.exhausted or (hopeless and self.budget.draws is None)
        return replace(
            state, stage="sampling", chains=moved, networks=networks, exhausted=exhausted
        )

    def _record(self, networks: Networks, random: Random) -> Draws:
        weights = networks.weights
        probes = probe_points(self.problem.domain).to(weights).T.contiguous()
        bounds = self.posterior.prior.bound(weights, random.uniform(len(weights)))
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
            "clip": self.posterior.clip,
            "searches": [finds.searches for finds in state.finds],
            "network": {name: _summary(values.flatten()) for name, values in stats.items()},
        }
        standard = networks.weights.new_zeros(len(networks.weights), 0)
        doubts = self._doubts(state, networks)
        return Outcome(state.draws, [Ensemble(form, networks.weights)], standard, doubts, details)

    def _doubts(self, state: AdaptiveState, networks: Networks) -> list[tuple[str, str]]:
        doubts = []
        if behind := _lagging(state.finds, 3 * LAG):
            doubts.append((
                "unconverged",
                f"{len(behind)} of {len(state.finds)} independent searches did not find the best "
                f"network, so a still better one may exist. Raise sampler.searches "
                f"(now {self.settings.sampler.searches}), or use model=calibrated.",
            ))  # fmt: skip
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
        reach = float(self.posterior.reach(networks.workspace, some).median())
        if self.settings.network.clip is None and reach > self.posterior.clip:
            doubts.append((
                "unresolved",
                f"the field reaches the cutoff at {self.posterior.clip:.3g}, which was guessed "
                "from the data. Set network.clip above the field's largest size.",
            ))  # fmt: skip
        return doubts


def _lagging(finds: list[Finds], lag: float = LAG) -> list[int]:
    scores = [own.score for own in finds]
    return [index for index, score in enumerate(scores) if not score < min(scores) + lag]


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


def build(problem: Problem, settings: Settings) -> AdaptiveSampler:
    check_adaptive_problem(problem)
    if settings.network.width is not None:
        raise InputError(
            "prior=adaptive_sparse samples the width, so leave out network.width. "
            "prior.lambda_w sets the width's prior."
        )
    return AdaptiveSampler(problem, settings)
