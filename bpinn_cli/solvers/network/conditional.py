"""The free weights c given the hidden weights and the unknown numbers z, and z's density.

Up to terms without c, -log density is |r(c, z)|^2 / 2, where r stacks the prior's, the physics' and
the data's rows (see `model`). Where r is affine in c, c is Gaussian and is integrated out exactly.

Otherwise c is proposed by randomise-then-optimise (Bardsley, Solonen, Haario and Laine, 2014). With
Q from the QR factorisation of the Jacobian J near c's mode,

    c solves Q'r(c) = noise,    and so has density q(c) = N(Q'r(c); 0, I) |det Q'J(c)|.

The weight density(c, z) / q(c) estimates z's density without bias, which is all that a
pseudo-marginal chain needs. Shapes: B values of z, M free weights, N rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from bpinn_cli.numerics.gauss_newton import minimise
from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.memory import map_batches
from bpinn_cli.numerics.qr import log_determinant, qr_factor, solve
from bpinn_cli.solvers.network.calibration import Fit
from bpinn_cli.solvers.network.mode import Linearisation
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.unknowns import Numbers

type LinearSolve = Callable[[Tensor], Tensor]

NEAR = 0.03
"""A step that changes the fields by less than this, in their own scales, ends the approach."""
APPROACH_STEPS = 5
TOLERANCE = 0.02
"""Of |Q'r(c) - noise|, which is in posterior sd."""
CHORD_STEPS = 8


@dataclass(frozen=True)
class _Step(LinearGaussian):
    """The law of a step from (B, M) c, and the (B, M + 1, N) rows there that give it."""

    free: Tensor
    rows: Tensor


