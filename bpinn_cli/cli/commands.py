"""The commands other than `run`."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from bpinn_cli.cli.loading import loading
from bpinn_cli.cli.messages import warn
from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import REPORT, RunFolder, write_bytes, write_text
from bpinn_cli.results.sweep import SweepFolder
from bpinn_cli.results.text import printable, printable_lines

if TYPE_CHECKING:
    from bpinn_cli.results.result import Result


def report(folder: Path) -> None:
    if (sweep := SweepFolder(folder)).exists:
        from bpinn_cli.results.sweep_report import write_sweep_report

        write_sweep_report(sweep)
    else:
        summary = RunFolder(folder).summary()
        with loading():
            from bpinn_cli.results.report import write_report
            from bpinn_cli.results.result import Result

        write_report(Result(folder, summary))
    print(printable(str(folder / REPORT)))


def _open(folder: Path) -> Result:
    if SweepFolder(folder).exists:
        raise InputError(f"{folder} holds a sweep. Name the folder of one of its jobs.")
    summary = RunFolder(folder).summary()
    with loading():
        from bpinn_cli.results.result import Result

    return Result(folder, summary)


def predict(folder: Path, points: Path, observed: bool) -> None:
    result = _open(folder)
    from bpinn_cli.results.tables import frame_as_csv

    table = result.predict(points, observed)
    _caution(result)
    sys.stdout.writelines(frame_as_csv(table))


def export(folder: Path, file: Path, time: float | None, experiment: str | None) -> None:
    (result := _open(folder)).export(file, time, experiment)
    _caution(result)
    print(printable(str(file)))


def _caution(result: Result) -> None:
    if result.status != "ok":
        warn(f"this run's status is {result.status}.")


def compare(folders: list[Path]) -> None:
    results = [_open(folder) for folder in folders]
    from bpinn_cli.results.comparison import comparison
    from bpinn_cli.results.tables import frame_as_csv

    sys.stdout.writelines(frame_as_csv(comparison(results, warn)))


def check(file: Path, figure: Path) -> None:
    with loading():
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
    if data.parts[0].domain.plane:
        from bpinn_cli.results.domain_plot import domain_picture
        from bpinn_cli.results.figures import styled

        with styled():
            write_bytes(figure, domain_picture(data.parts[0]).png)
        print(f"Drawing\n  {printable(str(figure))}")


def init(folder: Path | None, example: str | None) -> None:
    if example == "" or not (folder or example):
        from bpinn_cli.cli.examples import listing

        print(listing())
        return
    if example:
        from bpinn_cli.cli.examples import example_files

        texts = example_files(example)
    else:
        starter = files("bpinn_cli.cli") / "starter"
        texts = {name: (starter / name).read_text("utf-8") for name in ("problem.yaml", "data.csv")}
    folder = folder or Path(str(example))
    for name in texts:
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists already. Choose another folder.")
    for name, text in texts.items():
        write_text(folder / name, text)
    *others, last = texts
    problem = printable(shlex.quote(str(folder / "problem.yaml")))
    print(f"Wrote {', '.join(others)} and {last}. Next:\n  bpinn run problem={problem}")
