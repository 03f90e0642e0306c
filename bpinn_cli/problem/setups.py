"""The sections of a problem file as they hold in one experiment, or in all that a column names."""

from collections.abc import Mapping

from sympy import Expr

from bpinn_cli.errors import suggest
from bpinn_cli.problem.data.files import STORED, Files
from bpinn_cli.problem.declarations import Scope, in_order
from bpinn_cli.problem.derived import read_derived
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.events import read_events
from bpinn_cli.problem.inputs import read_inputs
from bpinn_cli.problem.language.calculus import inputs_in
from bpinn_cli.problem.language.expressions import ONLY_REPORTED
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.observations import read_instruments, read_observations
from bpinn_cli.problem.relations import read_relations
from bpinn_cli.problem.schema import Design, Problem, Truth
from bpinn_cli.problem.simulate import require_truth

OVERRIDING = ("constants", "definitions", "inputs")
EXPERIMENT_KEYS = ("domain", *OVERRIDING, "events", "conditions", "observations")
NAMING = ("domain", "shapes", "fields", "parameters", "derived", *OVERRIDING)


class Setup:
    """An `experiment`'s mappings override the problem's, and its lists add to them."""

    def __init__(
        self, sections: Mapping[str, Entry], files: Files, experiment: Entry | None = None
    ) -> None:
        own = experiment.mapping() if experiment else {}

        def listed(key: str) -> list[Entry]:
            return [item for keys in (sections, own) if key in keys for item in keys[key].items()]

        entries = {key: sections[key].mapping() if key in sections else {} for key in NAMING}
        general = {name for key in OVERRIDING for name in entries[key]}
        changed = {
            name: e for key in OVERRIDING if key in own for name, e in own[key].mapping().items()
        }
        for key in OVERRIDING:
            entries[key] = {name: e for name, e in entries[key].items() if name not in changed}
        for key in own.keys() & entries.keys():
            entries[key] |= own[key].mapping()
        domain = own.get("domain") or sections.get("domain") or experiment
        assert domain
        self.scope = scope = Scope(
            entries, domain, sections["fields"], files, sections.get("holes")
        )
        if scope.each and "experiments" not in sections:
            raise scope.declared[scope.each[0]].error("'each' needs a section 'experiments'.")
        self.inputs = read_inputs(scope, entries["inputs"])
        scope.complete({name: next(iter(by.values())) for name, by in self.inputs.items()})
        self.relations = read_relations(scope, sections.get("equations"), listed("conditions"))
        self.events = read_events(scope, listed("events"), self.relations)
        self.truth = _truth(scope, sections["truth"]) if "truth" in sections else Truth({}, {})
        self.derived = read_derived(scope, entries["derived"])
        self.observations = read_observations(scope, listed("observations")) if files.folder else []
        self.instruments = () if files.folder else read_instruments(scope, listed("observations"))
        self._anchor = experiment or sections.get("experiments") or sections["observations"]
        if files.folder and not self.observations:
            raise (experiment or sections["observations"]).error("give at least one observation.")
        for name in changed.keys() - general - scope.parser.used if files.folder else ():
            raise changed[name].error(f"nothing uses '{name}'.{suggest(name, general)}")

    def labels(self) -> list[str]:
        """The experiments that the files' column names, in the order of the measurements."""
        files = self.scope.files
        if not files.folder:
            if "experiments" not in files.stored:
                raise self._anchor.error(f"the run's {STORED} does not list the experiments.")
            return list(files.stored["experiments"])
        measured = {
            label: None
            for _, own in self.observations
            for label, observation in own.items()
            if len(observation.data.values)
        }
        inputs = [(self.scope.declared[name], own) for name, own in self.inputs.items()]
        for entry, own in (*self.observations, *self.events, *inputs):
            for label in (label for label in own if label is not None and label not in measured):
                file = entry.mapping()["file"].text()
                raise entry.error(
                    f"{file} has {files.split_by} '{label}', which has no measurements."
                )
        for entry, own in inputs:
            for lacking in (name for name in measured if name not in own and None not in own):
                file = entry.mapping()["file"].text()
                raise entry.error(f"{file} has no rows for {files.split_by} '{lacking}'.")
        return [str(label) for label in measured]

    def problem(self, label: str | None) -> Problem:
        scope = self.scope
        observations = [
            (entry, observation)
            for entry, own in self.observations
            if (observation := own.get(label) or own.get(None))
            and (isinstance(observation.source, Design) or len(observation.data.values))
        ]
        problem = Problem(
            scope.domain,
            scope.space,
            scope.positive,
            scope.priors,
            self.relations,
            tuple(observation for _, observation in observations),
            scope.functions,
            {name: own.get(label) or own[None] for name, own in self.inputs.items()}
            | scope.indicators,
            tuple(event for _, own in self.events for event in own.get(label, own.get(None, []))),
            self.derived,
            scope.clock and scope.files.calendar.settled(scope.clock),
            aliases={name: f"{name}[{label}]" for name in scope.each},
        )
        for entry, observation in observations:
            if isinstance(observation.source, Design):
                with entry.located():
                    require_truth(observation, problem, self.truth)
        return problem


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
        if solved.has(at, integral):
            raise entry.error(ONLY_REPORTED)
        allowed = {*scope.space.arguments[name], *parameters, *inputs_in(solved)}
        used = {symbol.name for symbol in solved.free_symbols} | scope.space.varies_along(solved)
        if unknown := used - allowed:
            raise entry.error(
                f"the true {name} may use its own arguments and other true values, "
                f"but not '{min(unknown).split('[')[0]}'."
            )
    return Truth(parameters, fields)
