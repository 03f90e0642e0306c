"""The error models of each column, chosen at a mode."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.noise.error_draws import ErrorDraws
from bpinn_cli.noise.evidence import Felt
from bpinn_cli.noise.findings import Findings
from bpinn_cli.noise.inferred import InferredColumn
from bpinn_cli.noise.likelihoods import Gaussian
from bpinn_cli.noise.selection import MOST_MODELS, Selection, select
from bpinn_cli.numerics.qr import qr_factor
from bpinn_cli.posteriors.exact.density import Alternatives, Density, factor_of

ROWS_A_DRAW = 6000
"""What a column's models may whiten together for each draw."""
FEWEST_MODELS = 4


class Errors:
    def __init__(self, density: Density, is_wanted: bool) -> None:
        self.problem = density.problem
        self.inferred = InferredColumn.all_of(self.problem) if is_wanted else {}

    def watched(self, density: Density) -> list[str]:
        index = density.unknowns.index
        return [
            n
            for n in self.problem.parameters
            if index[n] in density.active and n not in self.problem.each
        ]

    def alternatives(self, selections: Mapping[str, Selection]) -> dict[str, Alternatives]:
        return {
            name: Alternatives(
                self.inferred[name].models(one), one.log_priors, one.shares, one.shifts
            )
            for name, one in selections.items()
        }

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
        for name, inferred in self.inferred.items():
            index = inferred.index
            own, level = density.columns[index].likelihood, density.columns[index].level
            assert isinstance(own, Gaussian)
            if inferred.is_overstated(errors := own.errors(predicted)[:, 0], level):
                continue
            others = qr_factor(torch.cat([prior, *factors[:index], *factors[index + 1 :]]).T)
            felt = Felt.of(factors[index], others, watched)
            moved = slopes[own.mean, :, 0] @ (scale[:, None] * felt.directions)
            linear = felt.linear(
                errors, moved / predicted[own.scale] if own.scale else moved, level
            )
            affordable = ROWS_A_DRAW / (len(errors) + len(density.unknowns.inner) ** 2 / 10)
            selections[name] = select(
                linear,
                inferred.rows,
                predicted[own.mean, 0],
                inferred.is_additive and not own.scale,
                int(np.clip(affordable, FEWEST_MODELS, MOST_MODELS)),
                generator,
            )
        return selections

    def draws(self, selections: Mapping[str, Selection], models: ndarray) -> dict[str, ErrorDraws]:
        return {
            name: ErrorDraws(one.forms, one.signal, models[:, self.inferred[name].index])
            for name, one in selections.items()
        }

    def doubts(
        self, density: Density, findings: Mapping[str, Findings], mode: ndarray
    ) -> list[tuple[str, str]]:
        doubts = [doubt for found in findings.values() for doubt in found.doubts()]
        for inferred in (self.inferred[name] for name in findings):
            column = density.columns[inferred.index]
            if isinstance(column.level, float):
                own, predicted = column.likelihood, density.linearise(mode[None])[0]
                white = own.working(predicted, np.array(column.level)).residual
                doubts += inferred.excess(white[: len(own.values), 0])
        return doubts

    def findings(
        self, density: Density, selections: Mapping[str, Selection], models: ndarray
    ) -> dict[str, Findings]:
        """`models` are the (draws, columns) error models of the posterior's draws."""
        found = {}
        for name, one in selections.items():
            inferred = self.inferred[name]
            counts = np.bincount(models[:, inferred.index], minlength=len(one.forms))
            found[name] = inferred.findings(one, counts / len(models), self.watched(density))
        return found
