"""The events of a problem file: jumps of the state at set times."""

from collections.abc import Mapping, Sequence

import numpy as np
import sympy
from sympy import Expr, Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data.stamps import read_stamp
from bpinn_cli.problem.data.tables import Table
from bpinn_cli.problem.declarations import Scope
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.inputs import refuse_disorder
from bpinn_cli.problem.language.algebra import DIGITS
from bpinn_cli.problem.language.calculus import TIME, Jet, jets_in
from bpinn_cli.problem.language.expressions import ONLY_REPORTED, sides_of
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.relations import check_normal
from bpinn_cli.problem.schema import Event, Relation
from bpinn_cli.problem.sources import Source

KEYS = ("times", "file", "set", "coordinates")
MAX_EVENTS = 100_000
SAME_TIME = 1e-12
"""Times this close, as a fraction of the interval, differ only by rounding."""

type Events = list[tuple[Entry, Mapping[str | None, list[Event]]]]
"""Each entry's events by experiment. None stands for all of them."""


def read_events(scope: Scope, entries: Sequence[Entry], relations: Sequence[Relation]) -> Events:
    events: Events = []
    for entry in entries:
        keys = entry.mapping(KEYS, required=["set"])
        if TIME not in scope.domain.coordinates:
            raise entry.error("events need a coordinate named t.")
        if ("times" in keys) == ("file" in keys):
            raise entry.error("an event has either 'times' or 'file'.")
        changes, columns = _changes(scope, keys["set"], relations)
        own: dict[str | None, list[Event]]
        if "file" in keys:
            source = Source(scope, keys, [TIME], [TIME], others=columns)
            is_shared = keys["file"].text() in scope.files.measured
            tables = source.read(keep=True)
            if sum(len(table.lines) for table in tables.values()) > MAX_EVENTS:
                raise entry.error(f"there are more than {MAX_EVENTS:,} events.")
            own = {
                label: _from_rows(scope, table, changes, list(columns), is_shared)
                for label, table in tables.items()
            }
            if not any(own.values()):
                raise entry.error(f"{keys['file'].text()} holds no events.")
        else:
            if "coordinates" in keys:
                raise keys["coordinates"].error("this names the columns of a 'file'.")
            for item, complaint in columns.values():
                raise item.error(complaint)
            times = _times(scope, keys["times"])
            own = {None: [Event(t, jet, value) for t in times for jet, value in changes.items()]}
        events.append((entry, own))
    return events


def _changes(
    scope: Scope, section: Entry, relations: Sequence[Relation]
) -> tuple[dict[Jet, Expr], dict[str, tuple[Entry, str]]]:
    changes: dict[Jet, Expr] = {}
    columns: dict[str, tuple[Entry, str]] = {}
    for entry in section.items() or [section]:
        with entry.located():
            left, right = sides_of(entry.text())
            jet = _state(scope, scope.parser.scalar(left), relations)
            value, named = scope.parser.with_columns(right)
        if value.has(at, integral):
            raise entry.error(ONLY_REPORTED)
        check_normal(scope, entry, value, (scope.domain.interior,))
        if foreign := scope.space.varies_along(value) - set(scope.space.arguments[jet.field]):
            raise entry.error(f"{jet.field} does not depend on {min(foreign)}, but this does.")
        for earlier in changes.keys() & {jet, *jets_in(value)}:
            raise entry.error(
                f"{earlier} is already set here, so it is unclear which value is meant. "
                "Put this line first, or in an event of its own."
            )
        changes[jet] = value
        columns |= {name: (entry, complaint) for name, complaint in named.items()}
    return changes, columns


def _state(scope: Scope, left: Expr, relations: Sequence[Relation]) -> Jet:
    jets = jets_in(left)
    if not (left.is_Symbol and jets and set(jets[0].along) <= {TIME}):
        raise InputError("the left side must be a field or its time derivative, as in x = x + 10.")
    used = jets_in(*(r.residual for r in relations if not r.is_condition))
    order = max((j.along.count(TIME) for j in used if j.field == jets[0].field), default=0)
    if order <= len(jets[0].along):
        higher = Jet(jets[0].field, (*jets[0].along, TIME))
        raise InputError(f"{jets[0]} cannot jump, since no equation has {higher}.")
    return jets[0]


def _times(scope: Scope, section: Entry) -> list[Expr]:
    items = section.items() or [section]
    dated = [item for item in items if scope.clock and read_stamp(item.text())]
    with section.located():
        stamped = dict(zip(map(id, dated), scope.times([i.text() for i in dated]), strict=True))
    times: list[Expr] = []
    latest = -np.inf
    for item in items:
        with item.located():
            time = stamped[id(item)] if id(item) in stamped else scope.parser.scalar(item.text())
            time = sympy.S(time)
            if any(symbol.name not in scope.priors for symbol in time.free_symbols):
                raise InputError("an event's time may use only constants and parameters.")
            if time.is_number:
                time = _inside(scope, float(time))
            if time in times or (time.is_number and time < latest):
                raise InputError(f"the times must be sorted, with none repeated: {item.text()}.")
        latest = float(time) if time.is_number else latest
        times.append(time)
    return times


def _inside(scope: Scope, time: float, where: str = "") -> Expr:
    low, high = scope.interval(TIME)
    if max(low - time, time - high) > SAME_TIME * (high - low):
        raise InputError(
            f"{where}the event at t = {scope.show(TIME, time)} is outside the interval, from "
            f"{scope.show(TIME, low)} to {scope.show(TIME, high)}."
        )
    return sympy.Float(min(max(time, low), high), DIGITS)


def _from_rows(
    scope: Scope, table: Table, changes: dict[Jet, Expr], columns: list[str], is_shared: bool
) -> list[Event]:
    """In a file that also holds measurements, a row that is empty or changes nothing is theirs."""
    if is_shared and columns:
        table = table.rows(np.isfinite(np.stack([table.columns[name] for name in columns])).any(0))
    for name in (TIME, *columns):
        table.refuse(np.isnan(table.columns[name]), name, "the event's value is missing.")
    events: list[Event] = []
    rows: list[int] = []
    filled: dict[tuple[float, ...], dict[Jet, Expr]] = {}
    for row, time in enumerate(table.columns[TIME].tolist()):
        cells = tuple(float(table.columns[name][row]) for name in columns)
        if cells not in filled:
            numbers = {
                Symbol(c): sympy.Float(x, DIGITS) for c, x in zip(columns, cells, strict=True)
            }
            filled[cells] = {jet: value.xreplace(numbers) for jet, value in changes.items()}
            if any(
                v.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I)
                for v in filled[cells].values()
            ):
                raise InputError(f"{table.where(row)}'set' is not a finite number for this row.")
        if not (is_shared and all(value == jet.symbol for jet, value in filled[cells].items())):
            when = _inside(scope, time, table.where(row))
            events += [Event(when, jet, value) for jet, value in filled[cells].items()]
            rows.append(row)
    refuse_disorder(table.rows(np.array(rows, int)), TIME)
    return events
