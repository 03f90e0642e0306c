"""Networks of one hidden layer as sums of ridges, fitted and scored by Laplace's evidence.

    u = c_0 + sum(c max(v.x, 0)^3),    |v| = 1.

Fits are by variable projection: the coefficients are solved for at each set of directions. A step
eta, of D numbers a ridge, changes c by 3 v.eta and turns v by the rest of eta over c, so that the
Jacobian does not depend on c. Nothing here affects the target, only where proposals are made.
"""

import math
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from bpinn_cli.numerics.gauss_newton import minimise
from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.papers.common.spike_slab import LOG_ROOT_TWO_PI
from bpinn_cli.papers.paper2.posterior import OutputLaw, OutputQuadratic, output_layer
from bpinn_cli.papers.paper2.prior import AdaptivePrior, Networks
from bpinn_cli.papers.paper2.rows import Rows
from bpinn_cli.papers.paper2.scale_free import ScaleFreePrior, bound_power

SHARPNESS = 16.0
"""Of the soft maximum that stands for log B."""
SLAB_CURVATURE = 3.0
ANGLE_PRECISION = 4.0
"""Stands for the prior of a direction that the data leave free."""
LONGEST_TURN = 0.4
FIRST_DAMPING, LEAST_DAMPING = 1e-3, 1e-9
"""As shares of a typical diagonal entry of the Gram matrix."""


@dataclass(frozen=True)
class Ridges:
    """(B, K + 1, D) directions, (B, K + 1) coefficients and minus the (B,) log evidence.

    Slot 0 is the constant. A zero in a direction is a weight that is off.
    """

    directions: Tensor
    coefficients: Tensor
    scores: Tensor

    @classmethod
    def of(cls, network: Networks) -> Ridges:
        """One network, with a slot for each neuron of its width and no score yet."""
        network = network.with_room(int(network.widths[0]))
        neurons = network.workspace.layers(network.weights)[0]
        coefficients = output_layer(network.workspace, network.weights)
        coefficients[:, 1:] *= neurons.norm(dim=2) ** 3
        directions = pad(normalize(neurons, dim=2), (0, 0, 1, 0))
        directions[:, 0, -1] = coefficients[:, 0] != 0
        return cls(directions, coefficients, coefficients.new_zeros(1))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Tensor | slice) -> Ridges:
        return Ridges(self.directions[rows], self.coefficients[rows], self.scores[rows])

    @property
    def live(self) -> Tensor:
        return (self.directions != 0).any(2)

    @property
    def sizes(self) -> Tensor:
        return self.live[:, 1:].sum(1)

    def best(self, count: int) -> Ridges:
        return self[self.scores.argsort(stable=True)[:count]].compact()

    def padded(self, slots: int) -> Ridges:
        extra = slots - self.coefficients.shape[1]
        directions = pad(self.directions, (0, 0, 0, extra))
        return Ridges(directions, pad(self.coefficients, (0, extra)), self.scores)

    def compact(self) -> Ridges:
        """With unit directions, and without slots that all leave empty."""
        live = self.live
        rank = (~live).long()
        rank[:, 0] = 0
        order = rank.argsort(dim=1, stable=True)[:, : 1 + max(int(self.sizes.max()), 1)]
        directions = normalize(self.directions.take_along_dim(order[..., None], 1), dim=2)
        return Ridges(directions, (self.coefficients * live).gather(1, order), self.scores)

    @staticmethod
    def join(parts: list[Ridges]) -> Ridges:
        slots = max(part.coefficients.shape[1] for part in parts)
        padded = [part.padded(slots) for part in parts]
        return Ridges(*(torch.cat([getattr(p, f.name) for p in padded]) for f in fields(Ridges)))


def kinds_of(directions: Tensor, signs: Tensor) -> Tensor:
    """A number for each ridge that says which weights are on, and the coefficient's sign."""
    bits = 2 ** torch.arange(directions.shape[-1], device=directions.device)
    kinds: Tensor = ((directions != 0) * bits).sum(-1) * signs.nan_to_num().long()
    return kinds


