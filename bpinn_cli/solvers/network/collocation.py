"""Collocation points that crowd where a field is steep or its equation is poorly met."""

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.problem.schema import Relation
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.terms import Rule, relation_term

LOOKS = 3
"""Random points that judge a cell."""


def adaptive_rule(
    posterior: GaussianPosterior, model: Model, relation: Relation, count: int, random: Random
) -> Rule:
    """One random point in each of `count` cells, weighted by the cell's volume.

    Cells start as an even grid, and the neediest are halved again and again, so a layer is found
    however thin it is.
    """
    region = relation.region
    if region.dimension == 0:
        return region.quadrature(1)
    numbers = posterior.numbers(model.standard[None])

    def warp(unit: Tensor) -> Tensor:
        # A network can dodge a condition through a thin layer beside it, so cells crowd there.
        return (1 - torch.cos(torch.pi * unit)) / 2 if region.inputs <= 3 else unit

    def volumes(corners: Tensor, sides: Tensor) -> Tensor:
        return (warp(corners + sides) - warp(corners)).prod(1)

    def place(corners: Tensor, sides: Tensor, looks: int) -> Tensor:
        offsets = random.uniform(looks, *corners.shape).cpu()
        return region.place(warp(corners + sides * offsets).flatten(0, 1))

    def needs(corners: Tensor, sides: Tensor) -> Tensor:
        """(cells, 2): the size of the residual, and of the terms that have derivatives."""
        points = place(corners, sides, LOOKS)
        term = relation_term(posterior.problem, relation, points, torch.ones_like(points[:, 0]))
        term = term.to(posterior.device)
        values = model.values(term.points, term.operator.jets)
        tangent = term.tangent(values | numbers.values)
        steepness = torch.zeros_like(tangent.value)
        for jet, slope in tangent.by_jet.items():
            steepness += (slope * values[jet.symbol.name]) ** 2 * bool(jet.along)
        squares = torch.stack([term.weigh(tangent.value)[0] ** 2, steepness[0, : len(points)]], 1)
        return squares.unflatten(0, (LOOKS, -1)).mean(0).sqrt().nan_to_num(0).cpu()

    side = max(1, int((count / 3) ** (1 / region.inputs)))
    ticks = torch.arange(side, dtype=torch.float64) / side
    corners = torch.cartesian_prod(*[ticks] * region.inputs).reshape(-1, region.inputs)
    sides = torch.full_like(corners, 1 / side)
    need = needs(corners, sides)
    while len(corners) < count:
        volume = volumes(corners, sides)
        shares = need * volume[:, None]
        priority = (shares / shares.sum(0).clamp(min=1e-300)).sum(1) + volume / 2
        chosen = min(count - len(corners), len(corners) // 8 + 1)
        split, kept = priority.argsort(descending=True, stable=True).tensor_split([chosen])
        longest = (sides[split] * (1 + random.uniform(chosen, region.inputs).cpu() / 100)).argmax(1)
        half = sides[split] * torch.nn.functional.one_hot(longest, region.inputs) / 2
        halves = (
            torch.cat([corners[split], corners[split] + half]),
            (sides[split] - half).repeat(2, 1),
        )
        need = torch.cat([need[kept], needs(*halves)])
        corners, sides = torch.cat([corners[kept], halves[0]]), torch.cat([sides[kept], halves[1]])
    return place(corners, sides, 1), volumes(corners, sides)
