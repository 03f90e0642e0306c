"""Models with random features, whose only free weights are the output layer's."""

import math
from dataclasses import replace

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.polynomials import degree_for
from bpinn_cli.numerics.random import Random
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.network.basis import RandomFeatures
from bpinn_cli.solvers.network.calibration import FIRST_PENALTY, Calibration, Fit
from bpinn_cli.solvers.network.fields import Form
from bpinn_cli.solvers.network.model import Model
from bpinn_cli.solvers.network.prior_scales import LARGEST_AMPLITUDE
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.weight_prior import FieldModel
from bpinn_cli.solvers.scales import field_scales

FIRST_WIDTHS = {1: 48, 2: 72, 3: 256}
"""By the number of a field's arguments."""


def scaled_form(problem: Problem, name: str, network: Network, size: tuple[float, float]) -> Form:
    """A network that sees its arguments in [-1, 1], and gives the field in its own scale."""
    columns, domain = problem.space.columns(name), problem.domain
    return replace(
        Form.raw(name, problem.space, network),
        centre=tuple(domain.centre[columns].tolist()),
        length=tuple(domain.half_width[columns].tolist()),
        offset=size[0],
        scale=size[1],
    )


def with_random_features(
    form: Form, input_scale: tuple[float, ...], amplitude: float, random: Random
) -> FieldModel:
    weights = random.normal(form.network.count)
    return FieldModel(form, input_scale, amplitude, weights, RandomFeatures()).anchor


def point_count(problem: Problem, dimension: int, inside: int) -> int:
    """Points on a face that are as dense as `inside` points in the domain."""
    return int(inside ** (dimension / len(problem.domain.coordinates)))


def _with_fields(model: Model, problem: Problem, fields: list[FieldModel]) -> Model:
    """With enough points and data nodes that no sum of features can hide between them."""
    model = replace(model, fields=tuple(fields))
    inside = (3 if len(problem.domain.coordinates) > 1 else 2) * model.width
    rules = tuple(
        relation.region.quadrature(
            point_count(problem, relation.region.dimension, inside) * (1 + relation.is_condition),
            model.width,
        )
        for relation in problem.relations
    )
    degree = degree_for(len(problem.domain.coordinates), 2 * model.width)
    return replace(model, rules=rules, degree=degree)


def starting_point(calibration: Calibration, random: Random) -> Model:
    """Not quite at the priors' medians, where a parameter that enters squared has no slope."""
    standard = 0.1 * random.normal(len(calibration.posterior.unknowns))
    return Model((), standard, (), (), None, "full")


def first_fit(calibration: Calibration, random: Random) -> Fit:
    problem, shape, prior = (
        calibration.posterior.problem,
        calibration.settings.network,
        calibration.settings.prior,
    )
    fields, sizes = [], field_scales(problem)
    for name in calibration.posterior.fields:
        inputs = len(problem.space.arguments[name])
        hidden = (shape.width or FIRST_WIDTHS.get(inputs, 256),) * (shape.depth or 1)
        form = scaled_form(problem, name, Network((inputs, *hidden, 1), shape.name), sizes[name])
        scale = prior.input_scale or (4.0 if shape.name == "sine" else 1.5)
        fields.append(
            with_random_features(form, (scale,) * inputs, prior.output_scale or 2.0, random)
        )
    model = _with_fields(starting_point(calibration, random), problem, fields)
    return retuned(calibration, calibration.continuation(model))


def falls_short(fit: Fit) -> bool:
    """Whether the features fell short, so that their scales say little about the field's."""
    at_limit = any(field.amplitude > LARGEST_AMPLITUDE / 2 for field in fit.model.fields)
    return at_limit or fit.physics_residual > 30


def _resized(calibration: Calibration, old: Model, factor: float, random: Random) -> Model:
    """So many times the features, all new, at new points. The prior stays the same."""
    fields = []
    for field in old.fields:
        *inner, last = field.form.network.sizes[1:-1]
        network = field.form.network.with_widths([*inner, 2 * math.ceil(factor * last / 2)])
        form = field.form.with_network(network)
        fields.append(with_random_features(form, field.input_scale, field.amplitude, random))
    return _with_fields(old, calibration.posterior.problem, fields)


def resized_fit(calibration: Calibration, fit: Fit, factor: float, random: Random) -> Fit:
    """The same fit, at the same penalty, with so many times the features."""
    model = _resized(calibration, fit.model, factor, random)
    terms = System.of(calibration.posterior, model).terms
    around = [fit.model.values(term.points, term.operator.jets) for term in terms]
    return replace(calibration.fit(model, fit.penalty, around, tune=False), shift=fit.shift)


def wider_fit(calibration: Calibration, fit: Fit, random: Random) -> Fit:
    """With twice the features."""
    if fit.unsolved > 10 or fit.shift > 1 or calibration.explains_little(fit):
        # So poor a fit may be at a false optimum, and is no guide.
        model = _resized(calibration, fit.model, 2, random)
        return retuned(calibration, calibration.continuation(model))
    wider = resized_fit(calibration, fit, 2, random)
    return retuned(calibration, wider) if falls_short(fit) else wider


def retuned(calibration: Calibration, fit: Fit) -> Fit:
    """With the prior's scales and the penalty chosen afresh."""
    penalty = max(FIRST_PENALTY, fit.penalty / 100)
    model = calibration.scales.tune_inputs(calibration.with_penalty(fit.model, penalty))
    return calibration.settle(calibration.fit(model, penalty))
