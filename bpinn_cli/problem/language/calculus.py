"""Symbols for fields and their derivatives, and the calculus on them.

A *jet* is one partial derivative of one field. Each is a plain symbol, such as `u[t,x]`, so that
an equation is an ordinary expression in coordinates, parameters and jets. Users' names cannot
hold brackets, so the two never collide. An input and its derivatives are symbols too: `rain{t}`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import sympy
from sympy import Expr, Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.polynomials import Order
from bpinn_cli.problem.language.functions import at, integral, sign, step

TIME = "t"


class Jet(NamedTuple):
    field: str
    along: tuple[str, ...] = ()

    @property
    def symbol(self) -> Symbol:
        return Symbol(f"{self.field}[{','.join(self.along)}]")

    def order(self, arguments: tuple[str, ...]) -> Order:
        """How many times it is differentiated along each of the field's arguments."""
        return tuple(self.along.count(argument) for argument in arguments)

    def __str__(self) -> str:
        if not self.along:
            return self.field
        separator = "" if all(len(name) == 1 for name in self.along) else "_"
        return f"{self.field}_{separator.join(self.along)}"


def jets_in(*expressions: Expr) -> list[Jet]:
    """The jets that the expressions use, in a fixed order."""
    names = {symbol.name for expression in expressions for symbol in expression.free_symbols}
    parts = (name[:-1].split("[") for name in sorted(names) if name.endswith("]"))
    return [Jet(field, tuple(filter(None, along.split(",")))) for field, along in parts]


def input_symbol(name: str, along: tuple[str, ...] = ()) -> Symbol:
    return Symbol(f"{name}{{{','.join(along)}}}")


def indicator_name(shape: str) -> str:
    """That of the input which is one inside a shape, and zero outside."""
    return f"inside({shape})"


def inputs_in(*expressions: Expr) -> dict[str, tuple[str, tuple[str, ...]]]:
    """By symbol name, the input and the coordinates that it is differentiated along."""
    names = {symbol.name for expression in expressions for symbol in expression.free_symbols}
    parts = {name: name[:-1].split("{") for name in sorted(names) if name.endswith("}")}
    return {
        name: (source, tuple(filter(None, along.split(","))))
        for name, (source, along) in parts.items()
    }


def normal_symbol(coordinate: str) -> Symbol:
    """One component of the boundary's outward unit normal."""
    return Symbol(f"normal({coordinate})")


def show(expression: Expr) -> str:
    """The expression as a user would write it."""
    written = {jet.symbol: jet for jet in jets_in(expression)}
    written |= {Symbol(name): Jet(*parts) for name, parts in inputs_in(expression).items()}
    plain = expression.xreplace({symbol: Symbol(str(jet)) for symbol, jet in written.items()})
    short = plain.xreplace({number: sympy.Float(number, 7) for number in plain.atoms(sympy.Float)})
    return str(sympy.sstr(short, full_prec=False)).replace("**", "^")


@dataclass(frozen=True)
class Space:
    """The coordinates, and each field's and input's arguments among them.

    The `held` inputs are constant between their rows, and the others are linear.
    """

    coordinates: tuple[str, ...]
    arguments: Mapping[str, tuple[str, ...]]
    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    held: frozenset[str] = frozenset()

    @property
    def spatial(self) -> tuple[str, ...]:
        return tuple(name for name in self.coordinates if name != TIME)

    @property
    def is_planar(self) -> bool:
        return len(self.spatial) == 2 and "time" not in map(str.casefold, self.spatial)

    def columns(self, field: str) -> list[int]:
        return [self.coordinates.index(name) for name in self.arguments[field]]

    def check_time_is_named(self) -> None:
        """Before `spatial` is used: time under another name would silently count as space."""
        for name in self.spatial:
            if name.casefold() == "time":
                raise InputError(f"this would count '{name}' as a direction in space. Name it t.")

    def varies_along(self, expression: Expr) -> set[str]:
        """The coordinates that the expression holds, itself or through its fields and inputs."""
        if isinstance(expression, at | integral):
            inner, bound, *places = expression.args
            return (self.varies_along(inner) - {bound.name}).union(*map(self.varies_along, places))
        if expression.has(at, integral):
            return set().union(*map(self.varies_along, expression.args))
        through = {x for jet in jets_in(expression) for x in self.arguments[jet.field]}
        through |= {x for name, _ in inputs_in(expression).values() for x in self.inputs[name]}
        return through | {x for x in self.coordinates if expression.has(Symbol(x))}

    def derivative(self, expression: Expr, *along: str) -> Expr:
        """The total derivative, piece by piece, by the chain rule through jets and inputs."""
        for coordinate in along:
            terms = [expression.diff(Symbol(coordinate))]
            for jet in jets_in(expression):
                if coordinate in self.arguments[jet.field]:
                    higher = Jet(jet.field, tuple(sorted((*jet.along, coordinate))))
                    terms.append(expression.diff(jet.symbol) * higher.symbol)
            for symbol, (name, taken) in inputs_in(expression).items():
                if coordinate in self.inputs[name] and not (
                    name in self.held or coordinate in taken
                ):
                    slope = input_symbol(name, tuple(sorted((*taken, coordinate))))
                    terms.append(expression.diff(Symbol(symbol)) * slope)
            expression = sympy.Add(*terms)
        return expression

    def substitute(self, expression: Expr, fields: Mapping[str, Expr]) -> Expr:
        """Replace fields, and with them their derivatives, by expressions."""
        return expression.xreplace(
            {
                jet.symbol: self.derivative(fields[jet.field], *jet.along)
                for jet in jets_in(expression)
                if jet.field in fields
            }
        )


def is_affine(expression: Expr, symbols: list[Symbol]) -> bool:
    """Whether the expression is a constant plus a linear combination of the symbols."""
    # A jump has derivative zero, and yet is not constant.
    parts = [*expression.atoms(sign, step), *(expression.diff(symbol) for symbol in symbols)]
    return not any(part.has(*symbols) for part in parts)
