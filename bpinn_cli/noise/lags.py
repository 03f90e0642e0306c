"""What a sensor's lag multiplies.

A lag l adds u(t + l) - u(t) to the errors. Taken as l u'(t), that leaves l^2 u''/2, which has one
sign for all the sensors and passes for a wider front. So the slope is that of the chord over each
sensor's fitted lag, which makes the product exact there.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from bpinn_cli.noise.covariances import Covariances, ErrorForm
from bpinn_cli.noise.evidence import Linear

AMPLE = 6.0
"""Times the noise: lags of this size are hardly shrunk."""
STEPS, SETTLED = 5, 0.01


def chords(linear: Linear, maker: Covariances, base: ErrorForm) -> ndarray:
    """By fixed-point steps. `base` says which rows are wild or noisy."""
    rows, slopes = maker.rows, maker.rows.slopes(maker.signal)
    assert rows.sensors is not None
    weights = maker.scales(base) ** -2.0
    form = replace(base, size=AMPLE, lags=True)
    for _ in range(STEPS):
        x = linear.verdict(Covariances(rows, maker.signal, maker.ratios, slopes)(form)).x
        errors = linear.residual + (moved := linear.slopes @ x)
        squares = np.bincount(rows.sensors, weights * slopes**2)
        ridge = np.square(slopes).mean() / form.size**2 + 1e-300
        lags = -np.bincount(rows.sensors, weights * slopes * errors) / (squares + ridge)
        before, slopes = slopes, rows.slopes(maker.signal + moved, lags)
        if np.linalg.norm(slopes - before) <= SETTLED * np.linalg.norm(slopes):
            break
    return slopes
