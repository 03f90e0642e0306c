"""The commands other than `run`."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path

from bpinn_cli.cli.messages import warn
from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import REPORT, RunFolder, write_text
from bpinn_cli.results.sweep import SweepFolder
from bpinn_cli.results.text import printable, printable_lines


def report(folder: Path) -> None:
    if (sweep := SweepFolder(folder)).exists:
        from bpinn_cli.results.sweep_report import write_sweep_report

        write_sweep_report(sweep)
    else:
        summary = RunFolder(folder).summary()
        from bpinn_cli.results.report import write_report
        from bpinn_cli.results.result import Result

        write_report(Result(folder, summary))
    print(printable(str(folder / REPORT)))


def predict(folder: Path, points: Path) -> None:
    if SweepFolder(folder).exists:
        raise InputError(f"{folder} holds a sweep. Name the folder of one of its jobs.")
    summary = RunFolder(folder).summary()
    from bpinn_cli.results.result import Result
    from bpinn_cli.results.tables import frame_as_csv

    result = Result(folder, summary)
    table = result.predict(points)
    if result.status != "ok":
        warn(f"this run's status is {result.status}.")
    sys.stdout.writelines(frame_as_csv(table))


def check(file: Path) -> None:
    from bpinn_cli.problem.description import describe
    from bpinn_cli.problem.reader import read_problem
    from bpinn_cli.problem.schema import Design
    from bpinn_cli.problem.simulate import Experiment, simulate
    from bpinn_cli.solvers.exact.description import describe_solver

    source = read_problem(file)
    print(printable_lines(describe(source.problem)))
    # The sizes of fields come from their data, so a design needs some.
    is_designed = any(isinstance(o.source, Design) for o in source.problem.observations)
    data = simulate(source.problem, source.truth, Experiment(sigma=1e-9 if is_designed else None))
    print(printable_lines(describe_solver(data)))


def init(folder: Path) -> None:
    templates = sorted(files("bpinn_cli.cli").joinpath("starter").iterdir(), key=str)
    for template in templates:
        if (folder / template.name).exists():
            raise InputError(f"{folder / template.name} exists already. Choose another folder.")
    for template in templates:
        write_text(folder / template.name, template.read_text(encoding="utf-8"))
    problem = printable(shlex.quote(str(folder / "problem.yaml")))
    print(f"Wrote problem.yaml and data.csv. Next:\n  bpinn run problem={problem}")
