"""The points at which a finished run is asked for predictions."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.columns import groups, is_dated, times
from bpinn_cli.problem.data.dating import Calendar
from bpinn_cli.problem.data.measurements import points_in
from bpinn_cli.problem.data.tables import Frame, Table, read_table
from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.problem.schema import Problem

if TYPE_CHECKING:
    import pandas as pd

EXPERIMENT = "experiment"


@dataclass(frozen=True)
class Points:
    """`points` may be outside the domain by rounding, and `experiment` indexes `Problem.parts`.

    `shown` are the columns that a table of results begins with: dates where the file had them.
    """

    points: Tensor
    experiment: Tensor
    shown: dict[str, np.ndarray | pd.Series]


def read_points(source: Path | pd.DataFrame, problem: Problem) -> Points:
    import pandas as pd

    coordinates, labels = problem.domain.coordinates, list(problem.experiments)
    keys = list(dict.fromkeys([problem.split_by or EXPERIMENT, EXPERIMENT])) if labels else []
    text = {*keys, *([TIME] if any(part.clock for part in problem.parts) else [])}
    origin = source if isinstance(source, Path) else Frame("the points", source)
    table = read_table(origin, coordinates, keys, text)
    key = next((key for key in keys if table.has(key)), None)
    if labels and not key:
        raise InputError(f"{table.origin} needs a column '{keys[0]}', which names the experiment.")
    points = torch.empty(len(table.lines), len(coordinates), dtype=torch.float64)
    experiment = torch.zeros(len(points), dtype=torch.long)
    dates = []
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
        points[rows] = points_in(Table(columns, own.lines, own.origin), part.domain)
    shown: dict[str, np.ndarray | pd.Series] = {}
    if key:
        shown[key] = np.array(labels, object)[experiment.numpy()]
    shown |= dict(zip(coordinates, points.T.numpy(), strict=True))
    if sum(map(len, dates)) == len(points) > 0:
        shown[TIME] = pd.concat(dates).sort_index()
    return Points(points, experiment, shown)
