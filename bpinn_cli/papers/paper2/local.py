"""Reversible jumps that work at any depth, and can reach any network. B is integrated out.

A move changes hidden weights, the width, or which outputs are on. The output layer then follows:
its noise under `OutputLaw` is kept, so the ratio is nearly that of the posterior with the output
layer integrated out. The exact density, with slab and cutoff, decides.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.single_weight import local_move
from bpinn_cli.papers.common.spike_slab import LOG_ROOT_TWO_PI
from bpinn_cli.papers.paper2.posterior import (
    AdaptivePosterior,
    OutputLaw,
    output_layer,
    with_output_layer,
)
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.papers.paper2.scale_free import rescale


@dataclass(frozen=True)
class Proposal:
    """New networks, whose output weights say only which are on, and log(backward / forward)."""

    networks: Networks
    log_ratio: Tensor


def shuffled(networks: Networks, random: Random) -> Networks:
    """Neurons in a random order, so that a move need only act on the last one."""
    weights = networks.weights.clone()
    spare = torch.arange(networks.room).to(networks.widths) >= networks.widths[:, None]
    for into, after in pairwise(networks.workspace.layers(weights)):
        order = (random.uniform(*spare.shape) + spare).argsort(1)
        out_of = after[..., :-1]
        into.copy_(into.gather(1, order[:, :, None].expand_as(into)))
        out_of.copy_(out_of.gather(2, order[:, None].expand_as(out_of)))
    return replace(networks, weights=weights)


def _last_neuron(networks: Networks, layer: int, outgoing: bool) -> Tensor:
    """Which of the (B, P) weights enter, and perhaps leave, a layer's last neuron."""
    chosen = torch.zeros_like(networks.weights, dtype=torch.bool)
    last = torch.arange(networks.room).to(networks.widths) == networks.widths[:, None] - 1
    layers = networks.workspace.layers(chosen)
    layers[layer] |= last[:, :, None]
    if outgoing:
        layers[layer + 1][..., :-1] |= last[:, None]
    return chosen & networks.slots(networks.widths)


def _redraw(
    networks: Networks, widths: Tensor, old: Tensor, new: Tensor, scale: float, random: Random
) -> Proposal:
    """Forget the `old` weights, and draw the `new` ones from a spike and a N(0, scale^2) slab.

    The share that is on is random, since a useful neuron is dense and a spare one is empty.
    """
    weights, workspace = networks.weights, networks.workspace
    share = torch.full_like(weights, float(random.numpy.choice([0.02, 0.3, 0.7, 0.9])))
    for layer in workspace.layers(share)[1:-1]:
        layer *= (3 / widths.maximum(networks.widths).to(share)).clamp(max=1)[:, None, None]
    drawn = scale * random.normal(*weights.shape) * (random.uniform(*weights.shape) < share)

    def log_density(values: Tensor, chosen: Tensor) -> Tensor:
        slab = -(values / scale).square() / 2 - math.log(scale) - LOG_ROOT_TWO_PI
        slab[:, workspace.offsets[-2] :] = 0.0
        return (torch.where(values != 0, share.log() + slab, (-share).log1p()) * chosen).sum(1)

    proposed = Networks(workspace, torch.where(new, drawn, weights * ~old), widths)
    return Proposal(proposed, log_density(weights, old) - log_density(drawn, new))


def birth_or_death(networks: Networks, scale: float, random: Random) -> Proposal:
    """Add a last neuron to every layer, or remove it."""
    widths = networks.widths + 2 * random.integers(2, len(networks.widths)) - 1
    before, after = networks.slots(networks.widths), networks.slots(widths)
    return _redraw(networks, widths, before & ~after, after & ~before, scale, random)


def replacement(networks: Networks, scale: float, random: Random) -> Proposal:
    """Draw one neuron afresh."""
    chosen = _last_neuron(networks, int(random.numpy.integers(networks.workspace.depth)), True)
    return _redraw(networks, networks.widths, chosen, chosen, scale, random)


