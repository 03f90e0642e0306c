"""Hamiltonian moves of a deep network's hidden weights H, with the output layer integrated out.

The gradient of the marginal potential is the mean over c of that of |residual(H, c)|^2 / 2. The
residual is affine in c, so c's mean and one sd along each of its axes give that mean exactly.
The standard normal prior of H is integrated as a rotation.
"""

import math

import torch
from torch import Tensor

from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.qr import inverse, qr_factor
from bpinn_cli.numerics.random import Random
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.unknowns import Numbers

LEAPFROG_STEPS = 8
LONGEST_LEAPFROG = 0.1


def suits_hmc(system: System) -> bool:
    """Redrawing neurons mixes well enough in one layer, or where the physics is normalised."""
    return system.is_plain and system.model.fields[0].form.network.depth > 1


def _gradient(system: System, hidden: Tensor, numbers: Numbers) -> Tensor:
    hidden, size = hidden.detach().requires_grad_(), system.size
    system = system.with_hidden([hidden])
    units = torch.eye(size + 1, size).to(hidden)
    slopes, offset = system.residual(units, numbers).split([size, 1])
    slopes = slopes - offset
    law = LinearGaussian(qr_factor(torch.cat([slopes, offset]).detach())[None])
    root, at_mean = inverse(law.upper[0]), offset + law.mean @ slopes
    energy = (at_mean.square().sum() + (root.T @ slopes).square().sum()) / 2
    return torch.autograd.grad(energy, hidden)[0]


def trajectory(
    system: System, hidden: list[Tensor], standard: Tensor, step: float, random: Random
) -> tuple[list[Tensor], float]:
    """The end of a trajectory, and how much it raised the prior's and the kinetic energy."""
    numbers = system.posterior.numbers(standard[None])
    angle = LONGEST_LEAPFROG * step * random.numpy.uniform(0.5, 1.5)
    cosine, sine = math.cos(angle / 2), math.sin(angle / 2)
    place, speed = hidden[0], random.normal(len(hidden[0]))
    before = place @ place + speed @ speed
    for _ in range(LEAPFROG_STEPS):
        place, speed = cosine * place + sine * speed, cosine * speed - sine * place
        speed = speed - angle * _gradient(system, place, numbers)
        place, speed = cosine * place + sine * speed, cosine * speed - sine * place
    return [place], float(place @ place + speed @ speed - before) / 2
