"""Derivatives across the places where an expression jumps."""

import sympy
from sympy import Expr, Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.algebra import Value
from bpinn_cli.problem.language.calculus import TIME, Space, inputs_in, is_affine, jets_in
from bpinn_cli.problem.language.functions import sign


class across(sympy.Function):
    """across(expression, coordinate, its piecewise derivative), which may also hold a delta."""

    nargs = 3


def piecewise(value: Value) -> Value:
    """The value between the jumps."""
    return value.xreplace({marker: marker.args[2] for marker in value.atoms(across)})


def jumps_along(space: Space, expression: Expr, coordinate: str) -> list[Expr]:
    """The steps, signs and inputs in the expression that jump along the coordinate."""
    jumps = [s for s in expression.atoms(sign) if coordinate in space.varies_along(s)]
    return jumps + [
        Symbol(symbol)
        for symbol, (name, taken) in inputs_in(expression).items()
        if coordinate in (space.inputs[name] if name in space.held else taken)
    ]


def crosses(space: Space, expression: Expr, coordinate: str) -> bool:
    """Whether its derivative has a delta at a fixed place in space. Other deltas are refused.

    A `sign`, which is also the slope of a kink, counts only in a coefficient of a field.
    """
    found = False
    for term in sympy.Add.make_args(expression):
        for jump in jumps_along(space, term, coordinate):
            fault = _fault(space, jump, coordinate)
            if type(jump) is sign:
                found |= not fault and bool(jets_in(term))
            elif fault:
                raise InputError(fault)
            else:
                found = True
    return found


def is_curved_flux(space: Space, expression: Expr, coordinate: str) -> bool:
    """Whether it is nonlinear in gradients in a plane, so that its derivative would hide it."""
    if not (space.is_planar and coordinate in space.spatial):
        return False
    gradients = [jet.symbol for jet in jets_in(expression) if set(jet.along) - {TIME}]
    return bool(gradients) and not is_affine(expression, gradients)


def _fault(space: Space, jump: Expr, coordinate: str) -> str:
    if jump.is_Symbol:
        ((name, _),) = inputs_in(jump).values()
        what = name if name in space.held else f"the slope of {name}"
        return f"{what} jumps at each row, so it has no derivative in t." * (coordinate == TIME)
    if jets_in(jump):
        why = "where that depends on a field"
    elif coordinate == TIME:
        why = "in time, unless that is stated under 'events'"
    elif space.is_planar and TIME not in space.varies_along(jump) and not inputs_in(jump):
        return ""
    elif space.varies_along(jump) != {coordinate} or inputs_in(jump):
        why = f"unless that is at a fixed {'place' if space.is_planar else coordinate}"
    else:
        return ""
    return f"step() has no derivative at its jump {why}. Smooth it with tanh()."
