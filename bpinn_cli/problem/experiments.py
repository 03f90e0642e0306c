"""Several experiments as one problem."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from sympy import Expr, Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.language.calculus import inputs_in, jets_in
from bpinn_cli.problem.priors import Prior
from bpinn_cli.problem.schema import Design, Measurements, Observation, Problem

OWN_SIGMA = Symbol("sigma(experiment)")
"""A merged observation's sigma where its parts' differ. If all are numbers, it has a column."""


def combine(parts: Mapping[str, Problem], split_by: str | None) -> Problem:
    """The parts must have their `aliases`."""
    (first_name, first), *_ = parts.items()
    shared = {name: p for name, p in first.parameters.items() if name not in first.aliases}
    for label, part in parts.items():
        differences = [
            f"the prior of {name}" for name, p in shared.items() if part.parameters[name] != p
        ]
        differences += [
            f"the prior of {name}"
            for name, p in first.functions.items()
            if part.functions[name] != p
        ]
        if (part.domain.coordinates, part.domain.ball) != (
            first.domain.coordinates,
            first.domain.ball,
        ):
            differences.append("the coordinates, or their order")
        if differences:
            raise InputError(f"'{first_name}' and '{label}' must agree in {differences[0]}.")
    own = {
        part.aliases[name]: part.parameters[name]
        for name in first.aliases
        for part in parts.values()
    }
    derived = {
        name: value
        for name, value in first.derived.items()
        if not (jets_in(value) or inputs_in(value) or value.has(*map(Symbol, first.aliases)))
        and all(part.derived[name] == value for part in parts.values())
    }
    observations = {o.name: o for o in _merged(parts)}
    return replace(
        first,
        domain=_covering([part.domain for part in parts.values()]),
        parameters=shared | own,
        observations=tuple(observations.values()),
        inputs={},
        events=(),
        derived=derived,
        clock=first.clock if all(part.clock == first.clock for part in parts.values()) else None,
        experiments={
            label: replace(
                part,
                derived={
                    name: value for name, value in part.derived.items() if name not in derived
                },
                observations=tuple(_sharing(o, observations[o.name]) for o in part.observations),
            )
            for label, part in parts.items()
        },
        aliases={},
        each=frozenset(own),
        split_by=split_by,
    )


def with_observations(problem: Problem, parts: Mapping[str, Problem]) -> Problem:
    """The whole again, once its parts have other measurements."""
    return replace(problem, experiments=parts, observations=_merged(parts))


def _covering(domains: list[Domain]) -> Domain:
    lower = tuple(map(min, zip(*(domain.lower for domain in domains), strict=True)))
    upper = tuple(map(max, zip(*(domain.upper for domain in domains), strict=True)))
    return replace(domains[0], lower=lower, upper=upper)


def _sharing(observation: Observation, whole: Observation) -> Observation:
    """The default prior of a noise level follows from all the experiments' data."""
    if whole.infers_sigma and isinstance(whole.source, Measurements):
        return replace(observation, sigma=whole.sigma_prior)
    return observation


def _merged(parts: Mapping[str, Problem]) -> tuple[Observation, ...]:
    named: dict[str, dict[int, Observation]] = {}
    for index, part in enumerate(parts.values()):
        for observation in part.observations:
            named.setdefault(observation.name, {})[index] = observation
    return tuple(_merge(members, list(parts)) for members in named.values())


def _merge(members: dict[int, Observation], labels: list[str]) -> Observation:
    def traits(o: Observation) -> dict[str, object]:
        return {
            "noise": o.noise,
            "inferred sigma": (o.infers_sigma, _law(o.sigma) if o.infers_sigma else None),
            "df or dispersion": _law(o.shape),
            "kind of source, 'file' or 'simulate'": type(o.source),
        }

    (start, first), *_ = members.items()
    for index, other in members.items():
        for what, trait in traits(other).items():
            if trait != traits(first)[what]:
                raise InputError(
                    f"the column '{first.name}' must have the same {what} in '{labels[start]}' and "
                    f"in '{labels[index]}'. Otherwise give it another name in one of them."
                )
    is_same = first.infers_sigma or all(o.sigma == first.sigma for o in members.values())
    sigma: float | Prior | Expr | None = first.sigma if is_same else OWN_SIGMA
    if isinstance(first.source, Design):
        return replace(first, sigma=sigma)
    data = [o.data for o in members.values()]
    counts = torch.tensor([len(rows.values) for rows in data])
    columns = {
        name: torch.cat([rows.columns.get(name, rows.values * torch.nan) for rows in data])
        for name in dict.fromkeys(name for rows in data for name in rows.columns)
    }
    stated = [o.stated_sigma for o in members.values()]
    if not is_same and None not in stated:
        columns[OWN_SIGMA.name] = torch.tensor(stated, dtype=torch.float64).repeat_interleave(
            counts
        )
    sides = [
        torch.zeros_like(rows.values, dtype=torch.int8) if rows.censored is None else rows.censored
        for rows in data
    ]
    lines = [rows.lines for rows in data if rows.lines is not None]
    merged = Measurements(
        torch.cat([rows.points for rows in data]),
        torch.cat([rows.values for rows in data]),
        ", ".join(dict.fromkeys(rows.file for rows in data if rows.file)) or None,
        sum(rows.missing for rows in data),
        columns,
        torch.cat(sides) if any(rows.censored is not None for rows in data) else None,
        np.concatenate(lines) if lines else None,
        torch.tensor(list(members)).repeat_interleave(counts),
    )
    return replace(first, sigma=sigma, source=merged)


def _law(value: object) -> object:
    """A prior, however it was spelt."""
    return replace(value, text="") if isinstance(value, Prior) else value
