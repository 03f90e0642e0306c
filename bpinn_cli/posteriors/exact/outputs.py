"""What the solver is asked for: the measurements, surplus conditions, probes and derived values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import sympy
import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.language.calculus import Jet, jets_in
from bpinn_cli.problem.schema import Observation, Relation
from bpinn_cli.solvers.base import PROBES
from bpinn_cli.solvers.exact.model import Equations, Output

if TYPE_CHECKING:
    from bpinn_cli.problem.geometry.plane import Plane

CHECKED_POINTS = 64
"""Where each field's error is checked, if it has a mesh. The first of them are the probes."""
DEPTHS = (0.003, 0.01, 0.03)
"""In a plane as many are checked this far from the boundary, as shares of the domain's size."""
SURPLUS_POINTS = 48
EXACT = 2e-4
"""How closely a surplus condition is held, beside the size of its terms."""


@dataclass(frozen=True)
class Surplus:
    relation: Relation
    rows: slice
    sd: float


def _near_the_boundary(domain: Domain, plane: Plane) -> Tensor:
    """Where layers lie, and their wiggles. The first quarter of any time is left out."""
    points = (
        domain.interior.sobol(CHECKED_POINTS, seed=1) * 3 + domain.centre + domain.half_width
    ) / 4
    places, normals = plane.on(plane.whole, (np.arange(CHECKED_POINTS) + 0.5) / CHECKED_POINTS)
    places -= plane.area.area**0.5 * np.resize(DEPTHS, CHECKED_POINTS)[:, None] * normals
    points[:, plane.axes] = torch.from_numpy(places)
    return points[torch.from_numpy(plane.holds(places))]


class Outputs:
    """The rows of each kind. Without `reported`, those that no likelihood needs are left out."""

    def __init__(self, equations: Equations, reported: bool) -> None:
        problem = self.problem = equations.problem
        self.all: list[Output] = []
        self.size = 0
        self.means, self.scales = {}, {}
        for merged in problem.observations:
            self.means[merged.name] = self._add(
                *(self._of(p, o, o.of) for p, o in self._parts(merged))
            )
            if isinstance(merged.sigma, Expr):
                own = [self._of(p, o, sympy.S(o.sigma)) for p, o in self._parts(merged)]
                self.scales[merged.name] = self._add(*own)
        self.surplus = [
            self._surplus(equations, part, relation)
            for part, structure in enumerate(equations.structures)
            for relation in structure.surplus
        ]
        self.measured = self.size
        self.fields: dict[str, slice] = {}
        self.derived: dict[str, slice] = {}
        if reported:
            points = problem.parts[0].domain.interior.sobol(
                CHECKED_POINTS if equations.structures[0].has_mesh else PROBES
            )
            if planar := equations.structures[0].planar:
                points = torch.cat(
                    [points, _near_the_boundary(problem.parts[0].domain, planar.plane)]
                )
            self.fields = {
                f: self._add(Output(0, Jet(f).symbol, points, {})) for f in problem.fields
            }
            named = [(0, name, value) for name, value in problem.derived.items()]
            for index, (label, part) in enumerate(problem.experiments.items()):
                named += [
                    (index, f"{name}[{label}]", value) for name, value in part.derived.items()
                ]
            for index, name, value in named:
                self.derived[name] = self._add(
                    Output(index, value, problem.parts[index].domain.centre[None], {})
                )

    def _parts(self, merged: Observation) -> Iterator[tuple[int, Observation]]:
        for index, part in enumerate(self.problem.parts):
            yield from ((index, own) for own in part.observations if own.name == merged.name)

    @staticmethod
    def _of(part: int, observation: Observation, expression: Expr) -> Output:
        return Output(part, expression, observation.data.points, observation.data.columns)

    def _add(self, *outputs: Output) -> slice:
        first = self.size
        self.all += outputs
        self.size += sum(len(output.points) for output in outputs)
        return slice(first, self.size)

    def _surplus(self, equations: Equations, part: int, relation: Relation) -> Surplus:
        residual, typical = relation.residual, equations.typical
        points = relation.region.grid(SURPLUS_POINTS if relation.region.dimension else 1)
        terms = [
            typical.size(jet) * typical(residual.diff(jet.symbol)) for jet in jets_in(residual)
        ]
        size = float(np.nanmedian(np.abs(terms).sum(0))) or 1.0
        rows = self._add(Output(part, residual, points, {}))
        return Surplus(relation, rows, EXACT * size * len(points) ** 0.5)

    def times(self, equations: Equations) -> np.ndarray | None:
        """The time of each row that a likelihood needs, if the equations are marched."""
        names = {structure.time for structure in equations.structures}
        if len(names) > 1 or None in names:
            return None
        axis = self.problem.domain.coordinates.index(names.pop())
        return torch.cat([output.points[:, axis] for output in self.all]).numpy()[: self.measured]
