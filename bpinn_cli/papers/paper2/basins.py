"""A basin's law for the directions of its ridges, which is Student's t in a chart of the spheres.

Networks that differ only in the order of their neurons are one state, so a density first pairs a
network's ridges with the basin's. Shapes: C basins, M networks, K ridges of D numbers.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges, Slab, kinds_of
from bpinn_cli.samplers.student import Student

FREEDOM = 12.0


@dataclass(frozen=True)
class Basin:
    """Each direction is charted by scaling it until its `anchor` entry is +-1.

    `centre` is (K, D) in that chart, and `factor` the Cholesky factor of the spread of its `free`
    entries. `signs`, `ridge` and `pull` have K + 1 entries, the constant's first. `target` and
    `rest` complete the coarse rows that stand in for the measurements near this basin.
    """

    centre: Tensor
    anchor: Tensor
    free: Tensor
    factor: Tensor
    signs: Tensor
    ridge: Tensor
    pull: Tensor
    target: Tensor
    rest: float

    @classmethod
    def around(cls, fitter: Fitter, mode: Ridges, target: Tensor, rest: float) -> Basin | None:
        """Laplace's approximation at one compact network, unless it is empty or degenerate."""
        if not (mode.sizes.all() and mode.scores.isfinite().all()):
            return None
        directions, coefficients = mode.directions[0, 1:], mode.coefficients[0, 1:]
        size = directions.shape[1]
        top, anchor = directions.abs().max(1, keepdim=True)
        along = torch.zeros_like(directions).scatter(1, anchor, 1.0)
        free = (directions != 0) & (along == 0)
        slide = (directions / directions.gather(1, anchor))[..., None] * along[:, None]
        blocks = (torch.eye(size).to(slide) - slide) / (coefficients[:, None] * top)[..., None]
        chart = torch.block_diag(*blocks)[free.flatten()]
        covariance = chart @ fitter.covariance(mode)[0, size:, size:] @ chart.T
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if failed or not factor.isfinite().all():
            return None
        slab = Slab.at(fitter.prior, mode.directions, mode.coefficients)
        signs, centre = mode.coefficients[0].sign(), directions / top
        return cls(centre, anchor, free, factor, signs, slab.ridge[0], slab.pull[0], target, rest)

    @property
    def law(self) -> Student:
        return Student(len(self.factor), FREEDOM)

    @cached_property
    def kinds(self) -> Tensor:
        return kinds_of(self.centre, self.signs[1:])

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.kinds, bool(self.signs[0]))

    @cached_property
    def whitening(self) -> Tensor:
        """The (free, K D) map from offsets in the chart to standardised coordinates."""
        picks = self.free.flatten().to(self.factor).diag()[self.free.flatten()]
        whitening: Tensor = torch.linalg.solve_triangular(self.factor, picks, upper=False)
        return whitening

    def draw(self, count: int, random: Random) -> tuple[Tensor, Tensor]:
        """Standardised coordinates of the directions, and noise for the coefficients."""
        return self.law.draw(count, random), random.normal(count, len(self.signs))

    def charted(self, standard: Tensor) -> Tensor:
        """(M, K, D) points of the chart, from (M, free) standardised coordinates."""
        charted = self.centre.repeat(len(standard), 1, 1)
        charted[:, self.free] += standard @ self.factor.T
        return charted

    def directions(self, standard: Tensor) -> Tensor:
        return normalize(self.charted(standard), dim=2)

    def standardised(self, directions: Tensor) -> Tensor:
        charted = directions / directions.take_along_dim(self.anchor[None], 2).abs()
        return (charted - self.centre).flatten(1) @ self.whitening.T


def shape_of(kinds: Tensor, has_constant: bool) -> tuple[int, ...]:
    return (has_constant, *sorted(kinds.tolist()))


def match(basins: list[Basin], directions: Tensor, coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """(C, M) log densities under basins of one shape, and the (C, M, K) orders that they impose.

    Each ridge belongs to the nearest of a basin's that is of its kind. Where that does not pair
    them off, the density is zero.
    """
    centre, anchor, kinds, whitening, factor = (
        torch.stack([getattr(basin, name) for basin in basins])
        for name in ("centre", "anchor", "kinds", "whitening", "factor")
    )
    count, width, _ = directions.shape
    nearness = (directions.flatten(0, 1) @ normalize(centre, dim=2).mT).unflatten(1, (count, width))
    unlike = kinds_of(directions, coefficients[:, 1:].sign())[..., None] != kinds[:, None, None]
    closest, partner = nearness.masked_fill_(unlike, -2.0).max(3)
    order = torch.zeros_like(partner).scatter_(
        2, partner, torch.arange(width).to(partner).expand_as(partner)
    )
    claimed = torch.zeros_like(partner, dtype=torch.bool).scatter_(2, partner, True)
    ordered = directions[torch.arange(count).to(order)[:, None], order]
    anchors = ordered.gather(3, anchor[:, None].expand(-1, count, -1, -1))
    anchors = anchors * centre.gather(2, anchor)[:, None]
    squares = ((ordered / anchors - centre[:, None]).flatten(2) @ whitening.mT).square().sum(2)
    density = basins[0].law.log_density(squares) - log_determinant(factor)[:, None]
    # The chart stretches the sphere's area by |anchor|^-m, for m weights that are on.
    entering = torch.stack([basin.free for basin in basins]).sum(2) + 1
    density -= (entering[:, None] * anchors[..., 0].log()).sum(2)
    paired = (claimed & (closest > -2) & (anchors[..., 0] > 0)).all(2)
    return density.where(paired, -math.inf), order
