"""The law from which the unknown numbers are proposed: Student's t, through a transport map."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.samplers.student import Student

DEFENCE = 0.05
"""The share of proposals that are `WIDER`, so that no tail is left uncovered."""
WIDER = 2.0
RIDGE = 0.5


@dataclass(frozen=True)
class TransportMap:
    """z = mean + root @ u, where u_j = m_j + exp(s_j) e_j and e has a standard law.

    m_j is quadratic, and s_j about linear, in the u before u_j. With noise levels first and the
    tightest directions last, that follows both a funnel and a curved ridge. `shape` holds their
    coefficients, as (2, p, terms).
    """

    mean: Tensor
    root: Tensor
    shape: Tensor

    @classmethod
    def straight(cls, mean: Tensor, root: Tensor, parameters: int) -> TransportMap:
        """A Gaussian in which the first `parameters` are independent of the rest."""
        axes, scales, _ = torch.linalg.svd(root[:parameters, :parameters])
        root = torch.block_diag(axes * scales, root[parameters:, parameters:])
        size = len(mean)
        shape = mean.new_zeros(2, size, (size + 1) * (size + 2) // 2)
        return cls(mean, root.roll(-parameters, 1), shape)

    def _moments(self, u: Tensor) -> tuple[Tensor, Tensor]:
        size = len(self.mean)
        later, earlier = torch.tril_indices(size + 1, size + 1, device=u.device)
        padded = torch.nn.functional.pad(u, (1, 0), value=1.0)
        before = later <= torch.arange(size, device=u.device)[:, None]
        centre = (padded[:, later] * padded[:, earlier]) @ (self.shape[0] * before).T
        spread = padded[:, later] @ (self.shape[1] * (before & (earlier == 0))).T
        return centre, 3 * torch.tanh(spread / 3)

    def forward(self, noise: Tensor) -> Tensor:
        u = noise.clone()
        for index in range(len(self.mean) if self.shape.any() else 0):
            centre, spread = self._moments(u)
            u[:, index] = centre[:, index] + spread[:, index].exp() * noise[:, index]
        return self.mean + u @ self.root.T

    def inverse(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """|e|^2, and the log of the volume of z for each of e."""
        u = torch.linalg.solve(self.root, (points - self.mean).T).T
        centre, spread = self._moments(u)
        volume = spread.sum(1) + torch.linalg.slogdet(self.root).logabsdet
        return ((u - centre) / spread.exp()).square().sum(1), volume

    def fitted(self, points: Tensor, log_target: Tensor, log_source: Tensor) -> TransportMap:
        """The Gaussian map nearest the target in Hellinger distance, at points from a known law.

        Each point gives the target's value, which says far more than a draw's position would.
        """
        wanted = ((log_target - log_source).softmax(0) * len(points)).sqrt()
        constant = len(self.mean) * math.log(2 * math.pi) / 2

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            shape = torch.from_numpy(flat).to(points).requires_grad_()
            squares, volume = replace(self, shape=shape.view_as(self.shape)).inverse(points)
            ratio = ((-squares / 2 - volume - constant - log_source) / 2).clamp(max=10).exp()
            change = shape - self.shape.flatten()
            total = (ratio - wanted).square().sum() + RIDGE * change.square().sum()
            return float(total.detach()), torch.autograd.grad(total, shape)[0].cpu().numpy()

        start = self.shape.flatten().cpu().numpy()
        best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}).x
        return replace(self, shape=torch.from_numpy(best).to(points).view_as(self.shape))


@dataclass(frozen=True)
class Mixture:
    """One map for each mode."""

    shares: Tensor
    maps: list[TransportMap]

    @property
    def _law(self) -> Student:
        size = len(self.maps[0].mean)
        return Student(size, 8.0 + 2 * size)

    def draw(self, count: int, random: Random) -> Tensor:
        chosen, noise = random.choice(self.shares, count), self._law.draw(count, random)
        noise *= torch.where(random.uniform(count, 1) < DEFENCE, WIDER, 1.0)
        return torch.stack([transport.forward(noise) for transport in self.maps])[
            chosen, torch.arange(count)
        ]

    def _by_map(self, points: Tensor) -> Tensor:
        law, inverses = self._law, [transport.inverse(points) for transport in self.maps]
        squares, volume = (torch.stack(part) for part in zip(*inverses, strict=True))
        narrow = math.log(1 - DEFENCE) + law.log_density(squares)
        wide = math.log(DEFENCE / WIDER**law.size) + law.log_density(squares / WIDER**2)
        return torch.logaddexp(narrow, wide) - volume + self.shares.log()[:, None]

    def log_density(self, points: Tensor) -> Tensor:
        return self._by_map(points).logsumexp(0)

    def fitted(self, points: Tensor, log_target: Tensor, log_source: Tensor) -> Mixture:
        """Each map fitted to its own part of the target, and given that part's share."""
        parts = log_target + self._by_map(points).log_softmax(0)
        shares = (parts - log_source).logsumexp(1).softmax(0)
        maps = [
            transport.fitted(points, part, log_source) if share > 1e-3 else transport
            for transport, part, share in zip(self.maps, parts, shares, strict=True)
        ]
        return Mixture(0.9 * shares + 0.1 / len(shares), maps)


@dataclass(frozen=True)
class Tuning:
    """The proposals tried so far, the points from each, and the target's log density there."""

    tried: list[Mixture]
    points: list[Tensor]
    log_targets: list[Tensor]

    @property
    def efficiency(self) -> float:
        """The importance sample size of the last round, as a share of its points."""
        log_weights = self.log_targets[-1] - self.tried[-1].log_density(self.points[-1])
        return float(
            1 / log_weights.softmax(0).square().sum().nan_to_num(math.inf) / len(log_weights)
        )

    def refitted(self) -> Mixture:
        points, log_target = torch.cat(self.points), torch.cat(self.log_targets)
        if not log_target.isfinite().any():
            return self.tried[-1]
        sources = torch.stack([mixture.log_density(points) for mixture in self.tried])
        return self.tried[-1].fitted(
            points, log_target, sources.logsumexp(0) - math.log(len(sources))
        )
