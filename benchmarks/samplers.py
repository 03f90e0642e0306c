"""The collapsed sampler beside general ones, on one posterior: python -m benchmarks.samplers

The posterior is paper 1's with Gaussian weights: heat, 10% noise, n = 5000 and 96 tanh units. The
peers get our quadrature and our compressed data. Times leave out imports and data set-up for all,
and include warm-up and compilation.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import Row, built_in, inference, main, peer
from bpinn_cli.analysis.diagnostics import Convergence
from bpinn_cli.inference import Inference
from bpinn_cli.posteriors.network.sampler import GaussianSampler
from bpinn_cli.posteriors.network.state import GaussianState
from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.solvers.base import probe_points
from bpinn_cli.solvers.network.system import System


def _mixing(name: str, seconds: float, theta: torch.Tensor, probes: torch.Tensor) -> Row:
    worst = Convergence.of(torch.cat([theta, probes], -1))
    return {
        "sampler": name,
        "seconds": seconds,
        "least ESS": worst.ess,
        "R-hat": worst.rhat,
        "converged": worst.passes(),
        "ESS a second": worst.ess / seconds,
        "theta": float(theta.mean()),
        "theta sd": float(theta.std()),
    }


def _export(run: Inference, state: GaussianState, path: Path) -> None:
    """The posterior as plain arrays, with our log density at one point to check theirs by."""
    assert isinstance(run.sampler, GaussianSampler)
    posterior, model = run.sampler.posterior, state.pair.fit.model
    system, (field,) = System.of(posterior, model), model.fields
    equation, *conditions = system.physics
    (data,), sigma = system.data, run.problem.observations[0].sigma
    assert isinstance(sigma, float)
    zero = torch.zeros(1, 1, dtype=torch.float64)
    residual = system.residual(model.free[None], posterior.numbers(model.standard[None]))
    arrays = {
        "sd": field.sd,
        "inside": equation.points,
        "inside_weights": equation.weights,
        "edges": torch.cat([term.points for term in conditions]),
        "edge_weights": torch.cat([term.weights for term in conditions]),
        "edge_target": -torch.cat(
            [t.residual({Jet("u").symbol.name: zero})[0] for t in conditions]
        ),
        "nodes": data.points,
        "mixing": data.weights / sigma,
        "target": data.target / sigma,
        "probes": probe_points(run.problem.domain),
        "point": torch.cat([field.standard, model.standard]),
        "energy": torch.cat([residual[0], field.hidden, model.standard]).square().sum() / 2,
    }
    np.savez(path, allow_pickle=False, **{name: part.numpy() for name, part in arrays.items()})


def samplers() -> Iterator[Row]:
    network = {"depth": 1, "width": 96}
    run = inference(
        built_in("heat"), model="paper", prior="gaussian", network=network, noise=0.1, n=5000
    )
    steps: list[tuple[float, GaussianState]] = []
    started = time.perf_counter()
    outcome, _ = run.run(on_step=lambda state: steps.append((time.perf_counter(), state)))
    ours = _mixing(
        "collapsed", steps[-1][0] - started, outcome.draws.standard, outcome.draws.probes["u"]
    )
    yield ours
    with tempfile.TemporaryDirectory() as folder:
        posterior, draws = Path(folder) / "posterior.npz", Path(folder) / "draws.npy"
        _export(run, steps[-1][1], posterior)
        for name in ("nuts", "nuts_dense", "mclmc"):
            seconds = peer("jax_samplers.py", name, posterior, draws)["seconds"]
            chains = torch.from_numpy(np.load(draws))
            row = _mixing(name, seconds, chains[..., :1], chains[..., 1:])
            yield row | {"ours is faster by": ours["ESS a second"] / row["ESS a second"]}


if __name__ == "__main__":
    main(samplers=samplers)
