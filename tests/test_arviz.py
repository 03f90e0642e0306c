"""ArviZ summarises and plots a run of every model, solver and sampler."""

import math

import arviz
import matplotlib.pyplot as plt
import pytest
from cli_support import QUICK, bpinn, summary, write_decay

from bpinn_cli.papers.paper1 import search as graph_search
from bpinn_cli.papers.paper2 import search as ridge_search

DECAY = "problem=decay.yaml"
SMALL = ("model=paper", "network.depth=1", "network.width=3")
RUNS = {
    "calibrated, exact": (DECAY, "solver=exact"),
    "calibrated, collapsed": (DECAY, "solver=network", "network.width=8", "sampler=collapsed"),
    "calibrated, laplace": (DECAY, "network.width=8", "sampler=laplace"),
    "paper 1, sparse": (DECAY, *SMALL, "sampler.searches=1"),
    "paper 1, sa_sgld": (DECAY, *QUICK),
    "paper 1, gaussian": (DECAY, *SMALL, "prior=gaussian"),
    "paper 2": ("pde=holder_1d", "n=30", "sampler.searches=1"),
}


# ArviZ itself still calls this.
@pytest.mark.filterwarnings("ignore:Dataset.to_array is deprecated")
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize("name", RUNS)
def test_arviz_summarises_and_plots(name, tmp_path, monkeypatch):
    monkeypatch.chdir(write_decay(tmp_path).parent)
    monkeypatch.setattr(graph_search, "MOST_GENERATIONS", 4)
    monkeypatch.setattr(ridge_search, "GENERATIONS", 2)
    call = bpinn("run", *RUNS[name], "chains=2", "draws=50", "out=run")
    assert call.status in (0, 3), call.err

    tree = arviz.from_netcdf("run/posterior.nc")
    table = arviz.summary(tree, round_to="none")
    parameters = summary(tmp_path / "run")["parameters"]
    assert "u_probe[15]" in table.index
    for parameter, statistics in parameters.items():
        assert table.loc[parameter, "mean"] == pytest.approx(statistics["mean"])
    assert {"log_likelihood", "posterior_predictive"} <= tree.children.keys()
    assert not parameters or set(tree["prior"].data_vars) == set(parameters)
    for column in tree["observed_data"].data_vars:
        assert math.isfinite(arviz.loo(tree, var_name=column).elpd)
    arviz.plot_ppc_dist(tree, num_samples=5, backend="matplotlib")
    for plot in (arviz.plot_trace_dist, arviz.plot_forest):
        plot(tree, coords={"probe": [0]}, backend="matplotlib").savefig("plot.png", dpi=20)
        plt.close("all")
