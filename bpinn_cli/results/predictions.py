"""The table that `predict` gives."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.analysis.predictive import MOST_SAMPLES, observed_bands
from bpinn_cli.numerics.memory import BUDGET
from bpinn_cli.problem.data.points import read_points
from bpinn_cli.problem.instruments import Instrument
from bpinn_cli.problem.places import check_places


def predictions(
    predictor: Predictor, source: pd.DataFrame | Path, instruments: Sequence[Sequence[Instrument]]
) -> pd.DataFrame:
    """`instruments` has, for each experiment, those whose new measurements are wanted."""
    problem = predictor.problem
    given = read_points(source, problem, instruments)
    count, columns = len(given.points), {}
    # Long tables get fewer new measurements for each draw, and never fewer than one.
    samples = min(MOST_SAMPLES, 4 * BUDGET // max(count, 1))
    for index, part in enumerate(problem.parts):
        if not len(rows := (given.experiment == index).nonzero()[:, 0]):
            continue
        own, points = predictor.of_part(index), part.domain.clamp(given.points[rows])
        bands = {name: band.numpy() for name, band in own.bands(points).items()}
        for instrument in instruments[index] if instruments else ():
            others = {name: given.columns[name][rows] for name in instrument.columns}
            bands |= _observed(own, instrument, points, others, samples)
        for name, band in bands.items():
            if name not in columns:
                columns[name] = np.full(count, np.nan)
            columns[name][rows.numpy()] = band
    return pd.DataFrame(given.shown | columns)


def _observed(
    predictor: Predictor,
    instrument: Instrument,
    points: Tensor,
    others: dict[str, Tensor],
    samples: int,
) -> dict[str, np.ndarray]:
    """A sensor stays where its entry puts it. A row that lacks a value it needs gets none."""
    part, name = predictor.problem.parts[predictor.part], instrument.observation.name
    # The run's own has the noise level that was simulated.
    observation = next((o for o in part.observations if o.name == name), instrument.observation)
    is_whole = torch.ones(len(points), dtype=torch.bool)
    for values in others.values():
        is_whole &= values.isfinite()
    points, others = points[is_whole], {key: values[is_whole] for key, values in others.items()}
    for coordinate, value in instrument.fixed.items():
        points[:, part.domain.coordinates.index(coordinate)] = value
    bands = np.full((3, len(is_whole)), np.nan)
    if len(points):
        known = dict(zip(part.domain.coordinates, points.T, strict=True)) | others
        for expression in observation.expressions:
            check_places(expression, part.domain, known, lambda _: f"for the column '{name}', ")
        found = observed_bands(predictor, observation, points, others, samples)
        bands[:, is_whole.numpy()] = found[1]
    return {f"{name}_observed_{key}": bands[i] for i, key in enumerate(("mean", "q025", "q975"))}
