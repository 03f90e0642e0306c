"""The error models of each column, chosen at a mode."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from scipy import stats

from bpinn_cli.noise.covariances import Covariances, Rows
from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Linear
from bpinn_cli.noise.findings import Findings
from bpinn_cli.noise.likelihoods import Gaussian, Independent
from bpinn_cli.noise.patterns import has_pattern, too_large
from bpinn_cli.noise.selection import PLAIN, Selection, select
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.posteriors.exact.density import Alternatives, Density, factor_of
from bpinn_cli.problem.priors import Prior
from bpinn_cli.problem.schema import Problem

FEWEST_ROWS = 6
ROWS_A_DRAW = 6000
"""What a column's models may whiten together for each draw."""
FEWEST_MODELS, MOST_MODELS = 4, 24
ROUGH_FIT = 1.1
"""The error models lie on a grid, so the best may leave errors this much too large."""
UNFELT = 0.02
"""A direction in which a column says less than this, beside everything else, is left out."""


def _is_overstated(rows: Rows, errors: ndarray, level: float | Prior) -> bool:
    """Whether the errors are far smaller than the least level that is allowed.

    A correlated model would then win just by having a small independent part. That is so with
    data that have no noise, and with a cautious sigma.
    """
    least = level.bounds[0] if isinstance(level, Prior) else level
    ratio = float(np.square(errors).mean()) / least**2 if least else np.inf
    is_small = stats.chi2.cdf(ratio * len(errors), len(errors)) < 0.01
    return (
        ratio < 0.01
        or (is_small and not has_pattern(rows.unit, errors))
        or (isinstance(level, Prior) and ratio < 0.25)
    )


class Errors:
    def __init__(self, density: Density, is_wanted: bool) -> None:
        self.problem: Problem = density.problem
        self.inferred = {
            o.name: index
            for index, (o, column) in enumerate(
                zip(self.problem.observations, density.columns, strict=False)
            )
            if is_wanted
            and isinstance(column.likelihood, Gaussian)
            and not o.data.simulated
            and len(o.data.values) >= FEWEST_ROWS
        }

    @cached_property
    def rows(self) -> dict[str, Rows]:
        observations, coordinates = self.problem.observations, self.problem.domain.coordinates
        return {name: Rows.of(observations[i], coordinates) for name, i in self.inferred.items()}

    def watched(self, density: Density) -> list[str]:
        index = density.unknowns.index
        return [
            n
            for n in self.problem.parameters
            if index[n] in density.active and n not in self.problem.each
        ]

    def alternatives(self, selections: Mapping[str, Selection]) -> dict[str, Alternatives]:
        found = {}
        for name, one in selections.items():
            maker = Covariances(self.rows[name], one.signal)
            models = [Independent() if form == PLAIN else maker(form) for form in one.forms]
            found[name] = Alternatives(models, one.log_priors, one.shares, one.shifts)
        return found

    def select(
        self, density: Density, mode: ndarray, generator: np.random.Generator
    ) -> dict[str, Selection]:
        """Each column in turn, with the others under the models that they have now."""
        w, active = mode[None], density.active
        predicted, slopes = density.linearise(w)
        location, scale = (part[0, active] for part in density.unknowns.law(w))
        factors = [
            torch.cat(factor_of(working, slopes, np.append(scale, 1.0)), 1)[0]
            for working in density.working(w, predicted)
        ]
        prior = torch.from_numpy(
            np.column_stack([np.eye(len(active)), (mode[active] - location) / scale])
        )
        watched = np.searchsorted(
            active, [density.unknowns.index[name] for name in self.watched(density)]
        )
        selections = {}
        for name, index in self.inferred.items():
            column, observation = density.columns[index], self.problem.observations[index]
            own = column.likelihood
            assert isinstance(own, Gaussian)
            if _is_overstated(self.rows[name], own.errors(predicted)[:, 0], column.level):
                continue
            others = qr_factor(torch.cat([prior, *factors[:index], *factors[index + 1 :]]).T)[:-1]
            root = torch.linalg.solve_triangular(others[:, :-1], prior[:, :-1], upper=True).numpy()
            # Only the directions that this column feels, which keeps many unknowns cheap.
            _, strengths, turn = np.linalg.svd(
                factors[index][:, :-1].numpy() @ root, full_matrices=False
            )
            unfelt, turn = turn[strengths <= UNFELT].T, turn[strengths > UNFELT].T
            moved = (
                slopes[own.mean, :, 0] / predicted[own.scale]
                if own.scale
                else slopes[own.mean, :, 0]
            )
            linear = Linear(
                own.errors(predicted)[:, 0],
                moved @ (scale[:, None] * root @ turn),
                -others[:, -1].numpy() @ turn,
                root[watched] @ turn,
                np.square(root[watched] @ unfelt).sum(1),
                column.level,
            )
            may_grow = not own.scale and observation.link(observation.of) == observation.of
            most = int(
                np.clip(
                    ROWS_A_DRAW / (len(own.values) + len(density.unknowns.inner) ** 2 / 10),
                    FEWEST_MODELS,
                    MOST_MODELS,
                )
            )
            selections[name] = select(
                linear, self.rows[name], predicted[own.mean, 0], may_grow, most, generator
            )
        return selections

    def draws(self, selections: Mapping[str, Selection], models: ndarray) -> dict[str, ErrorDraws]:
        return {
            name: ErrorDraws(one.forms, one.signal, models[:, self.inferred[name]])
            for name, one in selections.items()
        }

    def doubts(
        self, density: Density, findings: Mapping[str, Findings], mode: ndarray
    ) -> list[tuple[str, str]]:
        doubts = [doubt for found in findings.values() for doubt in found.doubts()]
        for name in findings:
            if isinstance(level := density.columns[self.inferred[name]].level, float):
                own = density.columns[self.inferred[name]].likelihood
                white = own.working(density.linearise(mode[None])[0], np.array(level)).residual[
                    : len(own.values)
                ]
                doubts += [("misfit", reason) for reason in too_large(name, white[:, 0], ROUGH_FIT)]
        return doubts

    def findings(
        self, density: Density, selections: Mapping[str, Selection], models: ndarray
    ) -> dict[str, Findings]:
        """`models` are the (draws, columns) error models of the posterior's draws."""
        return {
            name: Findings(
                self.problem,
                self.problem.observations[index],
                self.rows[name],
                selections[name],
                np.bincount(models[:, index], minlength=len(selections[name].forms)) / len(models),
                self.watched(density),
            )
            for name, index in self.inferred.items()
            if name in selections
        }
