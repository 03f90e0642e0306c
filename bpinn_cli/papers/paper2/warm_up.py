"""From what a chain has found to its first network, and how it spends its effort."""

import math
from dataclasses import replace

import torch

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.adaptation import MOST_TRIES
from bpinn_cli.papers.paper2.chain import Chain, Schedule
from bpinn_cli.papers.paper2.finds import Finds
from bpinn_cli.papers.paper2.jumps import Position
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.papers.paper2.ridges import Ridges

BLOCK_WORK = 2.4e10
LONGEST_BLOCK = 40
"""In sweeps. Convergence is judged only between blocks."""
SURVIVORS = 4
"""About this many proposals in a round are evaluated exactly."""
LEAST_EFFECTIVE = 8.0
"""A survey that is worth fewer independent draws shows that jumps would hardly ever be accepted."""

LOCAL = Schedule(rounds=0, jumps=1, clouds=0, cloud_size=0, local_steps=8)
JUMPING = Schedule(rounds=5, jumps=SURVIVORS, clouds=1, cloud_size=3, local_steps=3)
CREEPING = Schedule(rounds=0, jumps=1, clouds=3, cloud_size=1, local_steps=1)


def sweeps_in_block(posterior: AdaptivePosterior, chain: Chain) -> int:
    """As many as `BLOCK_WORK` pays for."""
    schedule, width = chain.schedule, int(chain.network.widths[0])
    depth, inputs = posterior.prior.depth, posterior.prior.inputs
    per_row = (width + 1) * (width + 40) * (1 if depth == 1 else depth * (inputs + 1))
    exact = schedule.rounds * SURVIVORS + schedule.clouds * schedule.cloud_size
    rows = (exact + 2 * schedule.local_steps + 1) * posterior.size
    if chain.catalogue:
        rows += schedule.rounds * schedule.jumps * len(chain.catalogue.coarse)
    # A move that is not batched costs about this much arithmetic in calls alone.
    calls = 8e6 * (schedule.clouds + schedule.local_steps + 1)
    return min(max(1, int(BLOCK_WORK / (rows * per_row + calls))), LONGEST_BLOCK)


def empty_chain(posterior: AdaptivePosterior) -> Chain:
    workspace, like = posterior.workspace(1), posterior.blocks[0].target
    weights = like.new_zeros(1, workspace.count)
    return Chain(Networks(workspace, weights, like.new_ones(1, dtype=torch.long)), LOCAL)


def _network_of(posterior: AdaptivePosterior, ridges: Ridges) -> Networks:
    """One sum of ridges, with each coefficient shared evenly between the two layers."""
    ridges = ridges.compact()
    constant, coefficients = ridges.coefficients[:, :1], ridges.coefficients[:, 1:]
    scales = coefficients.abs() ** 0.25
    neurons = ridges.directions[:, 1:] * scales[..., None]
    weights = torch.cat([neurons.flatten(1), coefficients.sign() * scales, constant], 1)
    return Networks(posterior.workspace(scales.shape[1]), weights, ridges.sizes.clamp(min=1))


def chain_from(posterior: AdaptivePosterior, finds: Finds, random: Random) -> Chain:
    """Start in a basin that is drawn by its share."""
    assert finds.finalists is not None
    found, survey = _network_of(posterior, finds.finalists[:1]), finds.survey
    if survey is None:
        return Chain(found, LOCAL)
    catalogue, schedule = survey.catalogue, CREEPING
    if survey.effective > LEAST_EFFECTIVE:
        schedule = replace(JUMPING, jumps=math.ceil(SURVIVORS * min(survey.unevenness, MOST_TRIES)))
    index = int(random.choice(catalogue.shares))
    basin = catalogue.basins[index]
    mode = Position(index, 0 * basin.factor.diagonal(), 0 * basin.signs, -math.inf)
    offers = catalogue.propose_near(posterior, mode, 0.02, 2, random)
    # If jumps cannot reach the best network, a chain that began elsewhere might never see it.
    is_reached = schedule.rounds and -survey.log_evidence <= finds.score
    if not (is_reached and offers.log_weights.isfinite().any()):
        return Chain(found, schedule, catalogue)
    return Chain(offers.networks[[int(offers.log_weights.argmax())]], schedule, catalogue)
