import pytest
import torch
from torch.func import jacrev, vmap

from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.paper1.graph import BIAS, Batch, matchings

PLAIN = {"tanh": torch.tanh, "sine": torch.sin, "relu3": lambda z: z.relu() ** 3}
ORDERS = [(0, 0), (1, 0), (0, 2), (1, 1), (1, 2), (0, 4), (2, 2)]


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def by_autograd(network, order):
    """The derivative at one point, as a function of (weights, point)."""

    def value(weights, x):
        for index, layer in enumerate(network.layers(weights)):
            x = layer[:, :-1] @ x + layer[:, -1]
            x = PLAIN[network.activation](x) if index < network.depth else x
        return x[0]

    def along(function, axis):
        return lambda weights, x: jacrev(function, argnums=1)(weights, x)[axis]

    for axis, times in enumerate(order):
        for _ in range(times):
            value = along(value, axis)
    return value


@pytest.mark.parametrize("activation", PLAIN)
@pytest.mark.parametrize("hidden", [(4,), (3, 2, 3)])
def test_derivatives_and_their_gradients_match_autograd(activation, hidden):
    network = Network((2, *hidden, 1), activation)
    weights, points = 0.8 * normal(2, network.count) + 0.2, normal(5, 2)
    result = network(weights, points.T, ORDERS)
    for order in ORDERS:
        exact = by_autograd(network, order)
        torch.testing.assert_close(
            result.output(order)[1], vmap(exact, (None, 0))(weights[1], points)
        )
        gradient = vmap(jacrev(exact), (None, 0))(weights[1], points).T
        torch.testing.assert_close(
            result.jacobian({order: points[:, 0]})[1], gradient * points[:, 0]
        )


def test_a_sparse_graphs_jacobian_is_part_of_the_dense_one():
    graph = {
        (0, 0, 1): 0.7,
        (0, 2, 0): -0.4,
        (0, 2, BIAS): 0.3,
        (1, 1, 0): 1.1,
        (1, 1, 2): 0.5,
        (2, 0, 1): 2.0,
    }
    batch = Batch(Network((2, 8, 8, 1)), [graph], normal(1))
    dense = batch.dense(batch.weights)
    result = batch.network(dense, normal(2, 5))
    rows = [int((dense[0] == weight).nonzero()) for weight in graph.values()]
    expected = result.jacobian({(0, 0): dense.new_ones(())})[:, rows]
    torch.testing.assert_close(result.sparse_jacobian(*batch.ends), expected)


def test_matchings_find_every_renumbering():
    twins = [(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 0, 1)]
    moved = [(1, 0, 5), (0, 2, 0), (0, 5, 0), (1, 0, 2)]
    assert sorted(matchings(moved, twins)) == [[1, 2, 3, 0], [2, 1, 0, 3]]
    assert not list(matchings([(0, 0, 1), *twins[1:]], twins))
