"""What drives a linear system, as a sum of products of a function of time and one of the place."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import sympy
from numpy import ndarray
from sympy import Expr

from bpinn_cli.problem.language.formula import ArrayFormula
from bpinn_cli.solvers.elements.forms import Form
from bpinn_cli.solvers.exact.givens import Batch, Givens, Values

MOST_LOADS = 6


class Inseparable(Exception):
    pass


class Loads:
    """The first course in time is constant. `shapes` has each form's part of each load."""

    def __init__(self, forms: Sequence[Form]) -> None:
        terms = {form: _terms(form) for form in forms}
        every = (course for own in terms.values() for test in own for course in test)
        courses = list(dict.fromkeys([sympy.S.One, *every]))
        if len(courses) > MOST_LOADS:
            raise Inseparable
        self.count, self._givens = len(courses), Givens(forms[0].setting, courses)
        self._courses = ArrayFormula(courses)
        self.shapes = {
            form: [ArrayFormula([test.get(one, sympy.S.Zero) for test in own]) for one in courses]
            for form, own in terms.items()
        }

    def courses(self, batch: Batch, times: Values) -> list[ndarray | float]:
        return self._courses(self._givens(batch, times))


def _terms(form: Form) -> list[dict[Expr, Expr]]:
    """For each test, with the states at zero."""
    time, functions = form.setting.structure.time, form.setting.structure.functions
    along = {key: set(table.arguments) for key, table, _ in form.givens.inputs}
    for key, jet in form.givens.functions:
        along[key] = {own} if isinstance(own := functions[jet.field], str) else set(own)
    timed = {time, *(key for key, own in along.items() if time in own)}
    placed = {symbol.name for symbol in form.fixed.values()}
    placed |= {key for key, own in along.items() if own - {time}}

    def separated(part: Expr) -> dict[Expr, Expr]:
        names = {symbol.name for symbol in part.free_symbols}
        if not names & timed:
            return {sympy.S.One: part}
        if not (names & placed or part.is_Mul):
            return {part: sympy.S.One}
        found: dict[Expr, Expr] = defaultdict(lambda: sympy.S.Zero)
        if part.is_Add:
            for course, shape in (pair for own in part.args for pair in separated(own).items()):
                found[course] += shape
        elif part.is_Mul:
            for pairs in product(*(separated(own).items() for own in part.args)):
                courses, shapes = zip(*pairs, strict=True)
                found[sympy.Mul(*courses)] += sympy.Mul(*shapes)
        else:
            raise Inseparable
        return found

    at_rest = {jet.symbol: sympy.S.Zero for jet in form.jets}
    return [separated(part.xreplace(at_rest)) for part in form.parts]
