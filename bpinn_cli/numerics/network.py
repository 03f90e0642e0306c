"""A fully connected network with its derivatives in the inputs and in the weights.

Derivatives in the inputs go forward through the layers by Leibniz's rule. The same rule, read
backwards, gives each point's own gradient in the weights, which Gauss-Newton methods need and
autograd cannot give cheaply. Shapes: B networks, P weights, N points.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate, pairwise, product

import torch
from torch import Tensor

from bpinn_cli.numerics.activations import ACTIVATIONS, Activation, cutoff
from bpinn_cli.numerics.polynomials import Order

type Jets = dict[Order, Tensor]
"""Derivatives by order, each broadcastable to (B, neurons, N). An absent order is zero."""


@dataclass(frozen=True)
class Network:
    """`sizes` runs from the inputs to the one output, which is cut off at `clip` if given.

    Weights are flat. Each layer is a row-major matrix with a row for each neuron, bias last.
    """

    sizes: tuple[int, ...]
    activation: str = "tanh"
    clip: float | None = None

    @property
    def depth(self) -> int:
        return len(self.sizes) - 2

    @cached_property
    def offsets(self) -> list[int]:
        """Where each layer's weights start, and then their total number."""
        return [0, *accumulate(out * (into + 1) for into, out in pairwise(self.sizes))]

    @property
    def count(self) -> int:
        return self.offsets[-1]

    def with_widths(self, widths: Iterable[int]) -> Network:
        return Network((self.sizes[0], *widths, 1), self.activation, self.clip)

    def layers(self, weights: Tensor) -> list[Tensor]:
        """Views of shape (..., neurons, inputs + 1)."""
        return [
            weights[..., start:end].unflatten(-1, (out, into + 1))
            for (start, end), (into, out) in zip(
                pairwise(self.offsets), pairwise(self.sizes), strict=True
            )
        ]

    def __call__(self, weights: Tensor, inputs: Tensor, orders: Iterable[Order] = ()) -> Pass:
        """Evaluate (B, P) weights at (inputs, N) points, with the derivatives of these orders."""
        return Pass(self, weights, inputs, closure((*orders, (0,) * len(inputs))))


@cache
def closure(orders: tuple[Order, ...]) -> tuple[Order, ...]:
    """These orders and all below them, lowest first."""
    return tuple(sorted({low for order in orders for low, _, _ in _splits(order)}, key=_rank))


def _rank(order: Order) -> tuple[int, Order]:
    return sum(order), order


@cache
def _splits(order: Order) -> list[tuple[Order, Order, int]]:
    """The terms of Leibniz's rule: each lower order, its complement, and their coefficient."""
    return [
        (
            low,
            tuple(k - j for k, j in zip(order, low, strict=True)),
            math.prod(map(math.comb, order, low, strict=False)),
        )
        for low in product(*(range(k + 1) for k in order))
    ]


def _step(order: Order, axis: int, by: int) -> Order:
    return (*order[:axis], order[axis] + by, *order[axis + 1 :])


def _add_product(total: Tensor | None, left: Tensor, right: Tensor, factor: int = 1) -> Tensor:
    if total is None:
        return left * (right if factor == 1 else factor * right)
    return total.addcmul_(left, right, value=factor)


def _for_bmm(matrices: Tensor) -> Tensor:
    """A batch is multiplied faster when it is contiguous. A single matrix need not be."""
    return matrices.contiguous() if len(matrices) > 1 else matrices


class _Composition:
    """The jets of f(z), f'(z), ... from those of z."""

    def __init__(self, function: Activation, z: Jets, zero: Order) -> None:
        self.z, self.zero, self.derivatives = z, zero, enumerate(function(z[zero]))
        self.known: dict[tuple[int, Order], Tensor] = {}

    def jet(self, k: int, order: Order) -> Tensor:
        """D^order of f^(k)(z), from D^(a+e) g(z) = D^a [g'(z) D^e z]."""
        while order == self.zero and (k, order) not in self.known:
            made, derivative = next(self.derivatives)
            self.known[made, order] = derivative
        if (k, order) not in self.known:
            axis = next(axis for axis, times in enumerate(order) if times)
            total = None
            for low, rest, factor in _splits(_step(order, axis, -1)):
                if (inner := _step(rest, axis, 1)) in self.z:
                    total = _add_product(total, self.jet(k + 1, low), self.z[inner], factor)
            assert total is not None
            self.known[k, order] = total
        return self.known[k, order]

    def pull_back(self, outer: Jets) -> Jets:
        """The sensitivities to z's jets, from those to f(z)'s."""
        inner: Jets = {}
        for order, sensitivity in outer.items():
            for low, rest, factor in _splits(order):
                if low in self.z:
                    inner[low] = _add_product(
                        inner.get(low), self.jet(1, rest), sensitivity, factor
                    )
        return inner


