"""The problems that the papers treat."""

from sympy import Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.language.calculus import is_affine
from bpinn_cli.problem.schema import Problem


def check_paper_problem(problem: Problem) -> None:
    """Refuse what lies outside the papers' class H0 u + theta' H1 u = f."""
    symbols = [Symbol(name) for name in problem.parameters]
    needs = {
        "one field, of all the coordinates and with no 'positive'": not problem.positive
        and list(problem.space.arguments.values()) == [problem.domain.coordinates],
        "normal priors without bounds": all(p.is_gaussian for p in problem.parameters.values()),
        "equations that are linear in the parameters": all(
            is_affine(expression, symbols) for expression in problem.expressions
        ),
        "normal noise with a stated sigma": all(
            o.stated_sigma is not None and o.link(o.of) == o.of for o in problem.observations
        ),
    }
    for need, met in needs.items():
        if not met:
            raise InputError(f"model=paper needs {need}. Use model=calibrated for this problem.")
