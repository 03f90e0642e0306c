"""Paper 2's posterior (section 2.5): its prior, and the likelihood of a cut-off ReLU^3 network.

    potential = sum((y - L clip(u))^2) / (2 sigma^2)

While |u| <= F at every measurement the cutoff does nothing, and the potential is a quadratic in the
output layer. Shapes: B networks, K neurons in a layer.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bpinn_cli.errors import InputError
from bpinn_cli.numerics.cells import Cells
from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.network import Network
from bpinn_cli.papers.common.scope import check_paper_problem
from bpinn_cli.papers.common.spike_slab import LOG_ROOT_TWO_PI
from bpinn_cli.papers.paper2.prior import AdaptivePrior, Networks
from bpinn_cli.papers.paper2.rows import Rows
from bpinn_cli.problem.language.calculus import is_affine, jets_in
from bpinn_cli.problem.schema import Problem
from bpinn_cli.solvers.network.terms import observation_term

CLIP_MARGIN = 10.0
CELLS, CELLS_ON_A_LINE = 16_384, 2048
SAME_POINT = 2.0**36
"""A grid so fine that only repeated points share a cell."""


def check_adaptive_problem(problem: Problem) -> None:
    """Refuse what lies outside paper 2's setting."""
    check_paper_problem(problem)
    operators = [(o.of, jets_in(o.of)) for o in problem.observations]
    needs = {
        "a problem with observations only, and no parameters, equations or conditions": not (
            problem.parameters or problem.relations
        ),
        "observations that are linear in the field": all(
            is_affine(of, [jet.symbol for jet in jets]) for of, jets in operators
        ),
        "derivatives of at most second order": all(
            len(jet.along) <= 2 for _, jets in operators for jet in jets
        ),
    }
    for need, met in needs.items():
        if not met:
            raise InputError(f"prior=adaptive_sparse needs {need}. Use model=calibrated.")


def measured_rows(problem: Problem, device: str = "cpu") -> list[Rows]:
    """Each observation, in units of its noise."""
    parts = []
    for observation in problem.observations:
        assert observation.stated_sigma is not None
        term = (
            observation_term(problem, observation).scaled(1 / observation.stated_sigma).to(device)
        )
        rows = Rows.of(term, problem.domain.coordinates)
        if not all(part.isfinite().all() for part in (rows.target, *rows.coefficients.values())):
            raise InputError(f"the 'of' of '{observation.name}' is not finite at some of its rows.")
        parts.append(rows)
    return parts


def cells_for(rows: Rows, level: int) -> int | None:
    """How many cells to average these rows over, if any. Each level has four times as many."""
    count: int = (CELLS if rows.points.shape[1] > 1 else CELLS_ON_A_LINE) * 4**level
    return count if len(rows) > 1.5 * count else None


def coarsened(measured: list[Rows], level: int) -> list[Rows]:
    def cells(rows: Rows) -> Cells:
        count = cells_for(rows, level)
        return Cells.about(count, rows.points) if count else Cells.on_grid(rows.points, SAME_POINT)

    return [rows.merged(cells(rows)) for rows in measured]


def default_clip(measured: list[Rows], length: float) -> float:
    """F, well above the size of a field that varies over `length` and gives these measurements."""
    sizes = [
        float(rows.target.abs().max()) / gain
        for rows in measured
        if (
            gain := sum(
                float(c.abs().mean()) / length ** sum(o) for o, c in rows.coefficients.items()
            )
        )
    ]
    return CLIP_MARGIN * max(sizes, default=0.0) or 1.0


def output_layer(workspace: Network, weights: Tensor) -> Tensor:
    """(B, K + 1), with the bias first."""
    return weights[:, workspace.offsets[-2] :].roll(1, 1)


def with_output_layer(workspace: Network, weights: Tensor, outputs: Tensor) -> Tensor:
    return torch.cat([weights[:, : workspace.offsets[-2]], outputs.roll(-1, 1)], 1)


@dataclass(frozen=True)
class OutputQuadratic:
    """The potential without the cutoff, c'Gc/2 - m'c + constant, in the output layer c."""

    gram: Tensor
    moment: Tensor
    constant: Tensor

    def __call__(self, outputs: Tensor) -> Tensor:
        half = (self.gram @ outputs[..., None])[..., 0] / 2
        return ((half - self.moment) * outputs).sum(1) + self.constant


class OutputLaw:
    """The Gaussian exp(-quadratic - ridge c^2/2 + pull c) on the output weights that are on.

    Changing the last neuron at fixed noise moves the other outputs by their regression on it.
    """

    def __init__(
        self,
        quadratic: OutputQuadratic,
        on: Tensor,
        ridge: Tensor | float,
        pull: Tensor | float = 0.0,
    ) -> None:
        self.on = on
        precision = quadratic.gram * (on[:, None] & on[:, :, None])
        precision.diagonal(dim1=1, dim2=2).mul_(1 + 1e-13).add_(ridge)
        cholesky, failed = torch.linalg.cholesky_ex(precision)
        self.cholesky = cholesky.masked_fill_((failed > 0)[:, None, None], math.nan)
        moment = ((quadratic.moment + pull) * on)[..., None]
        self.whitened = torch.linalg.solve_triangular(self.cholesky, moment, upper=False)[..., 0]

    def outputs(self, noise: Tensor | float = 0.0) -> Tensor:
        shifted = (self.whitened + noise * self.on)[..., None]
        solved: Tensor = torch.linalg.solve_triangular(self.cholesky.mT, shifted, upper=True)
        return solved[..., 0]

    def noise(self, outputs: Tensor) -> Tensor:
        noise: Tensor = (outputs[:, None] @ self.cholesky)[:, 0] - self.whitened
        return noise

    def log_density(self, noise: Tensor) -> Tensor:
        """Of the outputs that this noise gives."""
        scales: Tensor = self.cholesky.diagonal(dim1=1, dim2=2)
        return ((scales.log() - noise.square() / 2 - LOG_ROOT_TWO_PI) * self.on).sum(1)


