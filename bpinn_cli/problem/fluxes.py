"""What must be continuous where the coefficients of the equations jump.

Across a jump at x = a, the derivative of F is its piecewise derivative plus [F] delta(x - a),
where [F] is the size of the jump. An equation can hold only if its deltas of each order cancel.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import sympy
from sympy import Expr

from bpinn_cli.errors import InputError
from bpinn_cli.problem.balances import balance
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.language.calculus import Jet, Space, jets_in, show
from bpinn_cli.problem.language.jumps import across, crosses, jumps_along, piecewise

AMBIGUOUS = (
    "it is ambiguous what is continuous where a coefficient jumps. Put the whole flux inside "
    "one derivative, as in diff(k*u_{0}, {0})."
)
UNBALANCED = (
    "{} has no derivative at its jump, and no flux balances it. "
    "Put the whole flux inside one derivative, or smooth the jump with tanh()."
)


class _Delta(NamedTuple):
    """factor * [flux] * the derivative of delta of this order."""

    factor: Expr
    flux: Expr
    order: int


def fluxes_of(space: Space, equations: Sequence[tuple[Entry, Expr]]) -> list[tuple[Expr, ...]]:
    """For each residual, which still has its `across` markers."""
    crossed = {
        marker.args[1].name: entry
        for entry, residual in equations
        for marker in residual.atoms(across)
        if crosses(space, piecewise(marker.args[0]), marker.args[1].name)
    }
    if not crossed:
        return [()] * len(equations)
    coordinate, *others = sorted(crossed)
    if others and space.is_planar:
        return [_in_the_plane(space, entry, residual) for entry, residual in equations]
    if others:
        raise crossed[others[0]].error(
            f"coefficients may jump along one coordinate, not both {coordinate} and {others[0]}."
        )
    # A derivative that jumps puts deltas in plain terms, also in those of other equations.
    rough: dict[str, int] = {}
    while True:
        interface, before = _Interface(space, coordinate, dict(rough)), dict(rough)
        for entry, residual in equations:
            with entry.located():
                count = max((delta.order + 1 for delta in interface.deltas(residual)), default=0)
            orders = {jet: jet.along.count(coordinate) for jet in jets_in(piecewise(residual))}
            for jet, order in orders.items():
                if count and order and order == max(orders.values()):
                    rough[jet.field] = max(0, min(order - count, rough.get(jet.field, order)))
        if rough == before:
            break
    fluxes = []
    for entry, residual in equations:
        with entry.located():
            fluxes.append(interface.fluxes(residual))
    return fluxes


def _in_the_plane(space: Space, entry: Entry, residual: Expr) -> tuple[Expr, ...]:
    """The flux along the normal of a jump, whichever way that runs."""
    if not residual.has(across):
        return ()
    fields = frozenset(space.arguments)
    with entry.located():
        outflow = balance(space, space.spatial, residual, fields).outflow
    if not jets_in(outflow):
        raise entry.error(UNBALANCED.format(show(outflow)[:80]))
    return (outflow,)


class _Interface(NamedTuple):
    """`rough` has, for a field, the lowest order of derivative that may jump."""

    space: Space
    coordinate: str
    rough: Mapping[str, int]

    def fluxes(self, residual: Expr) -> tuple[Expr, ...]:
        deltas, fluxes = self.deltas(residual), list[Expr]()
        for order in sorted({delta.order for delta in deltas}, reverse=True):
            if terms := [d for d in deltas if d.order == order and d.flux not in fluxes]:
                fluxes.append(self._total(terms))
        return tuple(fluxes)

    def deltas(self, expression: Expr) -> list[_Delta]:
        if isinstance(expression, across):
            inner, along = expression.args[0], expression.args[1].name
            if along == self.coordinate:
                raised = [delta._replace(order=delta.order + 1) for delta in self.deltas(inner)]
                return [_Delta(sympy.S.One, piecewise(inner), 0), *raised]
            slope = self.space.derivative
            return [
                term
                for factor, flux, order in self.deltas(inner)
                for term in (
                    _Delta(factor, slope(flux, along), order),
                    _Delta(slope(factor, along), flux, order),
                )
                if term.factor != 0 and term.flux != 0
            ]
        if expression.is_Symbol:
            return [delta for jet in jets_in(expression) for delta in self._of_jet(jet)]
        found = {part: deltas for part in expression.args if (deltas := self.deltas(part))}
        if expression.is_Add or not found:
            return [delta for deltas in found.values() for delta in deltas]
        if not expression.is_Mul or len(found) > 1:
            raise InputError(AMBIGUOUS.format(self.coordinate))
        ((part, deltas),) = found.items()
        rest = piecewise(sympy.Mul(*(other for other in expression.args if other != part)))
        # g delta' = g(a) delta' - g'(a) delta, and so on by Leibniz's rule.
        return [
            _Delta((-1) ** k * math.comb(order, k) * slope * factor, flux, order - k)
            for factor, flux, order in deltas
            for k in range(order + 1)
            if (slope := self.space.derivative(rest, *[self.coordinate] * k)) != 0
        ]

    def _of_jet(self, jet: Jet) -> list[_Delta]:
        order = jet.along.count(self.coordinate)
        others = [x for x in jet.along if x != self.coordinate]
        return [
            _Delta(
                sympy.S.One,
                Jet(jet.field, tuple(sorted(others + [self.coordinate] * lower))).symbol,
                order - 1 - lower,
            )
            for lower in range(self.rough.get(jet.field, order), order)
        ]

    def _total(self, terms: list[_Delta]) -> Expr:
        factors = [set(sympy.Mul.make_args(term.factor)) for term in terms]
        common = set.intersection(*factors)
        weights = [sympy.Mul(*(own - common)) for own in factors]
        if any(map(self._may_jump, weights)):
            raise InputError(AMBIGUOUS.format(self.coordinate))
        ranks = [max((len(j.along) for j in jets_in(term.flux)), default=-1) for term in terms]
        lead = weights[ranks.index(max(ranks))].as_coeff_Mul()[0]
        sign = -1 if lead < 0 else 1
        flux = sympy.Add(*(sign * w * term.flux for w, term in zip(weights, terms, strict=True)))
        if not jets_in(flux):
            raise InputError(UNBALANCED.format(show(flux)[:80]))
        return flux

    def _may_jump(self, weight: Expr) -> bool:
        return bool(jumps_along(self.space, weight, self.coordinate)) or any(
            jet.along.count(self.coordinate) >= self.rough.get(jet.field, math.inf)
            for jet in jets_in(weight)
        )
