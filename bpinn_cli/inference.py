"""From a problem file and settings to an assessed posterior, with nothing written to disk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bpinn_cli.analysis.assessment import Assessment, assess
from bpinn_cli.analysis.diagnostics import diagnose
from bpinn_cli.methods import build_sampler, yardsticks
from bpinn_cli.numerics.random import Random
from bpinn_cli.numerics.workers import cores
from bpinn_cli.problem.reader import ProblemFile
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.problem.simulate import Experiment, simulate
from bpinn_cli.samplers.base import Draws, Outcome, Sampler, State
from bpinn_cli.samplers.driver import sample
from bpinn_cli.settings import Settings


@dataclass(frozen=True)
class Inference:
    """The truth makes the data and the error metrics. The sampler never receives it."""

    problem: Problem
    truth: Truth
    settings: Settings

    @classmethod
    @cores()
    def of(cls, source: ProblemFile, given: Settings) -> Inference:
        settings = given.with_preset(has_equations=bool(source.problem.relations))
        experiment = Experiment(
            given.n, given.n_boundary, given.noise, given.sigma, given.simulation_seed
        )
        return cls(simulate(source.problem, source.truth, experiment), source.truth, settings)

    @cached_property
    def sampler(self) -> Sampler[Any]:
        return build_sampler(self.problem, self.settings)

    def _is_enough(self, draws: Draws) -> bool:
        return self.settings.draws is None and all(
            result.passes(self.settings.sampler.ess)
            for result in diagnose(draws, list(self.problem.unknowns)).values()
        )

    @cores()
    def run(
        self, start: State | None = None, on_step: Callable[[State], None] = lambda state: None
    ) -> tuple[Outcome, Assessment]:
        sampler, settings = self.sampler, self.settings
        random = Random(settings.seed, device=settings.device)
        state = sample(sampler, start or sampler.start(), random, self._is_enough, on_step)
        outcome = sampler.conclude(state).on_cpu()
        measures = yardsticks(self.problem, self.truth, settings)
        return outcome, assess(self.problem, self.truth, settings, measures, outcome)
