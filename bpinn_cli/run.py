"""One run, from a problem file and settings to a finished folder."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bpinn_cli.analysis.assessment import Assessment
from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.inference import Inference
from bpinn_cli.numerics.workers import cores, map_in_processes
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.results.checkpoint import load_checkpoint, save_checkpoint
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.results.identity import Identity
from bpinn_cli.results.writer import without_nan, write_draws, write_inputs, write_summary
from bpinn_cli.samplers.base import Draws, State
from bpinn_cli.settings import Settings

if TYPE_CHECKING:
    from bpinn_cli.results.result import Result

PLOTS = "bpinn_cli.results.report"


@dataclass(frozen=True)
class Job:
    """`name` labels the problem in tables. `started` is when the user's wait began."""

    name: str
    source: ProblemFile
    settings: Settings
    out: Path
    started: float = field(default_factory=time.time)


def check_folder(job: Job) -> None:
    """Refuse a folder that holds anything but this job."""
    inference = Inference.of(job.source, job.settings)
    RunFolder(job.out).check(Identity(job.source, job.settings, inference))


@cores()
def run(
    job: Job,
    progress: Callable[[str], None] = lambda stage: None,
    on_answer: Callable[[dict[str, Any]], None] = lambda summary: None,
) -> Result:
    """Start the run, go on with it, or return it at once if it is finished.

    `on_answer` gets a new run's summary before its draws and its report are written. The libraries
    for those are slow to load, so nothing imports them until then.
    """
    inference, folder = Inference.of(job.source, job.settings), RunFolder(job.out)
    settings, meaning = inference.settings, Identity(job.source, job.settings, inference)
    folder.check(meaning)
    if folder.is_finished:
        return _finished(folder)
    # Building the sampler refuses a problem that it cannot take, before anything is written.
    fresh = inference.sampler.start()

    def report(stage: str) -> None:
        progress(stage)
        folder.log(stage)

    def on_step(state: State) -> None:
        save_checkpoint(folder, state)
        report(state.stage + (f": {state.draws.length} draws a chain" if state.draws else ""))

    with folder.claim(meaning):
        # Another process may have finished it while the sampler was being built.
        if not folder.is_finished:
            write_inputs(folder, job.source, inference.problem, settings)
            start = load_checkpoint(folder, settings.device) or fresh
            report(start.stage)
            outcome, assessment = inference.run(start, on_step)

            report("writing results")
            summary = {"problem": job.name, **assessment.summary, "resumed_from_step": start.step}
            summary = without_nan(summary)
            on_answer(summary | {"seconds": time.time() - job.started})
            _write_results(folder, assessment, outcome.draws, summary)
            write_summary(folder, summary | {"seconds": time.time() - job.started}, settings)
    return _finished(folder)


def _write_results(
    folder: RunFolder, assessment: Assessment, draws: Draws, summary: dict[str, Any]
) -> None:
    from bpinn_cli.results.inference_data import inference_data
    from bpinn_cli.results.result import Result

    tree = inference_data(assessment, draws)
    write = partial(write_draws, folder, tree, assessment.predictor)
    if PLOTS in sys.modules:
        write()
    else:
        # This process takes the first job, and a fork writes meanwhile.
        jobs: list[Callable[[], object]] = [partial(import_module, PLOTS), write]
        map_in_processes(lambda job: job(), jobs)
    from bpinn_cli.results.report import write_report

    with dispensable("the report", summary["omitted"], writes=True):
        result = Result(folder.path, summary)
        # The report would otherwise solve, and read the draws, all over again.
        vars(result).update(predictor=assessment.predictor, inference_data=tree)
        write_report(result)


def _finished(folder: RunFolder) -> Result:
    from bpinn_cli.results.result import Result

    return Result.load(folder.path)
