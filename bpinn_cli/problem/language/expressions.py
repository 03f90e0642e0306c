"""Text to sympy, through a whitelist over Python's syntax tree. Nothing is ever executed."""

import ast
import math
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce

import sympy
from sympy import Expr, ImmutableMatrix, Symbol

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.language.algebra import (
    DIGITS,
    Value,
    as_number,
    as_scalar,
    combine,
    components,
    matrix,
)
from bpinn_cli.problem.language.calculus import (
    Jet,
    Space,
    indicator_name,
    input_symbol,
    inputs_in,
    jets_in,
    normal_symbol,
)
from bpinn_cli.problem.language.functions import FUNCTIONS, at, integral, maximum, minimum
from bpinn_cli.problem.language.jumps import across, crosses, is_curved_flux, piecewise
from bpinn_cli.problem.language.limits import Budget
from bpinn_cli.problem.language.syntax import (
    DERIVATIVES,
    TOO_LONG,
    as_written,
    misplaced_date,
    name_of,
    normalise,
    syntax_tree,
)

MAX_ORDER = 4
MAX_TERMS = 10_000
STEPS_PER_CALL = 5

OPERATORS = ("diff", "grad", "div", "laplacian", "normal_diff", "sum", "min", "max", "dot")
FUNCTIONALS = ("at", "integral", "inside")
"""A name that the user declares wins over these."""
ONLY_REPORTED = "at() and integral() work only in 'of', 'sigma' and 'derived'."


