"""The observations of a problem file, with their measurements or their designs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast, get_args

import torch
from sympy import Expr

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.files import Request
from bpinn_cli.problem.data.measurements import measurements
from bpinn_cli.problem.data.tables import Table
from bpinn_cli.problem.declarations import Scope
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.instruments import Instrument
from bpinn_cli.problem.language.calculus import jets_in, normal_symbol, show
from bpinn_cli.problem.language.formula import evaluate
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.language.syntax import normalise
from bpinn_cli.problem.places import check_places
from bpinn_cli.problem.priors import Prior
from bpinn_cli.problem.relations import check_normal, read_regions
from bpinn_cli.problem.schema import COUNTS, SHAPES, Design, Measurements, Noise, Observation
from bpinn_cli.problem.simulate import MAX_COUNT
from bpinn_cli.problem.sources import Source

KEYS = ("file", "simulate", "column", "of", "sigma", "noise", "coordinates", "df", "dispersion")

type Observations = list[tuple[Entry, Mapping[str | None, Observation]]]
"""Each entry's observation by experiment. None stands for all of them."""


@dataclass(frozen=True)
class _Stated:
    """An entry before its file is read. `columns` are those that its expressions use."""

    entry: Entry
    observation: Observation
    columns: list[str]
    source: Source | None


def files_of(entries: Sequence[Entry]) -> set[str]:
    return {keys["file"].text() for entry in entries if "file" in (keys := entry.mapping(KEYS))}


def read_observations(scope: Scope, entries: Sequence[Entry]) -> Observations:
    stated: dict[str, _Stated] = {}
    requests: dict[str, list[Request]] = {}
    for entry in entries:
        new = _state(scope, entry, stated)
        stated[new.observation.name] = new
        if new.source:
            requests.setdefault(entry.mapping()["file"].text(), []).append(_request(new))

    observations: Observations = []
    for new in stated.values():
        own: dict[str | None, Observation] = {None: new.observation}
        if new.source:
            # A file is read in one pass for all the columns that are taken from it.
            whole = reduce(
                Request.also, requests[new.entry.mapping()["file"].text()], _request(new)
            )
            tables = new.source.read(whole)
            own = {
                label: replace(new.observation, source=_measurements(scope, new, table))
                for label, table in tables.items()
            }
            if not any(len(o.data.values) for o in own.values()):
                origin, column = next(iter(tables.values())).origin, new.observation.column
                raise InputError(f"{origin}: column '{column}' holds no measurements.")
        if scope.files.split_by and None in own:
            raise new.entry.error(
                f"this needs a file with the column '{scope.files.split_by}', "
                "which says whose each measurement is."
            )
        observations.append((new.entry, own))
    return observations


def read_instruments(scope: Scope, entries: Sequence[Entry]) -> tuple[Instrument, ...]:
    """The entries, without reading their files."""
    instruments: dict[str, Instrument] = {}
    for entry in entries:
        new = _state(scope, entry, instruments)
        fixed = new.source.fixed if new.source else {}
        instruments[new.observation.name] = Instrument(new.observation, (*new.columns,), fixed)
    return tuple(instruments.values())


def _request(stated: _Stated) -> Request:
    assert stated.source
    return replace(stated.source.request, limits=frozenset([stated.observation.column]))


def _state(scope: Scope, entry: Entry, taken: Collection[str]) -> _Stated:
    keys = entry.mapping(KEYS, required=["column"])
    if ("file" in keys) == ("simulate" in keys):
        raise entry.error("an observation has either 'file' or 'simulate'.")
    column = _column(scope, keys["column"])
    columns: dict[str, tuple[Entry, str]] = {}
    of = _measured(scope, keys, columns)
    noise = (
        cast(Noise, keys["noise"].choice(*get_args(Noise.__value__)))
        if "noise" in keys
        else "normal"
    )
    if noise in COUNTS and "sigma" in keys:
        raise keys["sigma"].error(f"{noise} noise has no sigma: its spread follows from its mean.")
    sigma = _sigma(scope, keys["sigma"], columns) if "sigma" in keys else None
    # A file's measurements take the place of this design.
    design = (
        _design(scope, keys["simulate"], of, noise)
        if "simulate" in keys
        else Design((), "random", None, None)
    )
    observation = Observation(
        _new_name(column, taken), column, of, sigma, noise, design, _shape(scope, keys, noise)
    )
    names = [observation.sigma_name] * observation.infers_sigma
    names += [observation.shape_name] if isinstance(observation.shape, Prior) else []
    for name in (
        name for name in names if name in scope.priors or name in scope.entries["derived"]
    ):
        key = name.partition("_")[0]
        raise entry.error(
            f"'{name}' is the name of this column's {key}, and is also declared. "
            f"Its prior goes here, as '{key}'."
        )
    if "file" not in keys:
        if "coordinates" in keys:
            raise keys["coordinates"].error("this names the columns of a 'file'.")
        for item, complaint in columns.values():
            raise item.error(complaint)
        with entry.located():
            points = torch.cat([region.quadrature(256)[0] for region in design.regions])
            _check_reach(scope, observation, Measurements(points, points[:, 0]))
        return _Stated(entry, observation, [], None)
    needed = set().union(*map(scope.space.varies_along, observation.expressions))
    source = Source(scope, keys, scope.domain.coordinates, needed, column, columns)
    return _Stated(entry, observation, list(columns), source)


