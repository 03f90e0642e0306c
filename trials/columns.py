"""A column of measurements with its errors: its entry in the file, and its likelihood."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import xlogy

from trials.arrays import Array, all_rounded, rounded
from trials.priors import Prior, halfnormal, lognormal, loguniform

DIGITS = 8
"""Of a written measurement: rounding stays far below the noise, even on top of an offset."""


class Column(Protocol):
    """Any family of errors. `predicted` has shape (draws, rows)."""

    @property
    def name(self) -> str: ...

    @property
    def values(self) -> Array: ...

    def entry(self) -> dict[str, object]:
        """Its keys under `observations`, apart from `file`."""

    def again(self, signal: Array, rng: np.random.Generator) -> Array:
        """New measurements of a signal."""

    def residuals(self, predicted: Array) -> Array:
        """About standard normal at the truth. They guide searches, and never weigh a draw."""

    def log_likelihood(self, predicted: Array) -> Array:
        """Up to a constant, with the errors' own unknowns integrated out at least roughly."""

    def complete(
        self, predicted: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        """Draws of the errors' own unknowns, after the logarithm of their exact weights.

        A weight is the likelihood times their prior, over the density that they were drawn from.
        """


class Measurement(Protocol):
    """A plan to measure what the solver calls `name`."""

    @property
    def name(self) -> str: ...

    def simulate(self, signal: Array, rng: np.random.Generator) -> Column: ...


@dataclass(frozen=True)
class GaussianColumn:
    """Independent normal errors of one size, on the values or on their logarithms.

    With S the sum of the n squared errors, an unknown sigma is drawn as sqrt(S / chi2_n), its
    posterior under the prior 1/sigma. That leaves the weight S^(-n/2) sigma p(sigma).
    """

    name: str
    values: Array
    is_lognormal: bool
    true_sigma: float
    stated_sigma: float | Prior | None
    of: str | None = None

    def entry(self) -> dict[str, object]:
        sigma = self.stated_sigma
        entry = {
            "column": self.name,
            "of": self.of,
            "noise": "lognormal" if self.is_lognormal else None,
            "sigma": sigma.text if isinstance(sigma, Prior) else sigma,
        }
        return {key: value for key, value in entry.items() if value is not None}

    def again(self, signal: Array, rng: np.random.Generator) -> Array:
        errors = self.true_sigma * rng.standard_normal(signal.size)
        return all_rounded(
            signal * np.exp(errors) if self.is_lognormal else signal + errors, DIGITS
        )

    def residuals(self, predicted: Array) -> Array:
        return self._errors(predicted) / self.true_sigma

    def log_likelihood(self, predicted: Array) -> Array:
        return self._log_likelihood(self._squares(predicted))

    def complete(
        self, predicted: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        squares = self._squares(predicted)
        log_weight = self._log_likelihood(squares)
        if self._sigma_prior is None:
            return log_weight, {}
        sigma = np.sqrt(squares / rng.chisquare(self.values.size, squares.size))
        log_weight += self._sigma_prior.log_density(np.log(sigma))
        return log_weight, {f"sigma_{self.name}": np.nan_to_num(sigma)}

    @cached_property
    def _sigma_prior(self) -> Prior | None:
        if self.stated_sigma is None:  # The manual's default.
            spread = float(self._on_scale(self.values).std())
            return loguniform(1e-4 * spread, 10 * spread, digits=17)
        return self.stated_sigma if isinstance(self.stated_sigma, Prior) else None

    def _on_scale(self, values: Array) -> Array:
        return np.log(values) if self.is_lognormal else values

    def _errors(self, predicted: Array) -> Array:
        return self._on_scale(predicted) - self._on_scale(self.values)

    def _squares(self, predicted: Array) -> Array:
        errors = self._errors(predicted)
        return np.einsum("ij,ij->i", errors, errors)

    def _log_likelihood(self, squares: Array) -> Array:
        if isinstance(self.stated_sigma, float):
            return -squares / (2 * self.stated_sigma**2)
        return -self.values.size / 2 * np.log(squares)


@dataclass(frozen=True)
class Gaussian:
    """A plan to measure a field, or the expression `of`, with normal or lognormal errors.

    `level` is the range of sigma: as a share of the signal's sd, or as the logarithm's sd.
    """

    name: str
    is_lognormal: bool = False
    of: str | None = None
    level: tuple[float, float] | None = None
    must_state_sigma: bool = False

    def simulate(self, signal: Array, rng: np.random.Generator) -> Column:
        low, high = self.level or ((0.03, 0.3) if self.is_lognormal else (0.01, 0.2))
        share = low * (high / low) ** rng.random()
        sigma = rounded(share * (1 if self.is_lognormal else signal.std()), 2)
        column = GaussianColumn(self.name, signal, self.is_lognormal, sigma, None, self.of)
        values = column.again(signal, rng)
        guess = sigma * rng.uniform(0.7, 3)
        ways: list[float | Prior | None] = [sigma, halfnormal(2 * guess), lognormal(guess, 1), None]
        way = 0 if self.must_state_sigma else rng.choice(4, p=[0.2, 0.1, 0.1, 0.6])
        return replace(column, values=values, stated_sigma=ways[way])


@dataclass(frozen=True)
class Counts:
    """Poisson counts of `of`, or negative binomial ones of a known dispersion.

    Without `values` it is the plan to measure them.
    """

    name: str
    of: str
    dispersion: float | None
    values: Array = field(default_factory=lambda: np.zeros(0))

    def simulate(self, signal: Array, rng: np.random.Generator) -> Column:
        return replace(self, values=self.again(signal, rng))

    def again(self, signal: Array, rng: np.random.Generator) -> Array:
        size = self.dispersion
        return rng.poisson(rng.gamma(size, signal / size) if size else signal).astype(float)

    def entry(self) -> dict[str, object]:
        noise: dict[str, object] = {"noise": "negative_binomial", "dispersion": self.dispersion}
        return {"column": self.name, "of": self.of} | (
            noise if self.dispersion else {"noise": "poisson"}
        )

    def residuals(self, predicted: Array) -> Array:
        spread = 0.5 + self.values * (1 + self.values / (self.dispersion or np.inf))
        return (predicted - self.values) / np.sqrt(spread)

    def log_likelihood(self, predicted: Array) -> Array:
        size, seen = self.dispersion, self.values
        rest = (seen + size) * np.log1p(predicted / size) if size else predicted
        return (xlogy(seen, predicted) - rest).sum(1)

    def complete(
        self, predicted: Array, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Array]]:
        return self.log_likelihood(predicted), {}