class Parser:
    """Reads expressions over a space.

    `names` holds what has been declared so far, and `later` the names that are still to come.
    `used` collects the names that were looked up. While `columns` is not None, an undeclared name
    is a symbol, and is entered there with the complaint to make if no column has that name.
    `date` gives a coordinate's value for a text that is a date.
    """

    def __init__(self, space: Space, names: Mapping[str, Value]) -> None:
        pi = sympy.Float(math.pi, DIGITS)
        self.space = space
        self.names: dict[str, Value] = {"pi": pi, "π": pi, **names}
        self.later: Collection[str] = ()
        self.used: set[str] = set()
        self.columns: dict[str, str] | None = None
        self.date: Callable[[str, str], float | None] = lambda coordinate, text: None
        self.budget = Budget()

    def parse(self, text: str) -> Value:
        return self.evaluate(syntax_tree(text))

    def evaluate(self, tree: ast.expr) -> Value:
        try:
            return self._visit(tree)
        except RecursionError:
            raise InputError(TOO_LONG) from None
        except OverflowError:
            raise InputError("a number here is out of range.") from None

    def scalar(self, text: str) -> Expr:
        return as_scalar(piecewise(self.parse(text)))

    def with_columns(self, text: str) -> tuple[Expr, dict[str, str]]:
        """An expression that may use a file's columns, and those of them that it names."""
        self.columns = columns = dict[str, str]()
        try:
            return self.scalar(text), columns
        finally:
            self.columns = None

    def number(self, text: str) -> float:
        return as_number(self.parse(text))

    def residuals(self, text: str) -> list[Expr]:
        """Left side minus right side of an equation: one expression for each component.

        Derivatives across a jump are still marked.
        """
        left, right = (self.parse(side) for side in sides_of(text))
        # A plain 0 stands for a vector of zeros too.
        left, right = (
            0 * other if side.is_Number and side.is_zero else side
            for side, other in ((left, right), (right, left))
        )
        return components(self.budget.admit(combine(ast.Sub(), left, right)))

    def _visit(self, node: ast.expr) -> Value:
        self.budget.spend(1)
        return self.budget.admit(self._build(node))

    def _build(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int(value)):
                return sympy.Integer(value)
            case ast.Constant(value=float(value)):
                return sympy.Float(value, DIGITS)
            case ast.Constant(value=str(text)) if text[:1].isdigit():
                raise misplaced_date(as_written(node))
            case ast.Name(id=identifier):
                return self._lookup(name_of(identifier))
            case ast.UnaryOp(op=ast.USub()):
                return -self._visit(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._visit(node.operand)
            case ast.BinOp():
                return combine(node.op, self._visit(node.left), self._visit(node.right))
            case ast.List(elts=[_, *_]):
                return matrix([self._visit(item) for item in node.elts])
            case ast.Call(func=ast.Name(id=identifier)) if self._is_functional(name_of(identifier)):
                readers = {"at": self._at, "integral": self._integral, "inside": self._inside}
                return readers[name_of(identifier)](node)
            case ast.Call(func=ast.Name(id=identifier), keywords=[]):
                return self._call(name_of(identifier), node.args)
            case ast.Call(keywords=[]) if not isinstance(node.func, ast.Attribute):
                raise InputError("a * is missing before a bracket, as in 2*(x + 1).")
            case ast.Tuple():
                raise InputError("write decimals with a point, and lists in [square brackets].")
        raise InputError(
            "an expression may hold only numbers, declared names, + - * / ^, functions and "
            "matrices."
        )

    def _lookup(self, name: str) -> Value:
        if name in self.names:
            self.used.add(name)
            return self.names[name]
        if name in self.later:
            raise InputError(f"only constants can be used here, and '{name}' is not one.")
        stem, along = self._shorthand(name)
        if not along:
            complaint = f"unknown name '{name}'.{self._advice(name)}"
        # Such a derivative is zero, and far more likely a name that was never declared.
        elif foreign := set(along) - self.space.varies_along(self.names[stem]):
            complaint = f"unknown name '{name}': {stem} does not depend on {min(foreign)}."
        else:
            return self._derivative(self._lookup(stem), along)
        if self.columns is None:
            raise InputError(complaint)
        self.columns[name] = complaint
        return Symbol(name)

    def _shorthand(self, name: str) -> tuple[str, list[str]]:
        """`u_xxt` as u and [x, x, t], and `u_depth_depth` as u and [depth, depth]."""
        coordinates = sorted(self.space.coordinates, key=len, reverse=True)
        for cut in reversed(range(len(name))):
            stem, rest = name[:cut], name[cut:]
            if rest[0] == "_" and stem in self.names and coordinates:
                pattern = f"_?({'|'.join(coordinates)})"
                if not re.sub(pattern, "", rest):
                    return stem, re.findall(pattern, rest)
        return name, []

    def _advice(self, name: str) -> str:
        fields, coordinates = self.space.arguments, self.space.coordinates
        if name in FUNCTIONS or name in OPERATORS:
            return f" As a function it needs brackets: {name}(x)."
        if indicator_name(name) in self.space.inputs:
            return f" As a shape it is written inside({name})."
        if name == "e":
            return " Write e^x as exp(x)."
        if re.sub(r"^(d\d?|Δ)", "", name) in fields:
            return f" {DERIVATIVES}"
        for field in (field for field in fields if name.startswith(field)):
            if self._shorthand(meant := f"{field}_{name.removeprefix(field)}")[1]:
                return f" Did you mean '{meant}'?"
            if name.startswith(f"{field}_") and "mean" not in suggest(name, self.names):
                return f" Derivatives of {field} are along {', '.join(coordinates)}."
        return suggest(name, [known for known in self.names if known != "π"])

    def _derivative(self, value: Value, along: list[str]) -> Value:
        if isinstance(value, ImmutableMatrix):
            return value.applyfunc(lambda entry: self._derivative(entry, along))
        if len(along) > MAX_ORDER:
            raise InputError(f"derivatives go up to order {MAX_ORDER}.")
        if value.has(at, integral):
            raise InputError("take the derivative inside at() or integral(), as in at(u_x, x=0).")
        for coordinate in along:
            plain = piecewise(value)
            is_marked = crosses(self.space, plain, coordinate) or value.has(across)
            is_marked = is_marked or is_curved_flux(self.space, plain, coordinate)
            self.budget.before_derivative(plain, len(jets_in(plain)))
            slope = self.space.derivative(plain, coordinate)
            marked = across(value, Symbol(coordinate), slope) if is_marked else slope
            value = self.budget.admit(marked)
        if any(len(jet.along) > MAX_ORDER for jet in jets_in(value)):
            raise InputError(f"derivatives go up to order {MAX_ORDER}.")
        return value

    def _call(self, name: str, nodes: list[ast.expr]) -> Value:
        if name == "sum":
            return self._sum(nodes)
        if name not in FUNCTIONS and name not in OPERATORS:
            return self._field_at(name, nodes)
        self.budget.spend(STEPS_PER_CALL)
        match name, [self._visit(node) for node in nodes]:
            case "diff", [value, *along] if along:
                return self._derivative(value, self._directions(along))
            case "grad", [value]:
                return self._gradient(value)
            case "div", [value]:
                return self._divergence(value)
            case "laplacian", [ImmutableMatrix() as value]:
                return value.applyfunc(lambda entry: self._divergence(self._gradient(entry)))
            case "laplacian", [value]:
                return self._divergence(self._gradient(value))
            case "normal_diff", [value]:
                normal = ImmutableMatrix([normal_symbol(name) for name in self.space.spatial])
                return normal.dot(self._gradient(value))
            case "dot", [left, right]:
                return combine(ast.Mult(), left, right)
            case "min" | "max", [_, _, *_] as values:
                extreme = maximum if name == "max" else minimum
                return reduce(lambda a, b: self.budget.admit(extreme(a, b)), map(as_scalar, values))
            case _, [value] if name in FUNCTIONS:
                result = FUNCTIONS[name](as_scalar(value))
                # Left exact, log(2) or acos(0) would invite sympy to rewrite what is around them.
                exact = result.is_number and not result.is_Number
                return sympy.Float(as_number(result), DIGITS) if exact else result
        raise InputError(f"{name}() has the wrong number of arguments.")

    def _field_at(self, name: str, nodes: list[ast.expr]) -> Value:
        """`u(t, x)` is just u."""
        field = name if name in self.names else self._shorthand(name)[0]
        if arguments := self.space.arguments.get(field) or self.space.inputs.get(field):
            given = [name_of(node.id) if isinstance(node, ast.Name) else "" for node in nodes]
            if sorted(given) == sorted(arguments):
                return self._lookup(name)
            raise InputError(
                f"write {name} alone. A product needs a *, and the place of a condition goes "
                "in its 'at', as in 'at: x = 0'."
            )
        if field in self.names:
            raise InputError(f"'{name}' is not a function. Write {name} alone, or {name}*(…).")
        known = [*FUNCTIONS, *OPERATORS, *FUNCTIONALS]
        raise InputError(f"unknown function '{name}'.{suggest(name, known)}")

    def _is_functional(self, name: str) -> bool:
        return name in FUNCTIONALS and name not in self.names and name not in self.later

    def _at(self, call: ast.Call) -> Expr:
        if len(call.args) != 1 or not call.keywords:
            raise InputError("write at(expression, coordinate=place), as in at(u, t=5, x=0).")
        value = as_scalar(piecewise(self._visit(call.args[0])))
        bound: list[Symbol] = []
        for keyword in reversed(call.keywords):
            coordinate = self._coordinate(name_of(keyword.arg or ""))
            if coordinate in bound:
                raise InputError(f"at() is given {coordinate} twice.")
            bound.append(coordinate)
        for coordinate, keyword in zip(bound, reversed(call.keywords), strict=True):
            place = self._place(coordinate, keyword.value)
            if any(place.has(other) for other in bound if other != coordinate):
                raise InputError("in at(), one place cannot use a coordinate that another sets.")
            value = at(value, coordinate, place)
        return value

    def _integral(self, call: ast.Call) -> Expr:
        match call:
            case ast.Call(args=[body, ast.Name(id=identifier), low, high], keywords=[]):
                value = as_scalar(piecewise(self._visit(body)))
                coordinate = self._coordinate(name_of(identifier))
                return integral(
                    value, coordinate, *(self._place(coordinate, x) for x in (low, high))
                )
        raise InputError("write integral(expression, coordinate, from, to).")

    def _inside(self, call: ast.Call) -> Expr:
        match call:
            case ast.Call(args=[ast.Name(id=identifier)], keywords=[]):
                name = name_of(identifier)
            case _:
                raise InputError("write inside(name), with the name of one of the 'shapes'.")
        if self.later:
            raise InputError("only constants can be used here, and inside() is not one.")
        if indicator_name(name) not in self.space.inputs:
            shapes = [known[7:-1] for known in self.space.inputs if known.endswith(")")]
            hint = suggest(name, shapes) or " Name it under 'shapes' first."
            raise InputError(f"there is no shape '{name}' that has an inside.{hint}")
        return input_symbol(indicator_name(name))

    def _coordinate(self, name: str) -> Symbol:
        if name not in self.space.coordinates:
            raise InputError(
                f"'{name}' is not a coordinate.{suggest(name, self.space.coordinates)}"
            )
        return Symbol(name)

    def _place(self, coordinate: Symbol, node: ast.expr) -> Expr:
        if (time := self.date(coordinate.name, as_written(node))) is not None:
            return sympy.Float(time, DIGITS)
        place = as_scalar(piecewise(self._visit(node)))
        if jets_in(place) or inputs_in(place) or place.has(at, integral):
            raise InputError("a place may use coordinates, parameters and columns, and no more.")
        return place

    def _directions(self, arguments: list[Value]) -> list[str]:
        """`x, 2, t` as ['x', 'x', 't']."""
        along: list[str] = []
        for argument in arguments:
            if isinstance(argument, Symbol) and argument.name in self.space.coordinates:
                along.append(argument.name)
            elif along and isinstance(argument, sympy.Integer) and 1 <= argument <= MAX_ORDER:
                along += [along[-1]] * (int(argument) - 1)
            else:
                raise InputError(
                    f"write diff(expression, coordinate, order), with order 1 to {MAX_ORDER}."
                )
        return along

    def _gradient(self, value: Value) -> ImmutableMatrix:
        scalar = as_scalar(value)
        return ImmutableMatrix([self._derivative(scalar, [x]) for x in self._spatial()])

    def _divergence(self, vector: Value) -> Expr:
        spatial, entries = self._spatial(), components(vector)
        if len(entries) != len(spatial) or getattr(vector, "cols", 1) > 1:
            raise InputError(f"div() needs a vector with an entry for {', '.join(spatial)}.")
        return sympy.Add(*(self._derivative(v, [x]) for v, x in zip(entries, spatial, strict=True)))

    def _spatial(self) -> tuple[str, ...]:
        if not self.space.spatial:
            raise InputError("there is no coordinate but t to take a gradient along.")
        self.space.check_time_is_named()
        return self.space.spatial

    def _sum(self, nodes: list[ast.expr]) -> Expr:
        match nodes:
            case [body, ast.Name(id=identifier), first, last]:
                low, high = as_number(self._visit(first)), as_number(self._visit(last))
            case _:
                raise InputError("write sum(expression, index, first, last).")
        if not (low.is_integer() and high.is_integer() and -1 <= high - low < MAX_TERMS):
            raise InputError(f"a sum needs whole limits in order, and at most {MAX_TERMS:,} terms.")
        outer, terms = self.names, []
        self.names = dict(outer)
        try:
            for index in range(int(low), int(high) + 1):
                self.names[name_of(identifier)] = sympy.Integer(index)
                before = self.budget.steps
                terms.append(as_scalar(self._visit(body)))
                if len(terms) == 2:
                    self.budget.foresee((self.budget.steps - before) * (int(high) - index))
        finally:
            self.names = outer
        return sympy.Add(*terms)


def sides_of(equation: str) -> list[str]:
    text = normalise(equation)
    sides = re.split("==?", text)
    if len(sides) > 2 and re.search(r"\bat\s*\(", text):
        raise InputError(ONLY_REPORTED)
    if len(sides) != 2 or sides[0].endswith(("<", ">", "!")) or not all(sides):
        raise InputError(f"'{text[:80]}' must be one equation, of the form 'left = right'.")
    return sides


def field_symbols(space: Space) -> dict[str, Value]:
    coordinates = {name: Symbol(name) for name in space.coordinates}
    inputs = {name: input_symbol(name) for name in space.inputs if name.isidentifier()}
    return coordinates | inputs | {name: Jet(name).symbol for name in space.arguments}
