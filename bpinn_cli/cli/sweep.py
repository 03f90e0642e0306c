"""A sweep: its unfinished jobs go to SLURM or a Hydra launcher, and files say how each ended."""

import pickle
import time
from functools import partial
from pathlib import Path

from omegaconf import DictConfig

from bpinn_cli.cli import cluster, hydra_core
from bpinn_cli.cli.messages import say_how_to_resume, warn
from bpinn_cli.cli.overrides import literal
from bpinn_cli.cli.plan import Combination
from bpinn_cli.cli.request import Request, out_folder
from bpinn_cli.cli.task import NO_GPU, Task, environment, record_failure
from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import ERROR
from bpinn_cli.results.sweep import Member, SweepFolder

INCOMPLETE = 1


def run_sweep(combinations: list[Combination]) -> int:
    """Return the exit status. A job with a bad value fails, unless all do: that is bad input."""
    _check_shared(combinations)
    config, sweep = combinations[0].config, SweepFolder(out_folder(combinations[0]))
    config.hydra.sweep.dir = literal(str(sweep.path.absolute()))
    requests = [_request(combination) for combination in combinations]
    if not (devices := {r.settings.device for r in requests if isinstance(r, Request)}):
        raise InputError(str(requests[0]))
    wanted = list(map(_member, combinations, requests, strict=True))

    # The jobs may share a process, where a GPU that is once hidden stays so.
    with environment(NO_GPU if devices == {"cpu"} else {}), sweep.claim(wanted) as folders:
        jobs = dict(zip(folders, zip(requests, combinations, strict=True), strict=True))
        tasks = []
        for folder, (request, combination) in jobs.items():
            if isinstance(request, InputError):
                record_failure(folder, request)
            else:
                task = Task(request, folder, Path.cwd(), combination.environment)
                tasks.append((task, combination.overrides))
        try:
            _run_unfinished(config, tasks, len(jobs))
        except KeyboardInterrupt:
            say_how_to_resume(sweep.path)
            raise

        from bpinn_cli.cli.terminal import show_sweep
        from bpinn_cli.results.sweep_report import write_sweep_report

        show_sweep(write_sweep_report(sweep), sweep.path)
    return 0 if all(record.summary for record in sweep.records()) else INCOMPLETE


def _check_shared(combinations: list[Combination]) -> None:
    first = combinations[0]
    if any(other.content["out"] != first.content["out"] for other in combinations):
        raise InputError("'out' is the folder of the whole sweep, so it cannot differ by job.")
    configs = {id(other.config): other.config for other in combinations}.values()
    if any(config.hydra.launcher != first.config.hydra.launcher for config in configs):
        raise InputError("these jobs differ in hydra.launcher. Run one sweep for each launcher.")


def _request(combination: Combination) -> Request | InputError:
    try:
        return Request.of(combination)
    except InputError as error:
        return error


def _member(combination: Combination, request: Request | InputError) -> Member:
    values = {k: v for k, v in combination.values.items() if not k.startswith(("hydra", "out"))}
    if isinstance(request, InputError):
        return Member(values, values)
    built_in = request.problem if isinstance(request.problem, str) else None
    chosen = request.settings.model_dump(exclude_defaults=True)
    meaning = {"problem": request.name, "pde": built_in, "settings": chosen}
    meaning |= {"changes": request.changes} if request.changes else {}
    return Member(values, meaning, partial(_check_inputs, request), reads_files=not built_in)


def _check_inputs(request: Request, folder: Path) -> None:
    from bpinn_cli.run import check_folder

    check_folder(request.job(folder, time.time()))


def _run_unfinished(config: DictConfig, jobs: list[tuple[Task, list[str]]], total: int) -> None:
    """Each job comes with its overrides."""
    slurm = cluster.Slurm.of(config.hydra.launcher)
    if slurm:
        slurm.wait()
    jobs = [job for job in jobs if not job[0].folder.is_finished]
    warn(f"{len(jobs)} of {total} jobs to run.")
    for task, _ in jobs:
        (task.folder / ERROR).unlink(missing_ok=True)
    if slurm and jobs:
        slurm.run([task for task, _ in jobs])
    else:
        _launch(config, jobs)


def _launch(config: DictConfig, jobs: list[tuple[Task, list[str]]]) -> None:
    """A launcher sends a job nothing of its own but overrides, so its task travels as one."""
    folder = f"hydra.sweep.dir={hydra_core.in_quotes(literal(config.hydra.sweep.dir))}"
    while jobs:
        words = [[*given, folder, f"+task='{pickle.dumps(task).hex()}'"] for task, given in jobs]
        try:
            hydra_core.launch(config, _work, words)
            return
        except Exception as error:
            # A job that is killed, as for memory, makes a launcher give up on the others.
            warn(f"the launcher stopped: {' '.join(str(error).split())[:400]}")
        untouched = [job for job in jobs if not job[0].folder.path.exists()]
        jobs = untouched if len(untouched) < len(jobs) else []


def _work(config: DictConfig) -> None:
    pickle.loads(bytes.fromhex(config.task))()
