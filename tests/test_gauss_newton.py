import math
from dataclasses import dataclass

import torch

from bpinn_cli.numerics.gauss_newton import CONVERGED, least_squares, minimise
from bpinn_cli.numerics.memory import CACHE, batches


def valley(x, steepness):
    """Rosenbrock's residuals, which are zero at (1, 1), and their Jacobians."""
    a, b = x.T
    residual = torch.stack([steepness * (b - a**2), 10 * (1 - a)], 1)
    by_a = torch.stack([-2 * steepness * a, -10 + 0 * a], 1)
    return residual, torch.stack([by_a, torch.stack([steepness + 0 * a, 0 * a], 1)], 1)


def starts(count):
    return 2 * torch.randn(count, 2, generator=torch.Generator().manual_seed(0)).double()


def test_each_problem_converges_as_it_would_alone_and_then_costs_nothing():
    start, steepness, sizes = starts(12), torch.logspace(0, 2.5, 12).double(), []

    def linearise(x, indices):
        sizes.append(len(x))
        return valley(x, steepness[indices])

    together = least_squares(linearise, start, 100)
    assert (together.decrement < CONVERGED).all()
    assert (together.x - 1).abs().max() < 0.05
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] < sizes[0]
    for index in (0, 5, 11):
        own = steepness[index]
        alone = least_squares(lambda x, _, own=own: valley(x, own), start[index][None], 100)
        torch.testing.assert_close(alone.x[0], together.x[index])


def test_a_failed_trial_is_refused_and_a_failed_start_is_reported():
    def linearise(x, _):
        return 100 * x.log(), 100 / x[..., None]

    fit = least_squares(linearise, torch.tensor([[9.0], [-1.0], [0.1]]).double(), damping=0.0)
    assert (fit.decrement < CONVERGED).tolist() == [True, False, True]
    assert fit.energy[1] == math.inf
    assert (fit.x[[0, 2]] - 1).abs().max() < 1e-3


def test_the_factor_gives_the_covariance_of_a_linear_problem():
    design = torch.randn(1, 3, 9, generator=torch.Generator().manual_seed(1)).double()
    fit = least_squares(
        lambda x, _: ((x[:, None] @ design)[:, 0] - 1, design), design[..., 0], damping=0.0
    )
    torch.testing.assert_close(fit.upper.mT @ fit.upper, design @ design.mT)
    torch.testing.assert_close(fit.x, torch.linalg.solve(design @ design.mT, design.sum(2)))


def test_patience_lets_a_step_go_uphill():
    @dataclass
    class Point:
        place: int

        @property
        def energy(self):
            return [5.0, 9.0, 7.0, 1.0][self.place]

    def run(patience):
        def step(here, damping, indices):
            return Point(here.place + 1)

        return minimise(Point(0), step, 3, patience=patience)

    assert run(3)[0].place == 3
    assert run(2)[0].place == 0 and run(2)[1] == 1


def test_batches_cover_the_items_within_the_budget():
    parts = batches(1000, CACHE // 30)
    assert [i for part in parts for i in range(1000)[part]] == list(range(1000))
    assert max(part.stop - part.start for part in parts) <= 30
    assert len(batches(3, 10 * CACHE)) == 3
