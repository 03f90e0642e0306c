"""A problem file, read in the order in which its sections may refer to one another."""

from dataclasses import dataclass
from pathlib import Path

from sympy import Expr

from bpinn_cli.problem.changes import Changes, as_text, changed
from bpinn_cli.problem.data.sheets import read_text
from bpinn_cli.problem.declarations import Scope, in_order
from bpinn_cli.problem.document import MAX_BYTES, Entry
from bpinn_cli.problem.language.calculus import jets_in
from bpinn_cli.problem.observations import read_observations
from bpinn_cli.problem.relations import read_relations
from bpinn_cli.problem.schema import Design, Problem, Truth
from bpinn_cli.problem.simulate import require_truth

SECTIONS = (
    *("domain", "fields", "constants", "parameters", "definitions"),
    *("equations", "conditions", "observations", "truth"),
)


@dataclass(frozen=True)
class ProblemFile:
    """`text` includes any changes, and `folder` is where its data files were found."""

    text: str
    problem: Problem
    truth: Truth
    folder: Path | None = None


def read_problem(path: Path, with_data: bool = True, changes: Changes | None = None) -> ProblemFile:
    folder = path.parent if with_data else None
    return parse_problem(read_text(path, MAX_BYTES), str(path), folder, changes)


def parse_problem(
    text: str, origin: str, folder: Path | None, changes: Changes | None = None
) -> ProblemFile:
    """Data files are found from `folder`. Without one, the observations are left out."""
    root = Entry.parse(text, origin)
    if changes:
        root = changed(root, changes)
    sections = root.mapping(SECTIONS, required=("domain", "fields", "observations"))
    scope = Scope(sections)
    relations = read_relations(
        scope,
        sections.get("equations"),
        sections["conditions"].items() if "conditions" in sections else (),
    )
    truth = _truth(scope, sections["truth"]) if "truth" in sections else Truth({}, {})
    observations = read_observations(scope, sections["observations"], folder) if folder else ()
    problem = Problem(
        scope.domain,
        scope.space,
        scope.positive,
        scope.priors,
        relations,
        observations,
        scope.functions,
    )
    if folder:
        used = {jet.field for jet in jets_in(*problem.expressions)}
        for name in problem.fields:
            if name not in used:
                raise scope.declared[name].error(f"no equation or observation uses '{name}'.")
        for entry, observation in zip(sections["observations"].items(), observations, strict=True):
            if isinstance(observation.source, Design):
                with entry.located():
                    require_truth(observation, problem, truth)
    return ProblemFile(as_text(root) if changes else text, problem, truth, folder)


def _truth(scope: Scope, section: Entry) -> Truth:
    entries = section.mapping([*scope.priors, *scope.space.arguments])
    parameters: dict[str, float] = {}
    fields: dict[str, Expr] = {}
    for name, entry in entries.items():
        if name in scope.priors:
            (parameters[name],) = scope.numbers(entry, 1, "one number")
    for name, entry in in_order({k: entry for k, entry in entries.items() if k not in parameters}):
        with entry.located():
            solved = scope.space.substitute(scope.parser.scalar(entry.text()), fields)
            fields[name] = scope.parser.budget.admit(solved)
        allowed = {*scope.space.arguments[name], *parameters}
        if unknown := {symbol.name for symbol in fields[name].free_symbols} - allowed:
            raise entry.error(
                f"the true {name} may use its own arguments and other true values, "
                f"but not '{min(unknown).split('[')[0]}'."
            )
    return Truth(parameters, fields)
