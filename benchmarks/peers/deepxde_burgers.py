"""DeepXDE's point estimate of Burgers' coefficients, by Adam and then L-BFGS.

The network, the points and the schedule are those of its own Burgers example. It gets inputs
scaled to [-1, 1], a positive viscosity, and our priors' medians to start from.
"""

import json
import os
import sys
import time

import numpy as np
import torch
from torch import Tensor

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde


def estimate(path: str, first_nu: float) -> dict[str, float]:
    table = np.genfromtxt(path, delimiter=",", names=True)
    points = np.column_stack([table["x"], table["t"]])
    low, high = points.min(0), points.max(0)
    a, log_nu = dde.Variable(0.0), dde.Variable(float(np.log(first_nu)))

    def equation(x: Tensor, u: Tensor) -> Tensor:
        u_x, u_t = dde.grad.jacobian(u, x, j=0), dde.grad.jacobian(u, x, j=1)
        return u_t + a * u * u_x - torch.exp(log_nu) * dde.grad.hessian(u, x, i=0, j=0)

    geometry = dde.geometry.GeometryXTime(
        dde.geometry.Interval(low[0], high[0]), dde.geometry.TimeDomain(low[1], high[1])
    )
    measured = dde.icbc.PointSetBC(points, table["u"][:, None])
    data = dde.data.TimePDE(geometry, equation, [measured], num_domain=2540)
    network = dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal")
    centre, half = torch.tensor((low + high) / 2).float(), torch.tensor((high - low) / 2).float()
    network.apply_feature_transform(lambda x: (x - centre) / half)
    model = dde.Model(data, network)
    model.compile("adam", lr=1e-3, external_trainable_variables=[a, log_nu])
    model.train(iterations=15_000, verbose=0)
    model.compile("L-BFGS", external_trainable_variables=[a, log_nu])
    model.train(verbose=0)
    return {"a": a.item(), "nu": log_nu.exp().item()}


if __name__ == "__main__":
    dde.config.set_random_seed(0)
    started = time.perf_counter()
    found = estimate(sys.argv[1], float(sys.argv[2]))
    print(json.dumps(found | {"seconds": time.perf_counter() - started}))
