"""The sections that declare names: constants, domain, fields, parameters and definitions."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

import torch
from sympy import Symbol

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.numerics.seeds import torch_generator
from bpinn_cli.problem.clock import Clock
from bpinn_cli.problem.data.files import Files
from bpinn_cli.problem.data.stamps import read_stamp
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.interpolation import Input
from bpinn_cli.problem.language.algebra import as_number, components
from bpinn_cli.problem.language.calculus import TIME, Space
from bpinn_cli.problem.language.expressions import FUNCTIONALS, OPERATORS, Parser, field_symbols
from bpinn_cli.problem.language.functions import FUNCTIONS
from bpinn_cli.problem.language.syntax import names_in, normalise
from bpinn_cli.problem.priors import DependentPrior, Prior, names_a_prior, parse_prior, values_of
from bpinn_cli.problem.schema import FunctionPrior

if TYPE_CHECKING:
    from bpinn_cli.problem.geometry.meshes import MeshFile

MAX_COORDINATES = 16
LATER = ("domain", "fields", "parameters", "inputs", "definitions")
TRIAL_DRAWS = 256
FIELD_KEYS = ("of", "positive", "mean", "sd", "length")
RESERVED = ("chain", "draw", "probe")


class Scope:
    """What a problem file declares, and a parser that knows those names.

    `entries` are by section and name. An input's arguments are in its file, so the parser knows
    only the constants until the scope is completed with the inputs.
    """

    def __init__(
        self,
        entries: dict[str, dict[str, Entry]],
        domain: Entry,
        fields: Entry,
        files: Files,
        holes: Entry | None = None,
    ) -> None:
        self.entries, self.files = entries, files
        self.declared: dict[str, Entry] = {}
        self.parser = Parser(Space((), {}), {})
        self.parser.later = {name for key in LATER for name in entries[key]}
        self.parser.date = self._date
        self.clock: Clock | None = None
        self.functions: dict[str, FunctionPrior] = {}

        self._constants(entries["constants"])
        self.indicators: dict[str, Input] = {}
        self._mesh: MeshFile | None = None
        self.domain = self._domain(domain)
        if self._mesh or entries["shapes"] or (holes and holes.items()):
            self._shape(domain, holes)
        self.space, self.positive = self._fields(fields)
        self.each = [name for name, entry in entries["parameters"].items() if _is_each(entry)]
        self.priors = self._priors(entries["parameters"])
        for name, entry in entries["inputs"].items():
            self._claim(name, entry)

    def complete(self, inputs: Mapping[str, Input]) -> None:
        inputs = {**inputs, **self.indicators}
        self.space = replace(
            self.space,
            inputs={name: known.arguments for name, known in inputs.items()},
            held=frozenset(name for name, known in inputs.items() if known.hold),
        )
        self.parser.space, self.parser.later = self.space, ()
        self.parser.names |= field_symbols(self.space) | {p: Symbol(p) for p in self.priors}
        self._define(self.entries["definitions"])

    def interval(self, coordinate: str) -> tuple[float, float]:
        axis = self.domain.coordinates.index(coordinate)
        return self.domain.lower[axis], self.domain.upper[axis]

    def times(self, stamps: list[str]) -> list[float]:
        if not (stamps and self.clock):
            return []
        end = self.interval(TIME)[1]
        return list(self.files.calendar.times(stamps, self.clock, end, lambda row: "").tolist())

    def _date(self, coordinate: str, text: str) -> float | None:
        is_date = coordinate == TIME and self.clock and read_stamp(text)
        return self.times([text])[0] if is_date else None

    def place(self, coordinate: str, text: str) -> float:
        """A coordinate's value, which for t may be a date."""
        time = self._date(coordinate, text)
        return self.parser.number(text) if time is None else time

    def show(self, coordinate: str, value: float) -> str:
        return self.clock.show(value) if self.clock and coordinate == TIME else f"{value:.10g}"

    def numbers(self, entry: Entry, count: int, form: str) -> list[float]:
        with entry.located():
            numbers = [] if entry.is_mapping else components(self.parser.parse(entry.text()))
            if len(numbers) != count:
                raise InputError(f"expected {form}.")
            return [as_number(number) for number in numbers]

    def positive_number(self, entry: Entry) -> float:
        (number,) = self.numbers(entry, 1, "one number")
        if number <= 0:
            raise entry.error("this must be positive.")
        return number

    def is_prior(self, entry: Entry) -> bool:
        """Whether it is meant as one, even if misspelt."""
        head, bracket, _ = normalise(entry.text()).partition("(")
        known = (*FUNCTIONS, *OPERATORS, *FUNCTIONALS, *self.declared)
        is_call = bool(bracket) and head.strip().isidentifier()
        return names_a_prior(entry.text()) or (is_call and head.strip() not in known)

    def number_or_prior(self, entry: Entry, is_signed: bool = False) -> float | Prior:
        if not self.is_prior(entry):
            if is_signed:
                return self.numbers(entry, 1, "one number")[0]
            return self.positive_number(entry)
        with entry.located():
            prior = parse_prior(entry.text(), self.parser)
        if not isinstance(prior, Prior):
            raise entry.error("only the priors under 'parameters' may use other parameters.")
        if not (is_signed or prior.is_positive):
            raise entry.error("this needs a positive prior, such as halfnormal(1).")
        return prior

    def coordinate(self, entry: Entry, name: str) -> str:
        if name not in self.domain.coordinates:
            hint = suggest(name, self.domain.coordinates)
            raise entry.error(f"'{name}' is not a coordinate.{hint}")
        return name

    def check_reportable(self, name: str, entry: Entry) -> None:
        self._check_new(name, entry)
        if name in RESERVED or name in (f"{field}_probe" for field in self.space.arguments):
            raise entry.error(f"the results use the name '{name}'. Choose another.")

    def _claim(self, name: str, entry: Entry) -> None:
        self._check_new(name, entry)
        self.declared[name] = entry

    def _check_new(self, name: str, entry: Entry) -> None:
        if not (name.isidentifier() and re.fullmatch(r"\w+", name)):
            raise entry.error(f"'{name}' cannot be a name. Use letters, digits and _.")
        if name in self.declared:
            raise entry.error(f"'{name}' is already declared, as {self.declared[name].path}.")

    def _constants(self, entries: dict[str, Entry]) -> None:
        for entry in entries.values():
            if names_a_prior(entry.text()):
                raise entry.error("a number with a prior goes under 'parameters'.")
        self._define(entries)

    def _define(self, entries: dict[str, Entry]) -> None:
        for name, entry in entries.items():
            self._claim(name, entry)
        for name, entry in in_order(entries):
            with entry.located():
                self.parser.names[name] = self.parser.parse(entry.text())

    def _domain(self, section: Entry) -> Domain:
        extents: dict[str, tuple[float, float]] = {}
        ball: tuple[int, ...] = ()
        for name, entry in self.entries["domain"].items():
            if name == "ball" and entry.is_mapping:
                axes = self._ball(entry)
                # A ball in one dimension is an interval.
                ball = tuple(range(len(extents), len(extents) + len(axes))) if len(axes) > 1 else ()
                extents |= axes
                continue
            if name == "mesh" and entry.is_mapping:
                extents |= self._meshed(entry)
                continue
            self._claim(name, entry)
            low, high = self._ends(name, entry)
            if not low < high:
                raise entry.error("an interval's first end must be below its second.")
            extents[name] = (low, high)
        if not 1 <= len(extents) <= MAX_COORDINATES:
            raise section.error(f"give 1 to {MAX_COORDINATES} coordinates.")
        lower, upper = zip(*extents.values(), strict=True)
        return Domain(tuple(extents), lower, upper, ball)

    def _ends(self, name: str, entry: Entry) -> list[float]:
        calendar = self.files.calendar
        ends = [item.text() for item in entry.items()] if entry.is_list else []
        # Without a unit of time, what could be arithmetic is not taken for a date.
        is_timed = name == TIME and calendar.unit
        if not any(read_stamp(e) and (is_timed or re.search(r"\d{4}-\d\d-|:", e)) for e in ends):
            return self.numbers(entry, 2, "an interval such as [0, 1]")
        if name != TIME or len(ends) != 2:
            raise entry.error("only the interval of t can have dates, and it has two.")
        with entry.located():
            self.clock, end = calendar.interval(ends)
        return [0.0, end]

    def _ball(self, entry: Entry) -> dict[str, tuple[float, float]]:
        keys = entry.mapping(("coordinates", "radius", "centre"), ("coordinates", "radius"))
        names = [normalise(item.text()) for item in keys["coordinates"].items()]
        for name in names:
            self._claim(name, entry)
        radius, centre = self.positive_number(keys["radius"]), [0.0] * len(names)
        if "centre" in keys:
            centre = self.numbers(keys["centre"], len(names), "one number for each coordinate")
        return {x: (mid - radius, mid + radius) for x, mid in zip(names, centre, strict=True)}

    def _meshed(self, entry: Entry) -> dict[str, tuple[float, float]]:
        from bpinn_cli.problem.shaping import mesh_of

        keys = entry.mapping(("coordinates", "file"), ("coordinates", "file"))
        names = [normalise(item.text()) for item in keys["coordinates"].items()]
        if len(names) != 2 or TIME in names:
            raise keys["coordinates"].error("a mesh has two coordinates in space, as in [x, y].")
        for name in names:
            self._claim(name, entry)
        self._mesh = mesh = mesh_of(keys["file"], self.files)
        return {
            name: (float(min(own)), float(max(own)))
            for name, own in zip(names, mesh.extremes.T, strict=True)
        }

    def _shape(self, section: Entry, holes: Entry | None) -> None:
        # Here, so that a problem without shapes does not wait for their libraries.
        from bpinn_cli.problem.shaping import indicators, read_plane

        entries = self.entries["shapes"]
        anchor = next(iter(entries.values()), holes or section)
        plane = read_plane(self.parser, self.domain, self._mesh, entries, holes, anchor)
        self.domain = replace(self.domain, plane=plane)
        self.indicators |= indicators(self.domain)

    def _fields(self, section: Entry) -> tuple[Space, frozenset[str]]:
        arguments, positive = {}, set()
        for name, entry in section.mapping().items():
            self._claim(name, entry)
            keys = entry.mapping(FIELD_KEYS, ("of",)) if entry.is_mapping else {"of": entry}
            listed = {self.coordinate(x, normalise(x.text())) for x in keys["of"].items()}
            if not listed:
                raise entry.error(
                    "list its arguments, as in [x]. A number goes under 'parameters'."
                )
            arguments[name] = tuple(x for x in self.domain.coordinates if x in listed)
            if "positive" in keys and keys["positive"].flag():
                positive.add(name)
            if stated := [key for key in FIELD_KEYS[2:] if key in keys]:
                is_signed = {"mean": name not in positive}
                self.functions[name] = FunctionPrior(
                    **{
                        key: self.number_or_prior(keys[key], is_signed.get(key, False))
                        for key in stated
                    }
                )
        if not arguments:
            raise section.error("declare at least one field.")
        return Space(self.domain.coordinates, arguments), frozenset(positive)

    def _priors(self, entries: dict[str, Entry]) -> dict[str, Prior | DependentPrior]:
        """The shared parameters come first."""
        constants, priors = self.parser.names, {}
        self.parser.names = constants | {name: Symbol(name) for name in entries}
        for name, entry in entries.items():
            self.check_reportable(name, entry)
            self._claim(name, entry)
            stated = entry.mapping()["prior"] if entry.is_mapping else entry
            with stated.located():
                priors[name] = parse_prior(stated.text(), self.parser)
        self.parser.names = constants
        parents = {n: p.parents for n, p in priors.items() if isinstance(p, DependentPrior)}
        for name, own in parents.items():
            for parent in (parent for parent in own if parent in self.each):
                raise entries[name].error(f"a prior may use only shared parameters, not {parent}.")
        order = _sorted(parents, entries)
        if parents:
            shape, generator = (TRIAL_DRAWS, len(priors)), torch_generator(0)
            draws = values_of(priors, torch.randn(shape, generator=generator, dtype=torch.float64))
            for name in (name for name in order if draws[name].isnan().any()):
                raise entries[name].error(
                    f"{priors[name].text} is not a prior for some likely values of "
                    f"{' and '.join(parents[name])}. An sd, a scale or what is inside log() "
                    "needs a positive prior, and bounds must be in order."
                )
        return {name: priors[name] for name in sorted(priors, key=self.each.__contains__)}


def _is_each(entry: Entry) -> bool:
    keys = entry.mapping(("prior", "each"), ("prior",)) if entry.is_mapping else {}
    return "each" in keys and keys["each"].flag()


def in_order(entries: dict[str, Entry]) -> Iterator[tuple[str, Entry]]:
    """Named expressions, each after those among them that it or its derivatives mention."""
    needs = {}
    for name, entry in entries.items():
        with entry.located():
            words = names_in(entry.text())
        stems = {w[:i] for w in words - entries.keys() for i in range(len(w)) if w[i] == "_"}
        needs[name] = sorted((words | (stems - {name})) & entries.keys())
    return iter([(name, entries[name]) for name in _sorted(needs, entries)])


def _sorted(needs: Mapping[str, Iterable[str]], entries: dict[str, Entry]) -> list[str]:
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise entries[cycle[0]].error(f"this is circular: {' uses '.join(cycle[:9])}.") from None