@dataclass(frozen=True)
class Slab:
    """The prior's pressure on the largest coefficients, which set B.

    Near the given coefficients it is ridge c^2/2 - pull c, plus a constant.
    """

    value: Tensor
    ridge: Tensor
    pull: Tensor

    @classmethod
    def at(cls, prior: AdaptivePrior, directions: Tensor, coefficients: Tensor) -> Slab:
        sizes = coefficients.abs().clamp(min=1e-6)
        exponents = torch.full_like(sizes[0], 0.25)
        exponents[0] = 1.0
        tops = directions.abs().amax(2).clamp(min=1e-6)
        needs = SHARPNESS * (exponents * sizes.log() + 0.75 * tops.log())
        log_bound = needs.logsumexp(1).clamp(min=-SHARPNESS) / SHARPNESS
        power, bound = bound_power(directions, coefficients), log_bound.exp()
        slope = (power + prior.lambda_b * bound)[:, None] * needs.softmax(1) * exponents
        curvature = slope / sizes.clamp(min=0.1).square()
        ridge = SLAB_CURVATURE * curvature + bound.clamp(min=1)[:, None] ** (-2 / exponents)
        value = power * log_bound + prior.lambda_b * bound
        return cls(value, ridge, (ridge - curvature) * coefficients)


@dataclass(frozen=True)
class Expansion:
    """J J' and J y for the Jacobian J in eta, the best coefficients, and the potentials there.

    `ridge` and `pull` are those of the `Slab` at these coefficients.
    """

    directions: Tensor
    coefficients: Tensor
    gram: Tensor
    moment: Tensor
    misfit: Tensor
    energy: Tensor
    ridge: Tensor
    pull: Tensor


