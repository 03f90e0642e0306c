"""A table's columns of text, as numbers, times or the names of experiments."""

import re

import numpy as np

from bpinn_cli.errors import InputError
from bpinn_cli.problem.clock import Clock
from bpinn_cli.problem.data.dating import Calendar, refuse_disguised_dates
from bpinn_cli.problem.data.numerals import MISSING, Numerals
from bpinn_cli.problem.data.sheets import UNCOMPUTED
from bpinn_cli.problem.data.stamps import read_stamp
from bpinn_cli.problem.data.tables import Table
from bpinn_cli.problem.language.syntax import normalise

MAX_EXPERIMENTS = 10_000


def numbers(table: Table, name: str) -> np.ndarray:
    if name in table.censored:
        where = table.where(int(np.argmax(table.censored[name] != 0)), name)
        raise InputError(f"{where}only a measurement can be a limit, such as <0.05.")
    if name in table.columns:
        return table.columns[name]
    numerals = Numerals(table.origin, table.separator)
    values = numerals.convert(name, table.texts[name].tolist(), table.lines.tolist())
    numerals.check_marks()
    return values


def is_dated(table: Table, name: str) -> bool:
    cells = (cell for cell in table.texts.get(name, ()) if cell.casefold() not in MISSING)
    first = next(cells, "")
    # Eight digits may be a date, and a first cell that is misspelt needs a date's message.
    if first.isdigit():
        return bool(read_stamp(first)) and all(map(read_stamp, cells))
    return bool(read_stamp(first) or read_stamp(next(cells, "")) or re.search(r"\d:\d", first))


def times(
    table: Table, name: str, calendar: Calendar, clock: Clock | None, end: float
) -> np.ndarray:
    """Time stamps as t, and numbers as they are. `end` is that of the interval."""
    if not (clock and is_dated(table, name)):
        values = numbers(table, name)
        if clock:
            refuse_disguised_dates(values, clock, end, lambda row: table.where(row, name))
        return values
    cells = table.texts[name]
    rows = np.flatnonzero([cell.casefold() not in MISSING for cell in cells])
    values = np.full(len(cells), np.nan)
    values[rows] = calendar.times(
        cells[rows].tolist(), clock, end, lambda row: table.where(int(rows[row]), name)
    )
    return values


def groups(table: Table, name: str | None) -> dict[str | None, np.ndarray]:
    """The rows of each experiment, in order of appearance. With no such column, all under None."""
    if name is None or not table.has(name):
        return {None: np.arange(len(table.lines))}
    labels = {cell: _label(cell) for cell in set(table.texts[name])}
    rows: dict[str | None, list[int]] = {}
    for row, cell in enumerate(table.texts[name]):
        if labels[cell] in ("", ".", "NA", "#N/A", "nan", "NaN", UNCOMPUTED):
            raise InputError(f"{table.where(row, name)}the experiment's name is missing.")
        rows.setdefault(labels[cell], []).append(row)
    if len(rows) > MAX_EXPERIMENTS:
        raise InputError(f"{table.origin} names more than {MAX_EXPERIMENTS:,} experiments.")
    return {label: np.array(own) for label, own in rows.items()}


def _label(cell: str) -> str:
    """Programs write the same whole number as 1, 1.0 or 1.0e+00. A well may be called 1E3."""
    label = normalise(cell)
    if re.fullmatch(r"\d{1,9}([.,]0+|([.,]\d+)?[eE]\+\d\d?)", label):
        number = float(label.replace(",", "."))
        return f"{number:.0f}" if number.is_integer() else label
    return label
