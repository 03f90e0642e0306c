"""Text to sympy, through a whitelist over Python's syntax tree. Nothing is ever executed."""

import ast
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import reduce
from typing import TypeAlias

import sympy
from sympy import Expr, ImmutableMatrix, Symbol

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.calculus import Jet, Space, absolute, jets_in, normal_symbol, sign

Value: TypeAlias = Expr | ImmutableMatrix

MAX_CHARACTERS = 10_000
MAX_NODES = 20_000
MAX_STEPS = 20_000
MAX_EXPONENT = 1_000
MAX_ORDER = 4

FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": sympy.tan,
    "asin": sympy.asin,
    "acos": sympy.acos,
    "atan": sympy.atan,
    "exp": sympy.exp,
    "log": sympy.log,
    "log10": lambda value: sympy.log(value) / math.log(10),
    "sqrt": sympy.sqrt,
    "tanh": sympy.tanh,
    "sinh": sympy.sinh,
    "cosh": sympy.cosh,
    "erf": sympy.erf,
    "erfc": sympy.erfc,
    "abs": absolute,
    "sign": sign,
    "step": lambda value: (1 + sign(value)) / 2,
}
OPERATORS = ("diff", "grad", "div", "laplacian", "normal_diff", "sum", "min", "max", "dot")

# Every name gets this prefix before Python parses the text, so `lambda` is a name like any other.
_PREFIX = "_"
_NAME = re.compile(r"(?<![\w.])(?=[^\W\d])")


def normalise(text: str) -> str:
    """One spelling for text that was pasted from a paper."""
    powers = re.sub("[⁻]?[⁰¹²³⁴-⁹]+", lambda match: f"^({match[0]})", text)
    typeset = str.maketrans({"\u2212": "-", "\u00d7": "*", "\u00b7": "*", "\n": " "})
    return unicodedata.normalize("NFKC", powers).translate(typeset).strip()


def syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the expression is longer than {MAX_CHARACTERS:,} characters.")
    source = _NAME.sub(_PREFIX, normalise(text).replace("^", "**"))
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            f"cannot read '{text[:80]}'. Check its brackets, and write products with *, as in 2*x."
        ) from None


def name_of(identifier: str) -> str:
    return identifier.removeprefix(_PREFIX)


