"""A problem in plain text, as it was understood."""

from bpinn_cli.problem.language.calculus import show
from bpinn_cli.problem.priors import Prior
from bpinn_cli.problem.schema import Design, Observation, Problem, Relation


def describe(problem: Problem) -> str:
    domain = problem.domain
    extents = [
        f"{name} in {domain.extent(axis)}{', within the ball' if axis in domain.ball else ''}"
        for axis, name in enumerate(domain.coordinates)
    ]
    fields = [
        f"{name}({', '.join(arguments)}){' > 0' if name in problem.positive else ''}"
        for name, arguments in problem.space.arguments.items()
    ]
    used = {symbol.name for part in problem.expressions for symbol in part.free_symbols}
    parameters = [
        f"{name} ~ {prior.text}{'' if name in used else ', but nothing uses it'}"
        for name, prior in problem.parameters.items()
    ]
    sections = {
        "Domain": extents,
        "Fields": fields,
        "Parameters": parameters,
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
        sigma = source.sigma or (sigma if isinstance(sigma, float) else None)
    else:
        rows = (
            f"{len(source.values)} rows of {source.file or 'simulated data'}, "
            f"{source.missing} missing, from {source.values.min():g} to {source.values.max():g} "
            f"with mean {source.values.mean():g}"
        )
        sigma = sigma or observation.sigma_prior
    noise = "lognormal noise" if observation.lognormal else "normal noise"
    if isinstance(sigma, Prior):
        noise += f", {observation.sigma_name} ~ {sigma.text}"
    elif sigma:
        noise += f", sigma = {sigma:g}"
    return f"{observation.name} measures {show(observation.of)}: {rows}; {noise}"
