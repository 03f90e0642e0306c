"""Experiments whose ordinary equations and events differ only in their numbers, marched as one.

A step's cost is mostly Python's, and so hardly grows with the batch. Each number that differs
becomes an unknown of one common problem, and each experiment is some groups of that one's batch.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy import ndarray
from sympy import Expr, Float, Symbol

from bpinn_cli.problem.language.calculus import inputs_in
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.marching import START
from bpinn_cli.solvers.exact.solution import Solution, Steps
from bpinn_cli.solvers.exact.solver import Resolution, Solver


@lru_cache(4096)
def _form(expression: Expr) -> str:
    """The same for expressions that differ only in their numbers."""
    if expression.is_number or not expression.args:
        return "#" if expression.is_number else str(expression)
    return f"{expression.func.__name__}({', '.join(map(_form, _arguments(expression)))})"


def _arguments(expression: Expr) -> Sequence[Expr]:
    is_unordered = expression.is_Add or expression.is_Mul
    return sorted(expression.args, key=_form) if is_unordered else expression.args


def _common(expressions: Sequence[Expr], numbers: dict[str, ndarray]) -> Expr:
    """Of expressions that have one form. The numbers that differ are added to `numbers`."""
    first = expressions[0]
    if all(other == first for other in expressions):
        return first
    if first.is_number:
        numbers[name := f"number({len(numbers)})"] = np.array([float(e) for e in expressions])
        return Symbol(name)
    arguments = zip(*map(_arguments, expressions), strict=True)
    return first.func(*(_common(own, numbers) for own in arguments))


def _marched(solver: Solver) -> list[Expr]:
    """The equations, and each event's time and value, with inputs that are one number filled in."""
    problem = solver.setting.problem
    held = [equation.residual for equation in solver.structure.equations]
    held += [part for event in problem.events for part in (event.time, event.value)]
    known = {
        Symbol(key): Float(float(problem.inputs[name]({}, along)))
        for key, (name, along) in inputs_in(*held).items()
        if not problem.inputs[name].arguments
    }
    return [expression.xreplace(known) for expression in held]


def kind_of(solver: Solver) -> Hashable:
    """Equal for experiments that can be stacked. They must have no mesh and no unknown function."""
    structure, problem = solver.structure, solver.setting.problem
    if not structure.time or solver.invariant:
        return solver
    marched = _marched(solver)
    return (
        structure.states,
        solver.setting.interval(structure.time),
        tuple(map(_form, marched)),
        tuple(event.jet for event in problem.events),
        frozenset(problem.inputs[name] for name, _ in inputs_in(*marched).values()),
    )


class Stack:
    """`members` are the solvers of experiments of one kind, by their index."""

    def __init__(self, members: dict[int, Solver]) -> None:
        self.members, self.rank = members, {part: rank for rank, part in enumerate(members)}
        self.numbers: dict[str, ndarray] = {}
        first, marched = next(iter(members.values())), map(_marched, members.values())
        common = [_common(own, self.numbers) for own in zip(*marched, strict=True)]
        self.names = {symbol.name for expression in common for symbol in expression.free_symbols}
        setting, parts = first.setting, iter(common)
        equations = tuple(replace(e, residual=next(parts)) for e in first.structure.equations)
        events = [replace(e, time=next(parts), value=next(parts)) for e in setting.problem.events]
        setting = replace(
            setting,
            problem=replace(setting.problem, events=tuple(events)),
            structure=replace(first.structure, equations=equations),
        )
        self.solver = Solver(setting, first.typical, ())

    def solve(
        self,
        jobs: Sequence[tuple[int, Batch, ndarray | float]],
        resolution: Resolution,
        most: int,
        tangent: bool,
    ) -> list[Solution]:
        """Each job is an experiment, its batch, and the time up to which that is solved."""
        columns, breaks = max(batch.columns for _, batch, _ in jobs), np.zeros((2, 1, 1))
        groups = [batch.groups for _, batch, _ in jobs]

        # A narrower batch repeats its leader.
        every = np.arange(columns)
        wide = [(part, batch.select(every * (every < batch.columns))) for part, batch, _ in jobs]
        starts = [self.members[part].marcher.initial(batch, breaks) for part, batch in wide]
        values = {START: np.concatenate(starts, -1)}
        for name in self.names & wide[0][1].values.keys():
            values[name] = np.hstack([batch.values[name] for _, batch in wide])
        ranks = np.repeat([self.rank[part] for part, *_ in jobs], groups)
        values |= {name: np.tile(own[ranks], (columns, 1)) for name, own in self.numbers.items()}
        until = np.concatenate([end + np.zeros(batch.groups) for _, batch, end in jobs])
        whole = self.solver.solve(
            Batch(values, columns, sum(groups)), resolution, until, most, tangent
        )
        steps, firsts, solutions = whole.steps, np.cumsum([0, *groups]), []
        edges = np.searchsorted(steps.groups, firsts)
        for index, (part, batch, _) in enumerate(jobs):
            solver, own = self.members[part], slice(edges[index], edges[index + 1])
            timed = slice(batch.columns if solver.moves else 1)
            some = Steps(
                steps.groups[own] - firsts[index],
                steps.starts[own, timed],
                steps.widths[own, timed],
                np.ascontiguousarray(steps.nodes[own, ..., : batch.columns]),
            )
            solutions.append(replace(whole, layout=solver.layout, batch=batch, steps=some))
        return solutions
