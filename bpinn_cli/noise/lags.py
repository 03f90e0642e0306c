"""What a sensor's lag adds to the errors: u(t + l) - u(t) = l u'(t) + remainder.

The first term is part of the covariance. The remainder, about l^2 u''/2, has one sign for all the
sensors and would pass for a wider front. So it is worked out at each sensor's fitted lag.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from bpinn_cli.noise.covariances import Covariances, ErrorForm, Lagging
from bpinn_cli.noise.curves import Curves, root_mean_square
from bpinn_cli.noise.evidence import Linear

AMPLE = 6.0
"""Times the noise. Lags with this size a priori are hardly shrunk by a fit."""
STEPS, SETTLED = 5, 0.2
"""The steps end once they change the remainder, over all the rows, by this much of the noise."""


@dataclass(frozen=True)
class FittedLags:
    """For the `linear` model's predictions, and for `solved` ones near the best fit with lags.

    They differ since the fit mostly moves the curves in time, and the linear model does that to
    first order too.
    """

    linear: Lagging
    solved: Lagging


def fitted_lags(
    linear: Linear, maker: Covariances, base: ErrorForm, units: ndarray | float
) -> FittedLags:
    """By fixed-point steps. `base` says which rows are wild or noisy."""
    rows, signal, form = maker.rows, maker.signal, replace(base, size=AMPLE, lags=True)
    sensors = rows.sensors
    assert sensors is not None
    slopes, weights = Curves(rows, signal).slopes() / units, maker.scales(base) ** -2.0
    size, remainder = root_mean_square(slopes), np.zeros(rows.count)
    squares = np.bincount(sensors, weights * slopes**2) + (size / AMPLE) ** 2

    def in_time(changes: ndarray) -> ndarray:
        """For each row, the lag of its sensor that is most like these changes."""
        return (np.bincount(sensors, weights * slopes * changes) / squares)[sensors]

    for _ in range(STEPS):
        model = Covariances(rows, signal, maker.ratios, Lagging(slopes / size, remainder))(form)
        moved = linear.slopes @ linear.verdict(model).x
        errors, before = linear.residual + moved + remainder, remainder
        lags, moves = in_time(-errors), in_time(moved)
        curves = Curves(rows, signal + (moved - moves * slopes) * units)
        lagged = curves.shifted(moves + lags)
        remainder = (lagged - signal) / units - moved - lags * slopes
        if np.linalg.norm(remainder - before) < SETTLED * root_mean_square(errors + lags * slopes):
            break
    fitted, tangents = curves.shifted(moves), curves.slopes(moves) / units
    return FittedLags(
        Lagging(slopes / size, remainder),
        Lagging(tangents / root_mean_square(tangents), (lagged - fitted) / units - lags * tangents),
    )
