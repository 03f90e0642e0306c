"""The problem file's sections, read in the order in which they may refer to one another."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sympy import Expr, ImmutableMatrix, Symbol

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.calculus import Jet, Space, jets_in, normal_symbol
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.domain import ROUNDING, Domain, Region
from bpinn_cli.problem.expressions import Parser, Value, as_number, field_symbols, normalise
from bpinn_cli.problem.measurements import read_measurements
from bpinn_cli.problem.priors import Prior, names_a_prior, parse_prior
from bpinn_cli.problem.schema import (
    Design,
    Measurements,
    Observation,
    Problem,
    Relation,
    Truth,
    geometry,
)
from bpinn_cli.problem.tables import read_text

MAX_BYTES = 1_000_000
MAX_COORDINATES = 16
SECTIONS = (
    *("domain", "fields", "constants", "parameters", "definitions"),
    *("equations", "conditions", "observations", "truth"),
)
RESERVED = ("chain", "draw", "probe")


@dataclass(frozen=True)
class ProblemFile:
    text: str
    problem: Problem
    truth: Truth


def read_problem(path: Path, with_data: bool = True) -> ProblemFile:
    return parse_problem(read_text(path, MAX_BYTES), str(path), path.parent if with_data else None)


def parse_problem(text: str, origin: str, folder: Path | None) -> ProblemFile:
    """Data files are found from `folder`. Without one, the observations are left out."""
    root = Entry.parse(text, origin)
    sections = root.mapping(SECTIONS, required=("domain", "fields", "observations"))
    reader = _Reader(sections)
    relations = reader.equations()
    relations += reader.conditions(relations)
    observations = reader.observations(folder) if folder else ()
    problem = Problem(
        reader.domain, reader.space, reader.positive, reader.priors, relations, observations
    )
    if folder:
        reader.check_all_used(problem)
    return ProblemFile(text, problem, reader.truth())


class _Reader:
    def __init__(self, sections: dict[str, Entry]) -> None:
        self.sections = sections
        self.declared: dict[str, Entry] = {}
        self.parser = Parser(Space((), {}), {})
        self._define("constants", self._constant)
        self.domain = self._domain()
        self.space, self.positive = self._fields()
        self.priors: dict[str, Prior] = {}
        for name, entry in self._declare("parameters").items():
            with entry.located():
                self.priors[name] = parse_prior(entry.text(), self.parser)
        self.parser.space = self.space
        self.parser.names |= field_symbols(self.space) | {p: Symbol(p) for p in self.priors}
        self._define("definitions", self.parser.parse)

    def _mapping(self, section: str) -> dict[str, Entry]:
        return self.sections[section].mapping() if section in self.sections else {}

    def _items(self, section: str) -> list[Entry]:
        return self.sections[section].items() if section in self.sections else []

    def _declare(self, section: str) -> dict[str, Entry]:
        entries = self._mapping(section)
        for name, entry in entries.items():
            self._claim(name, entry)
            if section == "parameters" and name in RESERVED:
                raise entry.error(f"'{name}' names an axis of the results. Choose another name.")
        return entries

    def _claim(self, name: str, entry: Entry) -> None:
        if not (name.isidentifier() and re.fullmatch(r"\w+", name)):
            raise entry.error(f"'{name}' cannot be a name. Use letters, digits and _.")
        if name in self.declared:
            raise entry.error(f"'{name}' is already declared, as {self.declared[name].path}.")
        self.declared[name] = entry

    def _define(self, section: str, parse: Callable[[str], Value]) -> None:
        """Bind a section's names, each after those in the section that it mentions."""
        waiting = self._declare(section)
        words = {
            name: set(re.findall(r"(?<![\w.])[^\W\d]\w*+(?!\s*\()", normalise(entry.text())))
            for name, entry in waiting.items()
        }
        while waiting:
            ready = [name for name in waiting if not words[name] & waiting.keys()]
            if not ready:
                name = next(iter(waiting))
                raise waiting[name].error(f"the definition of '{name}' is circular.")
            for name in ready:
                entry = waiting.pop(name)
                with entry.located():
                    self.parser.names[name] = parse(entry.text())

    def _constant(self, text: str) -> Value:
        if names_a_prior(text):
            raise InputError("a number with a prior goes under 'parameters'.")
        return self.parser.parse(text)

    def _numbers(self, entry: Entry, count: int, form: str) -> list[float]:
        with entry.located():
            value = self.parser.parse(entry.text())
            numbers = list(value) if isinstance(value, ImmutableMatrix) else [value]
            if len(numbers) != count:
                raise InputError(f"expected {form}.")
            return [as_number(number) for number in numbers]

    def _positive(self, entry: Entry) -> float:
        (number,) = self._numbers(entry, 1, "one number")
        if number <= 0:
            raise entry.error("this must be positive.")
        return number

    def _domain(self) -> Domain:
        extents: dict[str, tuple[float, float]] = {}
        ball: list[int] = []
        for name, entry in self._mapping("domain").items():
            if name == "ball" and entry.is_mapping:
                keys = entry.mapping(("coordinates", "radius", "centre"), ("coordinates", "radius"))
                names = [normalise(item.text()) for item in keys["coordinates"].items()]
                radius, centre = self._positive(keys["radius"]), [0.0] * len(names)
                if "centre" in keys:
                    centre = self._numbers(keys["centre"], len(names), "one number a coordinate")
                for coordinate, middle in zip(names, centre, strict=True):
                    self._claim(coordinate, entry)
                    # A ball in one dimension is an interval.
                    ball += [len(extents)] if len(names) > 1 else []
                    extents[coordinate] = (middle - radius, middle + radius)
            else:
                self._claim(name, entry)
                low, high = self._numbers(entry, 2, "an interval such as [0, 1]")
                if not low < high:
                    raise entry.error("an interval's first end must be below its second.")
                extents[name] = (low, high)
        if not 1 <= len(extents) <= MAX_COORDINATES:
            raise self.sections["domain"].error(f"give 1 to {MAX_COORDINATES} coordinates.")
        lower, upper = zip(*extents.values(), strict=True)
        return Domain(tuple(extents), lower, upper, tuple(ball))

    def _coordinate(self, entry: Entry, name: str) -> str:
        if name not in self.domain.coordinates:
            hint = suggest(name, self.domain.coordinates)
            raise entry.error(f"'{name}' is not a coordinate.{hint}")
        return name

    def _fields(self) -> tuple[Space, frozenset[str]]:
        arguments, positive = {}, set()
        for name, entry in self._declare("fields").items():
            keys = entry.mapping(("of", "positive"), ("of",)) if entry.is_mapping else {"of": entry}
            listed = {self._coordinate(x, normalise(x.text())) for x in keys["of"].items()}
            if not listed:
                raise entry.error("a field needs an argument. A number goes under 'parameters'.")
            arguments[name] = tuple(x for x in self.domain.coordinates if x in listed)
            flag = keys["positive"].choice("true", "false", "yes", "no") if len(keys) > 1 else ""
            if flag in ("true", "yes"):
                positive.add(name)
        if not arguments:
            raise self.sections["fields"].error("declare at least one field.")
        return Space(self.domain.coordinates, arguments), frozenset(positive)

    def _relations(self, entry: Entry, regions: tuple[Region, ...]) -> tuple[Relation, ...]:
        with entry.located():
            residuals = self.parser.residuals(entry.text())
        for residual in residuals:
            if not jets_in(residual):
                raise entry.error("this equation involves no field.")
            if self._uses_normal(residual) and not set(regions) <= set(self.domain.boundary):
                raise entry.error("normal_diff() is defined only on the boundary.")
        return tuple(Relation(residual, region) for residual in residuals for region in regions)

    def _uses_normal(self, expression: Expr) -> bool:
        return bool(expression.has(*map(normal_symbol, self.domain.coordinates)))

    def equations(self) -> tuple[Relation, ...]:
        inside = (self.domain.interior,)
        return sum((self._relations(entry, inside) for entry in self._items("equations")), ())

    def conditions(self, equations: tuple[Relation, ...]) -> tuple[Relation, ...]:
        relations: tuple[Relation, ...] = ()
        for entry in self._items("conditions"):
            if "periodic" in entry.mapping(("at", "holds", "periodic")):
                for item in entry.mapping(("periodic",))["periodic"].items():
                    relations += self._periodic(item, equations)
            else:
                keys = entry.mapping(required=("at", "holds"))
                for holds in keys["holds"].items():
                    relations += self._relations(holds, self._regions(keys["at"]))
        return relations

    def _interval(self, entry: Entry, name: str) -> int:
        axis = self.domain.coordinates.index(self._coordinate(entry, name))
        if axis in self.domain.ball:
            raise entry.error(f"'{name}' belongs to the ball. Use 'at: boundary'.")
        return axis

    def _regions(self, entry: Entry) -> tuple[Region, ...]:
        text = normalise(entry.text())
        if text in ("boundary", "interior"):
            return self.domain.boundary if text == "boundary" else (self.domain.interior,)
        fixed = {}
        for part in re.split(r"(?:,|\band\b)(?=\s*\w+\s*=)", text):
            name, equals, value = part.replace("==", "=").partition("=")
            if not equals:
                raise entry.error(f"'{text}' must be 'boundary', or a face such as 'x = 0'.")
            axis = self._interval(entry, name.strip())
            low, high = self.domain.lower[axis], self.domain.upper[axis]
            with entry.located():
                place = self.parser.number(value)
            ends = [end for end in (low, high) if abs(place - end) <= ROUNDING * (high - low)]
            if not (ends or low < place < high):
                raise entry.error(f"{part.strip()} is outside the domain, [{low:g}, {high:g}].")
            fixed[axis] = ends[0] if ends else place
        return (Region(self.domain, tuple(fixed.items())),)

    def _periodic(self, entry: Entry, equations: tuple[Relation, ...]) -> tuple[Relation, ...]:
        """Each field joins up, with its derivatives below the highest that the equations use."""
        name = normalise(entry.text())
        axis = self._interval(entry, name)
        near, far = (
            Region(self.domain, ((axis, ends[axis]),))
            for ends in (self.domain.lower, self.domain.upper)
        )
        used = jets_in(*(equation.residual for equation in equations))
        return tuple(
            Relation(Jet(field, (name,) * order).symbol, near, far)
            for field, arguments in self.space.arguments.items()
            if name in arguments
            for order in range(max([1] + [j.along.count(name) for j in used if j.field == field]))
        )

    def observations(self, folder: Path) -> tuple[Observation, ...]:
        observations: list[Observation] = []
        for entry in self._items("observations"):
            keys = entry.mapping(("file", "simulate", "column", "of", "sigma", "noise"), ["column"])
            column = keys["column"].text()
            if column in self.domain.coordinates:
                raise keys["column"].error(f"'{column}' is a coordinate, not a measurement.")
            if "of" not in keys and normalise(column) not in self.declared and "_" not in column:
                hint = suggest(column, self.space.arguments)
                raise entry.error(f"say what '{column}' measures, with 'of'.{hint}")
            with (described := keys.get("of", keys["column"])).located():
                of = self.parser.scalar(described.text())
            if not jets_in(of):
                raise described.error("an observation must involve a field.")
            lognormal = "noise" in keys and keys["noise"].choice("normal", "lognormal") != "normal"
            if ("file" in keys) == ("simulate" in keys):
                raise entry.error("an observation has either 'file' or 'simulate'.")
            source = (
                self._measurements(keys["file"], folder, column, of, lognormal)
                if "file" in keys
                else self._design(keys["simulate"], of)
            )
            sigma = self._sigma(keys["sigma"]) if "sigma" in keys else None
            repeats = sum(other.column == column for other in observations)
            name = f"{column}_{repeats + 1}" if repeats else column
            if not isinstance(sigma, float) and f"sigma_{name}" in self.priors:
                raise entry.error(f"'sigma_{name}' is this noise level's name, and a parameter's.")
            observations.append(Observation(name, column, of, sigma, lognormal, source))
        if not observations:
            raise self.sections["observations"].error("give at least one observation.")
        return tuple(observations)

    def _measurements(
        self, entry: Entry, folder: Path, column: str, of: Expr, lognormal: bool
    ) -> Measurements:
        used = {x for jet in jets_in(of) for x in self.space.arguments[jet.field]}
        needed = [x for x in self.domain.coordinates if x in used or of.has(Symbol(x))]
        path = folder / Path(entry.text().replace("\\", "/")).expanduser()
        data = read_measurements(path, column, self.domain, needed, lognormal)
        if any(value.isnan().any() for value in geometry(self.domain, data.points, of).values()):
            raise entry.error("normal_diff() needs every measurement to be on the boundary.")
        return data

    def _design(self, entry: Entry, of: Expr) -> Design:
        keys = entry.mapping(("at", "layout", "n", "sigma"))
        regions = self._regions(keys["at"]) if "at" in keys else (self.domain.interior,)
        if self._uses_normal(of) and not set(regions) <= set(self.domain.boundary):
            raise entry.error("normal_diff() is defined only on the boundary.")
        count = self._positive(keys["n"]) if "n" in keys else None
        if count is not None and not count.is_integer():
            raise keys["n"].error("this must be a whole number.")
        on_grid = "layout" in keys and keys["layout"].choice("random", "grid") == "grid"
        return Design(
            regions,
            "grid" if on_grid else "random",
            int(count) if count else None,
            self._positive(keys["sigma"]) if "sigma" in keys else None,
        )

    def _sigma(self, entry: Entry) -> float | Prior:
        if not names_a_prior(entry.text()):
            return self._positive(entry)
        with entry.located():
            prior = parse_prior(entry.text(), self.parser)
        if not prior.is_positive:
            raise entry.error("a noise level needs a positive prior, such as halfnormal(1).")
        return prior

    def check_all_used(self, problem: Problem) -> None:
        expressions = [relation.residual for relation in problem.relations]
        expressions += [observation.of for observation in problem.observations]
        used = {jet.field for jet in jets_in(*expressions)}
        for name in problem.fields:
            if name not in used:
                raise self.declared[name].error(f"no equation or observation uses '{name}'.")

    def truth(self) -> Truth:
        known = [*self.priors, *self.space.arguments]
        entries = self.sections["truth"].mapping(known) if "truth" in self.sections else {}
        parameters: dict[str, float] = {}
        fields: dict[str, Expr] = {}
        for name, entry in entries.items():
            with entry.located():
                if name in self.priors:
                    parameters[name] = self.parser.number(entry.text())
                    continue
                fields[name] = self.space.substitute(self.parser.scalar(entry.text()), fields)
            allowed = {*self.space.arguments[name], *(entries.keys() & self.priors.keys())}
            if unknown := {symbol.name for symbol in fields[name].free_symbols} - allowed:
                raise entry.error(
                    f"the true {name} may use its own arguments and other true values, "
                    f"but not '{min(unknown).split('[')[0]}'."
                )
        return Truth(parameters, fields)
