"""The places that at() and integral() reach, and their values on known fields."""

from collections.abc import Callable, Mapping

import torch
from scipy.special import roots_legendre
from sympy import Expr, Symbol
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.problem.geometry.domain import ROUNDING, Domain
from bpinn_cli.problem.language.calculus import normal_symbol
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.schema import Problem, geometry

PANELS, NODES = 64, 8
"""Many short panels, because a true field may have kinks."""
POINTS_AT_ONCE = 500


def check_places(
    expression: Expr,
    domain: Domain,
    known: Mapping[str, Tensor],
    where: Callable[[int], str] = lambda row: "",
) -> None:
    """Refuse a place outside the domain, if it follows from the `known` coordinates and columns."""
    for call in _outermost(expression):
        inner, coordinate, *places = call.args
        axis = domain.coordinates.index(coordinate.name)
        low, high = domain.lower[axis], domain.upper[axis]
        if isinstance(call, integral) and axis in domain.ball:
            raise InputError(
                f"integral() cannot run along {coordinate}, which belongs to the ball."
            )
        if inner.has(*map(normal_symbol, domain.coordinates)):
            raise InputError("inside at() or integral(), write u_x in place of normal_diff(u).")
        within = {name: value for name, value in known.items() if name != coordinate.name}
        for place in places:
            if all(symbol.name in known for symbol in place.free_symbols):
                values = evaluate(place, known, torch.zeros(1, dtype=torch.float64))
                is_inside = (values - values.clamp(low, high)).abs() <= ROUNDING * (high - low)
                if not is_inside.all():
                    row = int(is_inside.int().argmin())
                    raise InputError(
                        f"{where(row) if place.free_symbols else ''}{type(call).__name__}() "
                        f"reaches {coordinate} = {values[row]:.10g}, outside the domain, "
                        f"{domain.extent(axis)}."
                    )
                if isinstance(call, at):
                    within[coordinate.name] = values
        check_places(inner, domain, within, where)


def evaluate_known(
    expression: Expr, points: Tensor, problem: Problem, parameters: Mapping[str, Tensor]
) -> Tensor:
    """An expression that holds no field, at the points."""
    calls = {call: Symbol(f"call {index}") for index, call in enumerate(_outermost(expression))}
    rest = expression.xreplace(calls)
    values = {**parameters, **geometry(problem, points, rest)}
    for call, symbol in calls.items():
        parts = points.split(POINTS_AT_ONCE)
        values[symbol.name] = torch.cat([_call(call, part, problem, parameters) for part in parts])
    return evaluate(rest, values, points[:, 0])


def _call(call: Expr, points: Tensor, problem: Problem, parameters: Mapping[str, Tensor]) -> Tensor:
    inner, coordinate, *places = call.args
    low, *high = (evaluate_known(place, points, problem, parameters)[:, None] for place in places)
    nodes, weights = low, torch.ones_like(low)
    if high:
        unit, shares = (torch.from_numpy(part) for part in roots_legendre(NODES))
        width = (high[0] - low) / PANELS
        nodes = low + width * (torch.arange(PANELS)[:, None] + (unit + 1) / 2).flatten()
        weights = width / 2 * shares.repeat(PANELS)
    moved = points.repeat_interleave(nodes.shape[1], 0)
    moved[:, problem.domain.coordinates.index(coordinate.name)] = nodes.flatten()
    return (weights * evaluate_known(inner, moved, problem, parameters).view_as(nodes)).sum(1)


def _outermost(expression: Expr) -> list[Expr]:
    if isinstance(expression, at | integral):
        return [expression]
    return list(dict.fromkeys(call for part in expression.args for call in _outermost(part)))
