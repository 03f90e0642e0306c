"""What the exact solver makes of a problem, in plain text."""

from bpinn_cli.problem.language.calculus import show
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.exact.model import Equations
from bpinn_cli.solvers.exact.structure import Unsuitable

MOST_LINES = 12


def describe_solver(problem: Problem) -> str:
    try:
        equations = Equations(problem)
    except Unsuitable as reason:
        return f"Solver\n  network, since the exact solver does not apply: {reason}"
    if equations.is_slower_than_network:
        return (
            "Solver\n  network, since the exact solver is slow for this. solver=exact takes it too"
        )
    first, priors = equations.structures[0], equations.priors
    how = [f"steps in {first.time}"] * bool(first.time)
    how += [f"splines in {first.space}"] * bool(first.space)
    if first.planar:
        how.append(f"finite elements in {', '.join(first.planar.coordinates)}")
    laws = {name: prior.text for name, prior in (priors.numbers | priors.functions).items()}
    surplus = {
        f"at {relation.region}: {show(relation.residual)} = 0": None
        for structure in equations.structures
        for relation in structure.surplus
    }
    sections = {
        "Solver": [f"exact, by {' and '.join(how)}, for {', '.join(s.name for s in first.states)}"],
        "Unknown functions": [f"{n}: {law}" for n, law in laws.items() if n in problem.fields],
        "Missing conditions, which are inferred": [
            f"{n}: {law}" for n, law in laws.items() if n not in problem.fields
        ],
        "More than the solution needs, and so held as exact measurements": list(surplus),
    }
    return "\n".join(
        "\n  ".join(
            [
                title,
                *lines[:MOST_LINES],
                *[f"and {len(lines) - MOST_LINES} more"] * (len(lines) > MOST_LINES),
            ]
        )
        for title, lines in sections.items()
        if lines
    )
