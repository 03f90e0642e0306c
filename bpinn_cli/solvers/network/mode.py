"""The posterior's mode in a fixed basis, and the Gaussian around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bpinn_cli.noise.level import noise_moments
from bpinn_cli.numerics.gauss_newton import CONVERGED, GENTLE, minimise
from bpinn_cli.numerics.linear_gaussian import LinearGaussian
from bpinn_cli.numerics.qr import inverse, log_determinant, qr_factor, solve
from bpinn_cli.solvers.network.answer import Answer
from bpinn_cli.solvers.network.model import Model
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.terms import Values

LONGEST_STEP = 1.5
"""In prior sd of any parameter."""


@dataclass(frozen=True)
class Regression:
    """The Gaussian law of c given z: upper (c - free) + slopes (z - standard) + pull is white."""

    free: Tensor
    standard: Tensor
    upper: Tensor
    slopes: Tensor
    pull: Tensor

    def __call__(self, standard: Tensor, noise: Tensor | float = 0.0) -> Tensor:
        """c at each of the (B, unknowns) z: its mean, moved by standard normal noise."""
        change = (standard - self.standard)[:, : self.slopes.shape[1]]
        return self.free + solve(self.upper[None], noise - self.pull - change @ self.slopes.T)


class Linearisation:
    """The Gaussian in (c, parameters) that one linearisation gives, with sigma held fixed.

    For a step d from the point, -log density is |factor d + pull|^2 / 2 plus a constant. `factor`
    is the (M + parameters) square QR factor of the Jacobian of all the rows, the priors' included.
    `energy` is half their sum of squares at the point, and `decrement` what `step` takes off it.
    """

    def __init__(
        self, system: System, free: Tensor, standard: Tensor, around: Sequence[Values] = ()
    ) -> None:
        self.system, self.free, self.standard = system, free, standard
        size, count = system.size, system.posterior.count
        self.numbers = system.posterior.numbers(standard[None])
        physics, self.data = system.rows(free[None], self.numbers, joint=True, around=around)
        self.prior = qr_factor(physics)[0]
        kept, self.log_volume = system.normalised(self.prior)
        on_parameters = torch.cat([free.new_zeros(count, size), torch.eye(count).to(free)], 1)
        on_parameters = torch.cat([on_parameters, standard[:count, None]], 1)
        self._priors = [kept.T, on_parameters.T]
        law = LinearGaussian(qr_factor(torch.cat([*self._priors, self.data[0]], 1))[None])
        self.factor, self.pull, self.step = law.upper[0], law.pull[0], law.mean[0]
        self.energy = float(law.energy.nan_to_num(math.inf))
        self.decrement = float(law.decrement.nan_to_num(math.inf))

    def moved(self, share: float = 1.0) -> tuple[Tensor, Tensor]:
        """c and z after this share of the step."""
        size, standard = self.system.size, self.standard.clone()
        standard[: len(self.step) - size] += share * self.step[size:]
        return self.free + share * self.step[:size], standard

    @property
    def regression(self) -> Regression:
        size = self.system.size
        upper, slopes = self.factor[:size, :size], self.factor[:size, size:]
        return Regression(self.free, self.standard, upper, slopes, self.pull[:size])

    @cached_property
    def root(self) -> Tensor:
        """A square root of the covariance of (c, parameters)."""
        return inverse(self.factor)

    @property
    def _observed_rows(self) -> tuple[Tensor, ...]:
        counts = [len(term.target) for term in self.system.data]
        return self.data[0, :, -sum(counts) :].split(counts, 1)

    def without(self, indices: Sequence[int]) -> Tensor:
        """The QR factor of [Jacobian, residual] of all the rows but these observations'."""
        unobserved = self.data[0, :, : -sum(rows.shape[1] for rows in self._observed_rows)]
        observed = [rows for index, rows in enumerate(self._observed_rows) if index not in indices]
        return qr_factor(torch.cat([*self._priors, unobserved, *observed], 1))

    @cached_property
    def effective_dof(self) -> list[float]:
        """Each observation's effective degrees of freedom: the trace of its hat matrix."""
        return [float((self.root.T @ rows[:-1]).square().sum()) for rows in self._observed_rows]

    @cached_property
    def noise(self) -> tuple[Tensor, Tensor]:
        """The mean and sd of each inferred sigma, on its standard scale, given the rest."""
        moments = []
        for index, observation in enumerate(self.system.posterior.problem.observations):
            if observation.stated_sigma is None:
                rows, sigma = self._observed_rows[index], self.numbers.sigmas[index]
                residual = rows[-1] + self.step @ rows[:-1]
                squares = float(residual.square().sum() * sigma.squeeze() ** 2)
                squares += self.system.data[index].rest
                freedom = self.system.posterior.row_counts[index] - self.effective_dof[index]
                moments.append(noise_moments(observation.sigma_prior, squares, freedom))
        mean, sd = self.free.new_tensor(moments).reshape(-1, 2).T
        return mean, sd

    @cached_property
    def amplitudes(self) -> list[float]:
        """For each field, MacKay's update of the output layer's prior sd.

            sd^2 = (|weights|^2 + 1) / (number of well-determined weights + 1)

        Only directions that the data fix, and the physics does not, count as evidence. So where
        the physics fixes the field, the prior grows until the whole field costs about one nat.
        """
        model, size = self.system.model, self.system.size
        states = self.system.state_size
        informed = 1 - self.root[:size, :size].square().sum(1)
        # A state is judged with the coefficients held, as the parameters are.
        informed[:states] = inverse(self.prior[:states, :states]).square().sum(1)
        informed[:states] -= self.root[:states, :states].square().sum(1)
        free = self.moved()[0]
        return [
            math.sqrt(
                (field.amplitude**2 * float(free[block].square().sum()) + 1)
                / (max(float(informed[block].sum()), 0) + 1)
            )
            for field, block in zip(model.fields, model.blocks, strict=True)
        ]

    @cached_property
    def log_evidence(self) -> float:
        """Of the data, less the physics' own least misfit, so that failing to resolve it counts."""
        system = self.system
        held = self.standard.clone()
        held[: system.posterior.count] = 0
        misfit = self.energy - self.decrement + float(system.remainder(held[None], self.numbers))
        if system.model.normalisation == "full":
            misfit += float(self._rows_after_step[system.state_size :].square().sum()) / 2
        volume = log_determinant(self.factor, len(self.factor)) - self.log_volume
        wide = sum(math.log(f.amplitude) + f.amplitude**-2 / 2 for f in system.model.fields)
        evidence = -misfit - float(volume) - wide
        return evidence if math.isfinite(evidence) else -math.inf

    @property
    def _rows_after_step(self) -> Tensor:
        return self.prior[:, :-1] @ self.step + self.prior[:, -1]

    @property
    def physics_residual(self) -> float:
        """The physics' weighted sum of squares after the step."""
        states = self.moved()[0][: self.system.state_size]
        return max(float(self._rows_after_step.square().sum() - states.square().sum()), 0.0)

    @cached_property
    def answer(self) -> Answer:
        size, (free, standard) = self.system.size, self.moved()
        count, (noise_mean, noise_sd) = self.system.posterior.count, self.noise
        jets = self.system.probe_jets
        return Answer(
            torch.cat([standard[:count], noise_mean]),
            torch.block_diag(self.root[size:, size:], noise_sd.diag()),
            self.system.probes(free[None])[0],
            torch.stack([(self.root[b].T @ m).norm(dim=0) for b, _, m in jets.parts.values()]),
        )


