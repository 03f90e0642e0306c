"""An equation in the plane as a balance, div(flux) + source = 0, with no second derivative in
either part.

Where a coefficient jumps, the flux across the jump is continuous. What the user put inside a
derivative is therefore kept together, and a factor that jumps outside all of them is divided out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import sympy
from sympy import Expr

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.calculus import Jet, Space, jets_in, normal_symbol, show
from bpinn_cli.problem.language.jumps import across, jumps_along, piecewise

AMBIGUOUS = (
    "it is ambiguous what is continuous where a coefficient jumps. Put the whole flux inside "
    "one derivative, as in div(k*grad(u))."
)


class Balance(NamedTuple):
    """`whole` is the equation itself between the jumps, on the same scale."""

    coordinates: tuple[str, ...]
    flux: tuple[Expr, ...]
    source: Expr
    whole: Expr

    @property
    def outflow(self) -> Expr:
        """The flux along a normal."""
        pairs = zip(self.flux, self.coordinates, strict=True)
        return sympy.Add(*(part * normal_symbol(x) for part, x in pairs))


class _Term(NamedTuple):
    """factor * d(inner)/d(along). Without `along` it is factor * inner."""

    factor: Expr
    inner: Expr
    along: str | None = None


def balance(
    space: Space, coordinates: tuple[str, ...], marked: Expr, fields: frozenset[str]
) -> Balance:
    """Of a residual that still has its `across` markers, in the `fields` that are solved for."""

    def order(expression: Expr) -> int:
        own = (jet for jet in jets_in(piecewise(expression)) if jet.field in fields)
        return max((sum(x in coordinates for x in jet.along) for jet in own), default=0)

    def jumps(expression: Expr) -> bool:
        return any(jumps_along(space, expression, x) for x in coordinates)

    def terms(expression: Expr) -> Iterator[_Term]:
        if not (expression.has(across) or order(expression) > 1):
            yield _Term(sympy.S.One, expression)
        elif isinstance(expression, across) and expression.args[1].name in coordinates:
            if expression.args[0].has(across):
                inner = list(terms(expression.args[0]))
                if any(term.along and jumps(term.inner) for term in inner):
                    raise InputError(AMBIGUOUS)
            yield _Term(sympy.S.One, piecewise(expression.args[0]), expression.args[1].name)
        elif isinstance(expression, across):
            time = expression.args[1].name
            for factor, inner, along in terms(expression.args[0]):
                yield _Term(space.derivative(factor, time), inner, along)
                yield _Term(factor, space.derivative(inner, time), along)
        elif expression.is_Symbol:
            ((field, taken),) = jets_in(expression)
            last = max(i for i, x in enumerate(taken) if x in coordinates)
            yield _Term(
                sympy.S.One, Jet(field, taken[:last] + taken[last + 1 :]).symbol, taken[last]
            )
        elif expression.is_Add:
            for part in expression.args:
                yield from terms(part)
        else:
            high = [part for part in expression.args if part.has(across) or order(part) > 1]
            if not expression.is_Mul or len(high) > 1:
                raise InputError(
                    f"{show(piecewise(expression))[:80]} is not the divergence of a flux."
                )
            rest = sympy.Mul(*(part for part in expression.args if part != high[0]))
            yield from (term._replace(factor=rest * term.factor) for term in terms(high[0]))

    every = [term for term in terms(marked) if term.factor != 0 and term.inner != 0]
    divided = [term for term in every if term.along]
    jumping = {sympy.Mul(*filter(jumps, sympy.Mul.make_args(term.factor))) for term in divided}
    if len(jumping) > 1:
        raise InputError(AMBIGUOUS)
    scale = jumping.pop() if jumping else sympy.S.One
    flux, source = dict.fromkeys(coordinates, sympy.S.Zero), sympy.S.Zero
    for factor, inner, along in every:
        factor /= scale
        if not along:
            source += factor * inner
            continue
        if order(inner) > 1:
            raise InputError("an equation is of more than second order in space.")
        if order(factor):
            raise InputError(
                f"{show(factor)[:80]} multiplies a second derivative. Put the whole flux inside "
                "one derivative, as in div(k*grad(u))."
            )
        flux[along] += factor * inner
        source -= space.derivative(factor, along) * inner
    return Balance(coordinates, tuple(flux.values()), source, piecewise(marked) / scale)
