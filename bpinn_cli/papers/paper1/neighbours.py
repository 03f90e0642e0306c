"""Every way to add a weight, drop one, or do both, ranked by a graph's own quadratic model.

With A the precision of all edges between its neurons, g the gradient, and C the covariance of the
edges that are on, an absent edge a moves the weights along u = e_a - C A e_a. Its precision is
s = u'Au, so adding it changes the score by (log s - (u'g)^2 / s) / 2, and C by uu' / s. Dropping i
then changes it by (w_i^2 / C_ii + log C_ii) / 2, once the others have moved by -w_i C_i / C_ii
(Hassibi and Stork's optimal brain surgeon). Each also pays or saves the prior's cost of a weight.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.graph import Graph, absent, tidy
from bpinn_cli.papers.paper1.nodal import NodalModel
from bpinn_cli.papers.paper1.pool import Pool

KEPT = 40
DISTRUST = 20.0
"""Twice the nats charged for changing a weight by its own size, which is far from linear."""
SMALL = 0.1

type Neighbours = Iterator[tuple[float, Graph]]
"""The likeliest first, each with the change that is predicted in the score."""


@torch.inference_mode()
def neighbours(model: NodalModel, prior: SpikeSlab, graphs: Sequence[Graph]) -> list[Neighbours]:
    network = prior.network
    whole = [g | dict.fromkeys(absent(g, network.sizes[0], network.depth), 0.0) for g in graphs]
    batch = Pool(network, whole, model)
    weights, residual, jacobian = (
        x.double() for x in (batch.weights, *batch.linearise(batch.weights))
    )
    size = weights.shape[1]
    slot, identity = torch.arange(size).to(weights), torch.eye(size).to(weights)
    on, present = (slot < slot.new_tensor([*map(len, own)])[:, None] for own in (graphs, whole))
    off, both = present & ~on, on[:, None] & on[..., None]

    ridge = 1 + on * DISTRUST / (weights.square() + SMALL**2)
    precision = jacobian @ jacobian.mT + torch.diag_embed(ridge)
    gradient = jacobian @ residual[..., None] + weights[..., None]
    covariance = torch.linalg.inv_ex(precision.where(both, identity)).inverse * both

    # The second axis is the added edge, where the first stands for none. The third is the weights.
    along = (identity - precision @ covariance) * off[..., None]
    stiffness = (along @ precision * along).sum(2, keepdim=True).clamp(min=1)
    slope = along @ gradient
    added = weights[:, None] - (covariance @ gradient).mT - along * slope / stiffness
    variance = covariance.diagonal(dim1=1, dim2=2)[:, None] + along.square() / stiffness
    of_adding = (stiffness.log() - slope.square() / stiffness) / 2 + prior.cost
    of_adding = of_adding.where(off[..., None], math.inf)
    of_dropping = (added.square() / variance + variance.log()) / 2 - prior.cost
    swaps = of_dropping.where(on[:, None], math.inf)
    swaps[:, 1:] += of_adding[:, 1:]
    changes = torch.cat([swaps, of_adding], 2).flatten(1).nan_to_num(math.inf, math.inf, math.inf)
    changes, chosen = changes.topk(min(KEPT, changes.shape[1]), largest=False)

    add, drop = chosen // (size + 1), chosen % (size + 1)
    own, is_dropped = torch.arange(len(graphs), device=add.device)[:, None], drop[..., None] == slot
    drop, along, added = drop % size, along[own, add], added[own, add]
    column = covariance[own, drop] + along * along.gather(2, drop[..., None]) / stiffness[own, add]
    multiple = (added / column).where(is_dropped, 0).sum(2, keepdim=True)
    moved = (added - multiple * column).masked_fill(is_dropped, 0)

    def listed(edges: Graph, changes: list[float], moved: np.ndarray) -> Neighbours:
        for change, row in zip(changes, moved, strict=True):
            if change < math.inf:
                pairs = zip(edges, row.tolist(), strict=False)
                yield change, tidy({edge: w for edge, w in pairs if w}, network.depth)

    return list(map(listed, whole, changes.tolist(), moved.cpu().numpy(), strict=True))
