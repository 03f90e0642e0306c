"""Many different graphs evaluated together, with work only for the neurons and edges they have.

Every neuron of every graph is a row of one table, with a column for each node. A layer is then a
sparse matrix times that table, which is what `embedding_bag` computes. The weights' gradients come
from the same product with the edges reversed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.numerics.activations import ACTIVATIONS, cutoff
from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.paper1.graph import BIAS, Graph
from bpinn_cli.papers.paper1.nodal import NodalModel


@dataclass(frozen=True)
class _Product:
    """Each of the `rows` is a sum of other rows, `reads`, weighted by the weights in `slots`."""

    rows: slice
    reads: Tensor
    slots: Tensor
    starts: Tensor

    def __call__(self, table: Tensor, weights: Tensor) -> Tensor:
        factors = weights.take(self.slots)
        return torch.embedding_bag(table, self.reads, self.starts, per_sample_weights=factors)[0]


class Pool:
    """Live graphs, whose weights are (B, S), padded with slots that do nothing."""

    def __init__(self, network: Network, graphs: Sequence[Graph], model: NodalModel) -> None:
        self.network, self.model = network, model
        count, inputs, like = len(graphs), network.sizes[0], model.target
        lengths = np.array([len(graph) for graph in graphs])
        present = np.arange(lengths.max()) < lengths[:, None]
        edges = np.fromiter(chain.from_iterable(chain.from_iterable(graphs)), np.int64)
        layer, target, source = edges.reshape(-1, 3).T
        weights = np.zeros(present.shape)
        weights[present] = np.fromiter(chain.from_iterable(g.values() for g in graphs), float)
        self.weights = torch.from_numpy(weights).to(like)

        slots, owner = np.flatnonzero(present), present.nonzero()[0]
        self.widths = np.zeros((network.depth + 1, count), dtype=np.int64)
        """Of each layer of each graph."""
        self.widths[-1] = 1
        np.maximum.at(self.widths, (layer, owner), target + 1)
        # The table begins with the inputs, a row of ones and a row of zeros.
        ones, zeros = inputs, inputs + 1
        first = (zeros + 1 + self.widths.cumsum()).reshape(-1, count) - self.widths
        into = first[layer, owner] + target
        out_of = np.where(source == BIAS, ones, source + (layer > 0) * first[layer - 1, owner])
        bounds = [*first[:, 0].tolist(), int(first[-1, -1]) + 1]

        def indices(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values).to(like.device)

        def products(writes: np.ndarray, reads: np.ndarray) -> list[_Product]:
            order = writes.argsort(kind="stable")
            starts = np.searchsorted(writes[order], np.arange(bounds[-1] + 1))
            parts = ((slice(a, b), order[starts[a] : starts[b]]) for a, b in pairwise(bounds))
            return [
                _Product(
                    rows, *map(indices, (reads[own], slots[own], starts[rows] - starts[rows.start]))
                )
                for rows, own in parts
            ]

        self.forward, self.backward = products(into, out_of), products(out_of, into)[:-1]
        ends = np.full((2, present.size), zeros)
        ends[:, slots] = into, out_of
        self.into, self.out_of = indices(ends)
        self.values, self.sensitivities = like.new_zeros(2, bounds[-1], model.nodes.shape[1])
        self.values[:ones], self.values[ones] = model.nodes, 1

    def _evaluate(self, weights: Tensor) -> tuple[Tensor, list[Iterator[Tensor]]]:
        """The residual, and what yields the slopes of each layer's activations."""
        *hidden, last = self.forward
        activations = []
        for product in hidden:
            activations.append(ACTIVATIONS[self.network.activation](product(self.values, weights)))
            self.values[product.rows] = next(activations[-1])
        output = last(self.values, weights)
        if self.network.clip:
            activations.append(cutoff(output, self.network.clip))
            output = next(activations[-1])
        return torch.addmm(self.model.target, output, self.model.matrix, beta=-1), activations

    def residual(self, weights: Tensor) -> Tensor:
        return self._evaluate(weights)[0]

    def linearise(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The nodal model's residual (B, rows) and its Jacobian (B, S, rows)."""
        residual, activations = self._evaluate(weights)
        table = self.sensitivities
        table[self.forward[-1].rows] = next(activations.pop()) if self.network.clip else 1
        for product in reversed(self.backward):
            torch.mul(product(table, weights), next(activations.pop()), out=table[product.rows])
        gradient = table.index_select(0, self.into).mul_(self.values.index_select(0, self.out_of))
        return residual, (gradient @ self.model.matrix).view(*weights.shape, residual.shape[1])