def _measurements(scope: Scope, stated: _Stated, table: Table) -> Measurements:
    observation, domain = stated.observation, scope.domain
    data = measurements(table, observation.column, domain, observation.noise, stated.columns)
    normal = list(map(normal_symbol, domain.coordinates))
    uses_normal = any(expression.has(*normal) for expression in observation.expressions)
    if uses_normal and domain.normals(data.points).isnan().any():
        raise stated.entry.error("normal_diff() needs every measurement to be on the boundary.")
    with stated.entry.located():
        _check_reach(scope, observation, data)
    return data


def _check_reach(scope: Scope, observation: Observation, data: Measurements) -> None:
    """The places and the noise levels that follow from the rows alone."""

    def where(row: int) -> str:
        return "" if data.lines is None else f"{data.file}, line {data.lines[row]}: "

    known = dict(zip(scope.domain.coordinates, data.points.T, strict=True)) | dict(data.columns)
    for expression in observation.expressions:
        check_places(expression, scope.domain, known, where)
    sigma = observation.sigma
    if (
        isinstance(sigma, Expr)
        and not sigma.has(at, integral)
        and all(s.name in known for s in sigma.free_symbols)
    ):
        values = evaluate(sigma, known, data.values)
        if len(wrong := (~((values > 0) & values.isfinite())).nonzero()):
            row = int(wrong[0])
            raise InputError(
                f"{where(row)}sigma must be positive, but {show(sigma)} is {values[row]:g}."
            )


def _column(scope: Scope, entry: Entry) -> str:
    if entry.is_list:
        raise entry.error("name one column. Each column is an observation of its own.")
    if normalise(column := entry.text()) in scope.domain.coordinates:
        raise entry.error(f"'{column}' is a coordinate, not a measurement.")
    if column == scope.files.split_by:
        raise entry.error(f"'{column}' names the experiments, and is not a measurement.")
    return column


def _new_name(column: str, taken: Collection[str]) -> str:
    # A slash, as in "speed (m/s)", cannot be in the name of a netCDF variable.
    stem = column.replace("/", "_")
    names = (f"{stem}_{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _with_columns(scope: Scope, entry: Entry, columns: dict[str, tuple[Entry, str]]) -> Expr:
    with entry.located():
        expression, named = scope.parser.with_columns(entry.text())
    columns |= {name: (entry, complaint) for name, complaint in named.items()}
    return expression


def _measured(scope: Scope, keys: dict[str, Entry], columns: dict[str, tuple[Entry, str]]) -> Expr:
    entry = keys.get("of", keys["column"])
    if "of" in keys:
        of = _with_columns(scope, entry, columns)
    else:
        try:
            of = scope.parser.scalar(entry.text())
        except InputError:
            hint = suggest(entry.text(), scope.space.arguments)
            raise entry.error(f"say what '{entry.text()}' measures, with 'of'.{hint}") from None
    if not jets_in(of):
        complaints = (complaint for _, complaint in columns.values())
        raise entry.error(next(complaints, "an observation must involve a field."))
    return of


def _sigma(
    scope: Scope, entry: Entry, columns: dict[str, tuple[Entry, str]]
) -> float | Prior | Expr:
    if scope.is_prior(entry):
        return scope.number_or_prior(entry)
    sigma = _with_columns(scope, entry, columns)
    if sigma.is_number:
        return scope.positive_number(entry)
    if sigma.is_Symbol and sigma.name in scope.priors and not scope.priors[sigma.name].is_positive:
        raise entry.error(
            f"as a noise level, {sigma} needs a positive prior, such as halfnormal(1)."
        )
    return sigma


def _shape(scope: Scope, keys: dict[str, Entry], noise: Noise) -> float | Prior | None:
    for family, (key, _) in SHAPES.items():
        if key in keys and noise != family:
            raise keys[key].error(f"'{key}' goes with 'noise: {family}'.")
    if noise not in SHAPES:
        return None
    key, default = SHAPES[noise]
    shape = scope.number_or_prior(keys[key]) if key in keys else default
    if "simulate" in keys and isinstance(shape, Prior):
        raise keys["simulate"].error(f"simulating {noise} noise needs a number for '{key}'.")
    return shape


def _design(scope: Scope, entry: Entry, of: Expr, noise: Noise) -> Design:
    keys = entry.mapping(("at", "layout", "n", *(() if noise in COUNTS else ["sigma"])))
    regions = read_regions(scope, keys["at"]) if "at" in keys else (scope.domain.interior,)
    check_normal(scope, entry, of, regions)
    count = scope.positive_number(keys["n"]) if "n" in keys else None
    if count is not None and not (count.is_integer() and count <= MAX_COUNT):
        raise keys["n"].error(f"this must be a whole number, up to {MAX_COUNT:,}.")
    on_grid = "layout" in keys and keys["layout"].choice("random", "grid") == "grid"
    return Design(
        regions,
        "grid" if on_grid else "random",
        int(count) if count else None,
        scope.positive_number(keys["sigma"]) if "sigma" in keys else None,
    )
