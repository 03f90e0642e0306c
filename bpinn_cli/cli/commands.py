"""The commands other than `run`."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path

from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import write_text


def report(folder: Path) -> None:
    from bpinn_cli.results.report import write_report
    from bpinn_cli.results.result import Result

    write_report(Result.load(folder))
    print(folder / "report.html")


def predict(folder: Path, points: Path) -> None:
    from bpinn_cli.results.result import Result

    result = Result.load(folder)
    table = result.predict(points)
    if result.status != "ok":
        print(f"bpinn: this run's status is {result.status}.", file=sys.stderr)
    table.to_csv(sys.stdout, index=False, float_format="%.15g")


def check(file: Path) -> None:
    from bpinn_cli.problem.description import describe
    from bpinn_cli.problem.reader import read_problem

    print(describe(read_problem(file).problem))


def init(folder: Path) -> None:
    templates = sorted(files("bpinn_cli.cli").joinpath("starter").iterdir(), key=str)
    for template in templates:
        if (folder / template.name).exists():
            raise InputError(f"{folder / template.name} exists already. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make {folder}: {error.strerror}.") from None
    for template in templates:
        write_text(folder / template.name, template.read_text(encoding="utf-8"))
    problem = shlex.quote(str(folder / "problem.yaml"))
    print(f"Wrote problem.yaml and data.csv. Next:\n  bpinn run problem={problem}")
