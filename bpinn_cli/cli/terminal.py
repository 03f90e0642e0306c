"""Progress while a run goes on, and a short table when a run or a sweep ends."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import table as rich_table
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from bpinn_cli.cli.messages import say_how_to_resume
from bpinn_cli.results.tables import MODELS, Table, answer_table, findings, shown
from bpinn_cli.results.text import printable

if TYPE_CHECKING:
    from bpinn_cli.results.result import Result
    from bpinn_cli.run import Job

MOST_JOBS = 40


def run_with_progress(job: Job) -> Result:
    from bpinn_cli.run import run

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    console = Console(stderr=True)
    # A thread that redrew the line would keep the chains from forking.
    with Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("preparing")
        is_shown = False

        def on_answer(summary: dict[str, Any]) -> None:
            nonlocal is_shown
            bar.stop()
            show(summary)
            is_shown = True

        try:
            result = run(
                job, lambda stage: bar.update(task, description=stage, refresh=True), on_answer
            )
        except KeyboardInterrupt:
            say_how_to_resume(job.out)
            raise
    if not is_shown:
        show(result.summary)
    _say(f"results: {result.folder}")
    return result


def _say(text: str, style: str | None = None) -> None:
    _console().print(printable(text), style=style, soft_wrap=True)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _show_table(table: Table) -> None:
    grid = rich_table.Table(box=None, pad_edge=False)
    for column in table.columns:
        grid.add_column(printable(column), overflow="fold")
    for row in table.cells:
        grid.add_row(*row)
    if table.rows:
        _console().print(grid)


def show(summary: dict[str, Any]) -> None:
    _say(f"{summary['problem']}: {MODELS[summary['model']]}", "bold")
    _show_table(answer := answer_table(summary))
    if answer.note:
        _say(answer.note.replace("the full tables", "summary.json"))
    metrics = [f"{k}={shown(v)}" for k, v in summary["metrics"].items() if v is not None]
    _console().print("  ".join(metrics))
    for name, data in summary["data"].items():
        if data["missing"]:
            _say(f"{name}: {data['rows']} measurements, and {data['missing']} empty cells")
    for sentence in findings(summary):
        _say(sentence)
    style = "bold green" if summary["status"] == "ok" else "bold red"
    _say(f"status: {summary['status']} ({summary['sampler']}, {summary['seconds']:.1f} s)", style)
    for reason in summary["reasons"]:
        _say(f"  {reason}")


def show_sweep(jobs: Table, folder: Path) -> None:
    if len(jobs.rows) <= MOST_JOBS:
        kept = ("job", "status", "seconds", "rmse", "l2_error")
        rows = [{key: row[key] for key in kept if key in row} for row in jobs.rows]
        _show_table(Table(jobs.name, "", rows))
    counts = Counter(row["status"] for row in jobs.rows)
    style = "bold green" if set(counts) == {"ok"} else "bold red"
    _say(f"jobs: {', '.join(f'{count} {status}' for status, count in counts.items())}", style)
    _say(f"results: {folder}")
