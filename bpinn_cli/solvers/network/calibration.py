"""Fits of the calibrated model, with the physics' penalty raised until the answer stops moving."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from bpinn_cli.problem.schema import Observation, Relation
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.network.answer import SETTLED, Answer
from bpinn_cli.solvers.network.mode import Linearisation, find_mode, with_noise
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.prior_scales import PriorScales, have_like_amplitudes
from bpinn_cli.solvers.network.system import AffineJets, System
from bpinn_cli.solvers.network.terms import Rule, Term, Values, relation_term

SOFT_PENALTIES = (1e-6, 1e-4, 1e-2, 1.0)
FIRST_PENALTY = 100.0
LARGEST_PENALTY = 1e9


@dataclass(frozen=True)
class Fit:
    """A model at its mode. `penalty` is lambda in units of the measurements' total precision.

    `shift` is how far the answer moved when the penalty was last raised, and `physics_residual` is
    the physics' weighted sum of squares.
    """

    model: Model
    answer: Answer
    penalty: float
    log_evidence: float
    physics_residual: float
    shift: float = math.inf

    @classmethod
    def of(cls, point: Linearisation, penalty: float) -> Fit:
        model = with_noise(point)
        return cls(model, point.answer, penalty, point.log_evidence, point.physics_residual)

    @property
    def unsolved(self) -> float:
        """The physics' mean square, in units of the variance of the measurements' mean."""
        return self.physics_residual / self.penalty


def refitted(posterior: GaussianPosterior, fit: Fit) -> Fit:
    """The same model, at its mode and its noise levels under another likelihood."""
    for _ in range(3):
        point = find_mode(System.of(posterior, fit.model))
        fit = replace(Fit.of(point, fit.penalty), shift=fit.shift)
    return fit


@dataclass(frozen=True)
class Calibration:
    posterior: GaussianPosterior
    settings: Settings

    @property
    def scales(self) -> PriorScales:
        return PriorScales(self.posterior, self.settings.prior)

    def precision(self, model: Model) -> float:
        """n / sigma^2 in units of the measurements' spread, summed over the observations."""
        posterior, total = self.posterior, 1.0
        sigmas = posterior.numbers(model.standard[None]).sigmas
        for observation, sigma in zip(posterior.problem.observations, sigmas, strict=True):
            total += len(observation.data.values) * (observation.spread / float(sigma)) ** 2
        return total

    def explains_little(self, fit: Fit) -> bool:
        """Whether the fields leave most of every observation's spread in its residuals."""
        model, posterior = fit.model, self.posterior
        parameters = posterior.numbers(model.standard[None]).values

        def is_unexplained(observation: Observation, term: Term) -> bool:
            values = model.values(term.points, term.operator.jets) | parameters
            squares = float(term.residual(values).square().sum()) + term.rest
            stated = observation.stated_sigma or 0.0
            most = max(observation.spread**2 / 2, 2 * stated**2)
            return squares / len(observation.data.values) > most

        terms = posterior.measured(model)
        return all(map(is_unexplained, posterior.problem.observations, terms, strict=False))

    def _sensitivity(self, model: Model, relation: Relation, rule: Rule) -> float:
        """A relation's mean square change when each field changes smoothly by its own scale."""
        posterior, forms = self.posterior, {field.form.name: field.form for field in model.fields}
        term = relation_term(posterior.problem, relation, *rule).to(posterior.device)
        numbers = posterior.numbers(model.standard[None])
        tangent = term.tangent(model.values(term.points, term.operator.jets) | numbers.values)
        squares = torch.zeros_like(tangent.value)
        for jet, slope in tangent.by_jet.items():
            squares += (slope * forms[jet.field].unit(jet)) ** 2
        mean = float(squares[0, : len(rule[1])] @ rule[1].to(squares))
        return mean if 0 < mean < math.inf else 1.0

    def relative_residual(self, model: Model, relation: Relation, rule: Rule) -> float:
        """A relation's root mean square, whatever its units."""
        posterior = self.posterior
        term = relation_term(posterior.problem, relation, *rule).to(posterior.device)
        # With learned features the answer is the tangent model's, and not the moved network's.
        values = AffineJets(model, term.points, term.operator.jets).values(model.free[None])
        residual = term.residual(values | posterior.numbers(model.standard[None]).values)
        return float(residual.norm()) / math.sqrt(self._sensitivity(model, relation, rule))

    def with_penalty(self, model: Model, penalty: float) -> Model:
        """Weigh each relation as `penalty` times the measurements, whatever its units."""
        weight, physics = penalty * self.precision(model), self.settings.physics
        strengths = (
            weight * physics.share(relation.is_condition) / self._sensitivity(model, relation, rule)
            for relation, rule in zip(self.posterior.problem.relations, model.rules, strict=True)
        )
        return replace(model, strengths=tuple(strengths))

    def fit(
        self,
        model: Model,
        penalty: float,
        around: Sequence[Values] = (),
        rounds: int = 5,
        tune: bool = True,
        steps: int = 30,
    ) -> Fit:
        """Alternate between the mode and the noise levels (and, with `tune`, the amplitudes)."""
        for _ in range(rounds):
            model = model if around else self.with_penalty(model, penalty)
            point = find_mode(System.of(self.posterior, model), around, steps)
            fit, around = Fit.of(point, penalty), ()
            fields = self.scales.amplified(point, fit.model) if tune else fit.model.fields
            moved = (fit.model.standard - model.standard)[self.posterior.count :].abs()
            if (moved < 0.3 * point.noise[1]).all() and have_like_amplitudes(
                fields, model.fields, 1.2
            ):
                break
            model = replace(fit.model, fields=fields)
        return fit

    def continuation(self, model: Model) -> Fit:
        """Let the data shape the fields first, and bring the physics in by stages.

        This avoids most of the local optima that solving the equation at each guess would meet.
        """
        normalisation, model = model.normalisation, replace(model, normalisation="determinant")
        for stage, penalty in enumerate(SOFT_PENALTIES):
            model = self.fit(model, penalty, rounds=2).model
            if stage % 2 == 0:
                model = self.scales.tune_inputs(model, survey=stage == 0)
        return self.fit(replace(model, normalisation=normalisation), FIRST_PENALTY, rounds=2)

    def settle(self, fit: Fit) -> Fit:
        """Raise the penalty until the answer stops moving, unless the user has fixed lambda."""
        weight = self.settings.physics.weight
        if not fit.model.rules:
            return replace(fit, shift=0.0)
        if weight != "auto":
            return replace(self.fit(fit.model, weight / self.precision(fit.model)), shift=0.0)
        while fit.shift > SETTLED and fit.penalty < LARGEST_PENALTY:
            stiffer = self.fit(fit.model, 10 * fit.penalty, tune=False)
            shift = fit.answer.shift(stiffer.answer)
            # Once the basis cannot follow the physics, more weight only moves the answer more.
            if shift > fit.shift and stiffer.physics_residual > 10:
                break
            fit = replace(stiffer, shift=shift)
        return fit
