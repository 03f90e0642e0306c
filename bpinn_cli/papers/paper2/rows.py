"""Measurements of a linear operator of up to second order, and what it does to ReLU^3 neurons.

With p = max(w.x + b, 0), the operator L = c0 + c1.grad + c2:hessian gives

    L p^3 = c0 p^3 + 3 (c1.w) p^2 + 6 (w'c2 w) p.

A neuron is a row (w, b) of D numbers. Shapes: B networks, K neurons, N rows.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bpinn_cli.numerics.cells import Cells
from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.polynomials import Order
from bpinn_cli.solvers.network.terms import Term

NUMBERS_A_ROW = 128
"""About how many features and slopes a row has. Blocks are cut before the network is known."""


@dataclass(frozen=True)
class Rows:
    """|sum(coefficient * derivative of u) - target|^2 + rest, at (N, coordinates) points."""

    points: Tensor
    coefficients: dict[Order, Tensor]
    target: Tensor
    rest: float = 0.0

    @classmethod
    def of(cls, term: Term, coordinates: tuple[str, ...]) -> Rows:
        """For a term that is affine in its jets and does not mix its points."""
        zero = torch.zeros_like(term.target)
        tangent = term.tangent({jet.symbol.name: zero for jet in term.operator.jets})
        coefficients = {(0,) * len(coordinates): zero} | {
            jet.order(coordinates): term.weigh(slope + zero)
            for jet, slope in tangent.by_jet.items()
        }
        return cls(term.points, coefficients, term.target - term.weigh(tangent.value))

    @staticmethod
    def join(parts: list[Rows]) -> Rows:
        orders = sorted({order for part in parts for order in part.coefficients})
        return Rows(
            torch.cat([part.points for part in parts]),
            {order: torch.cat([part._along(order) for part in parts]) for order in orders},
            torch.cat([part.target for part in parts]),
            sum(part.rest for part in parts),
        )

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def blocks(self) -> list[Rows]:
        """Pieces whose features fit in a processor's cache. The first keeps the rest."""
        return [
            Rows(
                self.points[part],
                {order: values[part] for order, values in self.coefficients.items()},
                self.target[part],
                0.0 if part.start else self.rest,
            )
            for part in batches(len(self), NUMBERS_A_ROW)
        ]

    def merged(self, cells: Cells) -> Rows:
        """One row, at the centroid, for each cell. Exact for repeated points."""
        target, rest = cells.pooled(self.target)
        return Rows(
            cells.mean(self.points),
            {order: cells.pooled(values)[0] for order, values in self.coefficients.items()},
            target,
            self.rest + rest,
        )

    @cached_property
    def inputs(self) -> Tensor:
        """The points with a last coordinate of one, as (D, N)."""
        return torch.cat([self.points.T, torch.ones_like(self.points.T[:1])])

    def _along(self, order: Order) -> Tensor:
        return self.coefficients.get(order, torch.zeros_like(self.points[:, 0]))

    @cached_property
    def _tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """c0 as (N,), 3 c1 as (d, N), and 6 c2 as (d, d, N)."""
        axes = range(self.points.shape[1])

        def along(*chosen: int) -> Tensor:
            return self._along(tuple(chosen.count(axis) for axis in axes))

        second = [torch.stack([along(i, j) * (6 if i == j else 3) for j in axes]) for i in axes]
        return along(), torch.stack([3 * along(i) for i in axes]), torch.stack(second)

    def _factors(self, neurons: Tensor) -> tuple[Tensor, Tensor]:
        """3 c1.w and 6 w'c2 w."""
        _, first, second = self._tables
        slopes = neurons[..., :-1]
        products = (slopes[..., None] * slopes[..., None, :]).flatten(-2)
        return slopes.contiguous() @ first, products @ second.flatten(0, 1)

    def features(self, neurons: Tensor) -> Tensor:
        """L p^3 as (B, K, N), for (B, K, D) neurons."""
        p, value = (neurons @ self.inputs).relu_(), self._tables[0]
        if len(self.coefficients) == 1:
            return p.pow_(3).mul_(value)
        linear, quadratic = self._factors(neurons)
        return quadratic.addcmul_(linear.addcmul_(p, value), p).mul_(p)

    def gradients(self, neurons: Tensor) -> Tensor:
        """The gradient of L p^3 in the neuron's own weights, as (B, K, D, N)."""
        p, (value, first, second) = (neurons @ self.inputs).relu_(), self._tables
        linear, quadratic = self._factors(neurons)
        by_p = quadratic.mul_(p.sign()).addcmul_(linear.addcmul_(p, value, value=1.5), p, value=2)
        result = by_p[:, :, None] * self.inputs
        by_slope = (2 * neurons[..., :-1] @ second.flatten(1)).unflatten(-1, first.shape)
        result[:, :, :-1].addcmul_(by_slope.addcmul_(p[:, :, None], first), p[:, :, None])
        return result
