"""The error models of each set of sibling columns, chosen at a mode."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Felt
from bpinn_cli.noise.findings import Findings
from bpinn_cli.noise.inferred import Siblings
from bpinn_cli.noise.likelihoods import Gaussian, Working
from bpinn_cli.noise.selection import MOST_MODELS, Selection
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.posteriors.exact.columns import Alternatives, Column, ErrorModels
from bpinn_cli.posteriors.exact.density import Density, factor_of
from bpinn_cli.samplers.mixture import Mixture

ROWS_A_DRAW = 6000
"""What a column's models may whiten together for each draw."""
FEWEST_MODELS = 4
UNLIKE, MOST_LAWS = 1.7, 10


def _factor(working: Working, slopes: ndarray, scale: ndarray) -> Tensor:
    return torch.cat(factor_of(working, slopes, np.append(scale, 1.0)), 1)[0]


def _factors(density: Density, mode: ndarray) -> tuple[ndarray, Tensor, list[Tensor]]:
    """The active unknowns' prior sds, and [Jacobian, residual] of the prior and of each column."""
    w, active = mode[None], density.active
    predicted, slopes = density.linearise(w)
    location, scale = (part[0, active] for part in density.unknowns.law(w))
    factors = [_factor(working, slopes, scale) for working in density.working(w, predicted)]
    prior = np.column_stack([np.eye(len(active)), (mode[active] - location) / scale])
    return scale, torch.from_numpy(prior), factors


def under_other_models(density: Density, mode: ndarray, law: Mixture) -> Mixture | None:
    """Laplace's approximations under the error models whose posteriors are unlike the mode's `law`.

    A smooth one can be ten times as wide, so draws from that law would reach it only by luck. The
    shares are the models' own. Inner unknowns need none, since they are drawn given the model.
    """
    active, found = density.active, []
    if len(density.unknowns.inner) or not (density.errors and len(active)):
        return None
    (predicted, slopes), (_, prior, factors) = (
        density.linearise(mode[None]),
        _factors(density, mode),
    )
    block, inverse = np.ix_(active, active), np.linalg.inv(law.roots[0])
    for index, column in enumerate(density.columns):
        others, alternatives = [prior, *factors[:index], *factors[index + 1 :]], column.alternatives
        for model, share in list(enumerate(alternatives.shares))[1:]:
            levels = column.levels(column.shifted(mode[None], np.array([model])))
            own = factor_of(column.likelihood.working(predicted, levels, model), slopes)
            factor = qr_factor(torch.cat([*others, *(part[0] for part in own)]).T).numpy()
            centre, root = law.centres[0].copy(), law.roots[0].copy()
            root[active], root[:, active] = 0.0, 0.0
            root[block] = np.linalg.inv(factor[:-1, :-1])
            centre[active] -= root[block] @ factor[:-1, -1]
            reach = np.linalg.norm(inverse @ np.column_stack([root, centre - law.centres[0]]), 2)
            found += [(share, centre, root)] * bool(reach > UNLIKE)
    found = sorted(found, key=lambda one: -one[0])[:MOST_LAWS]
    return Mixture(*map(np.array, zip(*found, strict=True))) if found else None


def _gaussian(density: Density, siblings: Siblings) -> tuple[Column, Gaussian]:
    column = density.column(siblings.names)
    assert isinstance(column.likelihood, Gaussian)
    return column, column.likelihood


def _chosen(density: Density, siblings: Siblings, models: ndarray) -> ndarray:
    """From the (draws, columns) error models of the posterior's draws."""
    return models[:, [column.names for column in density.columns].index(siblings.names)]


