"""One page for every sweep in a folder. A sweep's name begins with paper1 or paper2."""

from collections import Counter
from pathlib import Path

import pandas as pd

from bpinn_cli.errors import InputError
from bpinn_cli.results.figures import styled
from bpinn_cli.results.folder import REPORT
from bpinn_cli.results.page import Section, write_page
from bpinn_cli.results.sweep import MANIFEST, Record, SweepFolder
from bpinn_cli.results.tables import Table
from reproduce import plots, runs, tables

LEAD = (
    'Paper 1 is Sun, Mukherjee and Atchadé, "On the estimation rate of Bayesian PINN for inverse '
    'problems". Paper 2 is Zhao and Lu, "Posterior Concentration of Bayesian Physics-Informed '
    'Neural Networks for Elliptic PDEs". Our data are simulated afresh, so they are not the '
    "paper's. A figure whose status is not ok describes the draws, and not the posterior. "
    "Where only some seeds of a setting are ok, the others are left out and counted."
)


def _paper_1(every_u: pd.DataFrame) -> list[Section]:
    ours = every_u[every_u["u"] == runs.USUAL_U]
    if ours.empty:
        return []
    sections: list[Section] = [
        tables.table_1(ours, pde, metric)
        for metric in ("rmse", "w2_squared")
        for pde in (True, False)
    ]
    sections += [tables.disagreements(ours), tables.sparsity(every_u)]
    sections += [*plots.figure_1(ours), plots.figure_2(ours)]
    sections += [tables.table_2(ours, m) for m in tables.methods(ours) if m != runs.CALIBRATED]
    sections += [*plots.figure_3(ours), tables.calibrated(ours)]
    return [*sections, *plots.rates(ours), tables.rates(ours)]


def _overview(sweeps: dict[str, list[Record]]) -> Table:
    rows = [
        {"sweep": name, "jobs": len(records)}
        | {"minutes": sum(r.summary["seconds"] for r in records if r.summary) / 60}
        | Counter(record.status for record in records)
        for name, records in sweeps.items()
    ]
    links = {name: f"{name}/{REPORT}" for name in sweeps}
    return Table("sweeps", "Sweeps", rows, "Minutes are the sum of the jobs' wall times.", links)


@styled()
def write_reproduction(folder: Path) -> bool:
    """Return whether every job has finished."""
    paths = sorted(path.parent for path in folder.glob(f"paper[12]*/{MANIFEST}"))
    if not paths:
        raise InputError(f"{folder} holds no sweeps of `make reproduce`.")
    sweeps = {path.name: SweepFolder(path).records() for path in paths}
    first, second = (
        [r for name, own in sweeps.items() if name.startswith(paper) for r in own if r.summary]
        for paper in ("paper1", "paper2")
    )
    sections = _paper_1(runs.paper_1(first)) if first else []
    if second:
        contracting = runs.paper_2(second)
        sections += [plots.contraction(contracting), tables.contraction(contracting)]
    write_page(folder, "Reproducing the two papers", LEAD, [_overview(sweeps), *sections])
    return len(first + second) == sum(map(len, sweeps.values()))
