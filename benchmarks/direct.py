"""The whole command beside the direct way to run paper 1: python -m benchmarks.direct"""

import math
import statistics
import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from benchmarks.common import Row, main, timed_run

ITERATIONS = 200_000
N = 5000
REPEATS = 3


def gradient_seconds() -> float:
    """One gradient of (4.2) by nested autograd: 4x64 tanh, single precision, every core."""
    hidden = [part for _ in range(3) for part in (nn.Linear(64, 64), nn.Tanh())]
    network = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), *hidden, nn.Linear(64, 1))
    theta, size = torch.tensor(0.5, requires_grad=True), torch.tensor([1, math.pi])
    sensors, inside, edges = (torch.rand(count, 2) * size for count in (N, 10_000, 3 * 128))
    values, on_edges = torch.randn(N, 1), torch.randn(len(edges), 1)

    def derivative(of: Tensor, points: Tensor) -> Tensor:
        return torch.autograd.grad(of.sum(), points, create_graph=True)[0]

    def once() -> float:
        started, points = time.perf_counter(), inside.clone().requires_grad_()
        first = derivative(network(points), points)
        residual = first[:, 0] - theta * derivative(first[:, 1], points)[:, 1]
        physics = residual.square().mean() + 3 * (network(edges) - on_edges).square().mean()
        loss = (network(sensors) - values).square().sum() / 0.0255**2 + N * physics
        torch.autograd.grad(loss, [theta, *network.parameters()])
        return time.perf_counter() - started

    return statistics.median([once() for _ in range(30)][5:])


def direct() -> Iterator[Row]:
    gradient = gradient_seconds()
    yield {"what": "direct", "seconds": gradient * ITERATIONS, "gradient ms": 1000 * gradient}
    for model in ("paper", "calibrated"):
        keys = ("pde=heat", f"model={model}", "noise=0.1", f"n={N}")
        runs = [timed_run(*keys, f"seed={seed}")[0] for seed in range(REPEATS)]
        seconds = statistics.median(run["seconds"] for run in runs)
        yield {
            "what": model,
            "seconds": seconds,
            "slowest": max(run["seconds"] for run in runs),
            "times faster": gradient * ITERATIONS / seconds,
            "peak MB": max(run["peak MB"] for run in runs),
            "ok": sum(run["exit"] == 0 for run in runs),
        }


if __name__ == "__main__":
    main(direct=direct)
