"""Shapes and meshes as a user meets them: whole runs, their files, and bad input."""

import subprocess
import sys
from pathlib import Path

import meshio
import numpy as np
import pandas as pd
import pytest
from cli_support import DECAY, bpinn
from scipy import special, stats
from support import assert_moments, inference, summary, with_data

from benchmarks import maps
from bpinn_cli import api
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.linearised import Linearised
from bpinn_cli.posteriors.exact.peaks import climb
from bpinn_cli.posteriors.exact.shear import Shear
from bpinn_cli.problem.reader import read_problem
from bpinn_cli.results.checkpoint import load_checkpoint, save_checkpoint
from bpinn_cli.results.folder import RunFolder
from bpinn_cli.solvers.exact.model import Equations
from bpinn_cli.solvers.exact.structure import Unsuitable
from trials.runner import Trial, run_trial

MESHES = Path(__file__).parent / "meshes"
"""Written by Gmsh: a pipe of radii 0.3, 0.6 and 1, in triangles of order 2."""
PIPE = """\
domain:
  mesh: {coordinates: [x, y], file: pipe.msh}
fields: {u: [x, y]}
parameters: {k: "lognormal(1, 1)"}
equations: ["div((1 + (k - 1)*inside(core))*grad(u)) = 0"]
conditions: [{at: bore, holds: u = 1}, {at: outer wall, holds: u = 0}]
observations: [{file: data.csv, column: u, sigma: 0.01}]
"""
PLATE = """\
domain: {x: [0, 4], y: [0, 2]}
shapes:
  bolt: disc([1, 1], 0.3)
  insert: rectangle([2, 0.5], [3, 1.5])
holes: [bolt]
fields: {u: [x, y]}
parameters: {k: "lognormal(0, 1)"}
equations: ["div((1 + k*inside(insert))*grad(u)) = 0"]
conditions: [{at: bolt, holds: u = 1}, {at: elsewhere, holds: u = 0}]
observations: [{file: data.csv, column: u}]
"""


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_pipe(r, k):
    return 1 - (np.log(np.minimum(r, 0.6) / 0.3) / k + np.log(np.maximum(r, 0.6) / 0.6)) / (
        np.log(2) / k + np.log(1 / 0.6)
    )


def write_pipe(mesh):
    random = np.random.default_rng(0)
    r, angle = random.uniform(0.3, 1, 60), random.uniform(0, 2 * np.pi, 60)
    u = in_pipe(r, 4.0) + 0.01 * random.standard_normal(60)
    pd.DataFrame({"x": r * np.cos(angle), "y": r * np.sin(angle), "u": u}).to_csv("data.csv")
    Path("pipe.msh").write_bytes(mesh)
    Path("problem.yaml").write_text(PIPE)
    return r, u


@pytest.mark.parametrize("version", ["4.1", pytest.param("2.2", marks=pytest.mark.slow)])
def test_a_gmsh_mesh_runs_and_its_folder_stands_alone(version):
    r, u = write_pipe((MESHES / f"pipe_{version}.msh").read_bytes())
    result = api.fit("problem.yaml", "run")
    k = np.geomspace(2, 8, 2001)
    squares = np.square((in_pipe(r, k[:, None]) - u) / 0.01).sum(1) + (np.log(k) - 1) ** 2
    mean = (weights := special.softmax(-squares / 2)) @ k
    assert result.status == "ok" and not result.summary.get("omitted")
    assert_moments(result.summary["parameters"]["k"], mean, (weights @ (k - mean) ** 2) ** 0.5)

    Path("pipe.msh").unlink()
    assert bpinn("export", "run", "field.vtu").status == 0
    written = meshio.read("field.vtu")
    radii = np.linalg.norm(written.points, axis=1)
    np.testing.assert_allclose(written.point_data["u_mean"], in_pipe(radii, mean), atol=1e-3)
    assert radii.min() == pytest.approx(0.3) and written.point_data["u_sd"].max() > 1e-3
    Path("points.csv").write_text("x,y\n0.5,0\n0.1,0.1\n")
    bpinn("predict", "run", "points.csv").refused("line 3", "in a hole")
    bpinn("export", "run", "field.png").refused(".vtu")
    bpinn("export", "run", "field.vtu", "--time", 1).refused("steady")


