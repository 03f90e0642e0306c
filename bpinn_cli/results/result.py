"""A finished run, opened from its folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
import xarray

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.errors import InputError
from bpinn_cli.numerics.workers import cores
from bpinn_cli.problem.data.points import read_points
from bpinn_cli.problem.reader import ProblemFile, read_problem
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.results.networks import load_networks


@dataclass(frozen=True)
class Result:
    """`summary` is summary.json. The rest is read when it is first used."""

    folder: Path
    summary: dict[str, Any]

    @classmethod
    def load(cls, folder: str | Path) -> Result:
        return cls(Path(folder), RunFolder(Path(folder)).summary())

    @property
    def status(self) -> str:
        return str(self.summary["status"])

    @cached_property
    def inference_data(self) -> xarray.DataTree:
        """The draws, in ArviZ's layout."""
        try:
            return xarray.load_datatree(self.folder / "posterior.nc", engine="h5netcdf")
        except OSError as error:
            raise InputError(f"cannot read {self.folder / 'posterior.nc'}: {error}") from None

    @cached_property
    def problem_file(self) -> ProblemFile:
        """The problem without its observations, which are in `inference_data`."""
        return read_problem(self.folder / "problem.yaml", with_data=False)

    @cached_property
    def predictor(self) -> Predictor:
        try:
            return load_networks(self.folder / "networks.npz", self.problem_file.problem)
        except (OSError, EOFError, BadZipFile, ValueError) as error:
            raise InputError(f"cannot read {self.folder / 'networks.npz'}: {error}") from None

    def predict(self, points: pd.DataFrame | str | Path) -> pd.DataFrame:
        """The points, then each field's `_mean`, `_sd`, `_q025` and `_q975` there.

        `points` is a table, or the file of one, with a column for each coordinate. Time
        stamps come back as dates.
        """
        problem = self.problem_file.problem
        given = read_points(points if isinstance(points, pd.DataFrame) else Path(points), problem)
        columns: dict[str, np.ndarray] = {}
        for index, part in enumerate(problem.parts):
            rows = (
                np.arange(len(given.points))
                if given.experiment is None
                else np.flatnonzero(given.experiment == index)
            )
            if len(rows):
                with cores():
                    bands = replace(self.predictor, part=index).bands(
                        part.domain.clamp(given.points[torch.from_numpy(rows)])
                    )
                for name, band in bands.items():
                    columns.setdefault(name, np.empty(len(given.points)))[rows] = band.numpy()
        return pd.DataFrame(given.shown | columns)
