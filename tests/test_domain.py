"""Rules and samples on boxes, balls, faces and spheres, against exact moments."""

import math

import pytest
import torch
from torch.testing import assert_close

from bpinn_cli.problem.geometry.domain import Domain, Region

BOX = Domain(("t", "x", "y"), (0.0, 1.0, -2.0), (2.0, 4.0, 2.0))
CYLINDER = Domain(("t", "x", "y"), (0.0, -2.0, -2.0), (3.0, 2.0, 2.0), ball=(1, 2))


def ball(d):
    """Radius 2, about (1, ..., 1). As in a problem file, one dimension gives an interval."""
    names = tuple(f"x{i}" for i in range(d))
    return Domain(names, (-1.0,) * d, (3.0,) * d, tuple(range(d)) if d > 1 else ())


def tensor(*rows):
    return torch.tensor(rows, dtype=torch.float64)


def rule(region, kind, count=4096):
    if kind == "quadrature":
        return region.quadrature(count)
    arguments = (torch.Generator().manual_seed(0),) if kind == "random" else ()
    points = getattr(region, kind)(count, *arguments)
    assert len(points) == count
    return points, torch.full((count,), 1 / count, dtype=torch.float64)


def assert_mean(values, weights, exact, kind, gauss):
    """Gauss rules are exact here. The others must be within four Monte Carlo errors."""
    error = 4 * float(values.std(correction=0)) / math.sqrt(len(values))
    tolerance = 1e-9 if gauss and kind == "quadrature" else error + 1e-9
    assert float(weights @ values) == pytest.approx(exact, abs=tolerance)


KINDS = pytest.mark.parametrize("kind", ["quadrature", "sobol", "grid", "random"])


@KINDS
@pytest.mark.parametrize("d", [1, 2, 3, 4, 5])
def test_moments_of_a_ball(d, kind):
    points, weights = rule(ball(d).interior, kind, 1024)
    z = (points - 1) / 2
    assert (z.norm(dim=1) < 1).all()
    assert_mean(z[:, 0], weights, 0, kind, d < 3)
    assert_mean(z[:, -1] ** 2, weights, 1 / (d + 2), kind, d < 3)
    assert_mean(z[:, 0] ** 4, weights, 3 / (d + 2) / (d + 4), kind, d < 3)


@KINDS
@pytest.mark.parametrize("d", [2, 3, 4, 5])
def test_moments_and_normals_of_a_sphere(d, kind):
    (sphere,) = ball(d).boundary
    points, weights = rule(sphere, kind, 1024)
    z = (points - 1) / 2
    assert_close(sphere.normals(points), z)
    assert_close(sphere.domain.normals(points), z)
    assert_mean(z[:, 0] * z[:, 1], weights, 0, kind, d < 3)
    assert_mean(z[:, -1] ** 4, weights, 3 / d / (d + 2), kind, d < 3)


@KINDS
@pytest.mark.parametrize(
    ("region", "exact"),
    [
        (BOX.interior, 1 * 7 + 4 / 3),
        (Region(BOX, ((1, 4.0),)), 1 * 16 + 4 / 3),
        (Region(BOX, ((0, 2.0), (1, 1.0), (2, 0.5))), 2 + 0.25),
        (CYLINDER.interior, 1.5 * 1 + 1),
        (Region(CYLINDER, ((0, 3.0),)), 3 * 1 + 1),
        (CYLINDER.boundary[0], 1.5 * 2 + 2),
    ],
    ids=["box", "face", "point", "cylinder", "lid", "side"],
)
def test_the_mean_of_a_polynomial(region, exact, kind):
    points, weights = rule(region, kind)
    t, x, y = points.T
    assert not region.domain.outside(points).any()
    assert_mean(t * x**2 + y**2, weights, exact, kind, gauss=True)


def test_measures():
    assert BOX.interior.measure == 24
    assert [face.measure for face in BOX.boundary] == [8, 8, 6, 6]
    assert CYLINDER.boundary[0].measure == pytest.approx(3 * 4 * math.pi)
    assert ball(3).interior.measure == pytest.approx(32 * math.pi / 3)
    assert ball(5).boundary[0].measure == pytest.approx(16 * 8 * math.pi**2 / 3)


def test_the_faces_of_time_are_boundary_only_when_time_is_alone():
    assert [str(face) for face in BOX.boundary] == ["x = 1", "x = 4", "y = -2", "y = 2"]
    assert [str(face) for face in Domain(("t",), (0.0,), (5.0,)).boundary] == ["t = 0", "t = 5"]


def test_a_grid_is_evenly_spaced_and_needs_no_memory_for_the_cells_it_skips():
    assert_close(ball(1).interior.grid(3), tensor([0], [1], [2]))
    cube = Domain(tuple("abcdefghijklmnop"), (0.0,) * 16, (3.0,) * 16)
    assert_close(cube.interior.grid(70_000).unique(), tensor(0.5, 1.5, 2.5))


def test_rounding_is_forgiven_and_removed():
    near = tensor([2.0019, 0.9971, 0.3])
    assert not BOX.outside(near).any()
    assert BOX.clamp(near).tolist() == [[2, 1, 0.3]]
    assert BOX.outside(tensor([2.0021, 2, 0])).tolist() == [[True, False, False]]
    assert_close(CYLINDER.clamp(tensor([1, 1.2 * 1.001, 1.6 * 1.001])), tensor([1, 1.2, 1.6]))
    assert CYLINDER.outside(tensor([1, 1.5, 1.5])).tolist() == [[False, True, True]]


def test_the_normal_is_that_of_the_nearest_face():
    normals = BOX.normals(tensor([0, 1, 0], [1, 4, 1.999], [1, 2, 2], [0, 2, 0]))
    assert normals[:3].tolist() == [[0, -1, 0], [0, 1, 0], [0, 0, 1]]
    assert normals[3].isnan().all()
