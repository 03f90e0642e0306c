"""Nonlinear diffusion, rewritten with its flux as a field of its own.

Collocating u_t = a(u) u_xx + a'(u) u_x^2 blows up wherever a front is thinner than an element. With
q = a(u) u_x and u_t = q_x, collocation at Gauss points conserves u and cannot raise the integral of
u^2, on any mesh.
"""

from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr

from bpinn_cli.problem.language.calculus import Jet, jets_in
from bpinn_cli.problem.schema import Problem, Relation
from bpinn_cli.solvers.exact.structure import State, Structure, order_in
from bpinn_cli.solvers.exact.switches import kinks
from bpinn_cli.solvers.exact.typical import Typical


def with_fluxes(problem: Problem, structure: Structure, typical: Typical) -> Structure:
    for index in range(len(structure.states)) if structure.time and structure.space else ():
        if (diffusivity := _diffusivity(structure, index)) is not None:
            size = np.nan_to_num(np.median(np.abs(typical(diffusivity))), posinf=0.0) or 1.0
            structure = _split(problem, structure, index, diffusivity, float(size))
    return structure


def _diffusivity(structure: Structure, index: int) -> Expr | None:
    """The coefficient of u_xx, if it is differentiated too and holds the states' values alone."""
    assert structure.space
    state, space, residual = (
        structure.states[index],
        structure.space,
        structure.equations[index].residual,
    )
    if (state.time_order, state.space_order) != (1, 2) or structure.equations[index].fluxes:
        return None
    slope, curvature = (Jet(state.name, (space,) * order).symbol for order in (1, 2))
    coefficient, names = residual.diff(curvature), {s.name for s in structure.states}
    held = [jet for jet in jets_in(coefficient) if jet.field in names]
    is_in_flux = any(residual.diff(slope).has(Jet(jet.field, (space,)).symbol) for jet in held)
    others = [other for other in structure.expressions if other is not residual]
    is_plain = not (kinks([coefficient]) or any(jet.along for jet in held))
    return (
        coefficient if is_in_flux and is_plain and order_in(others, state.name, space) < 2 else None
    )


def _split(
    problem: Problem, structure: Structure, index: int, diffusivity: Expr, size: float
) -> Structure:
    """The flux is divided by the diffusivity's typical `size`, to be as large as the slope."""
    assert structure.space
    states, equations, space = list(structure.states), list(structure.equations), structure.space
    own, name = states[index].name, f"flux of {states[index].name}"
    slope, curvature = (Jet(own, (space,) * order).symbol for order in (1, 2))
    flux, outflow = (size * Jet(name, (space,) * order).symbol for order in (0, 1))
    rest = equations[index].residual.xreplace({curvature: sympy.S.Zero})
    rest -= problem.space.derivative(diffusivity, space) * slope
    states[index] = replace(states[index], space_order=1)
    equations[index] = replace(equations[index], residual=outflow + sympy.expand_mul(rest))

    def in_flux(condition: Relation) -> Relation:
        if not condition.residual.has(slope):
            return condition
        # Only a difference of two faces' values would change on losing its denominator.
        residual = condition.residual.xreplace({slope: flux / diffusivity})
        return replace(
            condition,
            residual=residual if condition.twin else sympy.numer(sympy.together(residual)),
        )

    return replace(
        structure,
        states=(*states, State(name, 0, 1, is_flux=True)),
        equations=(*equations, Relation(flux - diffusivity * slope, problem.domain.interior)),
        boundary=tuple(map(in_flux, structure.boundary)),
    )
