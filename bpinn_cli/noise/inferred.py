"""Sibling columns, whose errors are inferred together, as any solver meets them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
from bpinn_cli.problem.priors import Prior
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
    indices: Sequence[int]

    @classmethod
    def all_of(cls, problem: Problem) -> dict[str, Siblings]:
        """By the name of their first column."""
        kinds: dict[object, list[int]] = {}
        for index, o in enumerate(problem.observations):
            if FAMILIES[o.noise] is NORMAL and o.data.censored is None and not o.data.simulated:
                kinds.setdefault((o.link(o.of), len(o.expressions)), []).append(index)
        return {
            one.names[0]: one
            for one in (cls(problem, indices) for indices in kinds.values())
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

    def is_overstated(self, errors: ndarray) -> bool:
        """Whether the errors are far smaller than the least levels that are allowed.

        A correlated model would then win just by having a small independent part. That is so with
        data that have no noise, and with a cautious sigma.
        """
        sizes = [level.size for level in self.levels]
        least = np.array([size.bounds[0] if isinstance(size, Prior) else size for size in sizes])
        if not least.all():
            return False
        errors = errors / least.repeat([level.count for level in self.levels])
        ratio = float(np.square(errors).mean())
        is_small = chdtr(len(errors), ratio * len(errors)) < 0.01
        return (
            ratio < 0.01
            or (is_small and not has_pattern(self.rows.unit, errors) and self._agree(errors))
            or (all(isinstance(size, Prior) for size in sizes) and ratio < 0.25)
        )

    def _agree(self, errors: ndarray) -> bool:
        """Whether no column stands apart, which columns at one place show as no pattern."""
        parts = self.rows.parts
        return len(parts) == 1 or not any(
            has_pattern(self.rows.unit[part], errors[part]) for part in parts
        )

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
        return select(
            linear, Covariances(self.rows, signal, ratios), may_grow, most, generator, units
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
