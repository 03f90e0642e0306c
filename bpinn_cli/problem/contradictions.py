"""Conditions that cannot all hold, whatever the parameters are.

Conditions that are affine in the fields are eliminated against each other, without division. A
combination that holds no field and cannot be zero is a proof. Faces that merely meet are not
compared, so an initial state may clash with a boundary value at a corner.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import sympy
import torch
from sympy import Expr, Symbol

from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.geometry.domain import Part, Region
from bpinn_cli.problem.language.calculus import is_affine, jets_in, normal_symbol, show
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.schema import Relation

AGREEMENT = 1e-6
"""Numbers this close are the same, since one may be another typed with fewer digits."""
MAX_OPERATIONS = 200
"""A larger combination is no plain contradiction, and eliminating on would be slow."""
SAMPLES = 16


@dataclass(frozen=True)
class _Row:
    """sum(slopes[jet] * jet) + rest = 0. `size` is that of the numbers that went into `rest`."""

    slopes: dict[Symbol, Expr]
    rest: Expr
    size: float
    sources: tuple[int, ...]


def refuse_contradictions(
    conditions: Sequence[tuple[Entry, Relation]], positive: Collection[str]
) -> None:
    """`positive` names the parameters that cannot be zero or below."""
    joined = [relation for _, relation in conditions if relation.twin]
    rows: dict[Region, list[_Row]] = {}
    for index, (_, relation) in enumerate(conditions):
        if relation.is_condition and not relation.twin and (row := _row(relation, index)):
            rows.setdefault(relation.region, []).append(row)
    groups = [(region, own) for region, own in rows.items() if len(own) > 1]
    groups += [
        (inner, rows[outer] + rows[inner])
        for outer in rows
        for inner in rows
        if outer.fixed and len(outer.fixed) <= len(inner.fixed) and outer != inner
        if set(outer.fixed) <= set(inner.fixed)
    ]
    parts = [(region, region.part) for region in rows if region.part]
    groups += [
        (replace(one, part=Part(a.name, shared)), rows[one] + rows[other])
        for (one, a), (other, b) in combinations(parts, 2)
        if (shared := a.segments & b.segments)
    ]
    for near, far in {(relation.region, relation.twin) for relation in joined}:
        same = {relation.residual for relation in joined if relation.region == near}
        if far in rows and near in rows:
            moved = [_on(row, far) for row in rows[far] if row.slopes.keys() <= same]
            groups.append((near, rows[near] + moved))
    for region, group in groups:
        if clash := _clash([_on(row, region) for row in group], region, positive):
            *earlier, (entry, relation) = (conditions[i] for i in sorted(set(clash.sources)))
            others = " and ".join(
                f"{show(other.residual)[:80]} = 0 at {other.region} ({at.place})"
                for at, other in earlier[:4]
            )
            claim = f"{show(relation.residual)[:80]} = 0 at {relation.region}"
            advice = " 'elsewhere' is the boundary that no other condition names."
            raise entry.error(
                f"{claim} {f'contradicts {others}' if others else 'cannot hold'}."
                + advice * any(other.region.part != relation.region.part for _, other in earlier)
            )


def _row(relation: Relation, index: int) -> _Row | None:
    region, residual = relation.region, relation.residual
    if len(region.fixed) == 1 and not region.part:
        normal = region.normals(region.sobol(1))[0].nan_to_num().round().int().tolist()
        symbols = map(normal_symbol, region.domain.coordinates)
        residual = residual.xreplace(dict(zip(symbols, map(sympy.Integer, normal), strict=True)))
    jets = [jet.symbol for jet in jets_in(residual)]
    if _is_large(residual) or not is_affine(residual, jets):
        return None
    rest = residual.xreplace(dict.fromkeys(jets, sympy.S.Zero))
    size = max(_size(term, region) or 0.0 for term in sympy.Add.make_args(rest))
    return _Row({jet: residual.diff(jet) for jet in jets}, rest, size, (index,))


def _on(row: _Row, region: Region) -> _Row:
    place = {Symbol(region.domain.coordinates[axis]): sympy.Float(x) for axis, x in region.fixed}
    slopes = {jet: slope.xreplace(place) for jet, slope in row.slopes.items()}
    kept = {jet: slope for jet, slope in slopes.items() if not slope.is_zero}
    return replace(row, slopes=kept, rest=row.rest.xreplace(place))


def _clash(rows: list[_Row], region: Region, positive: Collection[str]) -> _Row | None:
    pivots: dict[Symbol, _Row] = {}
    for row in rows:
        if any(
            part.has(sympy.nan, sympy.zoo, sympy.I) for part in (row.rest, *row.slopes.values())
        ):
            continue
        for jet, pivot in pivots.items():
            if jet in row.slopes:
                row = _eliminate(row, pivot, jet, region)
                if _is_large(row.rest, *row.slopes.values()):
                    break
        else:
            if row.slopes:
                pivots[min(row.slopes, key=str)] = row
            elif _cannot_vanish(row, region, positive):
                return row
    return None


def _eliminate(row: _Row, pivot: _Row, jet: Symbol, region: Region) -> _Row:
    mine, theirs = pivot.slopes[jet], row.slopes[jet]
    zero = sympy.S.Zero
    slopes = {
        other: _difference(
            mine * row.slopes.get(other, zero), theirs * pivot.slopes.get(other, zero)
        )
        for other in (row.slopes | pivot.slopes).keys() - {jet}
    }
    return _Row(
        {other: slope for other, slope in slopes.items() if not slope.is_zero},
        _difference(mine * row.rest, theirs * pivot.rest),
        max((_size(mine, region) or 1) * row.size, (_size(theirs, region) or 1) * pivot.size),
        row.sources + pivot.sources,
    )


def _difference(left: Expr, right: Expr) -> Expr:
    """Without the terms that cancel but for rounding."""
    first, second = (side.as_coefficients_dict() for side in (left, right))
    return sympy.Add(
        *(
            (first[term] - second[term]) * term
            for term in {*first, *second}
            if abs(first[term] - second[term]) > AGREEMENT * abs(first[term])
        )
    )


def _cannot_vanish(row: _Row, region: Region, positive: Collection[str]) -> bool:
    signs = {Symbol(name): Symbol(name, positive=True) for name in positive}
    known, unknown = row.rest.as_independent(*signs, as_Add=False)
    is_signed = unknown.xreplace(signs).is_zero is False
    return is_signed and (_size(known, region) or 0) > AGREEMENT * row.size


def _size(expression: Expr, region: Region) -> float | None:
    """Its largest size on the region, if it holds nothing but coordinates."""
    if expression.is_Number:
        return abs(float(expression))
    coordinates = region.domain.coordinates
    if not expression.free_symbols or {s.name for s in expression.free_symbols} - set(coordinates):
        return None
    points = region.sobol(SAMPLES)
    values = evaluate(expression, dict(zip(coordinates, points.T, strict=True)), points[:, 0])
    return float(torch.nan_to_num(values, 0, 0, 0).abs().max())


def _is_large(*expressions: Expr) -> bool:
    return sum(sympy.count_ops(expression) for expression in expressions) > MAX_OPERATIONS
