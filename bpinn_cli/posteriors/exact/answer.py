"""Equally weighted draws, from exact importance weights or from a corrected linear model."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from bpinn_cli.posteriors.exact.accuracy import field_error
from bpinn_cli.posteriors.exact.emulator import (
    FIRST_DEGREE,
    REACH,
    Emulator,
    can_emulate,
    solves_for,
)
from bpinn_cli.posteriors.exact.tails import squared_scores
from bpinn_cli.posteriors.exact.targets import Targets
from bpinn_cli.samplers.importance import Estimate, resample
from bpinn_cli.samplers.mixture import Mixture, log_sum_exp
from bpinn_cli.solvers.base import TOLERATED_SHIFT
from bpinn_cli.solvers.exact.model import finer_in_space, finer_in_time

MOST_DRAWS = 4000
NEARLY_LINEAR = 0.3
"""The most variance of the log weights at which they are still close to linear in the unknowns."""
HIDDEN = 2.0
"""Nats. If the linear model is this much too low anywhere, it may be hiding a tail."""
FEWEST_CHECKED, MOST_CHECKED = 48, 400
GLANCE, UNNOTICEABLE = 6, 1e-3
"""So few solves show a linear model to be far off, or to have less than this variance."""
NOTICEABLE = 0.02
"""Above this variance an emulator, where there can be one, takes fewer solves."""
WEIGHABLE = 3e-3
"""Estimated seconds a solve, below which each draw is then solved: the regression cannot correct
an inner unknown, such as one subject's rate."""
FAR_OUT = 3.0
CLOSE = 0.1
"""The sd of an emulator's errors in log density, which bounds the shift of any mean in sds."""


@dataclass(frozen=True)
class Answer:
    """Where it `is_linear`, the fields too are those of the linear model."""

    z: ndarray
    models: ndarray
    reported: ndarray
    ess: float
    log_evidence: float
    is_linear: bool = False


