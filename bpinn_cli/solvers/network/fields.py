"""Fields in the user's units, as networks, and posterior draws of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import sympy
import torch
from sympy import Expr
from torch import Tensor

from bpinn_cli.numerics.network import Network, Pass
from bpinn_cli.numerics.random import spread
from bpinn_cli.problem.language.calculus import Jet, Space, jets_in
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.base import Supplier


@dataclass(frozen=True)
class Form:
    """field(x) = offset + scale * network((x - centre) / length), on its own arguments."""

    name: str
    arguments: tuple[str, ...]
    columns: tuple[int, ...]
    network: Network
    centre: tuple[float, ...]
    length: tuple[float, ...]
    offset: float = 0.0
    scale: float = 1.0

    @classmethod
    def raw(cls, name: str, space: Space, network: Network) -> Form:
        """The network itself, in the user's coordinates."""
        arguments = space.arguments[name]
        zeros, ones = (0.0,) * len(arguments), (1.0,) * len(arguments)
        return cls(name, arguments, tuple(space.columns(name)), network, zeros, ones)

    def with_network(self, network: Network) -> Form:
        return replace(self, network=network)

    def unit(self, jet: Jet) -> float:
        """The field's derivative, for each unit of the network's."""
        unit = self.scale
        for coordinate in jet.along:
            unit /= self.length[self.arguments.index(coordinate)]
        return unit

    def __call__(self, weights: Tensor, points: Tensor, jets: Iterable[Jet]) -> Evaluation:
        own = [jet for jet in jets if jet.field == self.name]
        inputs = (points[:, self.columns] - points.new_tensor(self.centre)) / points.new_tensor(
            self.length
        )
        orders = [jet.order(self.arguments) for jet in own]
        return Evaluation(self, own, self.network(weights, inputs.T.contiguous(), orders))


@dataclass(frozen=True)
class Evaluation:
    """A field's jets at N points, for B sets of weights."""

    form: Form
    jets: list[Jet]
    network: Pass

    def values(self) -> dict[str, Tensor]:
        """(B, N) by symbol name."""
        form = self.form
        return {
            jet.symbol.name: form.unit(jet) * self.network.output(jet.order(form.arguments))
            + (0.0 if jet.along else form.offset)
            for jet in self.jets
        }

    def jacobian(self, coefficients: Mapping[Jet, Tensor], first: int = 0) -> Tensor:
        """The gradient of sum(coefficient * jet) in the weights from layer `first`: (B, P, N)."""
        by_order = {
            jet.order(self.form.arguments): self.form.unit(jet) * coefficients[jet]
            for jet in self.jets
            if jet in coefficients
        }
        return self.network.jacobian(by_order, first)


@dataclass(frozen=True)
class Ensemble:
    """Draws of one field: G networks, each followed linearly by K changes of its last weights.

    With no changes, the draws are the networks. Changes to the output layer alone are exact, and
    changes to all layers are draws in the network's tangent space.
    """

    form: Form
    weights: Tensor
    changes: Tensor | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.form.name,)

    def bind(self, problem: Problem, expression: Expr, part: int) -> tuple[Expr, Supplier]:
        name = self.form.name
        links = {name: sympy.exp(Jet(name).symbol)} if name in problem.positive else {}
        linked = problem.space.substitute(expression, links)
        jets = jets_in(linked)
        return linked, lambda points, _: self.values(points, jets)

    def thinned(self, count: int, networks: int) -> tuple[Ensemble, Tensor]:
        rows = spread(len(self.weights), min(count, networks))
        if self.changes is None:
            return Ensemble(self.form, self.weights[rows]), rows
        each_has = self.changes.shape[1]
        columns = spread(each_has, count // len(rows))
        kept = Ensemble(self.form, self.weights[rows], self.changes[rows][:, columns])
        return kept, (each_has * rows[:, None] + columns).flatten()

    def on_cpu(self) -> Ensemble:
        changes = None if self.changes is None else self.changes.cpu()
        return Ensemble(self.form, self.weights.cpu(), changes)

    @property
    def cost(self) -> int:
        linear = 0 if self.changes is None else sum(self.changes.shape[1:])
        return len(self.weights) * (4 * sum(self.form.network.sizes) + linear)

    def values(self, points: Tensor, jets: Sequence[Jet]) -> dict[str, Tensor]:
        """(draws, N) by symbol name. For a positive field these are the jets of its log."""
        evaluation = self.form(self.weights, points, jets)
        values = evaluation.values()
        if self.changes is None:
            return values
        network = self.form.network
        first = network.offsets.index(network.count - self.changes.shape[-1])
        for jet in evaluation.jets:
            basis = evaluation.jacobian({jet: points.new_ones(())}, first)
            name = jet.symbol.name
            values[name] = torch.baddbmm(values[name][:, None], self.changes, basis).flatten(0, 1)
        return values
