"""One drawn problem: the files that bpinn reads, and what only the reference may know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from trials.arrays import Array, Fields, Points, Values
from trials.columns import Column
from trials.priors import Prior

type Solver = Callable[..., Fields]
"""Takes `Values`, and then each coordinate by name."""

PROBLEM_FILE, DATA_FILE, PROBES_FILE = "problem.yaml", "data.csv", "probes.csv"
HELD_OUT_FILE = "held_out.csv"


@dataclass(frozen=True)
class Problem:
    """`priors` also holds the missing initial values, which the problem file does not name.

    `truth` has the constants too. `twins` are changes to it that are known to fit as well.
    `probes` are where the fields' bands are compared. `tables` are further files. `reported` gives
    derived values and each experiment's parameters. `held_out` has later points and measurements.
    """

    sections: Mapping[str, Any]
    priors: Mapping[str, Prior]
    truth: Mapping[str, float]
    twins: Sequence[Mapping[str, float]]
    solve: Solver
    points: Points
    columns: Sequence[Column]
    probes: Points
    tables: Mapping[str, Points] = field(default_factory=dict)
    reported: Callable[[Values], Fields] | None = None
    held_out: Points = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.columns[0].values.size

    def values(self, unknowns: Mapping[str, Array]) -> Values:
        """Draws of the unknowns, each of shape (draws,), with the truth for all else."""
        count = max((draws.size for draws in unknowns.values()), default=1)
        fixed = {name: np.full((count, 1), value) for name, value in self.truth.items()}
        return fixed | {name: draws[:, None] for name, draws in unknowns.items()}

    def files(self) -> dict[str, str]:
        measured = {column.name: column.values for column in self.columns}
        return {
            PROBLEM_FILE: yaml.safe_dump(
                dict(self.sections), sort_keys=False, default_flow_style=None, width=200
            ),
            DATA_FILE: _csv({**self.points, **measured}),
            PROBES_FILE: _csv(self.probes),
            **{name: _csv(table) for name, table in self.tables.items()},
            **({HELD_OUT_FILE: _csv(self.held_out)} if self.held_out else {}),
        }

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.files().items():
            (folder / name).write_text(text, "utf-8")


def band_name(field: str, probe: int) -> str:
    """A field at a probe, which is counted from 0 in the probes' file."""
    return f"{field}[{probe}]"


def _csv(table: Mapping[str, Array]) -> str:
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in [tuple(table), *rows])
