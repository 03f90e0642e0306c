"""A problem file, read in the order in which its sections may refer to one another."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bpinn_cli.errors import InputError
from bpinn_cli.problem.changes import Changes, as_text, changed
from bpinn_cli.problem.clock import SECONDS
from bpinn_cli.problem.data.dating import Calendar
from bpinn_cli.problem.data.files import STORED, Files
from bpinn_cli.problem.data.sheets import read_text
from bpinn_cli.problem.data.stamps import ORDERS
from bpinn_cli.problem.document import MAX_BYTES, Entry
from bpinn_cli.problem.experiments import combine
from bpinn_cli.problem.instruments import Instrument
from bpinn_cli.problem.language.calculus import TIME, inputs_in, jets_in
from bpinn_cli.problem.language.syntax import normalise
from bpinn_cli.problem.observations import files_of
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.setups import EXPERIMENT_KEYS, Setup

SECTIONS = (
    *("domain", "shapes", "holes", "time_unit", "date_order", "fields", "constants"),
    *("parameters", "inputs", "definitions", "equations", "conditions", "events"),
    *("observations", "derived", "experiments", "truth"),
)


@dataclass(frozen=True)
class ProblemFile:
    """`text` includes any changes, and `folder` is where its data files were found.

    `tables` is what the text needs in order to be read without those files. When it is read so,
    `instruments` has what each experiment measures.
    """

    text: str
    problem: Problem
    truth: Truth
    folder: Path | None = None
    tables: Mapping[str, Any] = field(default_factory=dict)
    instruments: tuple[tuple[Instrument, ...], ...] = ()


def read_problem(path: Path, with_data: bool = True, changes: Changes | None = None) -> ProblemFile:
    """Without data, the tables of inputs and events are the copies beside the file."""
    text, copies = read_text(path, MAX_BYTES), path.with_name(STORED)
    if with_data or not copies.exists():
        return parse_problem(text, str(path), path.parent if with_data else None, changes)
    try:
        stored = dict(json.loads(copies.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {copies}: {error}") from None
    return parse_problem(text, str(path), None, changes, stored=stored)


def parse_problem(
    text: str,
    origin: str,
    folder: Path | None,
    changes: Changes | None = None,
    frames: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
) -> ProblemFile:
    """Data files are found among the DataFrames in `frames`, or from `folder`.

    Without a folder, the observations are left out and other tables come from `stored`.
    """
    root = Entry.parse(text, origin)
    if changes:
        root = changed(root, changes)
    sections = root.mapping(SECTIONS, required=["fields"])
    files = Files(folder, frames or {}, stored or {}, _calendar(sections, stored or {}))
    section = sections.get("experiments")
    named = {}
    if section and section.is_mapping:
        named = {name: entry.mapping(EXPERIMENT_KEYS) for name, entry in section.mapping().items()}
    if not named:
        root.mapping(required=("domain", "observations"))
    if section and not named:
        if section.is_list or section.is_mapping:
            raise section.error("name a column, or give each experiment's name and what it holds.")
        files.split_by = normalise(section.text())
    for keys in (sections, *named.values()):
        files.measured |= files_of(keys["observations"].items() if "observations" in keys else ())

    setups: dict[str | None, Setup] = {}
    if named:
        _refuse_shared_measurements(sections, len(named))
        assert section
        for name, entry in section.mapping().items():
            setups[name] = Setup(sections, files, entry)
    else:
        whole = Setup(sections, files)
        setups = dict.fromkeys(whole.labels() if section else [None], whole)
    parts = {label: setup.problem(label) for label, setup in setups.items()}
    _refuse_unused(sections, setups, list(parts.values()), with_data=bool(folder))
    if section:
        with section.located():
            problem = combine({str(label): part for label, part in parts.items()}, files.split_by)
        truth = _whole_truth(problem, {str(label): setup.truth for label, setup in setups.items()})
    else:
        problem, truth = parts[None], setups[None].truth
    tables = files.record(list(problem.experiments) if files.split_by else [])
    instruments = tuple(setup.instruments for setup in setups.values())
    text = as_text(root) if changes else text
    return ProblemFile(text, problem, truth, folder, tables, instruments)


def _calendar(sections: dict[str, Entry], stored: Mapping[str, Any]) -> Calendar:
    unit = order = None
    if entry := sections.get("time_unit"):
        plural = entry.text().casefold().removesuffix("s")
        unit = plural if plural in SECONDS else entry.choice(*SECONDS)
    if entry := sections.get("date_order"):
        order = ORDERS[entry.choice(*ORDERS)]
    return Calendar(unit, order, stored.get("utc_offset"))


def _refuse_shared_measurements(sections: dict[str, Entry], experiments: int) -> None:
    for entry in sections["observations"].items() if "observations" in sections else ():
        if experiments > 1 and files_of([entry]):
            raise entry.error(
                "these measurements would count once for each experiment. Move them to the "
                "experiment that they are from."
            )


def _refuse_unused(
    sections: dict[str, Entry],
    setups: dict[str | None, Setup],
    parts: list[Problem],
    with_data: bool,
) -> None:
    scope = next(iter(setups.values())).scope
    if "time_unit" in sections and TIME not in scope.domain.coordinates:
        raise sections["time_unit"].error("this is the unit of t, which is not a coordinate.")
    if not with_data:
        return
    fields = {jet.field for jet in jets_in(*{e for part in parts for e in part.expressions})}
    for name in (name for name in scope.space.arguments if name not in fields):
        raise scope.declared[name].error(f"no equation or observation uses '{name}'.")
    inputs = {
        name for name, _ in inputs_in(*{e for p in parts for e in p.all_expressions}).values()
    }
    for setup in setups.values():
        for name in (name for name in setup.inputs if name not in inputs):
            raise setup.scope.declared[name].error(f"nothing uses '{name}'.")


def _whole_truth(problem: Problem, truths: dict[str, Truth]) -> Truth:
    values: dict[str, set[float]] = {}
    for label, truth in truths.items():
        for name, value in truth.parameters.items():
            values.setdefault(problem.experiments[label].aliases.get(name, name), set()).add(value)
    return Truth({name: min(own) for name, own in values.items() if len(own) == 1}, {}, truths)
