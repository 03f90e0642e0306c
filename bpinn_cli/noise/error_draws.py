"""The error model of each posterior draw, for new measurements and for cross-validation."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from bpinn_cli.noise.covariances import Covariances, ErrorForm
from bpinn_cli.noise.families import normal_log_density
from bpinn_cli.noise.rows import Rows


@dataclass(frozen=True)
class ErrorDraws:
    """Draw i has `forms[chosen[i]]`. `signal` is the fitted one that the forms refer to."""

    forms: list[ErrorForm]
    signal: ndarray
    chosen: ndarray

    def take(self, draws: ndarray) -> ErrorDraws:
        return replace(self, chosen=self.chosen[draws])

    def sizes(self, signal: ndarray) -> ndarray:
        """The sd of a new error at (points, draws) signals, over the overall one."""
        sizes = np.ones_like(signal)
        for index, form in enumerate(self.forms):
            own = self.chosen == index
            if form.floor < 1:
                sizes[:, own] = form.growth(signal[:, own], self.signal)
            if form.pieces:
                sizes[:, own] *= (1 + form.size**2) ** 0.5
        return sizes

    def left_out(self, rows: Rows, errors: ndarray, scale: ndarray) -> ndarray:
        """The log density of each of (rows, draws) errors, given all the others in its column.

        With P = 1/K, that is normal with variance 1/P_ii and deviation (P errors)_i / P_ii
        (Sundararajan and Keerthi, 2001). A wild row is scored as one.
        """
        maker, scale = Covariances(rows, self.signal), np.broadcast_to(scale, errors.shape)
        densities = np.empty_like(errors)
        for index in np.unique(self.chosen).tolist():
            model, own = maker(self.forms[index]), self.chosen == index
            pushed = model.whiten(model.whiten(errors[:, own] / scale[:, own]), transposed=True)
            root = np.sqrt(model.precisions())[:, None]
            densities[:, own] = normal_log_density(pushed / root) + np.log(root / scale[:, own])
        return densities
