"""Distances between draws and a reference law."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal, kl_divergence


def normal_nodes(count: int, dimension: int) -> Tensor:
    """Evenly spread standard normal points: in one dimension, its quantiles."""
    engine = torch.quasirandom.SobolEngine(dimension)
    nodes: Tensor = torch.special.ndtri(engine.draw(count, dtype=torch.float64) + 0.5 / count)
    return nodes


@dataclass(frozen=True)
class Law:
    """A law as weighted (K, p) nodes, with its log density at them."""

    name: str
    nodes: Tensor
    weights: Tensor
    log_density: Tensor
    gaussian: MultivariateNormal | None = None

    @classmethod
    def normal(cls, name: str, mean: Tensor, covariance: Tensor) -> Law:
        law = MultivariateNormal(mean, covariance, validate_args=False)
        nodes = mean + normal_nodes(2**14, len(mean)) @ law.scale_tril.T
        weights = torch.full_like(nodes[:, 0], 1 / len(nodes))
        return cls(name, nodes, weights, law.log_prob(nodes), law)

    @property
    def mean(self) -> Tensor:
        return self.weights @ self.nodes

    @property
    def covariance(self) -> Tensor:
        return torch.atleast_2d(self.nodes.T.cov(correction=0, aweights=self.weights))


def distances(draws: Tensor, reference: Law) -> dict[str, float]:
    """W2 for the (draws, p) themselves, and total variation for the Gaussian fitted to them.

    Above one dimension W2 is between fitted Gaussians too, since transport between finite
    samples would measure mostly the gaps between them.
    """
    mean, covariance = draws.mean(0), torch.atleast_2d(draws.T.cov())
    if draws.shape[1] == 1:
        import ot  # Slow to load, and needed only where the truth is known.

        squared = ot.emd2_1d(draws.numpy(), reference.nodes.numpy(), b=reference.weights.numpy())
    else:
        squared = (mean - reference.mean).square().sum() + _bures_squared(
            (draws - mean) / math.sqrt(len(draws) - 1),
            (reference.nodes - reference.mean) * reference.weights[:, None].sqrt(),
        )
    metrics = {"w2": math.sqrt(squared), "w2_squared": float(squared)}
    cholesky, failed = torch.linalg.cholesky_ex(covariance)
    if failed:
        return metrics | {"tvd": 1.0, "tvd_lower": 1.0, "tvd_upper": 1.0}
    fitted = MultivariateNormal(mean, scale_tril=cholesky)
    return metrics | total_variation(fitted, reference)


def _bures_squared(*deviations: Tensor) -> Tensor:
    """The squared Bures distance between the covariances X'X of two (rows, p) arrays X.

    For square factors A'A and B'B it is the least |A - QB|^2 over orthogonal Q, which is a
    Procrustes problem. The usual formula takes roots of covariances and subtracts their traces,
    so it loses a parameter that is far smaller than another, and can even come out negative.
    """
    size = deviations[0].shape[1]
    # The zeros keep a factor square when the rows are fewer than the parameters.
    one, other = (torch.linalg.qr(torch.cat([x, x.new_zeros(size, size)])).R for x in deviations)
    left, _, right = torch.linalg.svd(one @ other.T)
    squared: Tensor = (one - left @ right @ other).square().sum()
    return squared


def total_variation(fitted: MultivariateNormal, reference: Law) -> dict[str, float]:
    """Its value, and paper 1's bounds (4.6): squared Hellinger distance below, Pinsker's above."""
    log_ratio = fitted.log_prob(reference.nodes) - reference.log_density
    # Sums of terms that are never negative, plus the mass that lies beyond the nodes, keep the
    # three in order even when the laws are nearly equal and the nodes are few.
    ratio, weights = log_ratio.exp(), reference.weights
    beyond = (1 - weights @ ratio).clamp(min=0)
    value = float(weights @ (1 - ratio).abs() + beyond) / 2
    if (other := reference.gaussian) is not None:
        middle = (fitted.covariance_matrix + other.covariance_matrix) / 2
        gap = fitted.mean - other.mean
        volumes = (fitted.covariance_matrix.logdet() + other.covariance_matrix.logdet()) / 2
        overlap = (
            (volumes - middle.logdet()) / 2 - gap @ torch.linalg.solve(middle, gap) / 8
        ).exp()
        divergence = min(kl_divergence(fitted, other), kl_divergence(other, fitted))
    else:
        overlap = 1 - (weights @ (1 - ratio.sqrt()).square() + beyond) / 2
        divergence = weights @ (ratio - 1 - log_ratio) + beyond
    lower, upper = max(1 - float(overlap), 0.0), min(math.sqrt(max(float(divergence), 0) / 2), 1.0)
    return {"tvd": min(value, 1.0), "tvd_lower": lower, "tvd_upper": upper}