def switch(networks: Networks, scale: float, random: Random) -> Proposal:
    """Switch one weight on or off."""
    weights, count = networks.weights, len(networks.weights)
    index = (random.uniform(*weights.shape) * networks.slots(networks.widths)).argmax(1, True)
    scale *= 10 ** (-2 * random.numpy.random() ** 2)
    old, drawn = weights.gather(1, index), scale * random.normal(count, 1)
    born = old == 0
    slab = -(torch.where(born, drawn, old) / scale).square() / 2 - math.log(scale) - LOG_ROOT_TWO_PI
    log_ratio = torch.where(born, -slab, slab) * (index < networks.workspace.offsets[-2])
    proposed = replace(networks, weights=weights.scatter(1, index, drawn * born))
    return Proposal(proposed, log_ratio[:, 0])


def walk(networks: Networks, scale: float, random: Random) -> Proposal:
    """Move one neuron's incoming weights by a step of random size. Now and then, turn it round."""
    weights, count = networks.weights, len(networks.weights)
    chosen = _last_neuron(networks, int(random.numpy.integers(networks.workspace.depth)), False)
    step = scale * 10 ** (-2.5 * random.uniform(count, 1)) * random.normal(*weights.shape)
    moved = torch.where(random.uniform(count, 1) < 0.1, -weights, weights) + step
    proposed = replace(networks, weights=torch.where(chosen & (weights != 0), moved, weights))
    return Proposal(proposed, weights.new_zeros(count))


type Move = Callable[[Networks, float, Random], Proposal]
MOVES: tuple[Move, ...] = (birth_or_death, walk, switch, birth_or_death, walk, replacement)


def jump(posterior: AdaptivePosterior, networks: Networks, move: Move, random: Random) -> Networks:
    """One Metropolis-Hastings-Green step for each network."""
    networks = shuffled(networks.with_room(int(networks.widths.max()) + 1), random)
    workspace = networks.workspace
    scale = 0.4 * 10 ** random.numpy.random() / posterior.prior.lambda_b
    proposal = move(networks, scale, random)

    def law_and_density(state: Networks, noise: Tensor | None) -> tuple[Networks, Tensor, Tensor]:
        outputs = output_layer(workspace, state.weights)
        quadratic = posterior.quadratic(workspace, state.weights)
        law = OutputLaw(quadratic, outputs != 0, scale**-2)
        if noise is None:
            noise = torch.where(law.on, law.noise(outputs), random.normal(*outputs.shape))
        else:
            weights = with_output_layer(workspace, state.weights, law.outputs(noise))
            state = replace(state, weights=weights)
        return state, noise, posterior.log_density(state, quadratic) - law.log_density(noise)

    _, noise, before = law_and_density(networks, None)
    # A Crank-Nicolson step, which is reversible for the noise's own standard normal law.
    fresh = random.uniform(len(noise), 1) ** 4
    noise = (1 - fresh).sqrt() * noise + fresh.sqrt() * random.normal(*noise.shape)
    proposed, _, after = law_and_density(proposal.networks, noise)
    accepted = random.accepts(after - before + proposal.log_ratio)
    return Networks(
        workspace,
        torch.where(accepted[:, None], proposed.weights, networks.weights),
        torch.where(accepted, proposed.widths, networks.widths),
    )


def single_weight(posterior: AdaptivePosterior, networks: Networks, random: Random) -> Networks:
    """Paper 1's move on one weight. The outputs do not follow, so it suits an active cutoff too."""
    networks = networks.with_room(int(networks.widths.max()))
    absent = ~networks.slots(networks.widths)

    def log_density(both: Tensor) -> Tensor:
        return torch.cat([
            posterior.log_density(replace(networks, weights=weights)).masked_fill(
                ((weights != 0) & absent).any(1), -math.inf
            )
            for weights in both.chunk(2)
        ])  # fmt: skip

    return replace(networks, weights=local_move(networks.weights, log_density, random))


def redraw_scales(posterior: AdaptivePosterior, networks: Networks, random: Random) -> Networks:
    """Gibbs steps on B and then on each neuron's scale."""
    count = len(networks.weights)
    bounds = posterior.prior.bound(networks.weights, random.uniform(count))
    return rescale(networks, bounds, random.uniform(networks.workspace.depth, count, networks.room))


def local_step(posterior: AdaptivePosterior, networks: Networks, random: Random) -> Networks:
    """One move, of a kind that is chosen without regard to the state."""
    kind = int(random.numpy.integers(len(MOVES) + 2))
    if kind < len(MOVES):
        return jump(posterior, networks, MOVES[kind], random)
    return (single_weight if kind == len(MOVES) else redraw_scales)(posterior, networks, random)
