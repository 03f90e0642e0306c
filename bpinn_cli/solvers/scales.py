"""The size of each field, so that the calibrated model is the same in any units."""

import math

import numpy as np
import sympy
import torch
from sympy import Expr

from bpinn_cli.problem.language.calculus import Jet, jets_in
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.schema import Problem, geometry

MEASURED = 100.0
"""How much more a measurement says about a size than an equation does."""


def field_scales(problem: Problem) -> dict[str, tuple[float, float]]:
    """Each field's offset and scale. For a positive field they are those of its log."""
    sizes, scales = _balanced_sizes(problem), {}
    for name in problem.fields:
        direct = [o.data.values for o in problem.observations if o.of == Jet(name).symbol]
        values = torch.cat(direct) if direct else torch.zeros(0)
        logged = any(
            o.link(o.of) != o.of and o.of.has(Jet(name).symbol) for o in problem.observations
        )
        # A few values, all at one place, say where the field is but not how much it varies.
        places = [o.data.points for o in problem.observations if o.of == Jet(name).symbol]
        varied = (
            len(values) >= 8 and len(torch.cat(places)[:: len(values) // 500 + 1].unique(dim=0)) > 2
        )
        if name in problem.positive:
            scales[name] = (math.log(float(values.abs().mean()) if direct else sizes[name]), 1.0)
        elif varied and values.std() > 0:
            scales[name] = (float(values.mean()), float(values.std()))
        else:
            scales[name] = (float(values.mean()) if direct else sizes[name] * logged, sizes[name])
    return scales


def _balanced_sizes(problem: Problem) -> dict[str, float]:
    """The sizes at which the terms of each equation, condition and observation are most alike.

    A term's log size is linear in the fields' log sizes, so this is linear least squares.
    """
    rows, targets = [], []
    sums: list[tuple[Expr, torch.Tensor, float | None]] = []
    sums += [(r.residual, r.region.quadrature(64)[0], None) for r in problem.relations]
    first = problem.parts[0]
    jumps = {event.jet.symbol - event.value.subs(event.jet.symbol, 0) for event in first.events[:8]}
    sums += [(jump, first.domain.interior.sobol(16), None) for jump in sorted(jumps, key=str)]
    for observation in problem.observations:
        data = observation.data
        sums.append(
            (_local(observation.of), data.points[:256], float(data.values.square().mean().sqrt()))
        )
    for expression, points, measured in sums:
        terms = [t for part in _terms(expression) if (t := _term_size(problem, part, points))]
        if not terms:
            continue
        powers, sizes = (np.array(part) for part in zip(*terms, strict=True))
        if measured is None:
            rows.append(powers - powers.mean(0))
            targets.append(sizes.mean() - sizes)
        elif measured > 0:
            weight = MEASURED if len(terms) == 1 else 1.0
            rows.append(weight * powers)
            targets.append(weight * (math.log(measured) - sizes))
    if not rows:
        return dict.fromkeys(problem.fields, 1.0)
    logs = np.linalg.lstsq(np.concatenate(rows), np.concatenate(targets))[0]
    return dict(zip(problem.fields, np.exp(logs).tolist(), strict=True))


def _local(expression: Expr) -> Expr:
    """Of about the same size, with no value from another place."""
    return expression.replace(at, lambda inner, *_: 2 * inner).replace(
        integral, lambda inner, _, low, high: inner * (high - low)
    )


def _terms(expression: Expr, room: int = 64) -> list[Expr]:
    """The terms of a sum, with products of sums multiplied out while there are few."""
    if expression.is_Add and jets_in(expression):
        return [term for part in expression.args for term in _terms(part, room)]
    terms = [sympy.S.One]
    for factor in sympy.Mul.make_args(expression):
        parts = (
            _terms(factor, room // len(terms)) if factor.is_Add and jets_in(factor) else [factor]
        )
        terms = [term * part for term in terms for part in parts][: max(room, 1)]
    return terms


def _term_size(
    problem: Problem, term: Expr, points: torch.Tensor
) -> tuple[list[float], float] | None:
    """The power of each field in the term, and its log size when every field has size one."""
    domain, powers, size, known = problem.domain, [0.0] * len(problem.fields), 0.0, sympy.S.One
    for factor in sympy.Mul.make_args(term):
        base, exponent = factor.as_base_exp()
        if not (jets := jets_in(factor)):
            known *= factor
        elif base.is_Symbol and exponent.is_number and jets[0].symbol == base:
            powers[problem.fields.index(jets[0].field)] += float(exponent)
            lengths = [domain.half_width[domain.coordinates.index(x)] for x in jets[0].along]
            size -= float(exponent) * sum(map(math.log, lengths))
        elif not isinstance(factor, sympy.Function) or factor.func.__name__ == "absolute":
            # Such as 1 / (K + u), whose units cannot be read off. exp(u) and its like have none.
            return None
    quartiles = torch.tensor([[-0.67], [0.67]], dtype=torch.float64)
    values = geometry(problem.parts[0], points, known)
    values |= problem.values(quartiles[..., None].expand(-1, -1, len(problem.parameters)))
    values |= {own: values[name] for own, name in problem.parts[0].aliases.items()}
    if any(symbol.name not in values for symbol in known.free_symbols):
        return None
    typical = float(evaluate(known, values, points[:, 0]).square().nanmean(-1).log().mean() / 2)
    return (powers, size + typical) if math.isfinite(typical) else None
