"""Progress while a run goes on, and a short table when it ends."""

import math
import sys
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from bpinn_cli.results.result import Result
from bpinn_cli.run import Job, run

LABELS = {
    "paper": "the paper's posterior, not a calibrated interval",
    "calibrated": "the calibrated posterior",
}


def run_with_progress(job: Job) -> Result:
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("preparing")
        try:
            result = run(job, lambda stage: bar.update(task, description=stage))
        except KeyboardInterrupt:
            print(f"To go on, repeat the command with out={job.out}", file=sys.stderr)
            raise
    show(result)
    return result


def _row(name: str, statistics: dict[str, Any]) -> list[str]:
    """Numbers to the precision that the sd warrants."""
    ratio = abs(statistics["mean"]) / statistics["sd"] if statistics["sd"] else 1
    digits = min(3 + max(0, int(math.log10(ratio or 1))), 12)
    mean, low, high = (f"{statistics[key]:.{digits}g}" for key in ("mean", "q025", "q975"))
    truth = f"{statistics['truth']:g}" if "truth" in statistics else ""
    label = name if statistics["identified"] else f"{name} (not identified)"
    mixing = [f"{statistics['ess'] or 0:.0f}", f"{statistics['rhat'] or math.nan:.3f}"]
    return [label, mean, f"{statistics['sd']:.2g}", f"[{low}, {high}]", truth, *mixing]


def show(result: Result) -> None:
    summary, console = result.summary, Console(markup=False, highlight=False, emoji=False)
    console.print(f"{summary['problem']}: {LABELS[summary['model']]}", style="bold", soft_wrap=True)
    if summary["parameters"]:
        table = Table(box=None, pad_edge=False)
        for heading in ("parameter", "mean", "sd", "95% interval", "truth", "ESS", "R-hat"):
            table.add_column(heading, overflow="fold")
        for name, statistics in summary["parameters"].items():
            table.add_row(*_row(name, statistics))
        console.print(table)
    metrics = {name: value for name, value in summary["metrics"].items() if value is not None}
    console.print("  ".join(f"{name}={value:.3g}" for name, value in metrics.items()))
    for name, data in summary["data"].items():
        if data["missing"]:
            console.print(f"{name}: {data['rows']} measurements, and {data['missing']} empty cells")
    style = "bold green" if result.status == "ok" else "bold red"
    console.print(
        f"status: {result.status} ({summary['sampler']}, {summary['seconds']:.1f} s)", style=style
    )
    for reason in summary["reasons"]:
        console.print(f"  {reason}")
    console.print(f"results: {result.folder}", soft_wrap=True)
