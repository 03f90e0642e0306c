"""One run, from a problem file and settings to a finished folder."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bpinn_cli.analysis.assessment import assess
from bpinn_cli.analysis.diagnostics import diagnose
from bpinn_cli.methods import build_sampler
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.problem.schema import Problem
from bpinn_cli.problem.simulate import Experiment, simulate
from bpinn_cli.results.checkpoint import load_checkpoint, save_checkpoint
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.results.report import write_report
from bpinn_cli.results.result import Result
from bpinn_cli.results.writer import identity, without_nan, write_draws, write_inputs, write_summary
from bpinn_cli.samplers.base import Draws, Random, State
from bpinn_cli.samplers.driver import sample
from bpinn_cli.settings import Settings
from bpinn_cli.workers import cores


@dataclass(frozen=True)
class Job:
    """`name` labels the problem in tables. `started` is when the user's wait began."""

    name: str
    source: ProblemFile
    settings: Settings
    out: Path
    started: float = field(default_factory=time.time)


def _inputs(job: Job) -> tuple[Problem, Settings]:
    settings = job.settings.with_preset(has_equations=bool(job.source.problem.relations))
    experiment = Experiment(
        settings.n, settings.n_boundary, settings.noise, settings.sigma, settings.simulation_seed
    )
    return simulate(job.source.problem, job.source.truth, experiment), settings


@cores()
def check_folder(job: Job) -> None:
    """Refuse a folder that holds anything but this job."""
    problem, settings = _inputs(job)
    RunFolder(job.out).check(identity(problem, job.source.truth, settings))


@cores()
def run(job: Job, progress: Callable[[str], None] = lambda stage: None) -> Result:
    """Start the run, go on with it, or return it at once if it is finished."""
    truth, folder = job.source.truth, RunFolder(job.out)
    problem, settings = _inputs(job)
    meaning = identity(problem, truth, settings)
    folder.check(meaning)
    if folder.is_finished:
        return Result.load(job.out)
    sampler = build_sampler(problem, settings)

    def report(stage: str) -> None:
        progress(stage)
        folder.log(stage)

    def on_step(state: State) -> None:
        save_checkpoint(folder, state)
        report(state.stage + (f": {state.draws.length} draws a chain" if state.draws else ""))

    def is_enough(draws: Draws) -> bool:
        return settings.draws is None and all(
            result.passes(settings.sampler.ess)
            for result in diagnose(draws, list(problem.unknowns)).values()
        )

    with folder.claim(meaning):
        # Another process may have finished it while the sampler was being built.
        if not folder.is_finished:
            write_inputs(folder, job.source.text, problem, settings)
            start = load_checkpoint(folder, settings.device) or sampler.start()
            report(start.stage)
            random = Random(settings.seed, device=settings.device)
            outcome = sampler.conclude(sample(sampler, start, random, is_enough, on_step)).on_cpu()

            report("writing results")
            assessment = assess(problem, truth, settings, outcome)
            write_draws(folder, assessment, outcome.draws)
            summary = {"problem": job.name, **assessment.summary, "resumed_from_step": start.step}
            summary = without_nan(summary)
            write_report(Result(job.out, summary))
            write_summary(folder, summary | {"seconds": time.time() - job.started}, settings)
    return Result.load(job.out)