class Parser:
    """Reads expressions over a space. `names` holds what has been declared so far."""

    def __init__(self, space: Space, names: Mapping[str, Value]) -> None:
        self.space = space
        self.names: dict[str, Value] = {"pi": sympy.Float(math.pi, 17), **names}
        self._sizes: dict[sympy.Basic, int] = {}
        self._steps = 0

    def parse(self, text: str) -> Value:
        return self.evaluate(syntax_tree(text))

    def evaluate(self, tree: ast.expr) -> Value:
        self._steps = 0
        try:
            return self._visit(tree)
        except RecursionError:
            raise InputError("the expression is nested too deeply.") from None

    def scalar(self, text: str) -> Expr:
        return _scalar(self.parse(text))

    def number(self, text: str) -> float:
        return as_number(self.parse(text))

    def residuals(self, text: str) -> list[Expr]:
        """Left side minus right side of an equation: one expression for each component."""
        sides = re.split("==?", normalise(text))
        if len(sides) != 2 or sides[0].endswith(("<", ">", "!")):
            raise InputError(f"'{text[:80]}' must be an equation, with exactly one '='.")
        left, right = (self.parse(side) for side in sides)
        if right != 0:
            left = _combine(ast.Sub(), left, right)
        return list(left) if isinstance(left, ImmutableMatrix) else [left]

    def _visit(self, node: ast.expr) -> Value:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise InputError(f"the expression takes more than {MAX_STEPS:,} steps to expand.")
        return self._checked(self._build(node))

    def _build(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int(value)):
                return sympy.Integer(value)
            case ast.Constant(value=float(value)):
                return sympy.Float(value, 17)
            case ast.Name(id=identifier):
                return self._lookup(name_of(identifier))
            case ast.UnaryOp(op=ast.USub()):
                return -self._visit(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._visit(node.operand)
            case ast.BinOp():
                return _combine(node.op, self._visit(node.left), self._visit(node.right))
            case ast.List(elts=[_, *_]):
                return _matrix([self._visit(item) for item in node.elts])
            case ast.Call(func=ast.Name(id=identifier), keywords=[]):
                return self._call(name_of(identifier), node.args)
        raise InputError(
            "an expression may hold only numbers, declared names, + - * / ^, functions and "
            "matrices."
        )

    def _checked(self, value: Value) -> Value:
        if self._size(value) > MAX_NODES:
            raise InputError(f"the expression expands to more than {MAX_NODES:,} terms.")
        return value

    def _size(self, value: sympy.Basic) -> int:
        """The size of the tree, counted once for each shared part. Also vets each number."""
        if value not in self._sizes:
            parts = sum(self._size(part) for part in value.args)
            if not isinstance(value, ImmutableMatrix) and value.is_number:
                as_number(value)
            self._sizes[value] = 1 + parts
        return self._sizes[value]

    def _lookup(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        stem, _, letters = name.rpartition("_")
        if stem in self.names and letters:
            along = [letters] if letters in self.space.coordinates else list(letters)
            if all(letter in self.space.coordinates for letter in along):
                arguments = self.space.arguments.get(stem, self.space.coordinates)
                if foreign := set(along) - set(arguments):
                    raise InputError(f"'{name}': {stem} does not depend on {min(foreign)}.")
                return self._derivative(self.names[stem], along)
            raise InputError(
                f"unknown name '{name}'. As a derivative of {stem}, it may use only the "
                f"coordinates {', '.join(self.space.coordinates)}."
            )
        raise InputError(f"unknown name '{name}'.{suggest(name, self.names)}")

    def _derivative(self, value: Value, along: list[str]) -> Value:
        if isinstance(value, ImmutableMatrix):
            return value.applyfunc(lambda entry: self._derivative(entry, along))
        if len(along) > MAX_ORDER:
            raise InputError(f"derivatives go up to order {MAX_ORDER}.")
        for coordinate in along:
            value = self._checked(self.space.derivative(value, coordinate))
        if any(len(jet.along) > MAX_ORDER for jet in jets_in(value)):
            raise InputError(f"derivatives go up to order {MAX_ORDER}.")
        return value

    def _call(self, name: str, nodes: list[ast.expr]) -> Value:
        if name == "sum":
            return self._sum(nodes)
        if name not in FUNCTIONS and name not in OPERATORS:
            if name in self.names:
                raise InputError(f"'{name}' is not a function. Write {name} alone, or {name}*(…).")
            raise InputError(f"unknown function '{name}'.{suggest(name, [*FUNCTIONS, *OPERATORS])}")
        match name, [self._visit(node) for node in nodes]:
            case "diff", [value, *along] if along:
                return self._derivative(value, self._directions(along))
            case "grad", [value]:
                return self._gradient(value)
            case "div", [value]:
                return self._divergence(value)
            case "laplacian", [value]:
                return self._divergence(self._gradient(value))
            case "normal_diff", [value]:
                normal = ImmutableMatrix([normal_symbol(name) for name in self.space.spatial])
                return normal.dot(self._gradient(value))
            case "dot", [left, right]:
                return _combine(ast.Mult(), left, right)
            case "min" | "max", [_, _, *_] as values:
                side = 1 if name == "max" else -1
                return reduce(
                    lambda a, b: self._checked((a + b + side * absolute(a - b)) / 2),
                    map(_scalar, values),
                )
            case _, [value] if name in FUNCTIONS:
                return FUNCTIONS[name](_scalar(value))
        raise InputError(f"{name}() has the wrong number of arguments.")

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
        if not self.space.spatial:
            raise InputError("there is no coordinate but t to take a gradient along.")
        return ImmutableMatrix([self._derivative(_scalar(value), [x]) for x in self.space.spatial])

    def _divergence(self, vector: Value) -> Expr:
        spatial = self.space.spatial
        if not isinstance(vector, ImmutableMatrix) or vector.shape != (len(spatial), 1):
            raise InputError(f"div() needs a vector with one entry for each of {list(spatial)}.")
        return sympy.Add(*(self._derivative(vector[i], [x]) for i, x in enumerate(spatial)))

    def _sum(self, nodes: list[ast.expr]) -> Expr:
        match nodes:
            case [body, ast.Name(id=identifier), first, last]:
                low, high = as_number(self._visit(first)), as_number(self._visit(last))
            case _:
                raise InputError("write sum(expression, index, first, last).")
        if not (low.is_integer() and high.is_integer()) or high - low >= MAX_STEPS:
            raise InputError(f"a sum needs whole limits, less than {MAX_STEPS:,} apart.")
        outer, terms = self.names, []
        try:
            for index in range(int(low), int(high) + 1):
                self.names = {**outer, name_of(identifier): sympy.Integer(index)}
                terms.append(_scalar(self._visit(body)))
        finally:
            self.names = outer
        return sympy.Add(*terms)


def as_number(value: Value) -> float:
    if not _scalar(value).is_number:
        names = sorted(symbol.name.split("[")[0] for symbol in value.free_symbols)
        raise InputError(f"a constant is needed here, but this depends on '{names[0]}'.")
    try:
        number = float(value)
    except (TypeError, OverflowError):
        number = math.nan
    too_precise = isinstance(value, sympy.Rational) and value.q.bit_length() > 4096
    if not math.isfinite(number) or too_precise:
        raise InputError("a number here is infinite, complex or undefined, or is out of range.")
    return number


def field_symbols(space: Space) -> dict[str, Value]:
    coordinates = {name: Symbol(name) for name in space.coordinates}
    return coordinates | {name: Jet(name).symbol for name in space.arguments}


def _scalar(value: Value) -> Expr:
    if isinstance(value, ImmutableMatrix):
        if value.shape != (1, 1):
            raise InputError("a single value is needed here, not a vector or a matrix.")
        return value[0]
    return value


def _matrix(rows: list[Value]) -> ImmutableMatrix:
    entries = [list(row) if isinstance(row, ImmutableMatrix) else [row] for row in rows]
    if len({len(row) for row in entries}) > 1:
        raise InputError("the rows of a matrix must be equally long.")
    return ImmutableMatrix(entries)


def _combine(operator: ast.operator, left: Value, right: Value) -> Value:
    shapes = [side.shape if isinstance(side, ImmutableMatrix) else () for side in (left, right)]
    match operator:
        case ast.Add() | ast.Sub():
            if shapes[0] != shapes[1]:
                left, right = _scalar(left), _scalar(right)
            return left + right if isinstance(operator, ast.Add) else left - right
        case ast.Mult() | ast.MatMult():
            if shapes[0] == shapes[1] and shapes[0][1:] == (1,):
                return left.dot(right)
            if all(shapes) and shapes[0][1:] != shapes[1][:1]:
                raise InputError(f"cannot multiply shapes {shapes[0]} and {shapes[1]}.")
            return left * right
        case ast.Div():
            return left / _scalar(right)
        case ast.Pow():
            return _power(_scalar(left), _scalar(right))
    raise InputError("the only operators are + - * / and ^.")


def _power(base: Expr, exponent: Expr) -> Expr:
    if exponent.is_number:
        size = as_number(exponent)
        if abs(size) > MAX_EXPONENT:
            raise InputError(f"exponents are limited to {MAX_EXPONENT:,}.")
        # sympy factorises exact roots, which can take for ever.
        exponent = sympy.Integer(int(size)) if size.is_integer() else sympy.Float(size, 17)
    return base**exponent
