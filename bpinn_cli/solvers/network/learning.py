"""Models with learned features, for fields too sharp for random ones.

A small deep network is trained as the physics stiffens. Its last layer alone would be too narrow
to span the solution's real freedom, so the posterior lives in the tangent space of all its weights.
"""

from dataclasses import dataclass, replace

import torch

from bpinn_cli.noise.level import noise_moments
from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.random import Random
from bpinn_cli.solvers.network.basis import LearnedFeatures
from bpinn_cli.solvers.network.calibration import Calibration, Fit
from bpinn_cli.solvers.network.collocation import adaptive_rule
from bpinn_cli.solvers.network.features import point_count, scaled_form, starting_point
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.reduction import with_cells
from bpinn_cli.solvers.network.training import Trainer
from bpinn_cli.solvers.network.weight_prior import FieldModel
from bpinn_cli.solvers.scales import field_scales

DEPTH = 3
GAIN = 4.0
"""The prior sd of a weight, in units of its usual starting size."""
TANGENT_GAIN = 10.0
"""The tangent model is linear, so it can afford larger weights. Without them it favours blur."""


@dataclass(frozen=True)
class Stage:
    penalty: float
    points: int
    width: int = 16
    steps: int = 20


SOFT = (Stage(1e-4, 512), Stage(3e-3, 768), Stage(0.1, 1024), Stage(1, 1536), Stage(10, 2048))
STIFF = (
    Stage(100, 2560),
    Stage(1e3, 3072, 21, 30),
    Stage(1e3, 4096, 21, 20),
    Stage(1e4, 4608, 21, 40),
    Stage(1e4, 6144, 26, 40),
)
STAGES = SOFT + STIFF


@dataclass(frozen=True)
class Learner:
    model: Model
    stage: int = 0
    damping: float = 1e3


def new_learner(calibration: Calibration, random: Random) -> Learner:
    problem, fields = calibration.posterior.problem, []
    sizes = field_scales(problem)
    for name in calibration.posterior.fields:
        inputs = len(problem.space.arguments[name])
        form = scaled_form(problem, name, Network((inputs, *[1] * DEPTH, 1)), sizes[name])
        blank = 0 * random.normal(form.network.count)
        fields.append(FieldModel(form, (2 * GAIN,) * inputs, GAIN, blank, LearnedFeatures(), GAIN))
    model = replace(starting_point(calibration, random), fields=tuple(fields))
    return Learner(with_cells(calibration.posterior, model))


def _widened(field: FieldModel, width: int, random: Random) -> FieldModel:
    """New neurons with random inputs and almost no effect. A blank network starts afresh."""
    old = field.form.network
    if old.sizes[1] >= width:
        return field
    form = field.form.with_network(old.with_widths([width] * DEPTH))
    wide = replace(field, form=form, whitened=random.normal(form.network.count) / GAIN)
    if not field.whitened.any():
        return wide
    weights = wide.weights
    for new, kept in zip(form.network.layers(weights), old.layers(field.weights), strict=True):
        rows, columns = kept.shape
        new[:rows] *= 1e-4
        new[:rows, : columns - 1], new[:rows, -1] = kept[:, :-1], kept[:, -1]
    return replace(wide, whitened=weights / wide.sd)


def _with_noise_of_residuals(posterior: GaussianPosterior, model: Model) -> Model:
    values = posterior.numbers(model.standard[None]).values
    noise = []
    for observation, term in zip(
        posterior.problem.observations, posterior.measured(model), strict=True
    ):
        if observation.stated_sigma is None:
            residual = term.residual(model.values(term.points, term.operator.jets) | values)
            squares = float(residual.square().sum()) + term.rest
            count = len(observation.data.values)
            noise.append(noise_moments(observation.sigma_prior, squares, count)[0])
    standard = torch.cat([model.standard[: posterior.count], model.standard.new_tensor(noise)])
    return replace(model, standard=standard)


def learn(calibration: Calibration, learner: Learner, random: Random) -> tuple[Learner, Fit | None]:
    """Train through one stage, at new points. A stiff stage also gives the tangent model's fit.

    Training would bend the parameters towards whatever the network finds easy to solve, so from
    then on they are held at that fit's values.
    """
    posterior, stage = calibration.posterior, STAGES[learner.stage]
    problem, is_stiff = posterior.problem, learner.stage >= len(SOFT) - 1
    # Several fields share the one budget of weights.
    width = max(10, round(stage.width / len(problem.fields) ** 0.35))
    model = replace(
        learner.model, fields=tuple(_widened(f, width, random) for f in learner.model.fields)
    )
    inside = stage.points // (1 if len(problem.domain.coordinates) > 1 else 3)
    # In many dimensions the faces would otherwise have far more points than the inside.
    share = inside // max(1, sum(relation.is_condition for relation in problem.relations))
    rules = []
    for relation in problem.relations:
        on_face = min(3 * point_count(problem, relation.region.dimension, inside), share)
        count = on_face if relation.is_condition else inside
        rules.append(adaptive_rule(posterior, model, relation, count, random))
    model = calibration.with_penalty(replace(model, rules=tuple(rules)), stage.penalty)
    trainer = Trainer.of(posterior, model, hold_parameters=learner.stage >= len(SOFT))
    model, damping = trainer.train(stage.steps, learner.damping)
    model = with_cells(posterior, model)
    if learner.stage < len(SOFT):
        model = _with_noise_of_residuals(posterior, model)
    fit = None
    if is_stiff:
        tangent = replace(model, fields=tuple(f.tangent(TANGENT_GAIN) for f in model.fields))
        weight = calibration.settings.physics.weight
        penalty = stage.penalty if weight == "auto" else weight / calibration.precision(model)
        fit = replace(calibration.fit(tangent, penalty, rounds=3, tune=False, steps=6), shift=0.0)
        model = replace(model, standard=fit.model.standard)
    return Learner(model, learner.stage + 1, damping), fit
