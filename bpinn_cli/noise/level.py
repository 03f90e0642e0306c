"""The law of an inferred noise level, given the residuals."""

import torch

from bpinn_cli.problem.priors import Prior


def noise_moments(prior: Prior, squares: float, freedom: float) -> tuple[float, float]:
    """Of z under N(z) sigma^-freedom exp(-squares / (2 sigma^2)), on ever finer grids."""
    mean, sd = 0.0, 1.0
    for _ in range(4):
        grid = mean + sd * torch.linspace(-8, 8, 257, dtype=torch.float64)
        sigma = prior.value(grid)
        energy = grid**2 / 2 + max(freedom, 0) * sigma.log() + squares / sigma**2 / 2
        weights = (-energy).nan_to_num(-1e300).softmax(0)
        mean = float(weights @ grid)
        sd = max(float(weights @ (grid - mean) ** 2) ** 0.5, sd / 16)
    return mean, sd
