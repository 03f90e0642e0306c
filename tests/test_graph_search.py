from random import Random as PythonRandom

import pytest
import torch
from support import built_in, inference

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.fitting import Candidate, fit_pool, polish
from bpinn_cli.papers.paper1.graph import BIAS, Batch, shape_of, signature
from bpinn_cli.papers.paper1.mutations import Mutator
from bpinn_cli.papers.paper1.neighbours import neighbours
from bpinn_cli.papers.paper1.nodal import Interpolant, nodal_model
from bpinn_cli.papers.paper1.pool import Pool
from bpinn_cli.papers.paper1.sampler import ROUGH, Finds, SparseState

LIKE = torch.zeros(0, dtype=torch.float64)


def sampler(**settings):
    return inference(built_in("heat"), model="paper", **settings).sampler


@pytest.mark.parametrize("clip", [None, 0.2])
def test_a_pool_gives_what_the_padded_networks_do(clip):
    network, mutator = Network((2, 8, 8, 8, 1), clip=clip), Mutator(2, 3, 8, PythonRandom(0))
    graphs = [{}, {(3, 0, BIAS): 0.3}, *(mutator.mutate(mutator.fresh(), 30) for _ in range(40))]
    model = nodal_model(Interpolant(sampler(n=300).at_level(0), ROUGH), None)
    pool, batch = Pool(network, graphs, model), Batch(network, graphs, LIKE)
    torch.testing.assert_close(pool.linearise(pool.weights), batch.linearise(model, batch.weights))


def test_shears_keep_the_function_of_a_nearly_linear_network():
    network, mutator = Network((2, 8, 8, 1)), Mutator(2, 2, 8, PythonRandom(1))
    parent = {(0, 0, 0): 1e-3, (0, 0, BIAS): 2e-3, (0, 1, 1): -1e-3, (0, 1, 0): 3e-3}
    parent |= {(1, 0, 0): 0.7, (1, 0, 1): 1.1, (1, 1, 1): -0.5, (2, 0, 0): 1.3, (2, 0, 1): 0.4}
    children = [*mutator.shearings(parent)]
    assert len({shape_of(child) for child in children} - {shape_of(parent)}) >= 5
    batch = Batch(network, [parent, *children], LIKE)
    values = batch.network(batch.dense(batch.weights), torch.eye(2, 3).double()).output()
    torch.testing.assert_close(values, values[:1].expand_as(values), rtol=0, atol=1e-6)


def test_a_signature_ignores_the_numbers_and_signs_of_neurons_but_not_of_weights():
    graph = {(0, 0, 0): 1.0, (0, 1, 1): 2.0, (0, 1, BIAS): -0.5, (1, 0, 0): 0.3, (1, 0, 1): 0.4}
    same = {(0, 1, 0): 0.7, (0, 0, 1): -2.0, (0, 0, BIAS): 0.5, (1, 0, 1): 0.3, (1, 0, 0): -0.4}
    assert signature(graph) == signature(same)
    assert len({signature(graph | {edge: -graph[edge]}) for edge in graph} | {signature(graph)}) > 4
    assert signature(graph) != signature(graph | {(1, 0, BIAS): 0.1})


def test_neighbours_are_predicted_exactly_where_the_network_is_linear(monkeypatch):
    monkeypatch.setattr("bpinn_cli.papers.paper1.neighbours.DISTRUST", 0.0)
    sparse = sampler(noise=0.5, n=50)
    model = nodal_model(Interpolant(sparse.at_level(0), ROUGH), None)
    linear = SpikeSlab(Network((2, 1)))
    (parent,) = polish(model, linear, [{(0, 0, 0): 0.1, (0, 0, 1): 0.1}])
    changes, graphs = zip(*neighbours(model, linear, [parent.graph])[0], strict=True)
    children = [Candidate(graph) for graph in graphs]
    fit_pool(model, linear, children, 0)
    assert sorted(map(len, graphs)) == [1, 1, 2, 2, 3]
    assert changes == pytest.approx([c.score - parent.score for c in children], abs=0.01)
    assert max(child.decrement for child in children) < 1e-9


def test_two_searches_find_both_families_of_a_crowded_posterior():
    """The right values are from 16 searches, and all other networks are over 4 nats behind."""
    sparse = sampler(noise=0.01, n=500)
    finds = [sparse._search(sparse.at_level(0), Finds([], []), Random(seed)) for seed in range(2)]
    best = min(finds, key=lambda own: own.score)
    assert best.scores[:2] == pytest.approx([579.84, 580.02], abs=0.05)
    assert [*map(len, best.graphs[:2])] == [14, 13]


def test_chains_with_different_halves_of_the_posterior_both_search_again():
    one, other = {(0, 0, 0): 1.0, (1, 0, 0): 1.0}, {(0, 0, 1): 1.0, (1, 0, 0): 1.0}
    finds = [Finds([one], [7.0]), Finds([other], [7.0]), Finds([one, other], [7.0, 7.0])]
    assert SparseState(stage="", finds=finds[:2]).standings.lagging == [0, 1]
    assert SparseState(stage="", finds=finds).standings.lagging == [0, 1]
    assert SparseState(stage="", finds=finds[:1] * 2).standings.lagging == []


def test_chains_that_agree_search_again_if_the_best_has_a_near_rival():
    graphs = [{(0, 0, 0): 1.0, (1, 0, 0): 1.0}, {(0, 0, 1): 1.0, (1, 0, 0): 1.0}]
    for rival, expected in ((7.0, [0, 1]), (15.0, [])):
        finds = [Finds(graphs, [0.0, rival], searches=1)] * 2
        standings = SparseState(stage="", finds=finds).standings
        assert standings.searching(standings.least_searches, 12) == expected


def test_a_lone_contender_is_not_scored_at_the_searchs_few_nodes():
    sparse = sampler(noise=0.002, n=5000, network={"depth": 1, "width": 4})
    posterior = sparse.at_level(0)
    graph = {(0, 0, 1): 2.0, (0, 0, BIAS): -1.0, (0, 1, 1): 2.0, (0, 1, BIAS): -5.0}
    graph |= {(1, 0, 0): 0.4, (1, 0, 1): -0.4}
    (rough,) = polish(nodal_model(Interpolant(posterior, ROUGH), None), sparse.prior, [graph])
    ranked, finest = (sparse._rank(posterior, Finds([rough.graph], [], d)) for d in (ROUGH, 3))
    assert ranked.detail > ROUGH
    assert ranked.score == pytest.approx(finest.score, abs=0.1)
