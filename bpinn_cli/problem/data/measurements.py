"""Points and measurements from a table, checked against the domain."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data.numerals import OR_EQUAL
from bpinn_cli.problem.data.tables import Table
from bpinn_cli.problem.geometry.domain import Domain
from bpinn_cli.problem.schema import COUNTS, Measurements, Noise


def measurements(
    table: Table, column: str, domain: Domain, noise: Noise, others: Sequence[str] = ()
) -> Measurements:
    """The rows that have a value in `column`, with the `others` that expressions use."""
    total, table = len(table.lines), table.rows(~np.isnan(table.columns[column]))
    values, sides = table.columns[column], table.censored.get(column)
    if noise == "lognormal":
        table.refuse(values <= 0, column, "lognormal noise needs positive measurements.")
    if noise in COUNTS:
        is_count = (values >= 0) & (values == np.round(values))
        table.refuse(~is_count, column, f"{noise} noise needs counts: whole numbers from 0 up.")
        if sides is not None:
            values = values - np.sign(sides) * (np.abs(sides) == OR_EQUAL)
            says_nothing = ((sides < 0) & (values < 1)) | (values < 0)
            table.refuse(says_nothing, column, "no count is below 0.")
    for name in others:
        table.refuse(np.isnan(table.columns[name]), name, f"the row's '{column}' needs this value.")
    if domain.plane and not all(table.has(domain.coordinates[axis]) for axis in domain.plane.axes):
        # What is measured does not vary along the other, so the row is at no point of the plane.
        domain = domain.unshaped
    return Measurements(
        domain.clamp(points_in(table, domain)),
        torch.from_numpy(values),
        Path(table.origin).name,
        total - len(values),
        {name: torch.from_numpy(table.columns[name]) for name in others},
        None if sides is None else torch.from_numpy(np.sign(sides)),
        table.lines,
    )


def points_in(table: Table, domain: Domain) -> Tensor:
    """A coordinate that has no column is put at the centre."""
    points = domain.centre.repeat(len(table.lines), 1)
    for axis, name in enumerate(domain.coordinates):
        if name in table.columns:
            table.refuse(np.isnan(table.columns[name]), name, "the coordinate is missing.")
            points[:, axis] = torch.from_numpy(table.columns[name])
    if len(outside := domain.outside(points).nonzero()):
        row, axis = outside[0].tolist()
        axes = domain.ball if axis in domain.ball else (axis,)
        words = f"outside the domain, {'the ball' if axis in domain.ball else domain.extent(axis)}"
        if (plane := domain.plane) and axis in plane.axes:
            axes, words = plane.axes, plane.whereabouts(points[row, plane.axes].numpy())
        place = ", ".join(f"{domain.coordinates[i]} = {points[row, i]:.10g}" for i in axes)
        raise InputError(f"{table.where(row)}{place} is {words}.")
    return points
