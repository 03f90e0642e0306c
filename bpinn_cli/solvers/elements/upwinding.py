"""Test functions that lean upstream where transport dominates (Brooks and Hughes, 1982).

The test function v becomes v + d . grad(v), for the whole equation, so the exact solution still
satisfies it. That keeps the wiggles of a layer that is too thin for the mesh beside that layer.
"""

import sympy
from sympy import Expr, Symbol

from bpinn_cli.problem.balances import Balance
from bpinn_cli.problem.language.calculus import Jet, jets_in

SPACING = Symbol("spacing()")
"""Half of the distance between a triangle's nodes."""
ONSET = 3
"""The Péclet number of that spacing around which d grows from nothing to the spacing itself."""


def lean(balance: Balance, field: str) -> list[Expr]:
    """The vector d."""
    slopes = [Jet(field, (x,)).symbol for x in balance.coordinates]
    level = {jet.symbol: sympy.S.Zero for jet in jets_in(*balance.flux) if jet.symbol in slopes}
    pairs = list(zip(slopes, balance.flux, strict=True))
    carried = [
        SPACING * (balance.source.diff(slope) + flux.diff(Jet(field).symbol).xreplace(level))
        for slope, flux in pairs
    ]
    diffusion = sympy.Add(*(flux.diff(slope) for slope, flux in pairs)) / 2
    square = sympy.Add(*(part**2 for part in carried))
    # The small number keeps it finite where nothing moves at all.
    share = square * (square + (ONSET * diffusion) ** 2 + 1e-150) ** sympy.Rational(-3, 2)
    return [
        -SPACING * part * share * diffusion / sympy.sqrt(diffusion**2 + 1e-300) for part in carried
    ]
