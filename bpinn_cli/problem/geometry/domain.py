"""Domains, the regions in them, and points on those. Points have shape (count, coordinates)."""

import math
from dataclasses import dataclass

import torch
from scipy.special import roots_legendre
from torch import Tensor

from bpinn_cli.problem.language.calculus import TIME

ROUNDING = 1e-3
"""A point this far outside the domain, as a fraction of its size, counts as on the boundary."""


@dataclass(frozen=True)
class Domain:
    """A product of intervals, of which the axes in `ball` are cut down to the inscribed ball."""

    coordinates: tuple[str, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    ball: tuple[int, ...] = ()

    @property
    def centre(self) -> Tensor:
        return torch.tensor([self.lower, self.upper], dtype=torch.float64).mean(0)

    @property
    def half_width(self) -> Tensor:
        return torch.tensor(self.upper, dtype=torch.float64) - self.centre

    @property
    def interior(self) -> Region:
        return Region(self)

    @property
    def boundary(self) -> tuple[Region, ...]:
        """The faces. Those of time count only when there is no other coordinate."""
        axes = [i for i, name in enumerate(self.coordinates) if name != TIME] or [0]
        faces = [
            Region(self, ((axis, end),))
            for axis in axes
            if axis not in self.ball
            for end in (self.lower[axis], self.upper[axis])
        ]
        return (*faces, Region(self, on_sphere=True)) if self.ball else tuple(faces)

    def extent(self, axis: int) -> str:
        return f"[{self.lower[axis]:.10g}, {self.upper[axis]:.10g}]"

    def to_unit(self, points: Tensor) -> Tensor:
        return (points - self.centre.to(points)) / self.half_width.to(points)

    def _reach(self, points: Tensor) -> Tensor:
        """Along each axis, 0 at the centre and 1 on the boundary."""
        reach = self.to_unit(points).abs()
        reach[:, self.ball] = reach[:, self.ball].norm(dim=1, keepdim=True)
        return reach

    def outside(self, points: Tensor) -> Tensor:
        """Which points are outside by more than rounding, and along which axes."""
        return self._reach(points) > 1 + 2 * ROUNDING

    def clamp(self, points: Tensor) -> Tensor:
        """The nearest points of the domain."""
        reach, points = self._reach(points)[:, self.ball], points.clone()
        inside, centre = points[:, self.ball], self.centre[list(self.ball)]
        points[:, self.ball] = torch.where(reach > 1, centre + (inside - centre) / reach, inside)
        return points.clamp(points.new_tensor(self.lower), points.new_tensor(self.upper))

    def normals(self, points: Tensor) -> Tensor:
        """The outward unit normal of each point's nearest face, and NaN off the boundary."""
        normals = torch.full_like(points, math.nan)
        nearest = torch.full_like(points[:, 0], 2 * ROUNDING)
        for face in self.boundary:
            if face.on_sphere:
                gap = 1 - self._reach(points)[:, self.ball[0]]
            else:
                axis, end = face.fixed[0]
                gap = (points[:, axis] - end).abs() / self.half_width[axis]
            on_face, nearest = gap <= nearest, nearest.minimum(gap)
            normals[on_face] = face.normals(points[on_face])
        return normals


@dataclass(frozen=True)
class Region:
    """The domain with some axes held at values, or with its ball replaced by the sphere."""

    domain: Domain
    fixed: tuple[tuple[int, float], ...] = ()
    on_sphere: bool = False

    @property
    def _intervals(self) -> list[int]:
        taken = {*self.domain.ball, *(axis for axis, _ in self.fixed)}
        return [axis for axis in range(len(self.domain.coordinates)) if axis not in taken]

    @property
    def dimension(self) -> int:
        return len(self._intervals) + len(self.domain.ball) - self.on_sphere

    @property
    def measure(self) -> float:
        widths = self.domain.half_width.tolist()
        measure = math.prod(2 * widths[axis] for axis in self._intervals)
        if d := len(self.domain.ball):
            radius = widths[self.domain.ball[0]]
            volume = math.pi ** (d / 2) / math.gamma(d / 2 + 1) * radius**d
            measure *= volume * d / radius if self.on_sphere else volume
        return float(measure)

    def __str__(self) -> str:
        held = [f"{self.domain.coordinates[axis]} = {value:.10g}" for axis, value in self.fixed]
        return "the sphere" if self.on_sphere else ", ".join(held) or "the interior"

    def normals(self, points: Tensor) -> Tensor:
        normals, unit = torch.zeros_like(points), self.domain.to_unit(points)
        axes = list(self.domain.ball) if self.on_sphere else [axis for axis, _ in self.fixed]
        normals[:, axes] = unit[:, axes]
        return normals / normals.norm(dim=1, keepdim=True)

    def random(self, count: int, generator: torch.Generator) -> Tensor:
        return self.place(torch.rand(count, self.inputs, generator=generator, dtype=torch.float64))

    def sobol(self, count: int, seed: int = 0) -> Tensor:
        engine = torch.quasirandom.SobolEngine(max(self.inputs, 1), scramble=True, seed=seed)
        return self.place(engine.draw(count, dtype=torch.float64)[:, : self.inputs])

    def grid(self, count: int) -> Tensor:
        """`count` evenly spread points, none on the region's own edge.

        On a line they are equally spaced. Otherwise they are the cell centres of the smallest
        grid that has enough, thinned evenly; balls beyond two dimensions use Sobol points.
        """
        if len(self.domain.ball) > 2 or self.dimension == 0:
            return self.sobol(count)
        if self.dimension == 1 and not self.on_sphere:
            return self.place(
                torch.arange(1, count + 1, dtype=torch.float64)[:, None] / (count + 1)
            )
        side = math.ceil(count ** (1 / self.dimension) - 1e-9)
        last = side**self.dimension - 1
        kept = torch.linspace(0, last, count).round().long().clamp(max=last)
        # In many dimensions the whole grid would not fit in memory.
        cells = kept[:, None] // side ** torch.arange(self.dimension).flip(0) % side
        return self.place((cells.double() + 0.5) / side)

    def quadrature(self, count: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        """About `count` points, and weights that sum to one. Above three dimensions, Sobol's."""
        if self.dimension == 0:
            count = 1
        if self.dimension in (1, 2, 3) and len(self.domain.ball) <= 2:
            side = math.ceil(count ** (1 / self.dimension) - 1e-9)
            nodes, weights = (torch.from_numpy(part) for part in roots_legendre(side))
            unit = _product((nodes + 1) / 2, self.dimension)
            weights = _product(weights, self.dimension).prod(1)
            if self.domain.ball and not self.on_sphere:
                # Gauss nodes in the radius itself, which `place` takes as a square root.
                weights = weights * unit[:, -1]
                unit[:, -1] = unit[:, -1] ** 2
            return self.place(unit), weights / weights.sum()
        return self.sobol(count, seed), torch.full((count,), 1 / count, dtype=torch.float64)

    @property
    def inputs(self) -> int:
        """The dimension of the unit cube that `place` maps from."""
        return self.dimension + (len(self.domain.ball) > 2)

    def place(self, unit: Tensor) -> Tensor:
        """Map uniform points of a unit cube to uniform points of the region."""
        domain, intervals = self.domain, self._intervals
        scaled = unit.new_zeros(len(unit), len(domain.coordinates))
        scaled[:, intervals] = 2 * unit[:, : len(intervals)] - 1
        if d := len(domain.ball):
            rest = unit[:, len(intervals) :]
            if d == 2:
                angle = 2 * math.pi * rest[:, 0]
                direction = torch.stack([angle.cos(), angle.sin()], 1)
            else:
                direction = torch.special.ndtri(rest[:, :d].clamp(1e-12, 1 - 1e-12))
                direction = direction / direction.norm(dim=1, keepdim=True)
            scaled[:, domain.ball] = direction * (1 if self.on_sphere else rest[:, -1:] ** (1 / d))
        points = domain.centre + domain.half_width * scaled
        for axis, value in self.fixed:
            points[:, axis] = value
        return points


def _product(values: Tensor, dimension: int) -> Tensor:
    return torch.cartesian_prod(*[values] * dimension).reshape(-1, dimension)
