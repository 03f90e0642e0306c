"""The posterior with Gaussian weights: find a model that is fine enough, then sample it."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from bpinn_cli.noise.inferred import Siblings
from bpinn_cli.numerics.random import Random, spread
from bpinn_cli.numerics.workers import map_in_processes
from bpinn_cli.posteriors.network.collapsed import ChainState, Kernel, Path
from bpinn_cli.posteriors.network.effort import Effort
from bpinn_cli.posteriors.network.errors import Inferred, infer_errors, with_errors
from bpinn_cli.posteriors.network.exploration import distinct_modes
from bpinn_cli.posteriors.network.hidden_moves import hidden_move
from bpinn_cli.posteriors.network.laplace import approximate, draw
from bpinn_cli.posteriors.network.outcome import KEPT_DRAWS, KEPT_NETWORKS, outcome
from bpinn_cli.posteriors.network.state import GaussianState
from bpinn_cli.samplers.base import Budget, Draws, Outcome
from bpinn_cli.samplers.transport import Mixture, TransportMap, Tuning
from bpinn_cli.solvers.network.calibration import Calibration, refitted
from bpinn_cli.solvers.network.checks import check_draws
from bpinn_cli.solvers.network.conditional import Conditional
from bpinn_cli.solvers.network.mode import Linearisation
from bpinn_cli.solvers.network.model import GaussianPosterior
from bpinn_cli.solvers.network.refinement import Refinement, restarted
from bpinn_cli.solvers.network.system import System

TUNING_ROUNDS = 8
EFFICIENT = 0.72
CHECKED_DRAWS = 12
ERROR_ROUNDS = 4
MOST_REBUILDS, SHARPER = 2, 2.0


class GaussianSampler:
    def __init__(
        self,
        calibration: Calibration,
        refine: Callable[[Calibration, Refinement, Random], Refinement],
    ) -> None:
        self.calibration, self.posterior, self.refine = calibration, calibration.posterior, refine
        self.settings = settings = calibration.settings
        infers_errors = settings.errors == "auto" and settings.model == "calibrated"
        self.columns = Siblings.all_of(self.posterior.problem) if infers_errors else {}

    def start(self) -> GaussianState:
        return GaussianState(stage="fitting", refinement=Refinement())

    def advance(self, state: GaussianState, random: Random) -> GaussianState:
        if not state.refinement.is_done:
            refinement = self.refine(self._calibration(state), state.refinement, random)
            return replace(state, stage=refinement.stage, refinement=refinement)
        errors = state.errors or state.earlier_errors
        system = System.of(self._under(errors), state.refinement.pair.fit.model)
        if state.modes is None:
            return self._explore(state, system, random)
        if state.errors is None:
            return self._with_errors(state, system, random)
        if state.proposal is None:
            return self._approximate(state, system, random)
        if state.tuning:
            return self._tune(state, system, random)
        return (self._sample if state.moves else self._warm_up)(state, system, random)

    def _effort(self, system: System) -> Effort:
        return Effort(system, self.settings)

    def _calibration(self, state: GaussianState) -> Calibration:
        return replace(self.calibration, posterior=self._under(state.earlier_errors))

    def _explore(self, state: GaussianState, system: System, random: Random) -> GaussianState:
        fit, effort = state.refinement.pair.fit, self._effort(system)
        calibration = self._calibration(state)
        modes = distinct_modes(calibration, fit, effort.starts, random)
        is_outdone = not any(mode is fit for mode in modes)
        if is_outdone and (again := restarted(calibration, state.refinement, modes[0])):
            return _sent_back(state, again)
        if self.columns:
            return replace(state, stage="inferring the errors", modes=modes)
        return self._planned(replace(state, modes=modes, errors={}), system)

    def _planned(self, state: GaussianState, system: System) -> GaussianState:
        if self._effort(system).wants_exact_draws():
            return _with_proposal(state, self.posterior.count)
        return replace(state, stage="approximating")

    def _under(self, errors: Mapping[str, Inferred]) -> GaussianPosterior:
        return self.posterior.with_reshaped(
            {
                index: own
                for one in errors.values()
                for index, own in zip(one.selection.columns, one.reshaped, strict=False)
            }
        )

    def _with_errors(self, state: GaussianState, system: System, random: Random) -> GaussianState:
        """A likelier error model moves the mode, which then calls for another look.

        The network was only made fine enough for the posterior that it had. Where the errors give a
        much narrower one, as when wild rows are set aside, it is built again.
        """
        assert state.modes is not None
        modes, posterior = state.modes, system.posterior
        for _ in range(ERROR_ROUNDS):
            best = modes[0].model
            point = Linearisation(System.of(posterior, best), best.free, best.standard)
            errors = infer_errors(point, self.columns, random.numpy)
            posterior = self._under(errors)
            if posterior.reshaped:
                modes = [refitted(posterior, mode) for mode in modes]
            if all(one.distance < 1 for one in errors.values()):
                break
        gain = modes[0].answer.narrowing(state.modes[0].answer, self.posterior.count)
        if gain > SHARPER and state.rebuilds < MOST_REBUILDS:
            state = replace(state, earlier_errors=errors, rebuilds=state.rebuilds + 1)
            return _sent_back(state, Refinement())
        return self._planned(replace(state, modes=modes, errors=errors), system)

    def _approximate(self, state: GaussianState, system: System, random: Random) -> GaussianState:
        assert state.modes is not None
        modes, settings = state.modes, self.settings
        effort = self._effort(system)
        laplaces = state.laplaces or [
            approximate(system, fit, effort.is_practical, random) for fit in modes
        ]
        state = replace(state, laplaces=laplaces)
        if effort.wants_exact_draws(state.laplace_error):
            return _with_proposal(state, self.posterior.count)
        budget = Budget.of(settings, 8000)
        count = budget.block(state, 1000)
        standard, free = draw(laplaces, count * budget.chains, random)
        probes = system.probes(free)
        if state.kept is None:
            kept, flags = slice(KEPT_DRAWS), standard.new_zeros(1, 0)
            hidden = [field.hidden[None] for field in system.model.fields]
            path = Path(
                hidden, standard[None, kept], free[None, kept], probes[None, kept], flags, flags
            )
            checked = standard[:CHECKED_DRAWS], free[:CHECKED_DRAWS]
            state = self._checked(replace(state, kept=path), Conditional(system, modes), *checked)
            if state.modes is None:
                return state
        chains = (budget.chains, count)
        block = self._draws(standard.unflatten(0, chains), probes.unflatten(0, chains))
        return replace(budget.extend(state, block), stage="sampling")

    def _checked(
        self, state: GaussianState, given: Conditional, standard: Tensor, free: Tensor
    ) -> GaussianState:
        """With the resolution checked at these draws, or sent back to refine if that fails."""
        shift, again = check_draws(
            self._calibration(state), state.refinement, given, standard, free, bool(state.proposal)
        )
        return _sent_back(state, again) if again else replace(state, shift=shift)

    def _run(
        self, state: GaussianState, kernel: Kernel, draws: int, random: Random
    ) -> tuple[list[ChainState], list[Path]]:
        def run(chain: int) -> tuple[ChainState, Path]:
            stream = random.branch(chain)
            position = state.positions[chain] if state.positions else kernel.start(stream)
            return kernel.run(position, -(-draws // kernel.moves), not state.moves, stream)

        positions, paths = zip(*map_in_processes(run, range(self.settings.chains)), strict=True)
        return list(positions), list(paths)

    def _tune(self, state: GaussianState, system: System, random: Random) -> GaussianState:
        assert state.modes is not None and state.proposal is not None and state.tuning is not None
        proposal, before = state.proposal, state.tuning
        conditional = Conditional(system, state.modes)
        count = min(32 * (1 + len(self.posterior.unknowns)), 8 * self._effort(system).block)
        points, noise = proposal.draw(count, random), random.normal(count, system.size)
        tuning = Tuning(
            [*before.tried, proposal],
            [*before.points, points],
            [*before.log_targets, conditional.draw(points, noise)[1]],
        )
        if tuning.efficiency > EFFICIENT and not before.tried:
            return replace(state, tuning=None)
        is_last = (
            tuning.efficiency > EFFICIENT - 0.03 * len(tuning.tried)
            or len(tuning.tried) == TUNING_ROUNDS
        )
        return replace(state, proposal=tuning.refitted(), tuning=None if is_last else tuning)

    def _warm_up(self, state: GaussianState, system: System, random: Random) -> GaussianState:
        assert state.modes is not None and state.proposal is not None
        kernel = Kernel(system, state.modes, hidden_move(system), state.proposal, 6)
        positions, paths = self._run(
            state, kernel, 36 if self._effort(system).block < 256 else 72, random
        )
        path, step = Path.join(paths), statistics.median(position.step for position in positions)
        state = replace(state, positions=positions, rounds=state.rounds + 1)
        if step < 0.6 and state.rounds < 3:
            return state
        state = replace(state, stage="sampling", moves=_moves_a_cycle(path, step))
        given = kernel.given(positions[0].hidden)
        standard = path.standard.flatten(0, 1)[spread(path.accepted.numel(), CHECKED_DRAWS)]
        free, log_density = given.draw(standard, random.normal(len(standard), system.size))
        solved = log_density.isfinite()
        return self._checked(state, given, standard[solved], free[solved])

    def _sample(self, state: GaussianState, system: System, random: Random) -> GaussianState:
        assert state.modes is not None and state.proposal is not None
        budget = self._effort(system).budget
        count = budget.block(state, self._effort(system).block)
        kernel = Kernel(system, state.modes, hidden_move(system), state.proposal, state.moves)
        positions, paths = self._run(state, kernel, count, random)
        standard, probes, accepted, failed = (
            torch.stack([getattr(path, name).flatten(0, 1)[:count] for path in paths])
            for name in ("standard", "probes", "accepted", "failed")
        )
        stats = {"accepted": accepted, "failed_solve": failed}
        block = replace(self._draws(standard, probes), stats=stats)
        # A network's weights are many, so only evenly spread cycles are kept.
        share = count / (count + (state.draws.length if state.draws else 0))
        kept = [Path.join(paths).thinned(math.ceil(KEPT_NETWORKS * share))]
        if state.kept:
            kept.insert(0, state.kept.thinned(math.ceil(KEPT_NETWORKS * (1 - share))))
        return budget.extend(replace(state, positions=positions, kept=Path.join(kept)), block)

    def _draws(self, standard: Tensor, probes: Tensor) -> Draws:
        problem = self.posterior.problem
        fields = zip(self.posterior.fields, probes.unbind(2), strict=True)
        return Draws(
            standard, {f: own.exp() if f in problem.positive else own for f, own in fields}
        )

    def conclude(self, state: GaussianState) -> Outcome:
        return with_errors(outcome(self.calibration, state), self.columns, state.errors or {})


def _sent_back(state: GaussianState, refinement: Refinement) -> GaussianState:
    return GaussianState(
        stage="refining",
        step=state.step,
        refinement=refinement,
        earlier_errors=state.earlier_errors,
        rebuilds=state.rebuilds,
    )


def _with_proposal(state: GaussianState, parameters: int) -> GaussianState:
    assert state.modes is not None
    maps = [
        TransportMap.straight(fit.answer.mean, fit.answer.root, parameters) for fit in state.modes
    ]
    evidence = maps[0].mean.new_tensor([fit.log_evidence for fit in state.modes])
    proposal = Mixture((evidence / 2).softmax(0), maps)
    tuning = Tuning([], [], []) if len(maps[0].mean) else None
    return replace(state, stage="warming up", proposal=proposal, tuning=tuning)


def _moves_a_cycle(path: Path, step: float) -> int:
    """Few where the hidden weights matter: where they move slowly, or move a probe by much."""
    probes = path.probes.flatten(2)
    between = probes.mean(1).var(0) / probes.flatten(0, 1).var(0)
    acceptance = float(path.accepted.double().mean().clamp(min=0.01))
    excess = float(between.max()) - (2 / acceptance - 1) / path.accepted.shape[1]
    return 32 if step > 0.9 and excess < 0.12 else 8 if step > 0.5 and excess < 0.25 else 3
