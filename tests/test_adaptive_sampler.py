"""Paper 2's sampler as a whole, on problems that take a moment."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pytest
import torch

from bpinn_cli.api import fit
from bpinn_cli.errors import InputError
from bpinn_cli.papers.paper2 import posterior as adaptive
from bpinn_cli.papers.paper2 import search
from bpinn_cli.papers.paper2.basins import Basin
from bpinn_cli.papers.paper2.chain import STUCK
from bpinn_cli.papers.paper2.finds import Finds
from bpinn_cli.papers.paper2.posterior import check_adaptive_problem, measured_rows
from bpinn_cli.papers.paper2.sampler import AdaptiveSampler
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.problem.simulate import Experiment, simulate
from bpinn_cli.results.trees import load_tree, save_tree
from bpinn_cli.samplers.base import Random
from bpinn_cli.samplers.driver import sample
from bpinn_cli.settings import parse_settings

TWO_NEURONS = """
domain: {x: [-1, 1]}
fields: {u: [x]}
observations:
  - {column: f, of: -u_xx + u, sigma: 1, simulate: {at: interior}}
  - {column: g, of: u, sigma: 1, simulate: {at: boundary}}
truth:
  u: 1 + 2*max(x - 0.3, 0)^3 - 3*max(-x - 0.4, 0)^3
"""


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(search, "GENERATIONS", 8)
    monkeypatch.setattr(search, "MOST_LINEAGES", 16)


def simulated(text, n):
    source = parse_problem(text, "test", Path())
    return simulate(source.problem, source.truth, Experiment(n=n))


def sampler_for(text=TWO_NEURONS, **settings):
    settings = {"model": "paper", "chains": 2, "draws": 10, "sampler": {"searches": 1}} | settings
    return AdaptiveSampler(simulated(text, 300), parse_settings(settings))


def finish(sampler, start=None, on_step=lambda state: None):
    return sample(sampler, start or sampler.start(), Random(0), lambda draws: False, on_step)


def test_a_run_finds_the_true_network_and_converges(tmp_path):
    (tmp_path / "problem.yaml").write_text(TWO_NEURONS)
    result = fit(tmp_path / "problem.yaml", tmp_path / "run", model="paper", n=1000, chains=2)
    summary, stats = result.summary, result.inference_data["sample_stats"]
    assert result.status == "ok"
    assert summary["network"]["width"]["probabilities"]["2"] > 0.9
    assert {"active_weights", "width", "B"} <= set(stats)
    assert {"rmse", "w2", "tvd", "h_half_error", "coverage"} <= set(summary["metrics"])
    # With p = 5 numbers to fit, n/2 times the loss is about p plus a chi-square on p degrees.
    assert 2 < 1000 / 2 * summary["metrics"]["pinn_loss"] < 30


@pytest.mark.parametrize("depth", [1, 2])
def test_a_resume_from_any_checkpoint_gives_the_same_draws(depth, tmp_path):
    options = {"network": {"depth": depth}, "sampler": {"searches": 1, "burn_in": 20}}

    def save(state):
        with (tmp_path / f"{state.step}.npz").open("wb") as file:
            save_tree(file, state)

    whole = finish(sampler_for(**options), on_step=save)
    assert whole.step > 1
    for step in range(1, whole.step):
        resumed = finish(sampler_for(**options), load_tree(tmp_path / f"{step}.npz"))
        assert torch.equal(resumed.draws.probes["u"], whole.draws.probes["u"])
        assert torch.equal(resumed.draws.watched["B"], whole.draws.watched["B"])


def test_searches_that_disagree_or_overflow_are_a_doubt():
    sampler = sampler_for()
    state = finish(sampler)
    assert not sampler.conclude(state).doubts
    best = state.finds[0].finalists
    behind = Finds(finalists=replace(best, scores=best.scores + 10))
    flat = Finds(finalists=best[torch.zeros(search.FINALISTS, dtype=torch.long)])
    for other, words in ((behind, "did not find the best"), (flat, "spread over more")):
        ((status, reason),) = sampler.conclude(replace(state, finds=[state.finds[0], other])).doubts
        assert status == "unconverged" and words in reason


def test_a_trapped_chain_gets_a_basin_there_and_all_draws_start_again():
    sampler = sampler_for()
    state = finish(sampler)
    chain, posterior = state.chains[0], sampler.posterior()
    wrong = [replace(basin, signs=-basin.signs) for basin in chain.catalogue.basins]
    chain = replace(chain, catalogue=replace(chain.catalogue, basins=wrong))
    chain, _ = chain.run(posterior, STUCK, Random(1))
    assert chain.trap is not None
    finds = [replace(state.finds[0], survey=None), state.finds[1]]
    after = sampler.advance(replace(state, finds=finds, chains=[chain, state.chains[1]]), Random(2))
    assert after.draws is None and after.restarts == 1 and after.chains[0].trap is None
    assert after.chains[0].catalogue.locate(posterior, chain.trap, Random(3)) is not None


def test_a_run_that_cannot_reach_its_ess_stops_early_and_says_so():
    options = {"searches": 1, "max_draws": 1600, "ess": 100_000}
    sampler = sampler_for(draws=None, sampler=options)
    state = finish(sampler)
    assert state.draws.length < 400
    assert "stopped early" in dict(sampler.conclude(state).doubts)["unconverged"]


def test_a_stated_cutoff_bounds_every_draw_and_a_guessed_one_is_doubted():
    sampler = sampler_for(network={"clip": 0.1})
    state = finish(sampler)
    assert state.draws.probes["u"].abs().max() <= 0.2 + 1e-12
    assert "unresolved" not in dict(sampler.conclude(state).doubts)
    guessing = sampler_for()
    guessing.clip = sampler.clip
    assert "network.clip" in dict(guessing.conclude(state).doubts)["unresolved"]


def test_cells_are_refined_until_they_give_the_raw_datas_posterior(monkeypatch):
    monkeypatch.setattr(adaptive, "CELLS_ON_A_LINE", 16)
    sampler = sampler_for(sampler={"searches": 4})
    state = finish(sampler)
    assert state.level > 0 and state.shift < 0.15
    assert not sampler.conclude(state).doubts
    assert "cells" in dict(sampler.conclude(replace(state, shift=0.31)).doubts)["unresolved"]


def test_data_without_a_signal_give_an_empty_network():
    sampler = sampler_for(TWO_NEURONS.split("truth")[0] + "truth: {u: 0}", draws=100)
    assert finish(sampler).draws.stats["active_weights"].median() == 0


def test_a_chain_without_a_usable_basin_starts_at_the_best_fit(monkeypatch):
    monkeypatch.setattr(Basin, "around", lambda *arguments: None)
    sampler = sampler_for()
    last = finish(sampler).chains[0].network
    # Half a chi-square on 600 degrees of freedom has a mean of 300 and an sd of 17.
    assert sampler.posterior().potential(last.workspace, last.weights) < 370


def test_a_fixed_width_is_refused():
    with pytest.raises(InputError, match="samples the width"):
        sampler_for(network={"width": 8})


@pytest.mark.parametrize("name", ["elliptic", "elliptic_5d", "holder_1d", "holder_2d"])
def test_built_in_problems_are_in_the_papers_setting(name):
    problem = simulated((files("bpinn_cli.conf") / f"pde/{name}.yaml").read_text(), 20)
    check_adaptive_problem(problem)
    source, boundary = measured_rows(problem)
    assert max(map(sum, source.coefficients)) == 2 and max(map(sum, boundary.coefficients)) == 0
