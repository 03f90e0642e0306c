"""Arithmetic on scalars, vectors and matrices, with errors in a user's terms."""

import ast
import math

import sympy
from sympy import Expr, ImmutableMatrix

from bpinn_cli.errors import InputError

type Value = Expr | ImmutableMatrix

MAX_EXPONENT = 1_000
MAX_ENTRIES = 256
DIGITS = 17


def as_number(value: Value) -> float:
    if not (value := as_scalar(value)).is_number:
        names = sorted(symbol.name.split("[")[0] for symbol in value.free_symbols)
        raise InputError(f"a constant is needed here, but this depends on '{names[0]}'.")
    try:
        number = float(value)
    except TypeError, OverflowError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError("a number here is infinite, complex or undefined, or is out of range.")
    return number


def as_scalar(value: Value) -> Expr:
    if isinstance(value, ImmutableMatrix):
        if value.shape != (1, 1):
            raise InputError("a single value is needed here, not a vector or a matrix.")
        return value[0]
    return value


def components(value: Value) -> list[Expr]:
    return list(value) if isinstance(value, ImmutableMatrix) else [value]


def matrix(rows: list[Value]) -> ImmutableMatrix:
    if any(isinstance(row, ImmutableMatrix) and row.cols > 1 for row in rows):
        raise InputError("a matrix's rows are lists of single values.")
    entries = [components(row) for row in rows]
    if len({len(row) for row in entries}) > 1:
        raise InputError("the rows of a matrix must be equally long.")
    _check_shape(len(entries), len(entries[0]))
    return ImmutableMatrix(entries)


def _check_shape(rows: int, columns: int) -> None:
    if rows * columns > MAX_ENTRIES:
        raise InputError(f"a matrix is limited to {MAX_ENTRIES} entries.")


def combine(operator: ast.operator, left: Value, right: Value) -> Value:
    shapes = [side.shape if isinstance(side, ImmutableMatrix) else () for side in (left, right)]
    match operator:
        case ast.Add() | ast.Sub():
            if shapes[0] != shapes[1]:
                if not set(shapes) <= {(), (1, 1)}:
                    raise InputError(f"cannot add or equate {_both(shapes)}.")
                left, right = as_scalar(left), as_scalar(right)
            return left + right if isinstance(operator, ast.Add) else left - right
        case ast.Mult() | ast.MatMult():
            if shapes[0] == shapes[1] and shapes[0][1:] == (1,):
                return left.dot(right)
            if all(shapes):
                if shapes[0][1:] != shapes[1][:1]:
                    raise InputError(f"cannot multiply {_both(shapes)}.")
                _check_shape(left.rows, right.cols)
            return left * right
        case ast.Div():
            return left / as_scalar(right)
        case ast.Pow():
            return _power(as_scalar(left), as_scalar(right))
    raise InputError("the only operators are + - * / and ^.")


def _both(shapes: list[tuple[int, ...]]) -> str:
    def words(rows: int = 0, columns: int = 0) -> str:
        if columns > 1:
            return f"a {rows} by {columns} matrix"
        return f"a vector of {rows}" if rows else "a single value"

    return " and ".join(words(*shape) for shape in shapes)


def _power(base: Expr, exponent: Expr) -> Expr:
    if not exponent.is_number:
        if base.is_number and as_number(base) <= 0:
            raise InputError("a number raised to a varying power must be positive.")
        return base**exponent
    size = as_number(exponent)
    if abs(size) > MAX_EXPONENT:
        if not base.is_number:
            raise InputError(f"exponents are limited to {MAX_EXPONENT:,}.")
        base = sympy.Float(base, DIGITS)
    # sympy factorises exact roots, which can take for ever.
    return base ** (sympy.Integer(int(size)) if size.is_integer() else sympy.Float(size, DIGITS))
