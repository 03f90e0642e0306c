"""Short forms of many measurements, against the raw sum of squares."""

import numpy as np
import pytest
import torch

from bpinn_cli.numerics import compression
from bpinn_cli.numerics.cells import Cells, averaged
from bpinn_cli.numerics.compression import compress
from bpinn_cli.samplers.base import Random


def sensors(shape, count):
    points = Random(3).uniform(count, {"line": 1, "five axes": 5}.get(shape, 2))
    if shape == "circle":
        return torch.stack([(7 * points[:, 0]).cos(), (7 * points[:, 0]).sin()], 1)
    if shape == "three sensors":
        points[:, 1] = (3 * points[:, 1]).floor()
    if shape == "one face":
        points[:, 0] = 2.0
    return points


@pytest.mark.parametrize("work", [0, 1e30], ids=["moments", "QR"])
@pytest.mark.parametrize(
    "shape", ["line", "square", "circle", "three sensors", "one face", "five axes"]
)
def test_compression_is_exact_for_polynomials(monkeypatch, shape, work):
    monkeypatch.setattr(compression, "QR_WORK", work)
    points = sensors(shape, 9000)
    values = 1e4 + Random(4).normal(len(points))
    packed = compress(points, values, 5)

    def field(at):
        return 1e4 + (1 + at[:, 0] - at[:, -1] / 2) ** 3 * at.sum(1) ** 2

    compressed = (field(packed.nodes) @ packed.mixing - packed.target).square().sum() + packed.rest
    assert len(packed.nodes) <= 252
    assert float(compressed) == pytest.approx(
        float((field(points) - values).square().sum()), rel=1e-7
    )


def test_cells_keep_what_the_data_say_of_a_thin_front():
    points = sensors("square", 200_000)

    def front(at, place):
        return torch.tanh((at[:, 1] - at[:, 0] / 3 - place) / 0.004)

    values = front(points, 0.3) + Random(4).normal(len(points))
    fitted = front(points, 0.3001)
    packed = averaged(points, fitted, values - fitted, 4096)
    places = 0.3 + 3e-4 * torch.linspace(-2, 2, 9, dtype=torch.float64)
    raw = torch.stack([(front(points, p) - values).square().sum() for p in places])
    short = torch.stack(
        [(front(packed.nodes, p) * packed.mixing - packed.target).square().sum() for p in places]
    )
    assert len(packed.nodes) < 6000

    def mean_and_sd(squares):
        curvature, slope, _ = np.polyfit(places - 0.3, squares, 2)
        return -slope / curvature / 2, curvature**-0.5

    (mean, sd), (short_mean, short_sd) = mean_and_sd(raw), mean_and_sd(short)
    assert abs(short_mean - mean) < 0.1 * sd
    assert short_sd == pytest.approx(sd, rel=0.02)
    assert float(short[4]) + packed.rest == pytest.approx(float(raw[4]), abs=1)


def test_cells_part_exactly_the_rows_that_differ():
    keys = Random(0).integers(3, 500, 6) * 2**35
    cells = Cells.of(keys)
    assert torch.equal(cells.index, keys.unique(dim=0, return_inverse=True)[1])
    assert torch.equal(keys[cells.middles(keys.double())], keys.unique(dim=0))