def test_a_mesh_too_fine_for_steps_in_time_is_refused(monkeypatch):
    write_pipe((MESHES / "pipe_4.1.msh").read_bytes())
    monkeypatch.setattr("bpinn_cli.solvers.elements.structure.MOST_TRIANGLES", 100)
    text = PIPE.replace("domain:", "domain:\n  t: [0, 1]").replace("[x, y]}\np", "[t, x, y]}\np")
    problem = with_data(
        Path(), text.replace('= 0"', '= u_t"'), t=[1], x=[0.5], y=[0], u=[1]
    ).problem
    with pytest.raises(Unsuitable, match="in time or with several fields the limit is 100"):
        Equations(problem)


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        (b"4.1 0 8", b"4.2 0 8", "-format msh41"),
        (b"$EndNodes", b"", "cut short"),
        (b"\n", b"\r", "end in CR alone"),
        (b"$MeshFormat", b"solid", "not a mesh in Gmsh's format"),
    ],
)
def test_a_mesh_that_cannot_be_read_says_how_to_export_it(old, new, phrase):
    write_pipe((MESHES / "pipe_4.1.msh").read_bytes().replace(old, new))
    bpinn("check", "problem.yaml").refused(phrase)


@pytest.mark.parametrize(
    ("cells", "phrase"),
    [
        ({"tetra": [[0, 1, 2, 3]]}, "three dimensions"),
        ({"line": [[0, 1]]}, "no triangles"),
        ({"triangle": np.arange(3) + np.arange(30_001)[:, None]}, "limited to 30,000 triangles"),
    ],
)
def test_a_mesh_of_the_wrong_kind_or_size_is_refused(cells, phrase):
    write_pipe(b"")
    points = np.random.default_rng(0).random((30_003, 3))
    meshio.gmsh.write("pipe.msh", meshio.Mesh(points, cells), "2.2")
    bpinn("check", "problem.yaml").refused(phrase)


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        (
            "rectangle([2, 0.5],",
            "polygon([2, 0.5], [3, 0.5], [2, 1.5],",
            "crosses itself at [2.5, 1]",
        ),
        ("disc([1, 1], 0.3)", "disc([9, 1], 0.3)", "'bolt' lies outside the domain"),
        (
            "disc([1, 1], 0.3)",
            "disc([0.5, 0.5], 0.3)",
            "line 2: x = 0.5, y = 0.5 is in the hole 'bolt'",
        ),
        ("disc([1, 1], 0.3)", "rectangle([1, -1], [1.5, 3])", "separate pieces"),
        ("at: bolt", "at: insert", "'insert' has no boundary"),
        ("inside(insert)", "inside(inset)", "Did you mean 'insert'"),
    ],
)
def test_bad_shapes_are_refused_with_the_cause(old, new, phrase):
    Path("data.csv").write_text("x,y,u\n0.5,0.5,0.3\n3,1,0.1\n")
    Path("problem.yaml").write_text(PLATE.replace(old, new))
    bpinn("check", "problem.yaml").refused(phrase)


def test_check_draws_the_domain():
    Path("data.csv").write_text("x,y,u\n0.5,0.5,0.3\n3,1,0.1\n")
    Path("problem.yaml").write_text(PLATE)
    assert "finite elements" in bpinn("check", "problem.yaml", "--figure", "plate.png").out
    assert Path("plate.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("shapes", "holes", "cut"),
    [
        ("a: 'disc([0, 0], 1)', b: 'disc([0, 0], 1.5)'", "a", np.pi / 4),
        ("a: 'disc([2, 1], 0.5)', b: 'disc([2.5, 1], 0.5)'", "a", np.pi / 4),
        ("a: 'disc([2, 1], 0.995)', b: 'disc([3.5, 1], 0.002)'", "a", np.pi * 0.995**2),
        ("a: 'disc([2, 1], 0.5)', b: 'disc([3, 1], 0.5)'", "a", np.pi / 4),
        ("a: 'disc([2, 1], 0.5)', b: 'rectangle([0, 0], [4, 0.5])'", "a", np.pi / 4),
        ("a: 'rectangle([0.1 + 0.2, 0], [1, 1])', b: 'rectangle([0, 0], [0.3, 2])'", "a", 0.7),
        (
            "a: 'polygon([1, 3], [2, 1], [3, 3])', b: 'polygon([0, 0], [4, 0.01], [4, 0.02])'",
            "a",
            0.5,
        ),
        ("a: 'disc([2, 1], 0.5)', b: 'disc([2.2, 1], 0.1)'", "a, b", np.pi / 4),
    ],
)
def test_shapes_that_cross_touch_or_nearly_touch_are_meshed(tmp_path, shapes, holes, cut):
    from bpinn_cli.solvers.elements.sites import Space

    head, tail = PLATE.partition("shapes:")[0], PLATE.partition("holes: [bolt]")[2]
    text = f"{head}shapes: {{{shapes}}}\nholes: [{holes}]{tail}"
    text = text.replace("bolt", "a").replace("insert", "b")
    problem = with_data(tmp_path, text, x=[3.9, 3.8], y=[1.9, 1.8], u=[0.0, 1.0]).problem
    mesh, plane = Equations(problem).structures[0].planar.mesh.halved(), problem.domain.plane
    areas, material = Space(mesh).interior.weights.sum(1), plane.shapes["b"]
    assert areas.sum() == pytest.approx(8 - cut, rel=2e-5)
    inside = areas[material.holds(*mesh.centres.T)].sum()
    assert inside == pytest.approx((material.figure & plane.area).area, rel=1e-4)