def draw_count(ess: float, chains: int, draws: int | None) -> int:
    """As many as are effective, so that tools which take them for independent are not misled."""
    return chains * (draws or max(4, int(min(ess, MOST_DRAWS)) // chains))


def _effective(chosen: ndarray) -> float:
    """Of draws that repeat."""
    return len(chosen) ** 2 / float(np.square(np.unique(chosen, return_counts=True)[1]).sum())


def from_weights(
    targets: Targets, estimate: Estimate, count: int, generator: np.random.Generator
) -> Answer:
    """Resampled from the centre outwards, so that the tails get their share without chance."""
    order = np.argsort(squared_scores(estimate, targets.unknowns), stable=True)
    chosen = order[resample(estimate.log_weights[order], count, generator, are_sorted=True)]
    kept = estimate.kept(chosen)
    return Answer(
        kept["z"], kept["models"], kept["reported"], _effective(chosen), estimate.log_evidence
    )


def _far_points(targets: Targets, ridges: Mixture | None) -> ndarray:
    """Far out along each principal axis, and wherever the search found a good fit."""
    laws = targets.peaks.laws
    if len(targets.unknowns.inner):
        return laws.centres[:0]
    axes, lengths, _ = np.linalg.svd(laws.roots[0])
    ends = [laws.centres[0] + FAR_OUT * sign * (axes * lengths).T for sign in (1, -1)]
    return np.vstack([*ends, ridges.centres[:8]] if ridges else ends)


def shift_left(values: ndarray, log_weights: ndarray) -> float:
    """In sds, how far these centred log weights of the first draws would move any 95% interval.

    To first order the mean of any f moves by Cov(f, log weight).
    """
    values = values[:, values.std(0) > 0]
    standard = (values[: len(log_weights)] - values.mean(0)) / values.std(0)
    of_mean, of_variance = (np.abs(log_weights @ standard**k) / len(standard) for k in (1, 2))
    return float(np.maximum(of_mean, of_variance).max(initial=0))


def from_linear_model(
    targets: Targets,
    estimate: Estimate,
    count: int,
    ridges: Mixture | None,
    generator: np.random.Generator,
) -> tuple[Answer | None, float]:
    """The answer if the linear model is close enough, and the variance of its log weights.

    Some of its draws are solved exactly. A regression of their log weights on the unknown numbers
    and their squares then reweights all the draws. With the linear model as a control variate, m
    solves whose log weights have variance v leave the error of m / v independent draws. What
    the regression leaves must not move an inner unknown or a field.
    """
    density, linearised = targets.density, targets.linearised()
    unknowns, stated = density.unknowns, len(density.unknowns.stated)
    chosen = resample(estimate.log_weights, count, generator)
    kept = estimate.kept(chosen)
    z, models, linear = kept["z"], kept["models"], kept["linear"]
    if len(far := _far_points(targets, ridges)):
        models = np.vstack([models[:1].repeat(len(far), 0), models])
        far, log_inner, log_marginal = targets.completed(far, models[: len(far)], generator)
        z, linear = np.vstack([far, z]), np.append(log_inner + log_marginal, linear)
    moving = np.intersect1d(density.active, unknowns.outer[unknowns.outer < stated])
    is_cheap = density.model.seconds()[targets.leader is not None] * MOST_CHECKED < 0.2
    solved, wanted = np.zeros(0), MOST_CHECKED if is_cheap else GLANCE
    reported = np.zeros((0, len(targets.reported)))
    while len(solved) < (stop := len(far) + min(wanted, count)):
        more = targets.exact(z[len(solved) : stop], models[len(solved) : stop], generator)
        solved, reported = (
            np.append(solved, more.log_density),
            np.vstack([reported, more.kept["reported"]]),
        )
        beyond, changes = np.split(solved - linear[:stop], [len(far)])
        variance = float(np.nan_to_num(changes.var(), nan=math.inf))
        is_relevant = solved[: len(far)] > np.median(linear) - FAR_OUT**2 - len(moving)
        if (
            variance > NEARLY_LINEAR * (1 + 40 / len(changes) * (len(changes) < FEWEST_CHECKED))
            or (beyond[is_relevant] > changes.mean() + HIDDEN).any()
        ):
            return None, max(variance, NEARLY_LINEAR)
        if variance > NOTICEABLE and (can_emulate(density) or targets.seconds("exact") < WEIGHABLE):
            return None, variance
        # A glance is enough where the model is linear far beyond what could matter.
        if variance > UNNOTICEABLE or len(unknowns.inner):
            wanted = max(
                FEWEST_CHECKED, 12 * len(moving), math.ceil(800 * min(variance, NEARLY_LINEAR))
            )
    z, models, reported = z[len(far) :], models[len(far) :], reported[len(far) :]

    predicted = linearised.predict(unknowns.centred(z), targets.reported).T
    errors = np.sqrt(np.square(predicted[: len(reported)] - reported).mean(0))
    values, sd, error = np.zeros((3, density.model.size))
    values[targets.reported], sd[targets.reported], error[targets.reported] = (
        predicted.mean(0),
        predicted.std(0),
        errors,
    )
    if field_error(density, values, sd, error) > TOLERATED_SHIFT / 1.5:
        return None, variance
    standard = (z[:, moving] - z[:, moving].mean(0)) / z[:, moving].std(0)
    features = np.column_stack([np.ones(count), standard, standard**2 - 1])
    features = features[:, : 1 if len(changes) < 3 * features.shape[1] else None]
    slopes = np.linalg.lstsq(features[: len(changes)], changes)[0]
    left = changes - features[: len(changes)] @ slopes
    shown = np.hstack([z[:, :stated], predicted])
    if shift_left(shown, left) > TOLERATED_SHIFT / 1.5:
        return None, variance
    tilted = resample(features @ slopes, count, generator)
    ess = 1 / (1 / _effective(chosen[tilted]) + variance / max(len(changes) - features.shape[1], 1))
    log_evidence = estimate.log_evidence + float(log_sum_exp(changes)) - math.log(len(changes))
    return Answer(
        z[tilted], models[tilted], predicted[tilted], ess, log_evidence, is_linear=True
    ), variance


def checked(targets: Targets, emulator: Emulator, answer: Answer) -> tuple[Emulator, bool]:
    """With more solves, at some draws and beyond the furthest, and whether it had foreseen them."""
    density, size = targets.density, len(emulator.active)
    count = max(12, solves_for(size, FIRST_DEGREE) // 2)
    furthest = np.argsort(-emulator.radii(answer.z))[np.arange(count // 3) * len(answer.z) // 200]
    rows = np.append(np.arange(count), furthest)
    z, models = answer.z[rows], answer.models[rows]
    new = Emulator.of(density, targets.peaks.laws, z)
    if len(new.w) < len(z):
        return emulator.joined(new), False
    solved, foreseen = new.known[:, 0], emulator.predict(z)
    changes = density.log_density(z, solved, models) - density.log_density(z, foreseen, models)
    errors = np.sqrt(np.square(solved - foreseen)[:, :count].mean(1))
    is_close = (
        changes[:count].std() <= CLOSE
        and np.abs(changes[count:] - changes[:count].mean()).max() <= 8 * CLOSE
        and emulator.radii(z).max() < 0.95 * REACH * emulator.radii(emulator.w).max()
        and field_error(density, solved.mean(1), solved[:, :count].std(1), errors) <= CLOSE
    )
    return emulator.joined(new), bool(is_close)


def shift_on_draws(targets: Targets, answer: Answer, count: int) -> float:
    """How far a finer solution could move any mean, or moves the fields, in posterior sds.

    To first order the mean of any f moves by Cov(f, change in log density), at most sd(f)
    sd(change).
    """
    density, z, models = targets.density, answer.z[:count], answer.models[:count]
    finer = density.at(finer_in_space(finer_in_time(density.resolution)))
    w = density.unknowns.centred(z)
    coarse, fine = (one.predict(w, targets.leader) for one in (density, finer))
    changes = density.log_density(z, fine, models) - density.log_density(z, coarse, models)
    # One draw that is lost says little, and failures are counted elsewhere.
    changes = changes[np.isfinite(changes)] if np.isfinite(changes).mean() > 0.8 else changes
    errors = np.median(np.nan_to_num(np.abs(fine - coarse)), 1)
    of_fields = field_error(density, coarse.mean(1), coarse.std(1), errors)
    return float(np.nan_to_num(max(changes.std(), of_fields), nan=1e3))