@dataclass(frozen=True)
class Fitter:
    rows: Rows
    prior: AdaptivePrior

    def linearise(self, directions: Tensor, guess: Tensor) -> Expansion:
        """`guess` has the coefficients around which the prior is expanded."""
        count, slots, size = directions.shape
        on = (directions != 0).flatten(1)
        gram = directions.new_zeros(count, slots * size, slots * size)
        moment = directions.new_zeros(count, slots * size)
        for rows in self.rows.blocks:
            for part in batches(count, slots * size * len(rows)):
                jacobian = rows.gradients(directions[part]).flatten(1, 2)
                gram[part].baddbmm_(jacobian, jacobian.mT)
                moment[part] += jacobian @ rows.target
        gram, moment = gram.mul_(on[:, None]).mul_(on[:, :, None]), moment * on

        # By Euler's theorem a feature is a third of its gradient along its own direction.
        thirds = torch.diag_embed(directions.mT / 3, dim1=1, dim2=3).flatten(1, 2)
        constant = (self.rows.target.square().sum() + self.rows.rest) / 2
        quadratic = OutputQuadratic(
            thirds.mT @ gram @ thirds, (moment[:, None] @ thirds)[:, 0], constant
        )
        slab = Slab.at(self.prior, directions, guess)
        coefficients = OutputLaw(quadratic, directions.any(2), slab.ridge, slab.pull).outputs()
        misfit = quadratic(coefficients)
        slab = Slab.at(self.prior, directions, coefficients)
        energy = (misfit + slab.value).nan_to_num(math.inf)
        return Expansion(
            directions, coefficients, gram, moment, misfit, energy, slab.ridge, slab.pull
        )

    def precision(self, here: Expansion, damping: Tensor | None = None) -> Tensor:
        """The Gauss-Newton precision of eta. Damping acts on the turns alone."""
        directions, (_, slots, size) = here.directions, here.directions.shape
        radial = directions[..., None] * directions[..., None, :]
        on = (directions != 0).to(directions)
        turning = ANGLE_PRECISION / here.coefficients.square().clamp(min=1e-8)
        if damping is not None:
            typical = here.gram.diagonal(dim1=1, dim2=2).sum(1) / on.sum((1, 2)).clamp(min=1)
            turning = turning + (damping * typical)[:, None]
        blocks = (on.diag_embed() - radial) * turning[..., None, None] + (1 - on).diag_embed()
        blocks += 9 * here.ridge[..., None, None] * radial
        precision = here.gram.clone()
        precision.diagonal(dim1=1, dim2=2).mul_(1 + 1e-12)
        by_ridge = precision.view(-1, slots, size, slots, size)
        by_ridge.diagonal(dim1=1, dim2=3).add_(blocks.permute(0, 2, 3, 1))
        return precision

    def _step(self, here: Expansion, damping: Tensor) -> Tensor:
        """The next directions."""
        directions, coefficients = here.directions, here.coefficients
        position = (directions * coefficients[..., None] / 3).flatten(1)
        pressure = 3 * directions * (here.ridge * coefficients - here.pull)[..., None]
        force = (here.moment - pressure.flatten(1))[..., None] - here.gram @ position[..., None]
        cholesky = torch.linalg.cholesky_ex(self.precision(here, damping)).L
        eta = torch.cholesky_solve(force, cholesky).view_as(directions)
        turn = eta - directions * (eta * directions).sum(2, keepdim=True)
        turn = (turn / coefficients[..., None]).nan_to_num(0.0, 0.0, 0.0)
        turn *= (LONGEST_TURN / turn.norm(dim=2, keepdim=True)).clamp(max=1)
        return normalize(directions + turn, dim=2)

    def fit(self, ridges: Ridges, steps: int) -> Ridges:
        """Levenberg-Marquardt steps, and then the score."""
        ridges = ridges.compact()

        def step(here: Expansion, damping: Tensor, _: Tensor) -> Expansion:
            return self.linearise(self._step(here, LEAST_DAMPING * damping), here.coefficients)

        first = self.linearise(ridges.directions, ridges.coefficients)
        here, _ = minimise(first, step, steps, damping=FIRST_DAMPING / LEAST_DAMPING)
        coefficients = here.coefficients.nan_to_num(0.0, 0.0, 0.0)
        return replace(
            ridges, directions=here.directions, coefficients=coefficients, scores=self._score(here)
        )

    def _score(self, here: Expansion) -> Tensor:
        entering = (here.directions != 0).sum(2).to(here.misfit)
        cholesky, failed = torch.linalg.cholesky_ex(self.precision(here))
        per_ridge = math.log(3) + entering * LOG_ROOT_TWO_PI
        per_ridge -= (entering - 1) * here.coefficients.abs().clamp(min=1e-4).log()
        volume = (per_ridge * (entering > 0)).sum(1)
        volume -= log_determinant(cholesky)
        prior = ScaleFreePrior(self.prior, here.directions, here.coefficients).log_marginal
        score: Tensor = (here.misfit - volume - prior).masked_fill(failed > 0, math.inf)
        return score.nan_to_num(math.inf, math.inf, math.inf)

    def covariance(self, ridges: Ridges) -> Tensor:
        """Of eta, as (B, (K + 1) D, (K + 1) D)."""
        precision = self.precision(self.linearise(ridges.directions, ridges.coefficients))
        covariance: Tensor = torch.linalg.inv_ex(precision).inverse
        return covariance

    def misfit(self, ridges: Ridges) -> Tensor:
        """Half the sum of squares, a network at a time since there may be many rows."""
        errors = (self.fitted(ridges[i : i + 1]) - self.rows.target for i in range(len(ridges)))
        return (torch.stack([error.square().sum() for error in errors]) + self.rows.rest) / 2

    def fitted(self, ridges: Ridges) -> Tensor:
        """(B, N)."""
        parts = batches(len(ridges), len(ridges.coefficients.T) * len(self.rows))
        return torch.cat([
            (ridges.coefficients[part, None] @ self.rows.features(ridges.directions[part]))[:, 0]
            for part in parts
        ])  # fmt: skip
