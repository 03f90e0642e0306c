"""Kinds of error. Each maps a signal of shape (sensors, times) to errors in units of the noise."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from scipy.signal import lfilter

type Errors = Callable[[ndarray, Generator], ndarray]

DRIFT_SD = 2.0
DRIFT_LENGTH = 0.3
"""Of a squared-exponential kernel, as a share of the record."""
WAVES = 64
WILD_SHARE = 0.04
WILD_SIZES = (6, 20)


def plain(signal: ndarray, generator: Generator) -> ndarray:
    return generator.normal(size=signal.shape)


def autoregressive(correlation: float, signal: ndarray, generator: Generator) -> ndarray:
    """Stationary, along each sensor's series."""
    shocks = plain(signal, generator)
    shocks[:, 1:] *= np.sqrt(1 - correlation**2)
    return np.asarray(lfilter([1], [1, -correlation], shocks))


def drift(signal: ndarray, generator: Generator) -> ndarray:
    """Plain errors on a smooth Gaussian process for each sensor, made of random waves."""
    sensors, times = signal.shape
    frequencies, cosines, sines = generator.normal(size=(3, sensors, WAVES, 1))
    phases = frequencies * np.linspace(0, 1, times) / DRIFT_LENGTH
    smooth = (cosines * np.cos(phases) + sines * np.sin(phases)).sum(1) / np.sqrt(WAVES)
    return plain(signal, generator) + DRIFT_SD * smooth


def offsets(signal: ndarray, generator: Generator) -> ndarray:
    return plain(signal, generator) + generator.normal(size=(len(signal), 1))


def proportional(signal: ndarray, generator: Generator) -> ndarray:
    return plain(signal, generator) * signal / np.sqrt(np.mean(signal**2))


def wild_values(signal: ndarray, generator: Generator) -> ndarray:
    """What is added to plain errors: zero but for a few rows, and at least one."""
    count = max(1, round(WILD_SHARE * signal.size))
    jumps = np.zeros(signal.size)
    sizes = generator.choice([-1, 1], count) * generator.uniform(*WILD_SIZES, count)
    jumps[generator.choice(signal.size, count, replace=False)] = sizes
    return jumps.reshape(signal.shape)


KINDS: dict[str, Errors] = {
    "plain": plain,
    "ar_0.4": partial(autoregressive, 0.4),
    "ar_0.8": partial(autoregressive, 0.8),
    "drift": drift,
    "offsets": offsets,
    "proportional": proportional,
    "wild": plain,
}
"""The errors before any wild values, whose effect is measured against the data without them."""
