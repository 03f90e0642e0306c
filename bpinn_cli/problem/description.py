"""A problem in plain text, as it was understood."""

from bpinn_cli.problem.calculus import show
from bpinn_cli.problem.schema import Design, Observation, Problem, Relation


def describe(problem: Problem) -> str:
    domain = problem.domain
    extents = [
        f"{name} in [{domain.lower[axis]:g}, {domain.upper[axis]:g}]"
        + (", within the ball" if axis in domain.ball else "")
        for axis, name in enumerate(domain.coordinates)
    ]
    fields = [
        f"{name}({', '.join(arguments)}){' > 0' if name in problem.positive else ''}"
        for name, arguments in problem.space.arguments.items()
    ]
    sections = {
        "Domain": extents,
        "Fields": fields,
        "Parameters": [f"{name} ~ {prior.text}" for name, prior in problem.parameters.items()],
        "Equations": [_relation(r) for r in problem.relations if not r.is_condition],
        "Conditions": [_relation(r) for r in problem.relations if r.is_condition],
        "Observations": [_observation(observation) for observation in problem.observations],
    }
    return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items() if lines)


def _relation(relation: Relation) -> str:
    text = show(relation.residual)
    if relation.twin:
        return f"{text} is the same at {relation.region} and at {relation.twin}"
    return f"at {relation.region}: {text} = 0" if relation.is_condition else f"{text} = 0"


def _observation(observation: Observation) -> str:
    source, sigma = observation.source, observation.sigma
    if isinstance(source, Design):
        rows = f"simulated on {' and '.join(map(str, source.regions))}"
        level = (
            f"sigma = {source.sigma or sigma:g}" if isinstance(source.sigma or sigma, float) else ""
        )
    else:
        rows = (
            f"{len(source.values)} rows of {source.file}, {source.missing} missing, "
            f"from {source.values.min():g} to {source.values.max():g} "
            f"with mean {source.values.mean():g}"
        )
        stated = isinstance(sigma, float)
        level = (
            f"sigma = {sigma:g}"
            if stated
            else f"{observation.sigma_name} ~ {observation.sigma_prior.text}"
        )
    noise = "lognormal" if observation.lognormal else "normal"
    return (
        f"{observation.name} measures {show(observation.of)}: {rows}; {noise} noise {level}".strip()
    )
