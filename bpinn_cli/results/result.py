"""A finished run, opened from its folder."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import xarray

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.errors import InputError
from bpinn_cli.numerics.workers import cores
from bpinn_cli.problem.reader import ProblemFile, read_problem
from bpinn_cli.problem.schema import Problem
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.results.networks import load_networks
from bpinn_cli.results.observed import measured_problem
from bpinn_cli.results.plane_fields import write_vtk
from bpinn_cli.results.predictions import predictions
from bpinn_cli.results.tables import estimates
from bpinn_cli.results.text import variable_name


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

    @property
    def table(self) -> pd.DataFrame:
        """A row for each parameter and derived value, with its statistics in summary.json."""
        table = pd.DataFrame.from_dict(estimates(self.summary), orient="index")
        numbers = {name: float for name in table if name != "identified"}
        return table.astype(numbers).rename_axis("name")

    @property
    def posterior(self) -> xarray.Dataset:
        """The draws, by chain and draw."""
        return self.inference_data["posterior"].to_dataset()

    @property
    def draws(self) -> pd.DataFrame:
        """A column for each parameter and derived value, and a row for each chain and draw."""
        posterior = self.posterior
        index = pd.MultiIndex.from_product([posterior.indexes[key] for key in ("chain", "draw")])
        columns = {
            n: posterior[variable_name(n)].to_numpy().ravel() for n in estimates(self.summary)
        }
        return pd.DataFrame(columns, index)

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

    @cached_property
    def problem(self) -> Problem:
        """The problem as it was sampled, with its measurements."""
        return measured_problem(self.problem_file, self.inference_data, self.summary)

    @cached_property
    def measured(self) -> Predictor:
        """A predictor that knows the measurements, and so the noise."""
        return replace(self.predictor, problem=self.problem)

    @cores()
    def predict(self, points: pd.DataFrame | str | Path, observed: bool = False) -> pd.DataFrame:
        """The points, then each field's `_mean`, `_sd`, `_q025` and `_q975` there.

        `points` is a table, or the file of one, with a column for each coordinate. Time stamps
        come back as dates. `observed` adds each measured column's `_observed_mean`, `_q025` and
        `_q975`: where a new measurement would fall.
        """
        source = points if isinstance(points, pd.DataFrame) else Path(points)
        if observed:
            return predictions(self.measured, source, self.problem_file.instruments)
        return predictions(self.predictor, source, ())

    @cores()
    def export(
        self, file: str | Path, time: float | None = None, experiment: str | None = None
    ) -> None:
        """Write fields in two space dimensions as a .vtu or .vtk file, for ParaView.

        By default they are those of the first experiment, at the end of any time.
        """
        write_vtk(self.predictor, Path(file), time, experiment)
