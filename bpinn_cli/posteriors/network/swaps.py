"""A Metropolis sweep that offers each neuron of one hidden layer a replacement from the prior.

With the output layer integrated out, a set S of neurons has log density

    -(A_rr - A_rS A_SS^-1 A_Sr + log det A_SS) / 2,

where A is the Gram matrix of the least-squares columns and r is the residual's. Once A has been
swept on S, as in stepwise regression, a swap's ratio needs only a 2 x 2 block of it.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.solvers.network.system import System


def can_swap(system: System) -> bool:
    """The neurons must be alike under the prior."""
    network = system.model.fields[0].form.network
    return system.is_plain and network.depth == 1 and network.activation == "tanh"


def swapped(
    system: System, layers: list[Tensor], standard: Tensor, step: float, random: Random
) -> tuple[list[Tensor], float]:
    """The hidden weights after a sweep in random order, and the log density that it gained.

    The Gram matrix loses precision, so the caller corrects that gain against the exact one.
    """
    (field,), (hidden,), width = system.model.fields, layers, system.model.width
    offers = random.normal(len(hidden))
    both = replace(
        field,
        form=field.form.with_network(field.form.network.with_widths([2 * width])),
        amplitude=field.amplitude * math.sqrt(2),
        whitened=torch.cat([hidden, offers, hidden.new_zeros(2 * width + 1)]),
    )
    numbers = system.posterior.numbers(standard[None])
    rows = torch.cat(system.with_fields([both]).rows(both.free[None], numbers), -1)[0]
    gram = rows @ rows.T

    held = torch.tensor([*range(width), 2 * width])
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(gram[held][:, held]).L)
    solved = inverse @ gram[held]
    swept = gram - gram[:, held] @ solved
    swept[held], swept[:, held] = solved, solved.T
    swept[held[:, None], held] = -inverse

    matrix, gained, taken = swept.cpu().numpy(), 0.0, np.zeros(width, dtype=bool)
    thresholds = np.log(random.numpy.random(width)).tolist()
    for old in random.numpy.permutation(width).tolist():
        new = old + width
        a, b, d = matrix.item(old, old), matrix.item(old, new), matrix.item(new, new)
        p, q, determinant = matrix.item(old, -1), matrix.item(new, -1), a * d - b * b
        gain = (
            (d * p * p - 2 * b * p * q + a * q * q) / determinant - math.log(abs(determinant))
        ) / 2
        if thresholds[old] < gain:
            pair = matrix[[old, new]]
            matrix -= pair.T @ (np.array([[d, -b], [-b, a]]) / determinant @ pair)
            gained, taken[old] = gained + gain, True
    chosen = random.tensor(taken).repeat_interleave(len(hidden) // width)
    return [torch.where(chosen, offers, hidden)], gained
