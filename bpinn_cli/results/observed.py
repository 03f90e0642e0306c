"""The measurements in posterior.nc, and the whole problem again from them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray

from bpinn_cli.problem.experiments import with_observations
from bpinn_cli.problem.instruments import Instrument
from bpinn_cli.problem.language.calculus import TIME, show
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.problem.schema import Measurements, Observation, Problem
from bpinn_cli.results.text import variable_name


def row_dimensions(problem: Problem) -> dict[str, str]:
    """Each column's. It begins its coordinates' names, which netCDF lists between spaces."""
    variables = {o.name: variable_name(o.name) for o in problem.observations}
    dimensions = {}
    for column, variable in variables.items():
        name = f"{variable.replace(' ', '%20')}_row"
        while any(other.startswith(name) for other in variables.values()):
            name += "_"
        dimensions[column] = name
    return dimensions


def _extra(row: str, what: str, coordinates: Sequence[str]) -> str:
    """The name of something other than a coordinate that each row has."""
    while what in coordinates:
        what += "_"
    return f"{row}_{what}"


def observed_data(problem: Problem) -> xarray.Dataset:
    coordinates, observed = problem.domain.coordinates, xarray.Dataset()
    for o, row in zip(problem.observations, row_dimensions(problem).values(), strict=True):
        data = o.data
        own = [next((p for p in q.observations if p.name == o.name), None) for q in problem.parts]
        about = {"column": json.dumps(o.name), "of": show(o.of)}
        if problem.experiments:
            about["sigmas"] = json.dumps([one and one.stated_sigma for one in own])
        observed[variable_name(o.name)] = (row, data.values.numpy(), about)
        observed.coords[row] = np.arange(len(data.values))
        for coordinate, values in zip(coordinates, data.points.T.numpy(), strict=True):
            observed.coords[f"{row}_{coordinate}"] = (row, values)
        used = dict.fromkeys(name for one in own if one for name in one.data.columns)
        extras: dict[str, Any] = {f"column_{name}": data.columns[name].numpy() for name in used}
        if data.censored is not None:
            extras["censored"] = data.censored.numpy()
        if data.experiment is not None:
            extras["experiment"] = np.array([*problem.experiments], object)[data.experiment.numpy()]
        if TIME in coordinates and all(part.clock for part in problem.parts):
            extras["date"] = _dates(problem, data)
        for what, values in extras.items():
            observed.coords[_extra(row, what, coordinates)] = (row, values)
    return observed


def _dates(problem: Problem, data: Measurements) -> np.ndarray:
    """In the zone of the interval's start, since netCDF has no zones."""
    times = data.points[:, problem.domain.coordinates.index(TIME)].numpy()
    dates = np.empty(len(times), "datetime64[ms]")
    for index, part in enumerate(problem.parts):
        assert part.clock
        rows = slice(None) if data.experiment is None else data.experiment.numpy() == index
        dates[rows] = part.clock.dates(times[rows]).tz_localize(None)
    return dates


def by_column(tree: xarray.DataTree, group: str) -> dict[str, xarray.DataArray]:
    """A group that has a variable for each column, under the columns' own names."""
    return {
        json.loads(values.attrs["column"]): tree[group].data_vars[name]
        for name, values in tree["observed_data"].data_vars.items()
    }


def measured_problem(
    source: ProblemFile, tree: xarray.DataTree, summary: dict[str, Any]
) -> Problem:
    """The problem as it was sampled, from its text without data and the stored measurements."""
    problem, stored = source.problem, by_column(tree, "observed_data")
    coordinates, labels = problem.domain.coordinates, list(problem.experiments)
    arrays = {
        name: {str(key): own.to_numpy() for key, own in values.coords.items()}
        for name, values in stored.items()
    }

    def measured(instrument: Instrument, index: int) -> Observation:
        o = instrument.observation
        values, known, row = stored[o.name], arrays[o.name], str(stored[o.name].dims[0])
        names = known.get(_extra(row, "experiment", coordinates))
        rows = slice(None) if names is None else names == labels[index]

        def extra(what: str) -> torch.Tensor:
            return torch.tensor(known[_extra(row, what, coordinates)][rows])

        data = Measurements(
            torch.tensor(np.stack([known[f"{row}_{x}"][rows] for x in coordinates], 1)),
            torch.tensor(values.to_numpy()[rows]),
            columns={name: extra(f"column_{name}") for name in instrument.columns},
            censored=extra("censored") if _extra(row, "censored", coordinates) in known else None,
        )
        # The run's keys may have set the noise of simulated data.
        sigma = (
            json.loads(values.attrs["sigmas"])[index]
            if labels
            else summary["data"][o.name].get("sigma")
        )
        return replace(o, source=data, sigma=sigma or o.sigma)

    parts = []
    for index, (part, own) in enumerate(zip(problem.parts, source.instruments, strict=True)):
        observations = (measured(instrument, index) for instrument in own)
        kept = tuple(o for o in observations if len(o.data.values))
        parts.append(replace(part, observations=kept))
    return with_observations(problem, dict(zip(labels, parts, strict=True))) if labels else parts[0]
