"""Sibling columns, whose errors are inferred together, as any solver meets them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy import ndarray
from scipy.special import chdtr

from bpinn_cli.noise.covariances import Covariances
from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Linear
from bpinn_cli.noise.families import FAMILIES, NORMAL
from bpinn_cli.noise.findings import Findings
from bpinn_cli.noise.level import Level
from bpinn_cli.noise.likelihoods import ErrorModel, Independent
from bpinn_cli.noise.patterns import has_pattern, too_large
from bpinn_cli.noise.rows import Rows
from bpinn_cli.noise.selection import PLAIN, Selection, select
from bpinn_cli.problem.schema import Observation, Problem

FEWEST_ROWS = 6
ROUGH_FIT = 1.1
"""The error models lie on a grid, so the best may leave errors this much too large."""


@dataclass(frozen=True)
class Siblings:
    """The columns that measure one thing, which may be a single one.

    They share an error model, as the sensors within a column do. Left to choose apart, the one that
    fits best would be taken for exact. `indices` are their places among the problem's observations.
    """

    problem: Problem
    indices: tuple[int, ...]
    _subsets: dict[tuple[int, ...], Siblings] = field(default_factory=dict)

    @classmethod
    def all_of(cls, problem: Problem) -> dict[str, Siblings]:
        """By the name of their first column."""
        kinds: dict[object, list[int]] = {}
        for index, o in enumerate(problem.observations):
            if FAMILIES[o.noise] is NORMAL and o.data.censored is None and not o.data.simulated:
                kinds.setdefault((o.link(o.of), len(o.expressions)), []).append(index)
        return {
            one.names[0]: one
            for one in (cls(problem, tuple(indices)) for indices in kinds.values())
            if sum(level.count for level in one.levels) >= FEWEST_ROWS
        }

    @property
    def observations(self) -> list[Observation]:
        return [self.problem.observations[index] for index in self.indices]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(o.name for o in self.observations)

    @cached_property
    def levels(self) -> list[Level]:
        return Level.each(self.observations)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.problem, *self.observations)

    def among(self, indices: tuple[int, ...]) -> Siblings:
        if indices == self.indices:
            return self
        return self._subsets.setdefault(indices, Siblings(self.problem, indices))

    def noisy(self, errors: ndarray) -> Siblings | None:
        """Those whose errors are not far smaller than the least level allowed.

        A correlated model would win there just by having a small independent part. That is so with
        a column that has no noise. It is also so with a cautious sigma, which is judged on all the
        columns together, since one of them may just happen to have no offset.
        """
        least = [
            o.sigma_prior.bounds[0] if o.infers_sigma else o.stated_sigma or 1.0
            for o in self.observations
        ]
        errors = errors / self.rows.by_row(np.maximum(least, 1e-100))
        is_noisy = np.array(
            [
                np.square(errors[part]).mean() >= (0.25 if o.infers_sigma else 0.01)
                for o, part in zip(self.observations, self.rows.parts, strict=True)
            ]
        )
        if len(rows := np.flatnonzero(is_noisy.repeat(self.rows.counts))) < FEWEST_ROWS:
            return None
        own, errors = self.among(tuple(compress(self.indices, is_noisy))), errors[rows]
        is_small = chdtr(len(errors), errors @ errors) < 0.01
        return None if is_small and own._is_patternless(errors) else own

    def _is_patternless(self, errors: ndarray) -> bool:
        """Together and each alone, since the offsets of columns at one place look like noise."""
        parts = dict.fromkeys([slice(0, self.rows.count), *self.rows.parts])
        return not any(has_pattern(self.rows.unit[part], errors[part]) for part in parts)

    def select(
        self,
        linear: Linear,
        signal: ndarray,
        most: int,
        generator: np.random.Generator,
        units: ndarray | float = 1.0,
    ) -> Selection:
        first = self.observations[0]
        stated = [o.stated_sigma for o in self.observations if o.stated_sigma]
        if len(stated) == len(self.indices):
            ratios = np.exp(np.log(stated) - np.log(stated).mean())
        else:
            ratios = self.rows.noise_ratios(linear.residual)
        may_grow = not first.lognormal and len(first.expressions) == 1
        maker = Covariances(self.rows, signal, ratios)
        return replace(
            select(linear, maker, may_grow, most, generator, units), columns=self.indices
        )

    def _maker(self, selection: Selection, is_linear: bool = False) -> Covariances:
        lagging = (lags.linear if is_linear else lags.solved) if (lags := selection.lags) else None
        return Covariances(self.rows, selection.signal, selection.ratios, lagging)

    def models(self, selection: Selection, is_linear: bool = False) -> list[ErrorModel]:
        """For solved predictions, or for those of the linear model that they were selected in."""
        maker = self._maker(selection, is_linear)
        return [Independent() if form == PLAIN else maker(form) for form in selection.forms]

    def findings(self, selection: Selection, shares: ndarray, watched: Sequence[str]) -> Findings:
        return Findings(self.problem, self.observations, self.rows, selection, shares, watched)

    def draws(self, selection: Selection, chosen: ndarray) -> dict[str, ErrorDraws]:
        """Each column's own part of the chosen models."""
        signal, forms = selection.signal, selection.forms
        if len(self.indices) == 1:
            return {self.names[0]: ErrorDraws(forms, signal, chosen)}
        maker, draws = self._maker(selection), {}
        for column, (o, part) in enumerate(zip(self.observations, self.rows.parts, strict=True)):
            alone = Rows.of(self.problem, o)
            own = [maker.of_column(form, column, alone) for form in forms]
            draws[o.name] = ErrorDraws(own, signal[part] if len(signal) > 1 else signal, chosen)
        return draws

    def excess(self, white: ndarray) -> list[tuple[str, str]]:
        """The doubts about a sigma that is not inferred, from errors of size one, whitened by the
        likeliest model.
        """
        return [
            ("misfit", why)
            for o, part in zip(self.observations, self.rows.parts, strict=True)
            if not o.infers_sigma
            for why in too_large(o.name, white[part], ROUGH_FIT)
        ]