def test_a_problem_without_shapes_loads_none_of_their_libraries():
    Path("problem.yaml").write_text(DECAY)
    Path("data.csv").write_text("t,u\n0.5,0.6\n1,0.37\n")
    script = (
        "import sys, bpinn_cli.api, bpinn_cli.results.report; from bpinn_cli.cli import main; "
        "assert main.command(['check', 'problem.yaml']) == 0; "
        "assert not {'shapely', 'skfem', 'netgen', 'meshio'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["annulus", "two_materials", "inclusion", "l_shape", "cooling_plate"]
)
def test_a_trial_is_ok_and_right(tmp_path, family):
    assert run_trial(Trial(family, seed=1), tmp_path).is_ok_and_right


@pytest.mark.slow
def test_a_run_goes_on_from_a_checkpoint_to_the_same_draws(tmp_path):
    write_pipe((MESHES / "pipe_4.1.msh").read_bytes())
    folder, states = RunFolder(tmp_path), []
    source = read_problem(Path("problem.yaml"))
    whole = inference(source).run(on_step=states.append)[1].summary
    save_checkpoint(folder, states[-3])
    resumed = inference(source).run(load_checkpoint(folder, "cpu"))[1].summary
    assert resumed["parameters"] == whole["parameters"]


@pytest.mark.slow
def test_a_conductivity_map_holds_its_truth(tmp_path):
    x, y = np.random.default_rng(0).random((2, 200))
    truth = maps.write(tmp_path, 1)(x, y)
    result = api.fit("problem.yaml")
    band = result.predict(pd.DataFrame({"x": x, "y": y}))
    assert result.status == "ok" and np.median(band["k_sd"] / truth) < 0.1
    assert np.mean((band["k_q025"] < truth) & (truth < band["k_q975"])) > 0.85


@pytest.mark.slow
@np.errstate(all="ignore")
def test_sheared_draws_of_a_map_keep_their_density_and_even_their_weights(tmp_path):
    random = np.random.default_rng(0)
    k, (x, y) = maps.conductivity(random), random.uniform(0.1, 0.9, (2, 10))
    u = maps.heads(k, np.column_stack([x, y])) + 0.003 * random.standard_normal(10)
    text = maps.PROBLEM.replace("column: u", "column: u, sigma: 0.003")
    equations = Equations(with_data(tmp_path, text, x=x, y=y, u=u).problem)
    density = Density(equations, equations.first_resolution(), reported=False)
    start = density.unknowns.centred(np.zeros((1, density.unknowns.size)))
    peaks, density = climb(density, start, np.ones(1, int))
    linear = Linearised(density, peaks.points[0])
    size, models = len(linear.inner), np.zeros((1, 1), int)

    def drawn(drawer, noise):
        return drawer.draw(linear.given(peaks.laws.centres[:1].repeat(len(noise), 0)), noise)

    noise, shear = random.standard_normal((100, size)), Shear(linear, None)
    plain, sheared = (
        density.log_density(z, density.predict(density.unknowns.centred(z)), models.repeat(100, 0))
        - own
        for z, own in (drawn(linear, noise), drawn(shear, noise))
    )
    assert sheared.var() < plain.var() / 5 and plain.var() > 1
    z, own = drawn(shear, noise[0] + 1e-5 * np.eye(size + 1, size, -1))
    volume = np.linalg.slogdet((z[1:] - z[0])[:, linear.inner] / 1e-5)[1]
    assert own[0] == pytest.approx(stats.norm.logpdf(noise[0]).sum() - volume, abs=0.01)


@pytest.mark.slow
def test_a_layer_that_no_mesh_resolves_does_not_end_ok(tmp_path, monkeypatch):
    monkeypatch.setattr("bpinn_cli.solvers.elements.adaptation.MOST_TRIANGLES", 1000)
    text = """
domain: {x: [0, 1], y: [0, 1]}
fields: {c: [x, y]}
parameters: {v: "lognormal(0, 0.5)"}
equations: [v*c_x = laplacian(c)/1e5 + 1]
conditions: [{at: [x = 0, x = 1], holds: c = 0}, {at: elsewhere, holds: c_y = 0}]
observations: [{file: data.csv, column: c, sigma: 0.01}]
"""
    x, y, noise = np.random.default_rng(0).random((3, 30))
    found = summary(with_data(tmp_path, text, x=x / 2, y=y, c=x / 2 + 0.03 * (noise - 0.5)))
    assert found["status"] == "unresolved"
    assert found["parameters"]["v"]["mean"] == pytest.approx(1, abs=0.03)
