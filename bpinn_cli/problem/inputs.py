"""The inputs of a problem file: known functions, from tables."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data.tables import Table
from bpinn_cli.problem.declarations import Scope
from bpinn_cli.problem.document import Entry
from bpinn_cli.problem.geometry.domain import ROUNDING
from bpinn_cli.problem.interpolation import Input
from bpinn_cli.problem.sources import Source

KEYS = ("file", "column", "between", "coordinates")

type Inputs = Mapping[str, Mapping[str | None, Input]]
"""By name, and then by experiment. None stands for all of them."""


def read_inputs(scope: Scope, entries: Mapping[str, Entry]) -> Inputs:
    inputs: dict[str, dict[str | None, Input]] = {}
    for name, entry in entries.items():
        keys = entry.mapping(KEYS, required=["file"])
        column = keys["column"].text() if "column" in keys else name
        if column in scope.domain.coordinates:
            raise entry.error(f"'{column}' is a coordinate, not an input's values.")
        hold = "between" in keys and keys["between"].choice("linear", "hold") == "hold"
        source = Source(scope, keys, scope.domain.coordinates, column=column)
        is_shared = keys["file"].text() in scope.files.measured
        inputs[name] = {}
        for label, table in source.read(keep=True).items():
            arguments = tuple(
                x for x in scope.domain.coordinates if table.has(x) and x not in source.fixed
            )
            if hold and not is_shared:
                advice = "Fill it in, or delete the row to hold the value before it."
                table.refuse(
                    np.isnan(table.columns[column]), column, f"the value is missing. {advice}"
                )
            whose = f"{table.origin}{'' if label is None else f', {scope.files.split_by} {label}'}"
            with entry.located():
                known = _input(table, column, arguments, hold, whose)
                for x in arguments:
                    _check_cover(scope, known, x, whose)
            if not arguments and label is None:
                raise entry.error(_no_coordinate(whose))
            inputs[name][label] = known
    return inputs


def _no_coordinate(whose: str) -> str:
    return f"{whose} has no column for a coordinate. Name it, as in 'coordinates: {{t: Time}}'."


def _input(table: Table, column: str, arguments: tuple[str, ...], hold: bool, whose: str) -> Input:
    total, table = len(table.lines), table.rows(~np.isnan(table.columns[column]))
    values = table.columns[column]
    if not len(values):
        raise InputError(f"{whose}: column '{column}' holds no values.")
    for x in arguments:
        table.refuse(np.isnan(table.columns[x]), x, "the coordinate is missing.")
    knots = {x: np.unique(table.columns[x]) for x in arguments}
    if not arguments:
        if np.ptp(values):
            raise InputError(_no_coordinate(whose))
        grid = np.array(values[0])
    elif len(arguments) == 1:
        refuse_disorder(table, arguments[0])
        grid = values
    else:
        grid = _grid(table, values, knots, whose)
    return Input(arguments, knots, grid, hold, Path(table.origin).name, total - len(values))


def refuse_disorder(table: Table, name: str) -> None:
    steps = np.diff(table.columns[name], prepend=-np.inf)
    if (steps <= 0).any():
        row = int(np.argmax(steps <= 0))
        fault = "repeats" if steps[row] == 0 else "comes before"
        raise InputError(
            f"{table.where(row)}{name} = {table.columns[name][row]:.10g} {fault} that of line "
            f"{table.lines[row - 1]}. The rows must be sorted by {name}, with none repeated."
        )


def _grid(table: Table, values: np.ndarray, knots: dict[str, np.ndarray], whose: str) -> np.ndarray:
    index = np.stack([np.searchsorted(own, table.columns[x]) for x, own in knots.items()])
    is_repeat = np.ones(len(values), bool)
    is_repeat[np.unique(index, axis=1, return_index=True)[1]] = False
    table.refuse(is_repeat, None, f"an earlier row has the same {' and '.join(knots)}.")
    shape = [len(own) for own in knots.values()]
    if np.prod(shape, dtype=float) > len(values):
        sizes = " and ".join(f"{len(own)} values of {x}" for x, own in knots.items())
        raise InputError(f"{whose}: its {len(values)} rows are not a full grid of {sizes}.")
    grid = np.empty(shape)
    grid[tuple(index)] = values
    return grid


def _check_cover(scope: Scope, known: Input, name: str, whose: str) -> None:
    """A held value may last as long as the one before it did, as a day's rain does."""
    (low, high), knots = scope.interval(name), known.knots[name]
    first, last = np.diff(knots)[[0, -1]] if len(knots) > 1 else (0.0, 0.0)
    end = knots[-1] + last * known.hold
    slack = ROUNDING * (high - low)
    if knots[0] - low > min(slack, first / 2) or high - end > min(slack, last / 2):
        raise InputError(
            f"{whose} covers {name} from {scope.show(name, knots[0])} to {scope.show(name, end)}, "
            f"and not the domain, from {scope.show(name, low)} to {scope.show(name, high)}."
            + " To hold the last value longer, repeat it in a row at the end."
            * bool(known.hold and end < high)
        )
