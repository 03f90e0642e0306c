"""Activations. Each yields its value and then its derivatives, so only those in use are made."""

import math
from collections.abc import Callable, Iterator
from itertools import chain, count, repeat

import torch
from torch import Tensor

type Activation = Callable[[Tensor], Iterator[Tensor]]

CUTOFF_KNOTS = (-2.0, -1.75, -1.5, -1.0, 1.0, 1.5, 1.75, 2.0)
CUTOFF_WEIGHTS = (14 / 3, -32 / 3, 20 / 3, -2 / 3, 2 / 3, -20 / 3, 32 / 3, -14 / 3)


def tanh(z: Tensor) -> Iterator[Tensor]:
    """f' = 1 - f^2, and the rest follow from it by Leibniz's rule."""
    # On a CPU, torch's own tanh can take five times as long.
    yield (value := torch.add(z.new_full((), -1), (z + z).sigmoid_(), alpha=2))
    known = [value]
    for k in count():
        total = z.new_full((), k == 0)
        for j in range(k // 2 + 1):
            times = math.comb(k, j) * (1 if 2 * j == k else 2)
            total = torch.addcmul(total, known[j], known[k - j], value=-times)
        known.append(total)
        yield total


def sine(z: Tensor) -> Iterator[Tensor]:
    yield (value := z.sin())
    yield (slope := z.cos())
    while True:
        yield (value := -value)
        yield (slope := -slope)


def relu3(z: Tensor) -> Iterator[Tensor]:
    positive = z.relu()
    yield positive**3
    for order in count(1):
        yield math.perm(3, order) * (positive ** (3 - order) if order < 3 else positive.sign())


def cutoff(z: Tensor, bound: float) -> Iterator[Tensor]:
    """F phi(z / F) of Zhao and Lu's Appendix D: the identity on [-F, F], and +-2F beyond +-2F."""
    inside = chain([z, torch.ones_like(z)], repeat(torch.zeros_like(z)))
    beyond = z.abs() > bound
    if not beyond.any():
        return inside
    # Without the clamp the cubes of a large argument cancel badly.
    shifted = (z / bound).clamp(-2, 2)[..., None] - z.new_tensor(CUTOFF_KNOTS)

    def derivative(order: int, cubes: Tensor, identity: Tensor) -> Tensor:
        spline = cubes @ z.new_tensor(CUTOFF_WEIGHTS)
        spline = spline * (z.abs() < 2 * bound) if order else spline - 2
        return torch.where(beyond, bound ** (1 - order) * spline, identity)

    return map(derivative, count(), relu3(shifted), inside)


ACTIVATIONS: dict[str, Activation] = {"tanh": tanh, "sine": sine, "relu3": relu3}
