"""DeepXDE's point estimate of `holes`, by Adam and then L-BFGS: FOLDER SEED.

It gets a sine network, which suits the wavy source, an equation scaled to the size of the field,
unknowns in units of their priors, and our priors' medians to start from.
"""

import json
import os
import sys
import time
from functools import reduce
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

HOLES = [((0.5, 0.5), 0.2), ((0.4, -0.4), 0.4), ((-0.2, -0.7), 0.1), ((-0.6, 0.5), 0.3)]
ADAM, LBFGS = 5000, 5000


def estimate(folder: Path) -> dict[str, float]:
    data, reference = (
        np.loadtxt(folder / name, delimiter=",", skiprows=1)
        for name in ("data.csv", "reference.csv")
    )
    log_k, amplitude = dde.Variable(float(np.log(5))), dde.Variable(0.0)

    def equation(p: Tensor, u: Tensor) -> Tensor:
        x, y = p[:, :1], p[:, 1:]
        laplacian = dde.grad.hessian(u, p, i=0, j=0) + dde.grad.hessian(u, p, i=1, j=1)
        source = (17 + x**2 + y**2) * torch.sin(np.pi * x) * torch.sin(4 * np.pi * y)
        return (-laplacian + torch.exp(2 * log_k) * u - 20 * amplitude * source) / 100

    def edge_value(p: np.ndarray) -> np.ndarray:
        return np.where(np.abs(p).max(1, keepdims=True) > 0.999, 0.2, 1.0)

    discs = [dde.geometry.Disk(*hole) for hole in HOLES]
    geometry = reduce(dde.geometry.CSGDifference, discs, dde.geometry.Rectangle([-1, -1], [1, 1]))
    edge = np.vstack(
        [dde.geometry.Rectangle([-1, -1], [1, 1]).uniform_boundary_points(240)]
        + [disc.uniform_boundary_points(60) for disc in discs]
    )
    known = [
        dde.icbc.PointSetBC(edge, edge_value(edge)),
        dde.icbc.PointSetBC(data[:, :2], data[:, 2:]),
    ]
    network = dde.nn.FNN([2, 40, 40, 40, 1], "sin", "Glorot normal")
    network.apply_feature_transform(lambda p: 8 * p)
    model = dde.Model(dde.data.PDE(geometry, equation, known, num_domain=2000), network)
    # The data are noisy, and the equation and its conditions are not.
    options = {"external_trainable_variables": [log_k, amplitude], "loss_weights": [1, 1, 0.1]}
    model.compile("adam", lr=2e-3, **options)
    model.train(iterations=ADAM, verbose=0)
    dde.optimizers.set_LBFGS_options(maxiter=LBFGS)
    model.compile("L-BFGS", **options)
    model.train(verbose=0)
    errors = model.predict(reference[:, :2])[:, 0] - reference[:, 2]
    error = float(np.linalg.norm(errors) / np.linalg.norm(reference[:, 2]))
    return {"k": log_k.exp().item(), "A": 20 * amplitude.item(), "error": error}


if __name__ == "__main__":
    dde.config.set_random_seed(int(sys.argv[2]))
    started, used = time.perf_counter(), time.process_time()
    found = estimate(Path(sys.argv[1]))
    costs = {"seconds": time.perf_counter() - started, "CPU s": time.process_time() - used}
    print(json.dumps(found | costs))
