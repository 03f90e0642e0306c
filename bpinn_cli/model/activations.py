"""Activations. Each returns its value and its first `count` derivatives."""

import math
from collections.abc import Callable
from functools import cache

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

Activation = Callable[[Tensor, int], list[Tensor]]

CUTOFF_KNOTS = (-2.0, -1.75, -1.5, -1.0, 1.0, 1.5, 1.75, 2.0)
CUTOFF_WEIGHTS = (14 / 3, -32 / 3, 20 / 3, -2 / 3, 2 / 3, -20 / 3, 32 / 3, -14 / 3)


@cache
def _tanh_factor(order: int) -> tuple[float, ...]:
    """The polynomial p, highest power first, with d^order tanh = p(tanh) (1 - tanh^2)."""
    factor = Polynomial([1.0])
    for _ in range(order - 1):
        factor = (factor * Polynomial([1.0, 0.0, -1.0])).deriv()
    return tuple(float(coefficient) for coefficient in factor.coef[::-1])


def tanh(z: Tensor, count: int) -> list[Tensor]:
    # On a CPU, torch's own tanh can take five times as long.
    value = torch.add(z.new_full((), -1), (2 * z).sigmoid_(), alpha=2)
    if not count:
        return [value]
    slope = torch.addcmul(z.new_ones(()), value, value, value=-1)
    derivatives = [value, slope]
    for order in range(2, count + 1):
        highest, *rest = _tanh_factor(order)
        factor = highest * slope.new_ones(())
        for coefficient in rest:
            factor = factor * value + coefficient if coefficient else factor * value
        derivatives.append(factor * slope)
    return derivatives


def sine(z: Tensor, count: int) -> list[Tensor]:
    derivatives = [z.sin(), z.cos()] if count else [z.sin()]
    while len(derivatives) <= count:
        derivatives.append(-derivatives[-2])
    return derivatives


def relu3(z: Tensor, count: int) -> list[Tensor]:
    positive = z.relu()
    return [
        math.perm(3, order) * (positive ** (3 - order) if order < 3 else positive.sign())
        for order in range(count + 1)
    ]


def cutoff(z: Tensor, count: int, bound: float) -> list[Tensor]:
    """F phi(z / F) of Zhao and Lu's Appendix D: the identity on [-F, F], and +-2F beyond +-2F."""
    inside = [z, torch.ones_like(z), *[torch.zeros_like(z)] * (count - 1)][: count + 1]
    beyond = z.abs() > bound
    if not beyond.any():
        return inside
    # Without the clamp the cubes of a large argument cancel badly.
    shifted = (z / bound).clamp(-2, 2)[..., None] - z.new_tensor(CUTOFF_KNOTS)
    spline = [part @ z.new_tensor(CUTOFF_WEIGHTS) for part in relu3(shifted, count)]
    spline = [spline[0] - 2, *(part * (z.abs() < 2 * bound) for part in spline[1:])]
    return [
        torch.where(beyond, bound ** (1 - order) * spline[order], inside[order])
        for order in range(count + 1)
    ]


ACTIVATIONS: dict[str, Activation] = {"tanh": tanh, "sine": sine, "relu3": relu3}
