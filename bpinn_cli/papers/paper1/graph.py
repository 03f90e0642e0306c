"""A sparse network as a small graph: a weight for each edge that is on."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise, permutations, product

import numpy as np
import torch
from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.paper1.nodal import NodalModel

BIAS = -1
type Edge = tuple[int, int, int]
"""(layer, target neuron, source), where the source is in the layer before or is the bias."""
type Graph = dict[Edge, float]


def neurons(edges: Iterable[Edge], depth: int) -> list[list[int]]:
    """The neurons that have an incoming edge, for each hidden layer and the output."""
    layers: list[set[int]] = [set() for _ in range(depth + 1)]
    for layer, target, _ in edges:
        layers[layer].add(target)
    return [sorted(layer) for layer in layers]


def live(graph: Graph, depth: int) -> Graph:
    """Without the edges of neurons that see no input or reach no output."""
    while True:
        fed = {(layer, target) for layer, target, source in graph if source != BIAS}
        useful = fed & {(layer - 1, source) for layer, _, source in graph}
        kept = {
            (layer, target, source): weight
            for (layer, target, source), weight in graph.items()
            if (layer == depth or (layer, target) in useful)
            and (layer == 0 or source == BIAS or (layer - 1, source) in fed)
        }
        if len(kept) == len(graph):
            return graph
        graph = kept


def renumbered(graph: Graph, depth: int) -> Graph:
    """A live graph, with no gaps in the numbers of each layer's neurons."""
    number = {
        (layer, neuron): index
        for layer, own in enumerate(neurons(graph, depth))
        for index, neuron in enumerate(own)
    }
    return {
        (layer, number[layer, target], number.get((layer - 1, source), source)): weight
        for (layer, target, source), weight in graph.items()
    }


def tidy(graph: Graph, depth: int) -> Graph:
    return renumbered(live(graph, depth), depth)


def absent(graph: Graph, inputs: int, depth: int) -> list[Edge]:
    """The edges that could join its neurons, and do not."""
    layers = [list(range(inputs)), *neurons(graph, depth)[:-1], [0]]
    return [
        (layer, target, source)
        for layer, (sources, targets) in enumerate(pairwise(layers))
        for source in (*sources, BIAS)
        for target in targets
        if (layer, target, source) not in graph
    ]


def signature(graph: Graph) -> int:
    """A hash of the edges and their weights' signs, whatever the neurons' numbers and signs.

    It is of the outputs at an arbitrary point, with weights of equal size: signed, and not.
    """
    values: dict[tuple[int, int], complex] = {}
    total = 0j
    for (layer, target, source), weight in sorted(graph.items()):
        if layer and source != BIAS:
            before = 0.61 * values[layer - 1, source]
            plain, signed = math.tanh(before.real), math.tanh(before.imag)
        else:
            plain = signed = (source + 2.3) ** -0.5
        term = complex(plain, signed if weight > 0 else -signed)
        total = values[layer, target] = values.get((layer, target), 0) + term
    return hash((round(total.real * 1e11), round(total.imag * 1e11)))


def _colours(edges: Iterable[Edge]) -> dict[tuple[int, int], int]:
    """For each neuron, a hash of all upstream of it that ignores how neurons are numbered."""
    sources = defaultdict(list)
    for layer, target, source in edges:
        sources[layer, target].append(source)
    colours: dict[tuple[int, int], int] = {}
    for layer, target in sorted(sources):
        seen = (
            colours.get((layer - 1, s), 0) if layer and s >= 0 else s + 2
            for s in sources[layer, target]
        )
        colours[layer, target] = hash((layer, *sorted(seen)))
    return colours


def shape_of(edges: Iterable[Edge]) -> int:
    """Equal for architectures that differ only in how their neurons are numbered."""
    return hash(tuple(sorted(_colours(edges).values())))


def matchings(edges: Sequence[Edge], onto: Sequence[Edge]) -> Iterator[list[int]]:
    """Each renumbering that turns `edges` into `onto`, as the position of each edge of `onto`."""
    if len(edges) != len(onto) or shape_of(edges) != shape_of(onto):
        return
    ours: dict[int, list[tuple[int, int]]] = defaultdict(list)
    theirs: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for classes, graph in ((ours, edges), (theirs, onto)):
        for neuron, colour in _colours(graph).items():
            classes[colour].append(neuron)
    position = {edge: index for index, edge in enumerate(edges)}
    for choice in product(*(permutations(ours[colour]) for colour in theirs)):
        number = {
            neuron: image[1]
            for members, images in zip(theirs.values(), choice, strict=True)
            for neuron, image in zip(members, images, strict=True)
        }
        renumbered = [
            (layer, number[layer, target], number.get((layer - 1, source), source))
            for layer, target, source in onto
        ]
        if all(edge in position for edge in renumbered):
            yield [position[edge] for edge in renumbered]


def graph_of(workspace: Network, weights: Tensor) -> Graph:
    return {
        (layer, target, BIAS if source == matrix.shape[1] - 1 else source): float(
            matrix[target, source]
        )
        for layer, matrix in enumerate(workspace.layers(weights))
        for target, source in matrix.nonzero().tolist()
    }


class Batch:
    """Graphs side by side in the narrowest network that holds them all, or in a given one.

    Their weights are (B, S), padded with slots that do nothing. A batch of one graph serves any
    number of weight vectors.
    """

    def __init__(
        self, network: Network, graphs: Sequence[Graph], like: Tensor, narrow: bool = True
    ) -> None:
        lengths = np.array([len(graph) for graph in graphs])
        present = np.arange(lengths.max()) < lengths[:, None]
        edges, weights = np.zeros((*present.shape, 3), dtype=np.int64), np.zeros(present.shape)
        flat = [number for graph in graphs for edge in graph for number in edge]
        edges[present] = np.array(flat, dtype=np.int64).reshape(-1, 3)
        weights[present] = [weight for graph in graphs for weight in graph.values()]
        self.layer, self.target, self.source = torch.from_numpy(edges).to(like.device).unbind(-1)
        self.present = torch.from_numpy(present).to(like)
        self.weights = torch.from_numpy(weights).to(like)
        widths = np.ones(network.depth + 1, dtype=np.int64)
        np.maximum.at(widths, edges[..., 0], edges[..., 1] + 1)
        self.network = network.with_widths(widths[:-1].tolist()) if narrow else network

    @cached_property
    def _slots(self) -> Tensor:
        row = self.layer.new_tensor(self.network.sizes)[self.layer] + 1
        start = self.layer.new_tensor(self.network.offsets)[self.layer]
        return start + self.target * row + self.source % row

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        sizes = self.layer.new_tensor(self.network.sizes)
        first = sizes.cumsum(0) - sizes
        sources = torch.where(self.source == BIAS, first[-1], first[self.layer] + self.source)
        return first[self.layer + 1] - sizes[0] + self.target, sources

    def dense(self, weights: Tensor) -> Tensor:
        """(B, P) weights of `self.network`."""
        empty = weights.new_zeros(len(weights), self.network.count)
        return empty.scatter_add_(1, self._slots.expand_as(weights), weights * self.present)

    def linearise(self, model: NodalModel, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The nodal model's residual (B, rows) and its Jacobian (B, S, rows)."""
        evaluation = self.network(self.dense(weights), model.nodes)
        gradient = evaluation.sparse_jacobian(*(end.expand_as(weights) for end in self.ends))
        jacobian = gradient.mul_(self.present[..., None]) @ model.matrix
        return evaluation.output() @ model.matrix - model.target, jacobian
