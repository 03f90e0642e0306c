"""The points at which a finished run is asked for predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.columns import groups, is_dated, numbers, times
from bpinn_cli.problem.data.dating import Calendar
from bpinn_cli.problem.data.measurements import points_in
from bpinn_cli.problem.data.tables import Frame, Table, read_table
from bpinn_cli.problem.instruments import Instrument
from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.problem.schema import Problem

if TYPE_CHECKING:
    import pandas as pd

EXPERIMENT = "experiment"


@dataclass(frozen=True)
class Points:
    """`points` may be outside the domain by rounding, and `experiment` indexes `Problem.parts`.

    `shown` are the columns that a table of results begins with: dates where the file had them.
    `columns` are those that the instruments need.
    """

    points: Tensor
    experiment: Tensor
    shown: dict[str, np.ndarray | pd.Series]
    columns: dict[str, Tensor]


def read_points(
    source: Path | pd.DataFrame, problem: Problem, instruments: Sequence[Sequence[Instrument]] = ()
) -> Points:
    import pandas as pd

    coordinates, labels = problem.domain.coordinates, list(problem.experiments)
    keys = list(dict.fromkeys([problem.split_by or EXPERIMENT, EXPERIMENT])) if labels else []
    others = list(dict.fromkeys(c for own in instruments for one in own for c in one.columns))
    text = {*keys, *([TIME, *others] if any(part.clock for part in problem.parts) else [])}
    origin = source if isinstance(source, Path) else Frame("the points", source)
    table = read_table(origin, coordinates, [*keys, *others], text)
    key = next((key for key in keys if table.has(key)), None)
    if labels and not key:
        raise InputError(f"{table.origin} needs a column '{keys[0]}', which names the experiment.")
    points = torch.empty(len(table.lines), len(coordinates), dtype=torch.float64)
    experiment = torch.zeros(len(points), dtype=torch.long)
    dates, found = [], {name: np.full(len(points), np.nan) for name in others}
    for label, rows in groups(table, key).items():
        part, own = problem, table.rows(rows)
        if label is not None:
            if label not in problem.experiments:
                hint = suggest(label, labels)
                raise InputError(f"{own.where(0, key)}there is no experiment '{label}'.{hint}")
            part, experiment[rows] = problem.experiments[label], labels.index(label)
        columns = dict(own.columns)
        if TIME in text:
            end = part.domain.upper[coordinates.index(TIME)]
            columns[TIME] = times(own, TIME, Calendar(), part.clock, end)
            if part.clock and is_dated(own, TIME):
                dates.append(pd.Series(part.clock.dates(columns[TIME]), rows))
        for instrument in instruments[labels.index(label) if label else 0] if instruments else ():
            for name in instrument.columns:
                if not table.has(name):
                    raise InputError(
                        f"{table.origin} needs a column '{name}', which a measurement of "
                        f"'{instrument.observation.name}' depends on."
                    )
                is_time = TIME in text and is_dated(own, name)
                found[name][rows] = (
                    times(own, name, Calendar(), part.clock, end) if is_time else numbers(own, name)
                )
        points[rows] = points_in(Table(columns, own.lines, own.origin), part.domain)
    shown: dict[str, np.ndarray | pd.Series] = {}
    if key:
        shown[key] = np.array(labels, object)[experiment.numpy()]
    shown |= dict(zip(coordinates, points.T.numpy(), strict=True))
    if sum(map(len, dates)) == len(points) > 0:
        shown[TIME] = pd.concat(dates).sort_index()
    needed = {name: torch.from_numpy(values) for name, values in found.items()}
    return Points(points, experiment, shown, needed)
