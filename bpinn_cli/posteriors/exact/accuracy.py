"""The solver's error, in units of the posterior's width, and the resolution that makes it small."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.solvers.exact.model import finer_in_space, finer_in_time
from bpinn_cli.solvers.exact.solver import Resolution

AIM, ENOUGH = 0.04, 0.1
"""In posterior sds: what a refinement aims at, and what needs none."""
FAILED = 1e3
"""The shift where the finer solve fails."""
TIGHTEST = 1e-10
PLANAR_POINTS = 4
PINNED = 0.2
"""Where conditions pin a field down, its error is held against this much of its usual sd,"""
PRECISE = 2e-4
"""or of its range."""


def field_error(density: Density, values: ndarray, sd: ndarray, errors: ndarray) -> float:
    """The largest over the checked points and the derived values. Arrays are (rows, ...)."""
    outputs, ratios = density.outputs, [0.0]
    for rows in (*outputs.fields.values(), *outputs.derived.values()):
        own, spread = np.nan_to_num(values[rows]), np.nan_to_num(sd[rows])
        floor = PINNED * np.sqrt(np.square(spread).mean()) + PRECISE * (
            np.ptp(own) + 1e-3 * np.abs(own).max()
        )
        ratios.append(float(np.nan_to_num(np.abs(errors[rows]) / (spread + floor + 1e-300)).max()))
    return max(ratios)


def shifts(density: Density, w: ndarray, others: Iterable[Density]) -> list[float]:
    """How far each other resolution would move the answer near these modes, to first order."""
    predicted, slopes = density.linearise(w)
    scale = density.unknowns.law(w)[1][:, density.active].T
    workings = density.working(w, predicted)
    jacobian = (
        np.concatenate([working.apply(slopes) for working in workings]).T * scale.T[..., None]
    )
    residual = np.concatenate([working.residual for working in workings])
    identity = torch.eye(len(density.active), dtype=torch.float64)
    upper = torch.from_numpy(
        np.linalg.qr(np.concatenate([jacobian, identity.expand(len(w), -1, -1)], 2).mT, mode="r")
    )
    root = torch.linalg.solve_triangular(upper, identity, upper=True).numpy()
    is_outer = np.isin(density.active, density.unknowns.outer)
    sd = np.zeros_like(predicted)
    reported = slice(density.outputs.measured, density.outputs.size)
    sd[reported] = np.linalg.norm((slopes[reported] * scale).transpose(2, 0, 1) @ root, axis=2).T
    found = []
    for other in others:
        change = other.predict(w) - predicted
        moved = np.concatenate([working.apply(change[:, None])[:, 0] for working in workings])
        white = root.mT @ (jacobian @ moved.T[..., None])
        each = np.abs(root @ white)[..., 0] / np.linalg.norm(root, axis=2)
        overall = np.linalg.norm(white[..., 0], axis=1) / math.sqrt(
            1 + len(density.unknowns.inner) / 4
        )
        of_noise = np.abs(((2 * residual + moved) * moved).sum(0)) / math.sqrt(2 * len(moved))
        # The worst of many points is allowed twice as much as a single number.
        worst = np.max(
            [
                *each[:, is_outer].ravel(),
                *overall,
                *of_noise,
                field_error(density, predicted, sd, change) / 2,
            ]
        )
        found.append(float(np.nan_to_num(worst, nan=FAILED, posinf=FAILED)))
    return found


def shifts_on_refining(density: Density, w: ndarray) -> tuple[float, float]:
    """For shorter steps in time, and for halved elements."""
    structures, resolution = density.equations.structures, density.resolution
    refinements = {
        finer: density.at(finer(resolution))
        for finer, axis in ((finer_in_time, "time"), (finer_in_space, "has_mesh"))
        if any(getattr(structure, axis) for structure in structures)
    }
    found = dict(zip(refinements, shifts(density, w, refinements.values()), strict=True))
    in_time, in_space = found.get(finer_in_time, 0.0), found.get(finer_in_space, 0.0)
    if in_time >= FAILED and finer_in_space in found:
        # Short steps can follow the ringing of too coarse a mesh until they fail.
        return 0.0, max(in_space, 1.0)
    return in_time, in_space


def refined(density: Density, w: ndarray, in_time: float, in_space: float) -> Resolution:
    """With tolerances cut in proportion to these shifts, and meshes for the points w."""

    def tighter(tolerance: float, shift: float) -> float:
        return max(TIGHTEST, tolerance * max(AIM / shift, 3e-3)) if shift > ENOUGH else tolerance

    old = density.resolution
    # Other steps come with another mesh, so their error shows in both shifts.
    in_space = in_space if in_space > 1.5 * in_time or in_time <= ENOUGH else 0.0
    new = replace(
        old,
        time_tolerance=tighter(old.time_tolerance, in_time),
        space_tolerance=tighter(old.space_tolerance, in_space),
        track=old.track.closer() if old.track and in_time > ENOUGH else old.track,
    )
    if density.equations.structures[0].planar:
        # A tolerance that stayed tight would go on refining, each time that the mesh is adapted.
        new = replace(new, space_tolerance=old.space_tolerance)
        if in_space <= ENOUGH:
            return new
        return density.model.at(new).adapted(w[:PLANAR_POINTS], share=AIM / in_space)
    # On a track another round costs more than too many elements do.
    share = max(AIM / in_space, 5e-4) if old.track and in_space > ENOUGH else 1.0
    for _ in range(4):
        new, share = density.model.at(new).adapted(w, share=share), 1.0
        if in_space <= ENOUGH:
            return replace(new, edges=old.edges)
        if sum(map(len, new.edges)) > 1.1 * sum(map(len, old.edges)):
            break
        new = replace(new, space_tolerance=max(new.space_tolerance / 10, TIGHTEST))
    return new
