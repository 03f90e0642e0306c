"""The densities of the outer unknowns that importance sampling is run on.

With inner unknowns, each point also gets a draw of those, and its density is an unbiased estimate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy import ndarray

from bpinn_cli.numerics.memory import BUDGET, batches
from bpinn_cli.numerics.workers import map_in_processes, pieces
from bpinn_cli.posteriors.exact.choices import Choices
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.emulator import Emulator
from bpinn_cli.posteriors.exact.linearised import Linearised
from bpinn_cli.posteriors.exact.peaks import Peaks
from bpinn_cli.posteriors.exact.pooling import Pooling, owners_of
from bpinn_cli.posteriors.exact.shear import Shear
from bpinn_cli.samplers.importance import Estimate, Weighed
from bpinn_cli.samplers.mixture import Mixture
from bpinn_cli.solvers.exact.model import WORTH_A_FORK

type Method = Literal["linear", "emulated", "exact", "sheared", "implicit", "pooled", "sketched"]
"""The first two solve nothing. The inner unknowns are drawn from the linear model for `exact`, and
with the true predictions for `sheared` and `implicit`.
The last two choose among several copies of each experiment's, by solves or by polynomials.
"""

POOLED: tuple[Method, ...] = ("sketched", "pooled")
RTO_JACOBIANS = 4


class Targets:
    def __init__(self, density: Density, peaks: Peaks) -> None:
        self.density, self.peaks, self.unknowns = density, peaks, density.unknowns
        self.reported = np.arange(density.outputs.measured, density.outputs.size)
        has_mesh = any(density.resolution.edges)
        self.leader = peaks.points[0] if has_mesh and len(peaks.weighty) == 1 else None
        self._linearised: dict[int, Linearised] = {}
        self._poolings: dict[int, Pooling] = {}
        self.owners = owners_of(density)

    def linearised(self, index: int = 0) -> Linearised:
        if index not in self._linearised:
            self._linearised[index] = Linearised(self.density, self.peaks.points[index])
        return self._linearised[index]

    def seconds(self, method: Method, copies: int = 1) -> float:
        """An estimate, for each point."""
        (lead, follow), inner = self.density.model.seconds(), len(self.unknowns.inner)
        algebra = 2e-6 + 1e-8 * inner**2 * (1 + inner / 500)
        models = sum(
            len(c.likelihood.values) * len(c.likelihood.models) for c in self.density.columns
        )
        if method in POOLED:
            each = lead if method == "pooled" else 1e-6 * len(self.density.model.solvers)
            return algebra + lead + copies * (each + 6e-9 * models)
        if method == "implicit":
            return RTO_JACOBIANS * (
                lead
                + inner * follow / len(self.density.model.solvers)
                + 3 * algebra
                + 2e-10 * models * inner**2
            )
        solves = {"exact": 1, "sheared": 2}.get(method, 0)
        return algebra if method == "linear" else algebra + solves * lead + 6e-9 * models

    def _nearest(self, outer: ndarray) -> list[tuple[int, ndarray]]:
        """Each mode, with the points that are nearest to it."""
        nearest = self.peaks.laws.take(np.arange(len(self.peaks.weighty))).terms(outer).argmax(0)
        return [(index, np.flatnonzero(nearest == index)) for index in np.unique(nearest).tolist()]

    def completed(
        self,
        outer: ndarray,
        models: ndarray,
        generator: np.random.Generator,
        method: Method = "linear",
    ) -> tuple[ndarray, ndarray, ndarray]:
        """Whole points z, the log density of their inner draws, and the linear model's marginal."""
        noise = generator.standard_normal((len(outer), len(self.unknowns.inner)))
        jobs = [
            (self.linearised(index), rows[some])
            for index, rows in self._nearest(outer)
            for some in self.linearised(index).batches(len(rows))
        ]
        seconds = len(outer) * self.seconds("linear" if method == "exact" else method)
        if method in ("sheared", "implicit"):
            room = max(1, min(len(outer) // 2, BUDGET // jobs[0][0].slopes.size))
            jobs = [(own, rows[some]) for own, rows in jobs for some in pieces(len(rows), room)]

        def job(work: tuple[Linearised, ndarray]) -> tuple[ndarray, ...]:
            linearised, rows = work
            given = linearised.given(outer[rows], models[rows])
            draw = linearised.draw_implicitly if method == "implicit" else linearised.draw
            if method == "sheared":
                draw = Shear(linearised, self.leader).draw
            return *draw(given, noise[rows]), given.log_marginal

        found = map_in_processes(job, jobs) if seconds > WORTH_A_FORK else list(map(job, jobs))
        z, log_inner, log_marginal = _in_order(found, jobs)
        return z, log_inner, log_marginal

    def exact(
        self,
        z: ndarray,
        models: ndarray | None,
        generator: np.random.Generator,
        emulator: Emulator | None = None,
    ) -> Weighed:
        density, parts = self.density, []
        for some in batches(len(z), density.model.size, 4 * BUDGET):
            w = self.unknowns.centred(z[some])
            predicted = emulator.predict(w) if emulator else density.predict(w, self.leader)
            if models is None:
                found = density.collapsed(z[some], predicted, generator)
            else:
                found = (
                    density.log_density(z[some], predicted, models[some]),
                    z[some],
                    models[some],
                )
            parts.append(
                (
                    *found,
                    np.isnan(predicted[: density.outputs.measured]).any(0),
                    predicted[self.reported].T,
                )
            )
        total, z, models, failed, reported = map(np.concatenate, zip(*parts, strict=True))
        return Weighed(total, failed, {"z": z, "models": models, "reported": reported})

    def pooled(
        self,
        method: Method,
        outer: ndarray,
        models: ndarray,
        copies: int,
        generator: np.random.Generator,
    ) -> Weighed:
        assert self.owners is not None
        size = copies * (self.density.model.size + self.unknowns.size) + len(self.owners) ** 2 // 2
        jobs, found = [], []
        for index, rows in self._nearest(outer):
            if index not in self._poolings:
                law = self.peaks.laws.take(np.array([index]))
                self._poolings[index] = Pooling(self.linearised(index), law, self.owners)
            # A solve has a high fixed cost for each experiment, and a sketch has none.
            for some in batches(len(rows), size, BUDGET * (2 if method == "pooled" else 1)):
                jobs.append((index, own := rows[some]))
                found.append(
                    self._poolings[index](
                        outer[own], models[own], copies, method == "sketched", generator
                    )
                )
        z, rise, failed = _in_order(found, jobs)
        weighed = self.exact(z, models, generator)
        return Weighed(weighed.log_density + rise, weighed.failed | failed, weighed.kept)

    def in_terms_of(self, method: Method, laws: Mixture) -> Mixture:
        """Laplace's approximations, for the variables that a method's target takes."""
        if method == "linear" or len(self.unknowns.inner):
            return laws
        levels, rows, free = (
            self.density.levels,
            self.density.outputs.measured,
            len(self.density.active),
        )
        # A profiled noise level is too low by the share of the data that the fit has used up.
        centres, roots = (
            laws.centres.copy(),
            laws.roots * min(1 + bool(levels) * free / max(rows - free, 1), 2) ** 0.5,
        )
        centres[:, levels], roots[:, levels] = 0.0, 0.0
        own = np.eye(centres.shape[1])[:, levels] + np.zeros((len(roots), 1, 1))
        return Mixture(
            laws.shares, centres, np.linalg.qr(np.concatenate([roots, own], 2).mT, mode="r").mT
        )

    def __call__(
        self,
        method: Method,
        outer: ndarray,
        generator: np.random.Generator,
        emulator: Emulator | None,
        copies: int,
        earlier: Estimate | None,
    ) -> Weighed:
        if method != "linear" and not len(self.unknowns.inner):
            return self.exact(outer, None, generator, emulator)
        shares = [column.alternatives.shares for column in self.density.columns]
        models, log_chance = Choices.of(shares, earlier, generator).draw(len(outer), generator)
        if method in POOLED:
            weighed = self.pooled(method, outer, models, copies, generator)
            return replace(weighed, log_density=weighed.log_density - log_chance)
        z, log_inner, log_marginal = self.completed(outer, models, generator, method)
        if method == "linear":
            kept = {"z": z, "models": models, "linear": log_inner + log_marginal}
            return Weighed(log_marginal - log_chance, np.zeros(len(outer), bool), kept)
        weighed = self.exact(z, models, generator)
        return Weighed(
            weighed.log_density - log_inner - log_chance,
            weighed.failed | np.isnan(log_inner),
            weighed.kept,
        )


def _in_order(
    found: Sequence[tuple[ndarray, ...]], jobs: Sequence[tuple[object, ndarray]]
) -> list[ndarray]:
    """The jobs' results, back in the order of the points."""
    order = np.argsort(np.concatenate([rows for _, rows in jobs]))
    return [np.concatenate(parts)[order] for parts in zip(*found, strict=True)]
