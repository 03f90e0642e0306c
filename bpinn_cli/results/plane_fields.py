"""A run's fields on a mesh of triangles: for maps, and as a VTK file."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.language.calculus import TIME
from bpinn_cli.results.folder import atomic
from bpinn_cli.solvers.elements.triangulation import SIDES, Triangulation
from bpinn_cli.solvers.exact.draws import SolvedDraws

FEWEST_TRIANGLES = 400
FORMATS = {".vtu": "vtu", ".vtk": "vtk"}


def own_mesh(predictor: Predictor) -> Triangulation | None:
    """That of the run, if it was solved by finite elements."""
    match predictor.fields:
        case [SolvedDraws(resolution=resolution)]:
            mesh = resolution.edges[predictor.part]
            return mesh if isinstance(mesh, Triangulation) else None
    return None


def nodes_of(predictor: Predictor, mesh: Triangulation) -> tuple[Tensor, np.ndarray]:
    """Points, in the middle of any time, and each triangle's corners and middles among them."""
    while len(mesh) < FEWEST_TRIANGLES:
        mesh = mesh.halved()
    pairs = mesh.triangles[:, SIDES].reshape(-1, 2)
    _, first, sides = np.unique(mesh.keys(pairs), return_index=True, return_inverse=True)
    problem = predictor.problem.parts[predictor.part]
    points = problem.domain.centre.repeat(len(mesh.points) + len(first), 1)
    axes = [problem.domain.coordinates.index(x) for x in problem.space.spatial]
    points[:, axes] = torch.from_numpy(np.vstack([mesh.points, mesh.middles(pairs[first])]))
    return points, np.hstack([mesh.triangles, len(mesh.points) + sides.reshape(-1, 3)])


def write_vtk(predictor: Predictor, path: Path, time: float | None, experiment: str | None) -> None:
    """Quadratic triangles, with the statistics that `predict` gives. `time` defaults to the end."""
    import meshio

    from bpinn_cli.problem.geometry.plane import Plane
    from bpinn_cli.solvers.elements.meshing import first_mesh

    labels = list(predictor.problem.experiments)
    if path.suffix not in FORMATS:
        raise InputError(f"{path} must end in {' or '.join(FORMATS)}.")
    if experiment is not None and experiment not in labels:
        raise InputError(f"there is no experiment '{experiment}'.{suggest(experiment, labels)}")
    predictor = predictor.of_part(0 if experiment is None else labels.index(experiment))
    problem = predictor.problem.parts[predictor.part]
    domain, axes = (
        problem.domain,
        tuple(map(problem.domain.coordinates.index, problem.space.spatial)),
    )
    if not problem.space.is_planar:
        raise InputError("only fields in two space dimensions can be exported. Use 'predict'.")
    if time is not None and TIME not in domain.coordinates:
        raise InputError("this problem is steady, so it takes no time.")
    mesh = own_mesh(predictor) or first_mesh(Plane.of(domain, axes), ())
    points, cells = nodes_of(predictor, mesh)
    if TIME in domain.coordinates:
        axis = domain.coordinates.index(TIME)
        points[:, axis] = time = domain.upper[axis] if time is None else time
        if not domain.lower[axis] <= time <= domain.upper[axis]:
            raise InputError(f"t = {time:.10g} is outside the domain, {domain.extent(axis)}.")
    bands = {name: band.numpy() for name, band in predictor.bands(points).items()}
    places = np.column_stack([points[:, axes].numpy(), np.zeros(len(points))])
    with atomic(path) as partial:
        meshio.Mesh(places, [("triangle6", cells)], bands).write(partial, FORMATS[path.suffix])
