"""A problem in plain text, as it was understood."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sympy import Expr

from bpinn_cli.problem.interpolation import Input
from bpinn_cli.problem.language.calculus import TIME, show
from bpinn_cli.problem.priors import DependentPrior, Prior
from bpinn_cli.problem.schema import COUNTS, Design, Event, Observation, Problem, Relation

if TYPE_CHECKING:
    from bpinn_cli.problem.geometry.plane import Plane

SHOWN = 8
"""Longer lists of experiments or of an event's times are cut short."""


def describe(problem: Problem) -> str:
    """With experiments, what is the same in all of them comes first."""
    first, *others = parts = [_sections(part) for part in problem.parts]
    common = {
        title: [line for line in lines if all(line in other[title] for other in others)]
        for title, lines in first.items()
    }
    whole = _sections(problem)
    sections = common | {key: whole[key] for key in ("Fields", "Observations")}
    sections["Parameters"] = _parameters(problem)
    sections["Derived"] = list(dict.fromkeys(whole["Derived"] + common["Derived"]))
    if problem.experiments:
        sections["Observations"] = [
            _observation(o, len(others) + 1 if problem.split_by else 0)
            for o in problem.observations
        ]
    for label, own in list(zip(problem.experiments, parts, strict=False))[
        : SHOWN if problem.split_by else None
    ]:
        sections[f"Experiment {label}"] = [
            f"{title}: {line}"
            for title, lines in own.items()
            for line in lines
            if line not in common[title] or title == "Observations"
        ]
    if problem.split_by and len(parts) > SHOWN:
        sections["More experiments"] = [_some(list(problem.experiments)[SHOWN:])]
    return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _sections(problem: Problem) -> dict[str, list[str]]:
    domain, clock = problem.domain, problem.clock
    extents = [
        f"{name} in {domain.extent(axis)}{', within the ball' if axis in domain.ball else ''}"
        + (f", in {clock.unit}s from {clock.show(0)}" if clock and name == TIME else "")
        for axis, name in enumerate(domain.coordinates)
    ]
    return {
        "Domain": extents,
        "Shapes": _shapes(domain.plane) if domain.plane else [],
        "Fields": [_field(problem, name) for name in problem.fields],
        "Parameters": [],
        "Inputs": [
            _input(name, known) for name, known in problem.inputs.items() if name.isidentifier()
        ],
        "Equations": [_relation(r) for r in problem.relations if not r.is_condition],
        "Conditions": [_relation(r) for r in problem.relations if r.is_condition],
        "Events": _events(problem.events),
        "Observations": [_observation(observation) for observation in problem.observations],
        "Derived": [f"{name} = {show(value)}" for name, value in problem.derived.items()],
    }


def _shapes(plane: Plane) -> list[str]:
    lines = [
        f"{name}: {shape.text}{', a hole' * (name in plane.holes)}"
        for name, shape in plane.shapes.items()
    ]
    if plane.mesh:
        lines.insert(0, f"{plane.outline.text}: {len(plane.triangles):,} triangles")
    return lines


def _some(items: list[str]) -> str:
    more = f" and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
    return ", ".join(items[:SHOWN]) + more


def _stated(name: str, value: float | Prior | Expr) -> str:
    if isinstance(value, Prior):
        return f"{name} ~ {value.text}"
    return f"{name} = {show(value) if isinstance(value, Expr) else f'{value:g}'}"


def _field(problem: Problem, name: str) -> str:
    text = f"{name}({', '.join(problem.space.arguments[name])})"
    text += " > 0" * (name in problem.positive)
    if name in problem.functions:
        stated = vars(problem.functions[name]).items()
        text += ", with " + ", ".join(_stated(key, v) for key, v in stated if v is not None)
    return text


def _parameters(problem: Problem) -> list[str]:
    expressions = {e for part in (problem, *problem.parts) for e in part.all_expressions}
    used = {symbol.name for expression in expressions for symbol in expression.free_symbols}
    priors = problem.parameters.values()
    used |= {name for p in priors if isinstance(p, DependentPrior) for name in p.parents}
    lines: dict[tuple[str, str], list[str]] = {}
    for label, part in (problem.experiments or {"": problem}).items():
        for name, prior in part.parameters.items():
            lines.setdefault((name, prior.text), []).extend([label] * (name in part.aliases))
    return [
        f"{name} ~ {text}"
        + (f", one for each of {_some(labels)}" if labels else "")
        + ("" if name in used else ", but nothing uses it")
        for (name, text), labels in lines.items()
    ]


def _input(name: str, known: Input) -> str:
    values = known.values
    if not known.arguments:
        return f"{name} = {float(values):g}, from {known.file}"
    spans = ", ".join(f"{x} from {at[0]:.10g} to {at[-1]:.10g}" for x, at in known.knots.items())
    return (
        f"{name}({', '.join(known.arguments)}): {values.size} rows of {known.file}, "
        f"{known.missing} missing, from {values.min():g} to {values.max():g} with mean "
        f"{values.mean():g}; {spans}, {'held' if known.hold else 'linear'} between rows"
    )


def _events(events: Iterable[Event]) -> list[str]:
    changes: dict[tuple[str, Expr], list[Expr]] = {}
    for event in events:
        changes.setdefault((str(event.jet), event.value), []).append(event.time)
    lines = [
        f"{jet} becomes {show(value)} at t = "
        + _some([f"{float(time):.10g}" if time.is_number else show(time) for time in times])
        for (jet, value), times in list(changes.items())[: 3 * SHOWN]
    ]
    return lines + [f"and {len(changes) - len(lines)} more"] * (len(changes) > len(lines))


def _relation(relation: Relation) -> str:
    text = show(relation.residual)
    if relation.twin:
        return f"{text} is the same at {relation.region} and at {relation.twin}"
    if relation.fluxes:
        return (
            f"{text} = 0 between jumps, with {' and '.join(map(show, relation.fluxes))} continuous"
        )
    return f"at {relation.region}: {text} = 0" if relation.is_condition else f"{text} = 0"


def _observation(observation: Observation, experiments: int = 0) -> str:
    source, sigma = observation.source, observation.sigma
    if isinstance(source, Design):
        rows = f"simulated on {' and '.join(map(str, source.regions))}"
        sigma = source.sigma or (None if observation.infers_sigma else sigma)
    else:
        censored = (
            "" if source.censored is None else f"{int(source.censored.count_nonzero())} censored, "
        )
        rows = (
            f"{len(source.values)} rows of {source.file or 'simulated data'}"
            f"{f' in {experiments} experiments' * bool(experiments)}, {source.missing} missing, "
            f"{censored}from {source.values.min():g} to {source.values.max():g} "
            f"with mean {source.values.mean():g}"
        )
        sigma = observation.sigma_prior if observation.infers_sigma else sigma
    noise = [f"{observation.noise} noise"]
    if sigma is not None and observation.noise not in COUNTS:
        noise.append(
            _stated(observation.sigma_name if isinstance(sigma, Prior) else "sigma", sigma)
        )
    if observation.shape is not None:
        noise.append(_stated(observation.shape_name, observation.shape))
    return f"{observation.name} measures {show(observation.of)}: {rows}; {', '.join(noise)}"
