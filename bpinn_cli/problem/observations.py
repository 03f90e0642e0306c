"""The observations of a problem file, with their measurements or their designs."""

import os.path
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sympy import Expr

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.measurements import read_measurements
from bpinn_cli.problem.data.tables import Table, read_table
from bpinn_cli.problem.declarations import Scope
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.language.calculus import jets_in, normal_symbol
from bpinn_cli.problem.language.expressions import OPERATORS
from bpinn_cli.problem.language.functions import FUNCTIONS
from bpinn_cli.problem.language.syntax import normalise
from bpinn_cli.problem.priors import Prior, parse_prior
from bpinn_cli.problem.relations import check_normal, read_regions
from bpinn_cli.problem.schema import Design, Measurements, Observation
from bpinn_cli.problem.simulate import MAX_COUNT

KEYS = ("file", "simulate", "column", "of", "sigma", "noise")


@dataclass
class _Files:
    """Reads in one pass all the columns that the observations take from a file."""

    columns: dict[Path, list[str]] = field(default_factory=dict)
    tables: dict[Path, Table] = field(default_factory=dict)

    def read(self, path: Path, names: Sequence[str], optional: Sequence[str]) -> Table:
        # A workbook may keep other columns on other sheets.
        if path not in self.tables or not self.tables[path].columns.keys() >= set(names):
            self.tables[path] = read_table(path, names, [*optional, *self.columns[path]])
        return self.tables[path]


def read_observations(scope: Scope, section: Entry, folder: Path) -> tuple[Observation, ...]:
    entries = [(entry, entry.mapping(KEYS, required=["column"])) for entry in section.items()]
    if not entries:
        raise section.error("give at least one observation.")
    files = _Files()
    for entry, keys in entries:
        if ("file" in keys) == ("simulate" in keys):
            raise entry.error("an observation has either 'file' or 'simulate'.")
        if "file" in keys:
            path = _path(keys["file"], folder)
            files.columns.setdefault(path, []).append(_column(scope, keys["column"]))

    observations: dict[str, Observation] = {}
    for entry, keys in entries:
        column = _column(scope, keys["column"])
        name = _new_name(column, observations)
        of = _measured(scope, keys)
        sigma = _sigma(scope, keys["sigma"]) if "sigma" in keys else None
        if not isinstance(sigma, float) and f"sigma_{name}" in scope.priors:
            raise entry.error(
                f"'sigma_{name}' is this noise level's name, and also a parameter's. "
                "Its prior goes here, as 'sigma'."
            )
        lognormal = "noise" in keys and keys["noise"].choice("normal", "lognormal") != "normal"
        source: Measurements | Design
        if "file" in keys:
            used = scope.space.varies_along(of)
            needed = [x for x in scope.domain.coordinates if x in used]
            path = _path(keys["file"], folder)
            source = read_measurements(path, column, scope.domain, needed, lognormal, files.read)
            uses_normal = of.has(*map(normal_symbol, scope.domain.coordinates))
            if uses_normal and scope.domain.normals(source.points).isnan().any():
                raise entry.error("normal_diff() needs every measurement to be on the boundary.")
        else:
            source = _design(scope, keys["simulate"], of)
        observations[name] = Observation(
            name, column, of, sigma, "lognormal" if lognormal else "normal", source
        )
    return tuple(observations.values())


def _path(entry: Entry, folder: Path) -> Path:
    # Unlike pathlib's, these two functions accept any text.
    path = folder / os.path.expanduser(entry.text().replace("\\", "/"))  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        hint = suggest(path.name, (other.name for other in folder.glob("*.*")))
        raise entry.error(f"there is no file {path}.{hint}")
    return path


def _column(scope: Scope, entry: Entry) -> str:
    if entry.is_list:
        raise entry.error("name one column. Each column is an observation of its own.")
    if normalise(column := entry.text()) in scope.domain.coordinates:
        raise entry.error(f"'{column}' is a coordinate, not a measurement.")
    return column


def _new_name(column: str, taken: Collection[str]) -> str:
    # A slash, as in "speed (m/s)", cannot be in the name of a netCDF variable.
    stem = column.replace("/", "_")
    names = (f"{stem}_{number}" if number > 1 else stem for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _measured(scope: Scope, keys: dict[str, Entry]) -> Expr:
    entry = keys.get("of", keys["column"])
    with entry.located():
        try:
            of = scope.parser.scalar(entry.text())
        except InputError:
            if "of" in keys:
                raise
            hint = suggest(entry.text(), scope.space.arguments)
            raise InputError(f"say what '{entry.text()}' measures, with 'of'.{hint}") from None
    if not jets_in(of):
        raise entry.error("an observation must involve a field.")
    return of


def _sigma(scope: Scope, entry: Entry) -> float | Prior:
    head, bracket, _ = normalise(entry.text()).partition("(")
    if not (bracket and head.strip().isidentifier()) or head.strip() in (*FUNCTIONS, *OPERATORS):
        return scope.positive_number(entry)
    with entry.located():
        prior = parse_prior(entry.text(), scope.parser)
    if not (isinstance(prior, Prior) and prior.is_positive):
        raise entry.error("a noise level needs a positive prior, such as halfnormal(1).")
    return prior


def _design(scope: Scope, entry: Entry, of: Expr) -> Design:
    keys = entry.mapping(("at", "layout", "n", "sigma"))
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