class Pass:
    """One evaluation, kept so that gradients in the weights can be taken from it."""

    def __init__(
        self, network: Network, weights: Tensor, inputs: Tensor, orders: tuple[Order, ...]
    ) -> None:
        self.network, self.zero = network, orders[0]
        self.shape = (len(weights), inputs.shape[-1])
        self.matrices = network.layers(weights)
        self.activations: list[_Composition | None] = []
        jets = {self.zero: inputs[None]}
        jets |= {
            order: inputs.new_tensor(order)[None, :, None] for order in orders if sum(order) == 1
        }
        self.jets = [jets]
        functions: list[Activation | None] = [ACTIVATIONS[network.activation]] * network.depth
        functions.append(partial(cutoff, bound=network.clip) if network.clip else None)
        for matrix, function in zip(self.matrices, functions, strict=True):
            linear = _for_bmm(matrix[..., :-1])
            jets = {
                order: linear.bmm(jet.expand(len(linear), -1, -1)) for order, jet in jets.items()
            }
            jets[self.zero] += matrix[..., -1:]
            activation = _Composition(function, jets, self.zero) if function else None
            if activation:
                jets = {order: activation.jet(0, order) for order in orders}
            self.activations.append(activation)
            self.jets.append(jets)

    def output(self, order: Order | None = None) -> Tensor:
        """(B, N)."""
        return self.jets[-1][order or self.zero][:, 0]

    def _sensitivities(self, coefficients: Mapping[Order, Tensor], first: int) -> dict[int, Jets]:
        """For each layer from `first` on, the sensitivities to its pre-activations' jets."""
        outer = {order: part.expand(self.shape)[:, None] for order, part in coefficients.items()}
        layers = {}
        for layer in range(self.network.depth, first - 1, -1):
            activation = self.activations[layer]
            layers[layer] = activation.pull_back(outer) if activation else outer
            if layer > first:
                back = _for_bmm(self.matrices[layer][..., :-1].mT)
                multiply = torch.mul if back.shape[-1] == 1 else torch.bmm
                outer = {order: multiply(back, part) for order, part in layers[layer].items()}
        return layers

    def jacobian(self, coefficients: Mapping[Order, Tensor], first: int = 0) -> Tensor:
        """Each point's gradient of sum(coefficient * derivative) in the weights from layer `first`.

        Coefficients broadcast to (B, N). The result is (B, weights, N).
        """
        offsets, (batch, size) = self.network.offsets, self.shape
        result = self.matrices[0].new_zeros(batch, offsets[-1] - offsets[first], size)
        for layer, sensitivities in self._sensitivities(coefficients, first).items():
            block = result[:, offsets[layer] - offsets[first] : offsets[layer + 1] - offsets[first]]
            block = block.unflatten(1, self.matrices[layer].shape[1:])
            for order, sensitivity in sensitivities.items():
                if order in self.jets[layer]:
                    block[:, :, :-1].addcmul_(
                        sensitivity[:, :, None], self.jets[layer][order][:, None]
                    )
                if order == self.zero:
                    block[:, :, -1] = sensitivity
        return result

    def gradient(self, coefficients: Mapping[Order, Tensor]) -> Tensor:
        """The (B, P) sum of `jacobian` over the points, without forming it."""
        blocks = []
        for layer, sensitivities in sorted(self._sensitivities(coefficients, 0).items()):
            linear = None
            for order, jet in self.jets[layer].items():
                if order in sensitivities:
                    left, right = sensitivities[order], jet.mT.expand(*self.shape, -1)
                    linear = left.bmm(right) if linear is None else linear.baddbmm_(left, right)
            assert linear is not None
            values = sensitivities.get(self.zero)
            bias = torch.zeros_like(linear[..., :1]) if values is None else values.sum(2, True)
            blocks.append(torch.cat([linear, bias], 2).flatten(1))
        return torch.cat(blocks, 1)

    def sparse_jacobian(self, targets: Tensor, sources: Tensor) -> Tensor:
        """The value's gradient in each network's own few weights, as (B, S, N).

        A weight is given by two (B, S) indices: its target among all neurons after the inputs,
        and its source among the inputs, the hidden neurons and, last, the constant.
        """
        batch, size = self.shape
        one = self.matrices[0].new_ones(())
        layers = self._sensitivities({self.zero: one}, 0)
        into = [layers[layer][self.zero] for layer in sorted(layers)]
        out_of = [jets[self.zero].expand(batch, -1, -1) for jets in self.jets[:-1]]

        def select(parts: list[Tensor], index: Tensor) -> Tensor:
            rows = torch.cat(parts, 1)
            start = rows.shape[1] * torch.arange(batch, device=index.device)[:, None]
            return rows.flatten(0, 1).index_select(0, (start + index).flatten())

        gradient = select(into, targets).mul_(
            select([*out_of, one.expand(batch, 1, size)], sources)
        )
        return gradient.view(batch, targets.shape[1], size)