def find_mode(
    system: System, around: Sequence[Values] = (), steps: int = 30, start: Tensor | None = None
) -> Linearisation:
    """Gauss-Newton from the model's point, or from the solution linearised `around` some jets.

    A stiff physics term makes the valley narrow and curved, so that a good step often goes uphill
    and the next one repairs it. Steps are therefore shortened only after three without a new best.
    """
    free, standard = system.model.free, system.model.standard if start is None else start
    if around:
        free, standard = _limited(Linearisation(system, free, standard, around), 1.0)

    def step(point: Linearisation, damping: Tensor, _: Tensor) -> Linearisation:
        return Linearisation(system, *_limited(point, 1 / max(1, 4 * float(damping))))

    def is_done(point: Linearisation) -> bool:
        return point.decrement < CONVERGED

    first = Linearisation(system, free, standard)
    return minimise(first, step, steps, is_done, rates=GENTLE, retries=5, patience=3)[0]


def _limited(point: Linearisation, share: float) -> tuple[Tensor, Tensor]:
    longest = max(point.step[point.system.size :].abs().tolist(), default=0.0)
    return point.moved(share * min(1.0, LONGEST_STEP / (longest or 1.0)))


def with_noise(point: Linearisation) -> Model:
    """The model after the step, with each inferred sigma at its mean."""
    free, standard = point.moved() if point.decrement < 1 else (point.free, point.standard)
    standard = torch.cat([standard[: point.system.posterior.count], point.noise[0]])
    return point.system.model.at(free, standard)