@dataclass(frozen=True)
class AdaptivePosterior:
    """A block's target is (N,), or (B, N) to give each network of a small batch its own data."""

    blocks: list[Rows]
    prior: AdaptivePrior
    clip: float

    @classmethod
    def of(cls, measured: list[Rows], prior: AdaptivePrior, clip: float) -> AdaptivePosterior:
        return cls([block for rows in measured for block in rows.blocks], prior, clip)

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def _constant(self) -> Tensor:
        return torch.stack([b.target.square().sum(-1) + b.rest for b in self.blocks]).sum(0) / 2

    def workspace(self, room: int) -> Network:
        return Network((self.prior.inputs, *[room] * self.prior.depth, 1), "relu3", self.clip)

    def _batches(self, workspace: Network, count: int) -> list[slice]:
        if self.blocks[0].target.dim() > 1:
            return [slice(None)]
        # A feature and its two factors are in use together.
        return batches(count, 3 * max(map(len, self.blocks)) * workspace.sizes[1])

    def quadratic(self, workspace: Network, weights: Tensor) -> OutputQuadratic:
        """It depends on the hidden layers alone."""
        size = workspace.sizes[-2] + 1
        gram = weights.new_zeros(len(weights), size, size)
        moment = weights.new_zeros(len(weights), size)
        first = workspace.layers(weights)[0]
        # The output's bias is the weight of a neuron that is always one.
        neurons = torch.cat([torch.zeros_like(first[:, :1]), first], 1)
        neurons[:, 0, -1] = 1
        for part in self._batches(workspace, len(weights)):
            for rows in self.blocks:
                features = (
                    rows.features(neurons[part])
                    if workspace.depth == 1
                    else _deep_features(workspace, weights[part], rows)
                )
                gram[part].baddbmm_(features, features.mT)
                moment[part] += (features @ rows.target[..., None])[..., 0]
        return OutputQuadratic(gram, moment, self._constant)

    def reach(self, workspace: Network, weights: Tensor) -> Tensor:
        """The largest |u| at a measurement, before the cutoff."""
        reach = weights.new_zeros(len(weights))
        for part in self._batches(workspace, len(weights)):
            first, *others = (layer.contiguous() for layer in workspace.layers(weights[part]))
            for rows in self.blocks:
                values = first @ rows.inputs
                for layer in others:
                    values = layer[..., -1:].baddbmm(layer[..., :-1], values.relu_().pow_(3))
                reach[part] = reach[part].maximum(values.abs_().amax((1, 2)))
        return reach

    def fitted(self, workspace: Network, weights: Tensor, rows: Rows) -> Tensor:
        """L clip(u), as (B, N)."""
        evaluation = workspace(weights, rows.inputs[:-1], rows.coefficients)
        return torch.stack([c * evaluation.output(o) for o, c in rows.coefficients.items()]).sum(0)

    def potential(
        self, workspace: Network, weights: Tensor, quadratic: OutputQuadratic | None = None
    ) -> Tensor:
        quadratic = quadratic or self.quadratic(workspace, weights)
        potential = quadratic(output_layer(workspace, weights))
        cut = (self.reach(workspace, weights) > self.clip).nonzero()[:, 0]
        for part in self._batches(workspace, len(cut)) if len(cut) else ():
            chosen = cut[part]
            potential[chosen] = 0.0
            for rows in self.blocks:
                target = rows.target.expand(len(weights), -1)[chosen]
                errors = self.fitted(workspace, weights[chosen], rows) - target
                potential[chosen] += (errors.square().sum(1) + rows.rest) / 2
        return potential.nan_to_num(math.inf, math.inf, math.inf)

    def log_density(self, networks: Networks, quadratic: OutputQuadratic | None = None) -> Tensor:
        """With B integrated out."""
        potential = self.potential(networks.workspace, networks.weights, quadratic)
        return self.prior.log_density(networks) - potential


def _deep_features(workspace: Network, weights: Tensor, rows: Rows) -> Tensor:
    uncut = Network(workspace.sizes, workspace.activation)
    hidden = uncut(weights, rows.inputs[:-1], rows.coefficients).jets[-2]
    features = weights.new_zeros(len(weights), workspace.sizes[-2] + 1, len(rows))
    features[:, 0] = rows.coefficients[(0,) * workspace.sizes[0]]
    for order, coefficient in rows.coefficients.items():
        features[:, 1:].addcmul_(hidden[order], coefficient)
    return features
