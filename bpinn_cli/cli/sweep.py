"""A sweep: its unfinished jobs go to a Hydra launcher, and the files say how each ended."""

import gc
import time
import traceback
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from bpinn_cli.cli.cluster import wait_for_queue
from bpinn_cli.cli.messages import say_how_to_resume, warn
from bpinn_cli.cli.overrides import literal
from bpinn_cli.cli.plan import Combination
from bpinn_cli.cli.request import Request, out_folder
from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import ERROR, RunFolder, write_text
from bpinn_cli.results.sweep import Member, SweepFolder

INCOMPLETE = 1
type Task = tuple[Request, RunFolder, list[str]]


def run_sweep(combinations: list[Combination]) -> int:
    """Return the exit status. A job with a bad value fails, unless all do: that is bad input."""
    config = combinations[0].config
    sweep = SweepFolder(out_folder(config))
    config.hydra.sweep.dir = literal(str(sweep.path.absolute()))
    requests = [_request(combination) for combination in combinations]
    if all(isinstance(request, InputError) for request in requests):
        raise InputError(str(requests[0]))
    wanted = list(map(_member, combinations, requests, strict=False))

    with sweep.claim(wanted) as folders:
        jobs = dict(zip(folders, zip(requests, combinations, strict=True), strict=True))
        tasks = []
        for folder, (request, combination) in jobs.items():
            if isinstance(request, InputError):
                _record_failure(folder, request)
            else:
                tasks.append((request, folder, combination.overrides))
        try:
            wait_for_queue(config)
            _launch(config, [task for task in tasks if not task[1].is_finished], len(jobs))
        except KeyboardInterrupt:
            say_how_to_resume(sweep.path)
            raise

        from bpinn_cli.cli.terminal import show_sweep
        from bpinn_cli.results.sweep_report import write_sweep_report

        show_sweep(write_sweep_report(sweep), sweep.path)
    return 0 if all(record.summary for record in sweep.records()) else INCOMPLETE


def _request(combination: Combination) -> Request | InputError:
    try:
        return Request.of(combination.config)
    except InputError as error:
        return error


def _member(combination: Combination, request: Request | InputError) -> Member:
    values = {k: v for k, v in combination.values.items() if not k.startswith(("hydra", "out"))}
    if isinstance(request, InputError):
        return Member(values, values)
    built_in = request.problem if isinstance(request.problem, str) else None
    chosen = request.settings.model_dump(exclude_defaults=True)
    meaning = {"problem": request.name, "pde": built_in, "settings": chosen}
    return Member(values, meaning, partial(_check_inputs, request), reads_files=not built_in)


def _check_inputs(request: Request, folder: Path) -> None:
    from bpinn_cli.run import check_folder

    check_folder(request.job(folder, time.time()))


def _launch(config: DictConfig, tasks: list[Task], total: int) -> None:
    warn(f"{len(tasks)} of {total} jobs to run.")
    context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks())
    for _, folder, _ in tasks:
        (folder / ERROR).unlink(missing_ok=True)
    while tasks:
        work = partial(_work, tasks, Path.cwd())
        launcher = Plugins.instance().instantiate_launcher(context, work, config)
        try:
            launcher.launch([overrides for _, _, overrides in tasks], initial_job_idx=0)
            return
        except Exception as error:
            # A job that is killed, as for memory, makes a launcher give up on the others.
            warn(f"the launcher stopped: {' '.join(str(error).split())[:400]}")
            wait_for_queue(config)
        untouched = [task for task in tasks if not task[1].path.exists()]
        tasks = untouched if len(untouched) < len(tasks) else []


def _work(tasks: list[Task], directory: Path, config: DictConfig) -> None:
    """One job, in whichever process the launcher chose."""
    started = time.time()
    request, folder, _ = tasks[HydraConfig.get().job.num]
    # As in `main`, which a worker process does not pass through.
    gc.set_threshold(200_000)
    with chdir(directory):
        try:
            folder.path.mkdir(exist_ok=True)
            from bpinn_cli.run import run

            summary = run(request.job(folder.path, started)).summary
        except Exception as error:
            _record_failure(folder, error)
        else:
            warn(f"{folder.path.name}: {summary['status']} ({summary['seconds']:.1f} s)")


def _record_failure(folder: RunFolder, error: Exception) -> None:
    cause = str(error) if isinstance(error, InputError) else repr(error)
    warn(f"{folder.path.name}: failed: {cause}")
    # On a full disk the line above is all that can be left.
    with suppress(OSError, InputError):
        write_text(folder / ERROR, f"{cause}\n\n{''.join(traceback.format_exception(error))}")
