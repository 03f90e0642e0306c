"""Points and measurements from a table, checked against the domain."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data.tables import Table, read_table
from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.schema import Measurements

if TYPE_CHECKING:
    import pandas as pd


def read_points(path: Path, domain: Domain) -> Tensor:
    """The points as the file gives them, which may be outside the domain by rounding."""
    table = read_table(path, domain.coordinates)
    return _points(path, table, domain, np.ones(len(table.lines), dtype=bool))


def check_points(frame: pd.DataFrame, domain: Domain) -> Tensor:
    """The same for points that are already in memory. Their "lines" count from one."""
    for name in domain.coordinates:
        if name not in frame:
            raise InputError(f"the points have no column '{name}'.")
    try:
        columns = {name: frame[name].to_numpy(float, copy=True) for name in domain.coordinates}
    except (TypeError, ValueError) as error:
        raise InputError(f"the points must be numbers: {error}.") from None
    table = Table(columns, np.arange(1, len(frame) + 1))
    return _points("the points", table, domain, np.ones(len(frame), dtype=bool))


def read_measurements(
    path: Path,
    column: str,
    domain: Domain,
    needed: Sequence[str],
    positive: bool,
    read: Callable[[Path, Sequence[str], Sequence[str]], Table] = read_table,
) -> Measurements:
    """One column and its points. Only the `needed` coordinates must have columns."""
    optional = [name for name in domain.coordinates if name not in needed]
    table = read(path, [*needed, column], optional)
    values = table.columns[column]
    present = ~np.isnan(values)
    if not present.any():
        raise InputError(f"{path}: column '{column}' holds no measurements.")
    if positive and (values <= 0).any():
        raise InputError(
            f"{path}, line {table.lines[np.argmax(values <= 0)]}, column '{column}': "
            "lognormal noise needs positive measurements."
        )
    points = domain.clamp(_points(path, table, domain, present))
    return Measurements(points, torch.from_numpy(values[present]), path.name, int((~present).sum()))


def _points(path: Path | str, table: Table, domain: Domain, rows: np.ndarray) -> Tensor:
    lines = table.lines[rows]
    points = domain.centre.repeat(len(lines), 1)
    for axis, name in enumerate(domain.coordinates):
        if name in table.columns:
            points[:, axis] = torch.from_numpy(table.columns[name][rows])
    if len(empty := points.isnan().nonzero()):
        row, axis = empty[0].tolist()
        raise InputError(
            f"{path}, line {lines[row]}, column '{domain.coordinates[axis]}': "
            "the coordinate is missing."
        )
    if len(outside := domain.outside(points).nonzero()):
        row, axis = outside[0].tolist()
        axes = domain.ball if axis in domain.ball else (axis,)
        place = ", ".join(f"{domain.coordinates[i]} = {points[row, i]:.10g}" for i in axes)
        raise InputError(
            f"{path}, line {lines[row]}: {place} is outside the domain, "
            f"{'the ball' if axis in domain.ball else domain.extent(axis)}."
        )
    return points
