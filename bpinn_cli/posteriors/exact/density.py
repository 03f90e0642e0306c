"""The exact posterior's log density, and its Gauss-Newton approximation.

Points are (count, unknowns), as `solvers.exact.unknowns` describes. Predictions are (rows, count),
on the scale where the noise is added.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.noise.families import FAMILIES, NORMAL
from bpinn_cli.noise.level import Level, best_level
from bpinn_cli.noise.likelihoods import (
    LOG_ROOT_TWO_PI,
    Gaussian,
    General,
    Working,
)
from bpinn_cli.numerics.gauss_newton import Quadratic
from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.posteriors.exact.columns import Alternatives, Column, ErrorModels
from bpinn_cli.posteriors.exact.outputs import Outputs
from bpinn_cli.problem.language.functions import at, integral
from bpinn_cli.problem.schema import Observation
from bpinn_cli.samplers.mixture import log_sum_exp
from bpinn_cli.solvers.exact.model import Equations, Model
from bpinn_cli.solvers.exact.solver import Resolution


class Density:
    def __init__(
        self,
        equations: Equations,
        resolution: Resolution,
        errors: ErrorModels | None = None,
        reported: bool = True,
    ) -> None:
        self.equations, self.problem, self.resolution = equations, equations.problem, resolution
        self.errors, self.outputs = errors or {}, Outputs(equations, reported)
        self.times = self.outputs.times(equations)
        # Enough to follow any motion that the data could show.
        most_steps = (
            300 + 8 * min(len(np.unique(self.times[:5000])), 4000)
            if self.times is not None
            else 3000
        )
        if reported and any(resolution.edges):
            # The search is over, and a solve on a mesh that stalls is costly.
            most_steps = 200
        self.model = Model(equations, resolution, self.outputs.all, most_steps)
        self.unknowns = self.model.unknowns
        self.is_local = not any(output.expression.has(at, integral) for output in self.outputs.all)
        self.horizon = math.inf
        if self.times is not None and self.is_local and not reported:
            self.horizon = float(self.times.max()) + 1e-6 * float(
                np.ptp(self.times) or equations.problem.domain.half_width.max()
            )
        self.direct: list[str | float] = []
        """Noise settings that need no solve. They are the predictions' last rows."""
        groups = {name: names for names in self.errors for name in names}
        named = dict.fromkeys(groups.get(o.name, (o.name,)) for o in self.problem.observations)
        self.columns = [self.column(names) for names in named]
        for surplus in self.outputs.surplus:
            zeros = np.zeros(surplus.rows.stop - surplus.rows.start)
            self.columns.append(
                Column(Gaussian(zeros, surplus.rows), [Level(surplus.sd, len(zeros))])
            )
        self.logged = [
            self.outputs.means[o.name] for o in self.problem.observations if o.link(o.of) != o.of
        ]
        self._linearised: dict[tuple[bytes, float], tuple[ndarray, ndarray]] = {}

    def at(self, resolution: Resolution) -> Density:
        if resolution == self.resolution:
            return self
        return Density(self.equations, resolution, self.errors, bool(self.outputs.fields))

    def _row_for(self, name: str, stated: object) -> slice:
        self.direct.append(
            name if name in self.unknowns.index else stated if isinstance(stated, float) else 1.0
        )
        return slice(self.model.size + len(self.direct) - 1, self.model.size + len(self.direct))

    def column(self, names: tuple[str, ...]) -> Column:
        observations = [o for o in self.problem.observations if o.name in names]
        first, outputs = observations[0], self.outputs
        if FAMILIES[first.noise] is not NORMAL or first.data.censored is not None:
            return Column(self._general(first), [Level(1.0, len(first.data.values))], names)
        own, noise = self.errors.get(names, Alternatives()), Level.each(observations)
        likelihood = Gaussian(
            np.concatenate([o.additive.numpy() for o in observations]),
            _joined([outputs.means[name] for name in names]),
            _joined([outputs.scales[n] for n in names]) if first.name in outputs.scales else None,
            own.models,
            [level.count for level in noise],
        )
        indices = [self.unknowns.index[level.name] if level.name else None for level in noise]
        return Column(likelihood, noise, names, indices, own)

    def _general(self, o: Observation) -> General:
        return General(
            o.additive.numpy(),
            self.outputs.means[o.name],
            self.outputs.scales.get(o.name) or self._row_for(o.sigma_name, o.sigma),
            self._row_for(o.shape_name if o.shape else "", o.shape),
            FAMILIES[o.noise],
            None if o.data.censored is None else o.data.censored.numpy(),
        )

    @cached_property
    def active(self) -> ndarray:
        """The unknowns that move a likelihood's predictions, and all the inner ones."""
        direct = [self.unknowns.index[name] for name in self.direct if isinstance(name, str)]
        return np.unique(
            np.concatenate([*self.model.influences, self.unknowns.inner, np.array(direct, int)])
        )

    @cached_property
    def constant(self) -> float:
        """The prior's normalisation, and the changes of variables of logarithms and of a track."""
        logs = sum(
            float(o.additive.sum())
            for o in self.problem.observations
            if o.link(o.of) != o.of and o.data.censored is None
        )
        volume = self.resolution.track.log_volume if self.resolution.track else 0.0
        return volume - self.unknowns.size * LOG_ROOT_TWO_PI - logs

    def _direct(self, w: ndarray) -> ndarray:
        values = self.unknowns.values(w)
        return np.array(
            [
                values[name] if isinstance(name, str) else np.full(len(w), name)
                for name in self.direct
            ]
        )

    def predict(
        self, w: ndarray, leader: ndarray | None = None, until: float = math.inf
    ) -> ndarray:
        """NaN where a solve failed. The logarithm of what is not positive is minus infinity."""
        predicted = self.model.predict(w, min(until, self.horizon), leader)
        for rows in self.logged:
            predicted[rows] = np.log(predicted[rows].clip(0))
        return self.with_noise_settings(predicted, w)

    def with_noise_settings(self, predicted: ndarray, w: ndarray) -> ndarray:
        return np.vstack([predicted, self._direct(w)]) if self.direct else predicted

    def linearise(
        self, w: ndarray, until: ndarray | float = math.inf, wanted: ndarray | None = None
    ) -> tuple[ndarray, ndarray]:
        """Predictions, and their (rows, wanted, count) slopes. `wanted` defaults to `active`."""
        until = np.minimum(until if self.is_local else math.inf, self.horizon) + np.zeros(len(w))
        key = (w[:, self.active].tobytes(), float(until[0]))
        if wanted is None and key in self._linearised:
            return self._linearised[key]
        columns = self.active if wanted is None else wanted
        predicted, slopes = self.model.linearise(w, columns, until)
        for rows in self.logged:
            slopes[rows] /= predicted[rows, None]
            predicted[rows] = np.log(predicted[rows].clip(0))
        if self.direct:
            here, step = self._direct(w), 1e-6 * np.eye(w.shape[1])[columns]
            moved = self._direct((w + step[:, None]).reshape(-1, w.shape[1])).reshape(
                len(here), -1, len(w)
            )
            predicted, slopes = (
                np.vstack([predicted, here]),
                np.vstack([slopes, (moved - here[:, None]) / 1e-6]),
            )
        if wanted is None and len(w) == 1:
            # A fit's last point is asked for again, by whatever comes next.
            recent = list(self._linearised.items())[-2:] if slopes.size < BUDGET else []
            self._linearised = dict([*recent, (key, (predicted, slopes))])
        return predicted, slopes

    def log_density(self, z: ndarray, predicted: ndarray, models: ndarray) -> ndarray:
        """Of z and the (count, columns) error models."""
        total = self.constant - np.square(z).sum(1) / 2
        for column, chosen in zip(self.columns, models.T, strict=True):
            levels = column.levels(z)
            for model in np.unique(chosen).tolist():
                own = slice(None) if (chosen == model).all() else chosen == model
                total[own] += column.likelihood.log_likelihood(
                    predicted[:, own], levels[:, own], model
                )
                total[own] += column.alternatives.log_priors[model]
        return np.where(np.isfinite(total), total, -np.inf)

    def collapsed(
        self, v: ndarray, predicted: ndarray, generator: np.random.Generator
    ) -> tuple[ndarray, ndarray, ndarray]:
        """The same summed over the error models, and with it z and a draw of those models."""
        z, rows = v.copy(), np.arange(len(v))
        z[:, self.levels] = 0.0
        total, drawn = self.constant - np.square(z).sum(1) / 2, []
        for column in self.columns:
            terms, standard = column.collapsed(v, predicted)
            terms = np.where(np.isfinite(terms), terms, -np.inf)
            total += log_sum_exp(terms)
            drawn.append((terms + generator.gumbel(size=terms.shape)).argmax(0))
            for index, own in standard.items():
                z[:, index] = own[drawn[-1], rows]
        return total, z, np.array(drawn).T

    @cached_property
    def levels(self) -> list[int]:
        """Which unknowns are noise levels that multiply a whole column's errors."""
        return [index for column in self.columns for *_, index in column.inferred]

    def shown(self, column: Column, until: ndarray | float) -> ndarray | None:
        if self.times is None or np.isinf(until).all():
            return None
        return self.times[column.likelihood.mean, None] <= np.array(until, ndmin=1)

    def profile(self, w: ndarray, predicted: ndarray, until: ndarray | float = math.inf) -> ndarray:
        """With each inferred noise level at its best."""
        w = w.copy()
        for column in self.columns:
            if column.inferred and isinstance(own := column.likelihood, Gaussian):
                shown = self.shown(column, until)
                squares, counts = (
                    own.squares(own.errors(predicted, shown))[0],
                    own.shown_counts(shown),
                )
                for part, prior, index in column.inferred:
                    w[:, index] = best_level(prior, squares[part], counts[part])[0]
        return w

    def explained(self, predicted: ndarray, share: float) -> ndarray:
        """As if the fit had taken away this share of each residual."""
        predicted = predicted.copy()
        for own in (column.likelihood for column in self.columns):
            predicted[own.mean] += share * (own.values[:, None] - predicted[own.mean])
        return predicted

    def energy(self, z: ndarray, predicted: ndarray, until: ndarray | float = math.inf) -> ndarray:
        """Minus the log posterior, under each column's first error model."""
        parts = (
            c.likelihood.log_likelihood(predicted, c.levels(z), 0, self.shown(c, until))
            for c in self.columns
        )
        return np.nan_to_num(
            np.square(z).sum(1) / 2 - sum(parts), nan=np.inf, posinf=np.inf, neginf=np.inf
        )

    def working(
        self, w: ndarray, predicted: ndarray, until: ndarray | float = math.inf
    ) -> list[Working]:
        return [
            c.likelihood.working(predicted, c.levels(w), 0, self.shown(c, until))
            for c in self.columns
        ]

    def quadratic(
        self,
        w: ndarray,
        until: ndarray | float,
        anchors: ndarray | float,
        profiled: bool,
        slopes: ndarray | None = None,
    ) -> tuple[Quadratic, ndarray]:
        """In z of the `active` unknowns, with their prior centred on `anchors`; and the new w.

        `slopes` from a point nearby save solving for them.
        """
        if slopes is None:
            predicted, slopes = self.linearise(w, until)
        else:
            predicted = self.predict(w, until=float(np.max(until)))
        w = self.profile(w, predicted, until) if profiled else w
        location, scale = self.unknowns.law(w)
        z = (w - location) / scale
        x = z[:, self.active].copy()
        z[:, self.active] -= anchors
        size, units = len(self.active), np.column_stack([scale[:, self.active], np.ones(len(w))])
        factors = [
            torch.from_numpy(
                np.concatenate([np.eye(size) + 0 * x[:, None], z[:, self.active, None]], 2)
            )
        ]
        for working in self.working(w, predicted, until):
            factors += factor_of(working, slopes, units)
        factor = qr_factor(torch.cat(factors, 1).mT)
        energy = torch.from_numpy(self.energy(z, predicted, until))
        energy = energy.where(factor.isfinite().flatten(1).all(1), math.inf)
        return Quadratic(torch.from_numpy(x), factor[:, :-1, :-1], factor[:, :-1, -1], energy), w

    def with_errors(self, errors: ErrorModels) -> Density:
        other = Density(self.equations, self.resolution, errors, bool(self.outputs.fields))
        other._linearised = self._linearised
        return other


def _joined(parts: Sequence[slice]) -> slice | ndarray:
    if all(one.stop == other.start for one, other in pairwise(parts)):
        return slice(parts[0].start, parts[-1].stop)
    return np.concatenate([np.arange(part.start, part.stop) for part in parts])


def factor_of(
    working: Working, slopes: ndarray, units: ndarray | float = 1.0
) -> list[torch.Tensor]:
    """The rows [Jacobian, residual] as (count, few, A + 1) pieces, reduced by QR where many."""
    jacobian, factors = working.apply(slopes), []
    for rows in batches(len(jacobian), jacobian[:1].size + 1, BUDGET):
        own = np.concatenate([jacobian[rows], working.residual[rows, None]], 1).T
        scaled = torch.from_numpy(own * np.array(units, ndmin=2)[..., None])
        factors.append(qr_factor(scaled) if own.shape[2] > 2 * own.shape[1] else scaled.mT)
    return factors
