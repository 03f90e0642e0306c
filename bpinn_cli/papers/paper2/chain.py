"""One Markov chain on paper 2's posterior: jumps between basins, steps within one, local moves."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.jumps import Catalogue, Offers
from bpinn_cli.papers.paper2.local import local_step
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.samplers.base import independence_chain

WANTED_ACCEPTANCE = 0.35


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

    @property
    def evaluations(self) -> int:
        return self.rounds * self.jumps + self.clouds * self.cloud_size + 2 * self.local_steps + 1


@dataclass(frozen=True)
class Chain:
    """`step` is the Crank-Nicolson step within a basin. Without a catalogue, moves are local."""

    network: Networks
    schedule: Schedule
    catalogue: Catalogue | None = None
    step: float = 0.3

    def run(
        self, posterior: AdaptivePosterior, sweeps: int, random: Random, tune: bool = False
    ) -> tuple[Chain, Networks]:
        """The chain after some sweeps, and its draws. Only warm-up may `tune` the step."""
        schedule, network, step = self.schedule, self.network, self.step
        jumps = schedule.rounds * schedule.jumps
        offered = self._independent(posterior, sweeps * jumps, random)
        draws = []
        for sweep in range(sweeps):
            here = self.catalogue.locate(posterior, network, random) if self.catalogue else None
            if self.catalogue is None or here is None:
                draws += [network] * schedule.rounds
            else:
                picks = offered[sweep * jumps : (sweep + 1) * jumps]
                weights = torch.tensor([weight for _, _, weight in picks], dtype=torch.float64)
                path = independence_chain(here.log_weight, weights.to(random.device), random)
                for held in path[schedule.jumps - 1 :: schedule.jumps]:
                    if held >= 0:
                        offers, row, _ = picks[held]
                        network, here = offers.networks[row : row + 1], offers.position(row)
                    draws.append(network)
                for _ in range(schedule.clouds):
                    size = min(1.0, step * math.exp(0.5 * random.numpy.standard_normal()))
                    offers = self.catalogue.propose_near(
                        posterior, here, size, schedule.cloud_size, random
                    )
                    if tune:
                        chance = (offers.log_weights - here.log_weight).clamp(max=0).exp().mean()
                        step = min(1.0, step * math.exp(0.4 * (float(chance) - WANTED_ACCEPTANCE)))
                    row = independence_chain(here.log_weight, offers.log_weights, random)[-1]
                    if row >= 0:
                        network, here = offers.networks[row : row + 1], offers.position(row)
            for _ in range(schedule.local_steps):
                network = local_step(posterior, network, random)
            draws.append(network)
        return replace(self, network=network, step=step), Networks.join(draws)

    def _independent(
        self, posterior: AdaptivePosterior, count: int, random: Random
    ) -> list[tuple[Offers, int, float]]:
        """Proposals from the mixture in a random order, each as (batch, row, log weight)."""
        if self.catalogue is None:
            return []
        counts = random.numpy.multinomial(count, self.catalogue.shares.cpu().numpy())
        picks: list[tuple[Offers, int, float]] = []
        for index in np.flatnonzero(counts).tolist():
            offers = self.catalogue.propose(posterior, index, int(counts[index]), random)
            picks += [(offers, *pair) for pair in enumerate(offers.log_weights.tolist())]
        return [picks[index] for index in random.numpy.permutation(count)]
