"""Random changes to a graph, for the search. They only suggest: none needs to be reversible."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product
from random import Random

import numpy as np

from bpinn_cli.papers.paper1.graph import BIAS, Edge, Graph, absent, live, neurons, renumbered, tidy

WIDEST = 8
CANCELLED = 0.1
"""An edge is dropped when no more than this share of it is left."""


def _shear_direction(graph: Graph, layer: int, taker: int, giver: int) -> Graph:
    """Add one neuron's inputs to another's, and take that out again in the next layer.

    Where the neurons are nearly linear any multiple of this keeps the function, and so it joins
    architectures that are several edges apart. The giver may be the constant.
    """
    direction = {(layer, taker, BIAS): 1.0} if giver == BIAS else {}
    for (own, target, source), weight in graph.items():
        if weight and own == layer and target == giver:
            direction[layer, taker, source] = weight
        elif weight and own == layer + 1 and source == taker:
            direction[own, target, giver] = -weight
    return direction


def _cancel(graph: Graph, direction: Graph, edge: Edge) -> None:
    """Move along the direction until this edge is gone."""
    multiple = -graph[edge] / direction[edge]
    for other, change in direction.items():
        graph[other] = graph.get(other, 0) + multiple * change
        if abs(graph[other]) <= CANCELLED * abs(multiple * change):
            del graph[other]


class Mutator:
    def __init__(self, inputs: int, depth: int, width: int, random: Random) -> None:
        self.inputs, self.depth, self.width = inputs, depth, min(width, WIDEST)
        self.random = random
        self.moves: dict[Callable[[Graph], None], float] = {
            self.add_weight: 2,
            self.drop_weight: 3,
            self.swap_weight: 3,
            self.rewire: 2,
            self.redraw: 1,
            self.jitter: 0.3,
            self.add_neuron: 1.5,
            self.drop_neuron: 1,
            self.split_neuron: 1,
            self.move_layer: 1,
            self.shear: 3,
        }

    def fresh(self) -> Graph:
        """A random narrowing network with over half of its edges."""
        random = self.random
        widths = np.linspace(self.inputs + 2, 1, self.depth).tolist()
        hidden = [round(w) + (k > 0 and random.random() < 0.5) for k, w in enumerate(widths)]
        sizes = [self.inputs, *(min(size, self.width) for size in hidden), 1]
        graph = {
            (layer, k % after, k % before): 0.0
            for layer, (before, after) in enumerate(pairwise(sizes))
            for k in range(max(before, after))
        }
        for layer, target, source in absent(graph, self.inputs, self.depth):
            if random.random() < (0.25 if layer and source == BIAS else 0.5):
                graph[layer, target, source] = 0.0
        return {edge: random.gauss(0, 0.4) for edge in graph}

    def mutate(self, parent: Graph, most_weights: int) -> Graph:
        graph = dict(parent)
        count = 1 + (self.random.random() < 0.35)
        moves = self.random.choices(list(self.moves), list(self.moves.values()), k=count)
        if moves[0] == self.shear:
            moves = [self.shear] * self.random.randint(1, 4) + moves[1:]
        for move in moves:
            if len(graph) <= self.depth:
                return self.fresh()
            move(graph)
            graph = live(graph, self.depth)
        if len(graph) > most_weights or graph == parent:
            return self.mutate(parent, most_weights)
        return renumbered(graph, self.depth)

    def shearings(self, parent: Graph) -> Iterator[Graph]:
        """Every shear that adds at most one weight, from those that add the fewest."""
        options = []
        for layer, own in enumerate(neurons(parent, self.depth)[:-1]):
            for taker, giver in product(own, [*own, BIAS]):
                direction = _shear_direction(parent, layer, taker, giver) if taker != giver else {}
                shared = [edge for edge in direction if edge in parent]
                if (growth := len(direction) - len(shared) - 1) <= 1:
                    options += [(growth + self.random.random(), direction, e) for e in shared]
        for _, direction, edge in sorted(options, key=lambda option: option[0]):
            graph = dict(parent)
            _cancel(graph, direction, edge)
            yield tidy(graph, self.depth)

    def _sources(self, layers: list[list[int]], layer: int) -> list[int]:
        return layers[layer - 1] if layer else list(range(self.inputs))

    def _spare(self, layers: list[list[int]], layer: int) -> int | None:
        return next((i for i in range(self.width) if i not in layers[layer]), None)

    def _sign(self) -> int:
        return self.random.choice((-1, 1))

    def add_weight(self, graph: Graph) -> None:
        if edges := absent(graph, self.inputs, self.depth):
            size = 0.02 if self.random.random() < 0.7 else 0.7
            graph[self.random.choice(edges)] = self.random.gauss(0, size)

    def drop_weight(self, graph: Graph) -> None:
        odds = [1 / (0.2 + abs(weight)) for weight in graph.values()]
        del graph[self.random.choices(list(graph), odds)[0]]

    def swap_weight(self, graph: Graph) -> None:
        self.add_weight(graph)
        self.drop_weight(graph)

    def rewire(self, graph: Graph) -> None:
        layers = neurons(graph, self.depth)
        layer, target, source = self.random.choice(list(graph))
        near = [(layer, target, other) for other in (*self._sources(layers, layer), BIAS)]
        near += [(layer, other, source) for other in layers[layer]]
        if free := [edge for edge in near if edge not in graph]:
            graph[self.random.choice(free)] = self._sign() * graph.pop((layer, target, source))

    def redraw(self, graph: Graph) -> None:
        """New values for one weight, or for all that enter one neuron."""
        chosen, shared = self.random.choice(list(graph)), self.random.choice((2, 3))
        for edge in graph:
            if edge[:shared] == chosen[:shared]:
                graph[edge] = self.random.gauss(0, 1.3)

    def jitter(self, graph: Graph) -> None:
        size = self.random.choice((0.1, 0.3, 0.6))
        for edge in graph:
            graph[edge] *= self.random.gauss(1, size)

    def add_neuron(self, graph: Graph) -> None:
        """A new neuron, or a chain of them, that starts with almost no effect."""
        random, layers = self.random, neurons(graph, self.depth)
        layer = random.randrange(self.depth)
        if (neuron := self._spare(layers, layer)) is None:
            return
        sources = self._sources(layers, layer)
        for source, chance in (
            (random.choice(sources), 1),
            (random.choice(sources), 0.4),
            (BIAS, 0.4),
        ):
            if random.random() < chance:
                graph[layer, neuron, source] = random.gauss(0, 1.1)
        while layer + 1 < self.depth and random.random() < 0.3:
            if (onward := self._spare(layers, layer + 1)) is None:
                break
            graph[layer + 1, onward, neuron] = random.gauss(0, 1.2)
            layer, neuron = layer + 1, onward
        graph[layer + 1, random.choice(layers[layer + 1]), neuron] = random.gauss(0, 0.05)

    def _leaving(self, graph: Graph, layer: int, neuron: int) -> list[Edge]:
        return [edge for edge in graph if edge[0] == layer + 1 and edge[2] == neuron]

    def drop_neuron(self, graph: Graph) -> None:
        """Remove a neuron, and more often than not hand its outgoing weights to a neighbour."""
        layers = neurons(graph, self.depth)
        if wide := [layer for layer in range(self.depth) if len(layers[layer]) > 1]:
            layer = self.random.choice(wide)
            neuron, heir = self.random.sample(layers[layer], 2)
            share = self._sign() if self.random.random() < 0.6 else 0
            for edge in self._leaving(graph, layer, neuron):
                weight, inherited = graph.pop(edge), (*edge[:2], heir)
                if share:
                    graph[inherited] = graph.get(inherited, 0) + share * weight

    def split_neuron(self, graph: Graph) -> None:
        """A twin takes one of a neuron's inputs, one of its outputs, or half of one output."""
        random, layers = self.random, neurons(graph, self.depth)
        layer = random.randrange(self.depth)
        if (twin := self._spare(layers, layer)) is None:
            return
        neuron, kind = random.choice(layers[layer]), random.random()
        entering = [edge for edge in graph if edge[:2] == (layer, neuron)]
        leaving = self._leaving(graph, layer, neuron)
        if kind < 0.4 and len(entering) > 1:
            edge = random.choice(entering)
            graph[layer, twin, edge[2]] = graph.pop(edge)
            graph.update({(*edge[:2], twin): graph[edge] for edge in leaving})
            return
        graph.update({(layer, twin, e[2]): graph[e] * random.gauss(1, 0.2) for e in entering})
        edge = random.choice(leaving)
        if kind < 0.7 and len(leaving) > 1:
            graph[(*edge[:2], twin)] = graph.pop(edge)
        else:
            graph[edge] = graph[(*edge[:2], twin)] = graph[edge] / 2

    def shear(self, graph: Graph) -> None:
        layers = neurons(graph, self.depth)
        layer = self.random.randrange(self.depth)
        taker = self.random.choice(layers[layer])
        giver = self.random.choice([*(n for n in layers[layer] if n != taker), BIAS])
        direction = _shear_direction(graph, layer, taker, giver)
        if shared := [edge for edge in direction if edge in graph]:
            _cancel(graph, direction, self.random.choice(shared))

    def move_layer(self, graph: Graph) -> None:
        """Fold a thin layer into the next as if it were linear, and put a nearly linear one in."""
        layers = neurons(graph, self.depth)
        thin = [
            layer
            for layer in range(self.depth)
            if len(layers[layer]) in (1, sum(e[0] == layer and e[2] != BIAS for e in graph))
        ]
        if not thin:
            return
        gone, folded = self.random.choice(thin), dict[Edge, float]()
        for (layer, target, source), weight in graph.items():
            if layer == gone + 1 and source != BIAS:
                for (before, neuron, origin), inner in graph.items():
                    if (before, neuron) == (gone, source):
                        edge = (gone, target, origin)
                        folded[edge] = folded.get(edge, 0) + 0.8 * weight * inner
            elif layer != gone:
                edge = (layer - (layer > gone), target, source)
                folded[edge] = folded.get(edge, 0) + weight
        new, gain = self.random.randrange(self.depth), self.random.choice((0.4, 0.8))
        if new == 0 and self.inputs > self.width:
            return
        graph.clear()
        for (layer, target, source), weight in folded.items():
            if layer == new and source != BIAS:
                graph[layer, source, source] = gain * (0.6 if layer == 0 else 1)
                weight /= gain
            graph[layer + (layer >= new), target, source] = weight
