"""Bent proposals, on a banana whose moments and evidence are known."""

import numpy as np
import pytest

from bpinn_cli.samplers.bends import Bend, Bent
from bpinn_cli.samplers.importance import Estimate, Round, Weighed, next_proposal, normalised
from bpinn_cli.samplers.mixture import Mixture

CURVE, WIDTH = 0.1, 0.02


def banana(x):
    across = (x[:, 1] - CURVE * x[:, 0] ** 2) / WIDTH
    return -(x[:, 0] ** 2 + across**2) / 2 - np.log(2 * np.pi * WIDTH)


def test_a_bend_is_found_and_undone():
    generator = np.random.default_rng(0)
    x = generator.standard_normal((2000, 3)) * [1, WIDTH, 0.5]
    weights = np.full(2000, 1 / 2000)
    assert Bend.fitted(x, weights, 2000) is None
    x[:, 1] += CURVE * x[:, 0] ** 2
    bend = Bend.fitted(x, weights, 2000)
    straight = bend.straightened(x)
    assert np.linalg.eigvalsh(np.cov(straight.T))[0] ** 0.5 == pytest.approx(WIDTH, rel=0.1)
    np.testing.assert_allclose(bend.curved(straight), x, atol=1e-12)


def test_a_bent_proposal_is_efficient_and_its_weights_are_right():
    generator = np.random.default_rng(0)
    proposal = mode = Mixture(np.ones(1), np.zeros((1, 2)), np.diag([1, WIDTH])[None])
    rounds = []
    for _ in range(4):
        points = proposal.draw(2000, generator)
        rounds.append(Round.of(proposal, points, Weighed(banana(points), np.zeros(2000, bool))))
        proposal = next_proposal(rounds, mode, generator)
    assert isinstance(proposal, Bent) and rounds[-1].efficiency > 0.6
    estimate = Estimate.of(rounds[-1:])
    error = 4 / estimate.ess**0.5
    assert estimate.log_evidence == pytest.approx(0, abs=error)
    mean = normalised(estimate.log_weights) @ points[:, 1]
    assert mean == pytest.approx(CURVE, abs=error * 2**0.5 * CURVE)
