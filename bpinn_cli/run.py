"""One run, from a problem file and settings to a finished folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.inference import Inference
from bpinn_cli.numerics.workers import cores
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.results.checkpoint import load_checkpoint, save_checkpoint
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.results.identity import Identity
from bpinn_cli.results.report import write_report
from bpinn_cli.results.result import Result
from bpinn_cli.results.writer import without_nan, write_draws, write_inputs, write_summary
from bpinn_cli.samplers.base import State
from bpinn_cli.settings import Settings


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
def run(job: Job, progress: Callable[[str], None] = lambda stage: None) -> Result:
    """Start the run, go on with it, or return it at once if it is finished."""
    inference, folder = Inference.of(job.source, job.settings), RunFolder(job.out)
    settings, meaning = inference.settings, Identity(job.source, job.settings, inference)
    folder.check(meaning)
    if folder.is_finished:
        return Result.load(job.out)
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
            tree = write_draws(folder, assessment, outcome.draws)
            summary = {"problem": job.name, **assessment.summary, "resumed_from_step": start.step}
            summary = without_nan(summary)
            with dispensable("the report", summary["omitted"], writes=True):
                result = Result(job.out, summary)
                # The report would otherwise solve, and read the draws, all over again.
                vars(result).update(predictor=assessment.predictor, inference_data=tree)
                write_report(result)
            write_summary(folder, summary | {"seconds": time.time() - job.started}, settings)
    return Result.load(job.out)
