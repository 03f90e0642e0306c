"""One Markov chain on paper 2's posterior: jumps between basins, steps within one, local moves."""

import math
from dataclasses import dataclass, replace

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.jumps import Catalogue, Offers, Position
from bpinn_cli.papers.paper2.local import local_step
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.samplers.base import independence_chain

WANTED_ACCEPTANCE = 0.35
STUCK = 10
"""Sweeps in a row without a jump, which show a part of the posterior that the catalogue lacks."""


@dataclass(frozen=True)
class Schedule:
    """A sweep has `rounds` draws of `jumps` independent proposals, and one of the other moves."""

    rounds: int
    jumps: int
    clouds: int
    cloud_size: int
    local_steps: int

    @property
    def draws(self) -> int:
        return self.rounds + 1


@dataclass(frozen=True)
class Survivor:
    """One row of a batch of offers, with its log(w / a)."""

    offers: Offers
    row: int
    log_weight: float


@dataclass(frozen=True)
class Chain:
    """`step` is the Crank-Nicolson step within a basin. Without a catalogue, moves are local.

    `idle` counts the sweeps since the last jump, and `trap` is where that count reached `STUCK`.
    """

    network: Networks
    schedule: Schedule
    catalogue: Catalogue | None = None
    step: float = 0.3
    idle: int = 0
    trap: Networks | None = None

    def run(
        self, posterior: AdaptivePosterior, sweeps: int, random: Random, tune: bool = False
    ) -> tuple[Chain, Networks]:
        """The chain after some sweeps, and its draws. Only warm-up may `tune` the step."""
        chain, schedule, draws = self, self.schedule, []
        rounds = self._survivors(posterior, sweeps * schedule.rounds, random)
        for sweep in range(sweeps):
            here = (
                self.catalogue.locate(posterior, chain.network, random) if self.catalogue else None
            )
            chain = replace(chain, idle=chain.idle + bool(schedule.rounds))
            if here is None:
                draws += [chain.network] * schedule.rounds
            else:
                own = rounds[sweep * schedule.rounds : (sweep + 1) * schedule.rounds]
                chain, here, held = chain._jump(posterior, here, own, random)
                draws += held
                for _ in range(schedule.clouds):
                    chain, here = chain._creep(posterior, here, random, tune)
            if chain.idle == STUCK:
                chain = replace(chain, trap=chain.network)
            for _ in range(schedule.local_steps):
                chain = replace(chain, network=local_step(posterior, chain.network, random))
            draws.append(chain.network)
        return chain, Networks.join(draws)

    def _survivors(
        self, posterior: AdaptivePosterior, rounds: int, random: Random
    ) -> list[list[Survivor]]:
        """What is left of each round's proposals from the mixture, in a random order."""
        if self.catalogue is None or not rounds:
            return []
        count = rounds * self.schedule.jumps
        left: list[Survivor] = []
        for offers, log_survival in self.catalogue.survivors(posterior, count, random):
            weights = (offers.log_weights - log_survival).tolist()
            left += [Survivor(offers, *pair) for pair in enumerate(weights)]
        places = random.numpy.choice(count, len(left), replace=False).tolist()
        grouped: list[list[Survivor]] = [[] for _ in range(rounds)]
        for place, index in sorted(zip(places, range(len(left)), strict=True)):
            grouped[place // self.schedule.jumps].append(left[index])
        return grouped

    def _jump(
        self,
        posterior: AdaptivePosterior,
        here: Position,
        rounds: list[list[Survivor]],
        random: Random,
    ) -> tuple[Chain, Position, list[Networks]]:
        """An independence sampler on the survivors, with a draw after each round."""
        assert self.catalogue is not None
        if not rounds:
            return self, here, []
        chain, draws = self, []
        log_survival = self.catalogue.log_survival(
            posterior, here.basin, here.standard[None], here.noise[None]
        )
        current = here.log_weight - float(log_survival)
        for survivors in rounds:
            weights = log_survival.new_tensor([one.log_weight for one in survivors])
            held = independence_chain(current, weights, random)[-1] if survivors else -1
            if held >= 0:
                one = survivors[held]
                here, current = one.offers.position(one.row), one.log_weight
                chain = replace(chain, network=one.offers.networks[one.row : one.row + 1], idle=0)
            draws.append(chain.network)
        return chain, here, draws

    def _creep(
        self, posterior: AdaptivePosterior, here: Position, random: Random, tune: bool
    ) -> tuple[Chain, Position]:
        """One choice among a cloud of proposals near the present network."""
        assert self.catalogue is not None
        step, count = self.step, self.schedule.cloud_size
        size = min(1.0, step * math.exp(0.5 * random.numpy.standard_normal()))
        offers = self.catalogue.propose_near(posterior, here, size, count, random)
        if tune:
            chance = (offers.log_weights - here.log_weight).clamp(max=0).exp().mean()
            step = min(1.0, step * math.exp(0.4 * (float(chance) - WANTED_ACCEPTANCE)))
        row = independence_chain(here.log_weight, offers.log_weights, random)[-1]
        if row < 0:
            return replace(self, step=step), here
        return replace(self, network=offers.networks[row : row + 1], step=step), offers.position(
            row
        )
