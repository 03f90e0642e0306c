"""From a search's finalists to a chain: its basins, their shares, and how it spends its effort."""

import math

import torch

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.chain import Chain, Schedule
from bpinn_cli.papers.paper2.jumps import Basin, Catalogue, Position
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges

BLOCK_WORK = 1.2e10
LONGEST_BLOCK = 60
"""In sweeps. Convergence is judged only between blocks."""
NEGLIGIBLE = 9.0
"""A basin this many nats behind the best is not proposed."""
PILOT = 256
FLATTENING = 0.7
"""Shares are flatter than the estimates of evidence, which can be wrong by a nat or two."""

LOCAL = Schedule(rounds=0, jumps=1, clouds=0, cloud_size=0, local_steps=8)
JUMPING = Schedule(rounds=4, jumps=12, clouds=1, cloud_size=12, local_steps=3)
FRUGAL = Schedule(rounds=3, jumps=3, clouds=1, cloud_size=2, local_steps=1)
CREEPING = Schedule(rounds=0, jumps=1, clouds=3, cloud_size=1, local_steps=1)
"""For networks so large that independent proposals are hardly ever accepted."""


def affordable(posterior: AdaptivePosterior, width: int, overhead: float = 0.0) -> int:
    """How many evaluations of the likelihood make a block."""
    depth, inputs = posterior.prior.depth, posterior.prior.inputs
    per_number = width + 40 if depth == 1 else (width + 40) * depth * (inputs + 1)
    return max(1, int(BLOCK_WORK / (posterior.size * (width + 1) * per_number + overhead)))


def sweeps_in_block(posterior: AdaptivePosterior, chain: Chain) -> int:
    # A move that is not batched costs about this much arithmetic in calls alone.
    calls = 8e6 * (chain.schedule.clouds + chain.schedule.local_steps + 1)
    evaluations = chain.schedule.evaluations
    count = affordable(posterior, int(chain.network.widths[0]), calls / evaluations)
    return min(max(1, count // evaluations), LONGEST_BLOCK)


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


def chain_from(
    posterior: AdaptivePosterior, fitter: Fitter, finalists: Ridges, random: Random
) -> Chain:
    """Start in a basin that is drawn by its share, after a pilot run has measured each."""
    kept = int((finalists.scores < finalists.scores[0] + NEGLIGIBLE).sum())
    pairs = [
        (basin, score)
        for index, score in enumerate(finalists.scores[:kept])
        if (basin := Basin.around(fitter, finalists[index : index + 1]))
    ]
    found = _network_of(posterior, finalists[:1])
    if not pairs:
        return Chain(found, LOCAL)
    basins, scores = [basin for basin, _ in pairs], torch.stack([score for _, score in pairs])
    catalogue = Catalogue(basins, (-FLATTENING * scores).softmax(0))
    evaluations = affordable(posterior, int(finalists.sizes[0]))
    count = min(PILOT, max(8, evaluations // len(basins)))
    trials = (catalogue.propose(posterior, index, count, random) for index in range(len(basins)))
    pilot = torch.stack([offers.log_weights for offers in trials])
    best = pilot[pilot.logsumexp(1).argmax()]
    schedule = CREEPING
    if 1 / best.softmax(0).square().sum() > 2 + count / 50:
        schedule = JUMPING if evaluations > 16 * JUMPING.evaluations else FRUGAL
        evidence = pilot.logsumexp(1) + catalogue.shares.log()
        measured = (FLATTENING * evidence).softmax(0)
        catalogue = Catalogue(basins, 0.8 * measured + 0.2 * catalogue.shares)

    index = int(random.choice(catalogue.shares))
    basin = basins[index]
    mode = Position(index, 0 * basin.factor.diagonal(), 0 * basin.signs, -math.inf)
    offers = catalogue.propose_near(posterior, mode, 0.02, 2, random)
    # If jumps cannot reach the best network, a chain that began elsewhere might never see it.
    if scores[0] > finalists.scores[0] or not offers.log_weights.isfinite().any():
        return Chain(found, schedule, catalogue)
    start = offers.networks[[int(offers.log_weights.argmax())]]
    return Chain(start, schedule, catalogue)
