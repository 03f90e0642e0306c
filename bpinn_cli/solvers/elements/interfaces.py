"""The lines and circles along which a problem's coefficients jump, and which a mesh must follow."""

from collections.abc import Sequence

import numpy as np
import shapely
import sympy
from sympy import Expr, Symbol

from bpinn_cli.problem.geometry.plane import Plane
from bpinn_cli.problem.geometry.shapes import Indicator, Shape, disc
from bpinn_cli.problem.language.calculus import inputs_in, jets_in, show
from bpinn_cli.problem.language.functions import sign
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.exact.structure import Unsuitable
from bpinn_cli.solvers.exact.switches import kinks

MOST_ROWS = 60
"""Of an input that is held between its rows, along each coordinate."""


def interfaces(problem: Problem, plane: Plane, expressions: Sequence[Expr]) -> list[Shape]:
    """Those of the shapes, steps and held inputs. Kinks are followed too, where they can be."""
    x, y = (Symbol(problem.domain.coordinates[axis]) for axis in plane.axes)
    jumps = {node.args[0] for part in expressions for node in part.atoms(sign)}
    zeros, found = (jumps if plane.mesh else kinks(expressions)), []
    for name in sorted({name for name, _ in inputs_in(*expressions).values()}):
        if isinstance(table := problem.inputs[name], Indicator):
            found.append(table.shape)
            continue
        for along in (along for along in (x, y) if table.hold and along.name in table.arguments):
            if len(rows := table.knots[along.name]) > MOST_ROWS:
                raise Unsuitable(f"{name} jumps at more than {MOST_ROWS} values of {along}")
            zeros = zeros | {along - row for row in rows.tolist()}
    for zero in sorted(zeros, key=sympy.default_sort_key):
        if jets_in(zero) or not problem.space.varies_along(zero) & {x.name, y.name}:
            continue
        if (curves := _curves(plane, zero, x, y)) is None and zero in jumps:
            raise Unsuitable(
                f"it jumps where {show(zero)[:60]} is zero, which is not a fixed line or circle. "
                "Draw that under 'shapes' and use inside(), or smooth the jump with tanh()"
            )
        found += curves or []
    return found


def _curves(plane: Plane, zero: Expr, x: Symbol, y: Symbol) -> list[Shape] | None:
    """Where an expression is zero, or None unless that is made of lines and circles."""
    if not zero.free_symbols <= {x, y}:
        return None
    constant, rest = zero.as_independent(x, y, as_Add=True)
    factor, core = rest.as_independent(x, y, as_Add=False)
    if core.is_Pow and core.exp == sympy.S.Half:
        return _curves(plane, core.base - (constant / factor) ** 2, x, y)
    if kinks([core]) == set(core.args) and len(core.args) == 1:
        sides = [_curves(plane, core.args[0] + side * constant / factor, x, y) for side in (1, -1)]
        return None if None in sides else [curve for side in sides for curve in side or ()]
    if not zero.is_polynomial(x, y) or (polynomial := sympy.Poly(zero, x, y)).total_degree() > 2:
        return None
    c, cx, cy, cxx, cxy, cyy = (
        float(polynomial.coeff_monomial(term)) for term in (1, x, y, x**2, x * y, y**2)
    )
    if cxy or not np.isclose(cxx, cyy, rtol=1e-9, atol=0):
        return None
    if cxx:
        centre = np.array([cx, cy]) / (-2 * cxx)
        square = centre @ centre - c / cxx
        return [disc(centre.tolist(), square**0.5)] if square > 0 else []
    normal, middle = np.array([cx, cy]), np.array(plane.outline.figure.centroid.coords[0])
    foot = middle - normal * (c + normal @ middle) / (normal @ normal)
    reach = 2 * plane.size * normal[::-1] * [1, -1] / np.linalg.norm(normal)
    return [Shape(shapely.LineString([foot - reach, foot + reach]), f"{show(zero)} = 0")]
