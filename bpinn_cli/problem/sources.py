"""An entry's `file` and `coordinates`: which of a table's columns mean what."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data.columns import groups, is_dated, numbers, times
from bpinn_cli.problem.data.files import Request
from bpinn_cli.problem.data.tables import Table
from bpinn_cli.problem.declarations import Scope
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.language.calculus import TIME


class Source:
    """`needed` are the coordinates that must be given, and `column` has the values, if any does.

    `others` are the columns that expressions use, each with the error to raise if it is absent.
    """

    def __init__(
        self,
        scope: Scope,
        keys: Mapping[str, Entry],
        allowed: Collection[str],
        needed: Collection[str] = (),
        column: str | None = None,
        others: Mapping[str, tuple[Entry, str]] | None = None,
    ) -> None:
        self._scope, self._file = scope, keys["file"]
        self._column, self._others = column, others or {}
        self.fixed: dict[str, float] = {}
        self._columns = {x: [x] for x in allowed}
        self._constants: dict[str, Entry] = {}
        stated = keys["coordinates"].mapping(allowed) if "coordinates" in keys else {}
        for name, entry in stated.items():
            self._place(name, entry)
        required = [c for x, own in self._columns.items() if x in {*needed, *stated} for c in own]
        taken = [c for own in self._columns.values() for c in own]
        for name, entry in stated.items():
            if any([*taken, column].count(c) > 1 for c in self._columns.get(name, ())):
                raise entry.error("this column already has another meaning here.")
        labels = [*filter(None, [scope.files.split_by]), *self._constants]
        self.request = Request(
            (*required, *filter(None, [column])),
            (*(c for c in taken if c not in required), *self._others, *labels),
            frozenset(
                [*labels, *([*self._columns.get(TIME, ()), *self._others] if scope.clock else ())]
            )
            - {column},
        )

    def _place(self, name: str, entry: Entry) -> None:
        if entry.is_list:
            self._columns[name] = [item.text() for item in entry.items()]
            if not (name == TIME and self._scope.clock and len(self._columns[name]) == 2):
                raise entry.error("name one column. Only a date and a time of day can be two.")
            return
        self._columns[name] = [text := entry.text()]
        with suppress(InputError):
            self.fixed[name] = self._scope.place(name, text)
            del self._columns[name]
        if name in self.fixed:
            domain = self._scope.domain
            axis, point = domain.coordinates.index(name), domain.centre[None].clone()
            point[0, axis] = self.fixed[name]
            if domain.unshaped.outside(point).any():
                raise entry.error(f"{name} = {text} is outside the domain, {domain.extent(axis)}.")
            if text.isidentifier():
                self._constants[text] = entry

    def read(self, request: Request | None = None, keep: bool = False) -> dict[str | None, Table]:
        """Each experiment's rows, or all under None, with the coordinates under their names."""
        scope = self._scope
        table = scope.files.table(self._file, request or self.request, keep)
        for name, entry in self._constants.items():
            if table.has(name):
                raise entry.error(f"'{name}' is both a constant and a column. Rename the constant.")
        columns = {x: np.full(len(table.lines), value) for x, value in self.fixed.items()}
        for x, own in self._columns.items():
            if len(own) > 1:
                joined = np.array(
                    [
                        " ".join(map(_day_or_time, row)).strip()
                        for row in zip(*map(table.texts.__getitem__, own), strict=True)
                    ],
                    object,
                )
                columns[x] = self._times(replace(table, texts={own[0]: joined}), own[0])
            elif table.has(own[0]):
                columns[x] = self._times(table, own[0]) if x == TIME else numbers(table, own[0])
        for name, (entry, complaint) in self._others.items():
            if not table.has(name):
                raise entry.error(f"{complaint} Nor is it a column of {table.origin}.")
            columns[name] = (
                self._times(table, name) if is_dated(table, name) else numbers(table, name)
            )
        censored = {}
        if column := self._column:
            if column in table.censored:
                columns[column], censored[column] = table.columns[column], table.censored[column]
            else:
                columns[column] = numbers(table, column)
        whole = Table(columns, table.lines, table.origin, censored=censored)
        split = groups(table, scope.files.split_by)
        return {
            label: whole if label is None else whole.rows(rows) for label, rows in split.items()
        }

    def _times(self, table: Table, name: str) -> np.ndarray:
        scope = self._scope
        if not scope.clock:
            return numbers(table, name)
        return times(table, name, scope.files.calendar, scope.clock, scope.interval(TIME)[1])


def _day_or_time(cell: str) -> str:
    """A workbook's date cell comes with a time of midnight."""
    return cell.removesuffix(" 00:00:00")
