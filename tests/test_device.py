"""`device=cuda` on a simulated GPU: every path keeps its tensors there, and draws the same."""

import pytest
import torch
from simulated_gpu import OnGpu, SimulatedGpu
from support import built_in, inference

from bpinn_cli.numerics import compression
from bpinn_cli.papers.paper1 import search as graph_search
from bpinn_cli.papers.paper1 import starts
from bpinn_cli.papers.paper2 import posterior as adaptive
from bpinn_cli.papers.paper2 import search as ridge_search
from bpinn_cli.results.trees import load_tree, save_tree
from bpinn_cli.solvers.network import learning, refinement
from bpinn_cli.solvers.network import reduction as measurements

LOGISTIC = {
    "domain": {"t": [0, 6]},
    "fields": {"u": ["t"]},
    "parameters": {"rate": "normal(1, 1)"},
    "equations": ["u_t = rate*u*(1 - u)"],
    "conditions": [{"at": "t = 0", "holds": "u = 0.1"}],
    "truth": {"rate": 1.1, "u": "1/(1 + 9*exp(-rate*t))"},
}
PAPER = {"model": "paper"}
ONE_SEARCH = PAPER | {"sampler": {"searches": 1}}
SGLD = {"name": "sa_sgld", "fit_steps": 5, "burn_in": 2, "thinning": 1, "batch_size": 20}
PATHS = {
    "linear": ("advection_diffusion", {}, {"sampler": "laplace"}),
    "nonlinear": ("heat", LOGISTIC, {"sampler": "collapsed"}),
    "coefficient": ("darcy", {}, {"solver": "network"}),
    "learned": ("heat", LOGISTIC, {"sampler": "laplace", "network": {"width": 4}}),
    "sparse": ("heat", LOGISTIC, ONE_SEARCH),
    "sa_sgld": ("heat", {}, PAPER | {"sampler": SGLD, "network": {"depth": 2, "width": 4}}),
    "swaps": ("heat", {}, PAPER | {"prior": "gaussian", "network": {"depth": 1, "width": 8}}),
    "leaps": ("heat", {}, PAPER | {"prior": "gaussian", "network": {"depth": 2, "width": 4}}),
    "paper 2": ("holder_1d", {}, ONE_SEARCH | {"sigma": 3}),
    "paper 2, deep": ("elliptic", {}, PAPER | {"network": {"depth": 2}, "sampler": {"burn_in": 4}}),
}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    # The simulation holds only in the thread that starts it.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(compression, "QR_WORK", 0)
    monkeypatch.setattr(adaptive, "CELLS_ON_A_LINE", 64)
    monkeypatch.setattr(ridge_search, "GENERATIONS", 3)
    monkeypatch.setattr(graph_search, "MOST_GENERATIONS", 2)
    monkeypatch.setattr(starts, "SOFTNESS", [0.01])
    monkeypatch.setattr(measurements, "CELLS", 64)
    monkeypatch.setattr(learning, "SOFT", (learning.Stage(0.1, 96, 10, 5),))
    monkeypatch.setattr(learning, "STAGES", (learning.Stage(10, 192, 10, 5),) * 3)


@pytest.mark.parametrize("path", PATHS)
def test_a_gpu_gives_the_cpus_draws(path, monkeypatch, tmp_path):
    name, changes, keys = PATHS[path]
    if path == "learned":
        monkeypatch.setattr(refinement, "MOST_FEATURES", 0)
    source, keys, states = built_in(name, **changes), keys | {"n": 400, "chains": 1, "draws": 8}, []
    expected, _ = inference(source, **keys).run()
    with SimulatedGpu():
        outcome, _ = inference(source, device="cuda", **keys).run(on_step=states.append)
        with (tmp_path / "state.npz").open("wb") as file:
            save_tree(file, states[-1])
        assert isinstance(load_tree(tmp_path / "state.npz", "cuda").draws.standard, OnGpu)
    assert isinstance(states[-1].draws.standard, OnGpu)
    torch.testing.assert_close(outcome.draws.probes, expected.draws.probes)


def test_linear_algebra_is_first_called_on_the_gpu_before_any_thread_has_work(monkeypatch):
    devices = []
    monkeypatch.setattr(torch.linalg, "inv", lambda matrix: devices.append(matrix.device.type))
    with SimulatedGpu():
        assert inference(built_in("heat"), device="cuda", solver="network", n=20).sampler
    assert devices[:1] == ["cuda"]


def test_the_simulation_refuses_what_a_gpu_would():
    with SimulatedGpu():
        here, there = torch.ones(3), torch.ones(3, device="cuda")
        for mistake in (lambda: here + there, there.numpy, lambda: here[there.long()]):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()
        assert (here.to(there) + there).cpu().numpy().sum() == 6
