"""The functions that expressions may call.

Some replace sympy's own, which are complex functions: the kinked ones differentiate into real
parts and deltas, and the hyperbolic ones take exponential time to decide whether they are real.
"""

import math
from collections.abc import Callable

import sympy
from sympy import Expr


class sign(sympy.Function):
    @classmethod
    def eval(cls, argument: Expr) -> Expr | None:
        return sympy.sign(argument) if argument.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return sympy.S.Zero


class step(sign):
    """0 below zero, 1 above, and a half at zero."""

    @classmethod
    def eval(cls, argument: Expr) -> Expr | None:
        return (1 + sympy.sign(argument)) / 2 if argument.is_number else None


class absolute(sympy.Function):
    """Real absolute value."""

    @classmethod
    def eval(cls, argument: Expr) -> Expr | None:
        return abs(argument) if argument.is_number else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return sign(self.args[0])

    def _sympystr(self, printer: sympy.StrPrinter) -> str:
        return f"abs({printer.doprint(self.args[0])})"


class maximum(sympy.Function):
    """The larger of two values. (a + b + |a - b|)/2 would lose the smaller to rounding."""

    side, label = 1, "max"

    @classmethod
    def eval(cls, a: Expr, b: Expr) -> Expr | None:
        if a.is_number and b.is_number:
            return a if cls.side * float(a - b) > 0 else b
        return None

    def fdiff(self, argindex: int = 1) -> Expr:
        lead = self.args[argindex - 1] - self.args[2 - argindex]
        return (1 + self.side * sign(lead)) / 2

    def _sympystr(self, printer: sympy.StrPrinter) -> str:
        return f"{self.label}({', '.join(map(printer.doprint, self.args))})"


class minimum(maximum):
    side, label = -1, "min"


class _Hyperbolic(sympy.Function):
    @classmethod
    def eval(cls, argument: Expr) -> Expr | None:
        return getattr(sympy, cls.__name__)(argument) if argument.is_number else None


class sinh(_Hyperbolic):
    def fdiff(self, argindex: int = 1) -> Expr:
        return cosh(self.args[0])


class cosh(_Hyperbolic):
    def fdiff(self, argindex: int = 1) -> Expr:
        return sinh(self.args[0])


class tanh(_Hyperbolic):
    def fdiff(self, argindex: int = 1) -> Expr:
        return 1 - self**2


class at(sympy.Function):
    """at(expression, coordinate, place). The place is in the coordinates outside this call."""

    nargs = 3

    def _sympystr(self, printer: sympy.StrPrinter) -> str:
        return "at({}, {}={})".format(*map(printer.doprint, self.args))


class integral(sympy.Function):
    """integral(expression, coordinate, low, high), with limits in the coordinates outside it."""

    nargs = 4


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": sympy.tan,
    "asin": sympy.asin,
    "acos": sympy.acos,
    "atan": sympy.atan,
    "exp": sympy.exp,
    "log": sympy.log,
    "ln": sympy.log,
    "log10": lambda value: sympy.log(value) / math.log(10),
    "sqrt": sympy.sqrt,
    "tanh": tanh,
    "sinh": sinh,
    "cosh": cosh,
    "erf": sympy.erf,
    "erfc": sympy.erfc,
    "abs": absolute,
    "sign": sign,
    "step": step,
}