class Conditional:
    """The fields of the posterior's `modes` say where to start a nonlinear solve."""

    def __init__(self, system: System, modes: list[Fit]) -> None:
        self.system, self.modes = system, modes

    @cached_property
    def starts(self) -> list[Linearisation]:
        system, starts = self.system, []
        for model in (mode.model for mode in self.modes):
            free, around = system.model.basis.guess(system, model)
            starts.append(Linearisation(system, free, model.standard, around))
        return starts

    def draw(self, standard: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """For (B, unknowns) z and (B, M) standard normal noise: c, and the log density of z.

        For a linear problem both are exact. Otherwise c is a proposal, and the density is its
        importance weight, whose mean is exact. A proposal that fails has weight zero.
        """
        system, is_linear = self.system, self.system.posterior.is_linear

        def some(part: slice) -> tuple[Tensor, Tensor]:
            numbers = system.posterior.numbers(standard[part])
            free, log_density = (
                self._linear(numbers, noise[part])
                if is_linear
                else self._nonlinear(standard[part], numbers, noise[part])
            )
            return free, log_density - system.remainder(standard[part], numbers)

        # With no unknown number, one factorisation of a linear problem serves every draw.
        return self._in_batches(some, len(noise), is_shared=is_linear and not standard.shape[1])

    def at_zero_noise(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        """The same for the draw at c's centre, which makes the density a smooth function of z."""
        return self.draw(standard, standard.new_zeros(len(standard), self.system.size))

    def _in_batches(
        self, some: Callable[[slice], tuple[Tensor, Tensor]], count: int, is_shared: bool = False
    ) -> tuple[Tensor, Tensor]:
        entries = self.system.size * (1 if is_shared else self.system.height)
        free, log_density = map(torch.cat, zip(*map_batches(some, count, entries), strict=True))
        return free, log_density.nan_to_num(-math.inf, -math.inf, -math.inf)

    def _linear(self, numbers: Numbers, noise: Tensor) -> tuple[Tensor, Tensor]:
        physics, rest = self.system.rows(noise.new_zeros(1, self.system.size), numbers)
        kept, log_volume = self.system.normalised(qr_factor(physics))
        law = LinearGaussian(qr_factor(torch.cat([kept.mT, rest], -1)))
        return law.draw(noise), log_volume + law.log_mass

    def predicted(self, standard: Tensor) -> Tensor:
        """c's mean at each z, to first order around the nearest mode."""
        guesses = [start.regression(standard) for start in self.starts]
        distances = torch.stack([mode.answer.whiten(standard).norm(dim=1) for mode in self.modes])
        return torch.stack(guesses)[distances.argmin(0), torch.arange(len(standard))]

    def _explained(self, physics: Tensor) -> Tensor:
        """The rows, with only that part of each column that the states can make up for."""
        system = self.system
        if system.model.normalisation != "full" or system.state_size in (0, system.size):
            return physics
        basis: Tensor = torch.linalg.qr(physics[:, : system.state_size].mT).Q
        return physics @ basis @ basis.mT

    def _approach(
        self,
        standard: Tensor,
        numbers: Numbers,
        reduce: Callable[[Tensor], Tensor],
        is_near: Callable[[_Step], Tensor],
    ) -> tuple[_Step, Tensor]:
        """Full Gauss-Newton steps towards c's mode, and whether one of them failed.

        `reduce` says what is kept of the physics' rows.
        """

        def at(free: Tensor, own: Numbers) -> _Step:
            physics, rest = self.system.rows(free, own)
            rows = torch.cat([reduce(physics), rest], -1)
            return _Step(qr_factor(rows), free, rows)

        def step(here: _Step, _: Tensor, indices: Tensor) -> _Step:
            return at(here.free + here.mean, numbers[indices])

        first = at(self.predicted(standard), numbers)
        end, damping = minimise(first, step, APPROACH_STEPS, is_near, retries=1, patience=math.inf)
        return end, damping > 0

    def _frame(self, standard: Tensor, numbers: Numbers) -> _Frame:
        """Any point near the mode will do, since the weights correct for the proposal."""
        system = self.system
        near = NEAR * standard.new_tensor([[field.form.scale] for field in system.model.fields])

        def is_near(here: _Step) -> Tensor:
            return ~(system.probe_changes(here.mean).abs() > near).flatten(1).any(1)

        end, _ = self._approach(standard, numbers, self._explained, is_near)
        basis = torch.linalg.solve_triangular(end.upper.mT, end.rows[:, :-1], upper=False)
        return _Frame(end.free + end.mean, end.upper, basis)

    def _chord(
        self, frame: _Frame, numbers: Numbers, free: Tensor, noise: Tensor, newton: LinearSolve
    ) -> Tensor:
        """Newton's method for Q'r(c) = noise, with a Jacobian that is not renewed."""
        for _ in range(CHORD_STEPS):
            error = (self.system.residual(free, numbers)[:, None] @ frame.basis.mT)[:, 0] - noise
            if not (error.norm(dim=1) > TOLERANCE).any():
                break
            free = free - newton(error)
        return free

    def _nonlinear(
        self, standard: Tensor, numbers: Numbers, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A Gaussian draw would leave the thin curved sheet on which the physics holds."""
        system, size = self.system, self.system.size
        frame = self._frame(standard, numbers)
        newton: LinearSolve = partial(solve, frame.upper)
        free = frame.centre + newton(noise)
        for _ in range(4):
            free = self._chord(frame, numbers, free, noise, newton)
            physics, rest = system.rows(free, numbers)
            projected = frame.basis @ torch.cat([physics, rest], -1).mT
            packed, pivots, _ = torch.linalg.lu_factor_ex(projected[..., :size])
            newton = partial(_lu_solve, packed, pivots)
            distance = (projected[..., -1] - noise).norm(dim=1)
            if not ((distance > TOLERANCE) & (distance < 1e12)).any():
                break
        log_proposal = log_determinant(packed, size) - projected[..., -1].square().sum(1) / 2
        kept, log_volume = system.normalised(qr_factor(physics))
        log_target = log_volume - (kept[..., -1].square().sum(1) + rest[:, -1].square().sum(1)) / 2
        return free, torch.where(distance <= 5 * TOLERANCE, log_target - log_proposal, -math.inf)

    def profile(self, standard: Tensor) -> tuple[Tensor, Tensor]:
        """For (B, unknowns) z: c's mode, and the log density of z with c's volume held fixed.

        In a tangent space that volume changes by nats within a percent of a parameter, as the
        fixed basis stops matching the field. Holding it is like a Jeffreys prior on c.
        """
        system = self.system

        def normalised(physics: Tensor) -> Tensor:
            return system.normalised(qr_factor(physics))[0].mT

        def is_within_one_sd(here: _Step) -> Tensor:
            return ~(here.decrement > 0.5)

        def some(part: slice) -> tuple[Tensor, Tensor]:
            numbers = system.posterior.numbers(standard[part])
            end, failed = self._approach(standard[part], numbers, normalised, is_within_one_sd)
            density = -end.misfit - system.remainder(standard[part], numbers)
            for freedom, sigma in zip(self.starts[0].effective_dof, numbers.sigmas, strict=True):
                density = density + freedom * sigma[:, 0].log()
            return end.free + end.mean, density.masked_fill(failed, -math.inf)

        return self._in_batches(some, len(standard))

    def bending(self, standard: Tensor, noise: Tensor) -> Tensor:
        """At one z, how far each Gaussian draw of c must move to lie on that sheet."""
        if self.system.posterior.is_linear:
            return torch.zeros_like(noise)
        numbers = self.system.posterior.numbers(standard[None])
        frame = self._frame(standard[None], numbers)
        newton = partial(solve, frame.upper)
        gaussian = frame.centre + newton(noise)
        return self._chord(frame, numbers, gaussian, noise, newton) - gaussian


@dataclass(frozen=True)
class _Frame:
    """A point near the mode, and the factors R and Q' of the Jacobian beside it."""

    centre: Tensor
    upper: Tensor
    basis: Tensor


def _lu_solve(packed: Tensor, pivots: Tensor, vectors: Tensor) -> Tensor:
    solution: Tensor = torch.linalg.lu_solve(packed, pivots, vectors[..., None])
    return solution[..., 0]