class Errors:
    def __init__(self, density: Density, is_wanted: bool) -> None:
        self.problem = density.problem
        self.inferred = Siblings.all_of(self.problem) if is_wanted else {}

    def watched(self, density: Density) -> list[str]:
        index = density.unknowns.index
        return [
            n
            for n in self.problem.parameters
            if index[n] in density.active and n not in self.problem.each
        ]

    def alternatives(self, selections: Mapping[str, Selection]) -> ErrorModels:
        return {
            siblings.names: Alternatives(
                siblings.models(one), one.log_priors, one.shares, one.shifts
            )
            for siblings, one in self._each(selections)
        }

    def _each(self, selections: Mapping[str, Selection]) -> list[tuple[Siblings, Selection]]:
        return [(self.inferred[name].among(one.columns), one) for name, one in selections.items()]

    def select(
        self, density: Density, mode: ndarray, generator: np.random.Generator
    ) -> dict[str, Selection]:
        """Each set of siblings in turn, with the others under their likeliest models so far.

        All at once, two of them could each leave a shared pattern to the other.
        """
        active, (predicted, slopes) = density.active, density.linearise(mode[None])
        scale, prior, each = _factors(density, mode)
        factors = [(c.names, factor) for c, factor in zip(density.columns, each, strict=True)]
        watched = np.searchsorted(
            active, [density.unknowns.index[name] for name in self.watched(density)]
        )
        selections = {}
        for name, everyone in self.inferred.items():
            _, own = _gaussian(density, everyone)
            if not (siblings := everyone.noisy(own.errors(predicted)[:, 0])):
                continue
            column, own = _gaussian(density, siblings)
            names, errors = siblings.names, own.errors(predicted)[:, 0]
            others = [pair for pair in factors if set(pair[0]).isdisjoint(names)]
            felt = Felt.of(
                torch.cat([factor for whose, factor in factors if set(whose) & set(names)]),
                qr_factor(torch.cat([prior, *(factor for _, factor in others)]).T),
                watched,
            )
            moved = slopes[own.mean, :, 0] @ (scale[:, None] * felt.directions)
            units = np.ones(1) if own.scale is None else predicted[own.scale, 0]
            moved /= units[:, None]
            linear = felt.linear(errors, moved, siblings.levels)
            affordable = ROWS_A_DRAW / (len(errors) + len(density.unknowns.inner) ** 2 / 10)
            most = int(np.clip(affordable, FEWEST_MODELS, MOST_MODELS))
            selections[name] = siblings.select(
                linear, predicted[own.mean, 0], most, generator, units
            )
            if name != list(self.inferred)[-1]:
                best, w = siblings.models(selections[name], is_linear=True)[0], mode[None].copy()
                z = linear.verdict(best).z
                for part, _, index in column.inferred:
                    w[:, index] = z[part]
                working = replace(own, models=[best]).working(predicted, column.levels(w))
                factors = [*others, (names, _factor(working, slopes, scale))]
        return selections

    def draws(
        self, density: Density, selections: Mapping[str, Selection], models: ndarray
    ) -> dict[str, ErrorDraws]:
        draws: dict[str, ErrorDraws] = {}
        for siblings, one in self._each(selections):
            draws |= siblings.draws(one, _chosen(density, siblings, models))
        return draws

    def doubts(
        self, density: Density, findings: Mapping[str, Findings], mode: ndarray
    ) -> list[tuple[str, str]]:
        doubts = [doubt for found in findings.values() for doubt in found.doubts()]
        for siblings in (
            self.inferred[n].among(one.selection.columns) for n, one in findings.items()
        ):
            column = density.column(siblings.names)
            if len(column.inferred) < len(column.noise):
                own, predicted = column.likelihood, density.linearise(mode[None])[0]
                white = own.working(predicted, column.levels(mode[None])).residual
                doubts += siblings.excess(white[:, 0])
        return doubts

    def findings(
        self, density: Density, selections: Mapping[str, Selection], models: ndarray
    ) -> dict[str, Findings]:
        found = {}
        for name, (siblings, one) in zip(selections, self._each(selections), strict=True):
            counts = np.bincount(_chosen(density, siblings, models), minlength=len(one.forms))
            found[name] = siblings.findings(one, counts / len(models), self.watched(density))
        return found
