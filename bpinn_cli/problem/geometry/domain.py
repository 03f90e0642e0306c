"""Domains, the regions in them, and points on those. Points have shape (count, coordinates)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from scipy.special import roots_legendre
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.calculus import TIME

if TYPE_CHECKING:
    from bpinn_cli.problem.geometry.plane import Plane

ROUNDING = 1e-3
"""A point this far outside the domain, as a fraction of its size, counts as on the boundary."""
MOST_TRIES = 2**22
"""Points of a box, among which those of a shaped domain are looked for."""


@dataclass(frozen=True)
class Part:
    """A named part of a plane's boundary."""

    name: str
    segments: frozenset[int]


@dataclass(frozen=True)
class Domain:
    """A product of intervals, of which the axes in `ball` are cut down to the inscribed ball.

    With shapes or a mesh, the two space axes are further cut down to the `plane`.
    """

    coordinates: tuple[str, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    ball: tuple[int, ...] = ()
    plane: Plane | None = None

    @property
    def unshaped(self) -> Domain:
        return replace(self, plane=None)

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
        if self.plane:
            return (Region(self, part=Part("the boundary", self.plane.whole)),)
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
        outside = self._reach(points) > 1 + 2 * ROUNDING
        if plane := self.plane:
            is_cut = plane.outside(points[:, plane.axes].numpy())
            outside[:, plane.axes] |= torch.from_numpy(is_cut)[:, None]
        return outside

    def clamp(self, points: Tensor) -> Tensor:
        """The nearest points of the domain."""
        reach, points = self._reach(points)[:, self.ball], points.clone()
        inside, centre = points[:, self.ball], self.centre[list(self.ball)]
        points[:, self.ball] = torch.where(reach > 1, centre + (inside - centre) / reach, inside)
        if plane := self.plane:
            points[:, plane.axes] = torch.from_numpy(plane.clamp(points[:, plane.axes].numpy()))
        return points.clamp(points.new_tensor(self.lower), points.new_tensor(self.upper))

    def normals(self, points: Tensor) -> Tensor:
        """The outward unit normal of each point's nearest face, and NaN off the boundary."""
        normals = torch.full_like(points, math.nan)
        if plane := self.plane:
            segments, gaps = plane.nearest(points[:, plane.axes].numpy())
            normals[:] = 0.0
            normals[:, plane.axes] = torch.from_numpy(plane.normals[segments])
            return normals.where(torch.from_numpy(gaps <= ROUNDING * plane.size)[:, None], math.nan)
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
    """The domain with some axes held at values, or with its ball replaced by the sphere.

    In a shaped domain, a `part` of the boundary takes the place of both space axes.
    """

    domain: Domain
    fixed: tuple[tuple[int, float], ...] = ()
    on_sphere: bool = False
    part: Part | None = None

    @property
    def is_boundary(self) -> bool:
        return bool(self.part) or self in self.domain.boundary

    @property
    def _planar(self) -> tuple[int, ...]:
        return self.domain.plane.axes if self.domain.plane else ()

    @property
    def _is_sifted(self) -> bool:
        """Whether its points are those of a simpler region that fall in the plane."""
        return not self.part and bool(set(self._planar) - {axis for axis, _ in self.fixed})

    def _sifted(self, count: int, points_of: Callable[[Region, int], Tensor]) -> Tensor:
        """At least `count` points."""
        assert self.domain.plane
        simpler, tries = replace(self, domain=self.domain.unshaped), count
        while True:
            points = points_of(simpler, tries)
            kept = points[self.domain.plane.holds(points[:, self._planar].numpy())]
            if len(kept) >= count:
                return kept
            if tries > MOST_TRIES + 100 * count:
                raise InputError(f"{self} has next to no points in the domain.")
            tries = math.ceil(1.05 * tries * min(count / max(len(kept), 1), 16))

    @property
    def _intervals(self) -> list[int]:
        taken = {
            *self.domain.ball,
            *(axis for axis, _ in self.fixed),
            *(self._planar * bool(self.part)),
        }
        return [axis for axis in range(len(self.domain.coordinates)) if axis not in taken]

    @property
    def dimension(self) -> int:
        if self.part:
            return len(self._intervals) + 1
        return len(self._intervals) + len(self.domain.ball) - self.on_sphere

    @property
    def measure(self) -> float:
        widths = self.domain.half_width.tolist()
        measure = math.prod(2 * widths[axis] for axis in self._intervals)
        if self.part and (plane := self.domain.plane):
            return float(measure * plane.lengths[list(self.part.segments)].sum())
        if d := len(self.domain.ball):
            radius = widths[self.domain.ball[0]]
            volume = math.pi ** (d / 2) / math.gamma(d / 2 + 1) * radius**d
            measure *= volume * d / radius if self.on_sphere else volume
        return float(measure)

    def __str__(self) -> str:
        held = [f"{self.domain.coordinates[axis]} = {value:.10g}" for axis, value in self.fixed]
        if self.part:
            return self.part.name
        return "the sphere" if self.on_sphere else ", ".join(held) or "the interior"

    def normals(self, points: Tensor) -> Tensor:
        if self.part:
            return self.domain.normals(points)
        normals, unit = torch.zeros_like(points), self.domain.to_unit(points)
        axes = list(self.domain.ball) if self.on_sphere else [axis for axis, _ in self.fixed]
        normals[:, axes] = unit[:, axes]
        return normals / normals.norm(dim=1, keepdim=True)

    def random(self, count: int, generator: torch.Generator) -> Tensor:
        if self._is_sifted:
            return self._sifted(count, lambda region, tries: region.random(tries, generator))[
                :count
            ]
        return self.place(torch.rand(count, self.inputs, generator=generator, dtype=torch.float64))

    def sobol(self, count: int, seed: int = 0) -> Tensor:
        if self._is_sifted:
            return self._sifted(count, lambda region, tries: region.sobol(tries, seed))[:count]
        engine = torch.quasirandom.SobolEngine(max(self.inputs, 1), scramble=True, seed=seed)
        return self.place(engine.draw(count, dtype=torch.float64)[:, : self.inputs])

    def grid(self, count: int) -> Tensor:
        """`count` evenly spread points, none on the region's own edge.

        On a line they are equally spaced. Otherwise they are the cell centres of the smallest
        grid that has enough, thinned evenly; balls beyond two dimensions use Sobol points.
        """
        if self._is_sifted:
            points = self._sifted(count, Region.grid)
            return points[torch.linspace(0, len(points) - 1, count).round().long()]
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
        if self.dimension in (1, 2, 3) and len(self.domain.ball) <= 2 and not self.domain.plane:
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
        if (d := len(domain.ball)) and not self.part:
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
        if self.part and domain.plane:
            along = domain.plane.on(self.part.segments, unit[:, -1].numpy())[0]
            points[:, self._planar] = torch.from_numpy(along)
        return points


def _product(values: Tensor, dimension: int) -> Tensor:
    return torch.cartesian_prod(*[values] * dimension).reshape(-1, dimension)
