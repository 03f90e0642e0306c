"""Fitting a catalogue to the posterior before any draw is kept, and measuring its evidence.

Laplace's approximation misses the skew and the curved valleys of a basin, where importance weights
are then large enough to hold a chain for thousands of draws. So each basin moves towards the
weighted moments of its own proposals (population Monte Carlo: Cappé et al., 2008), and the basins
with the largest weights put out a new one where those weights lie. The fitting uses coarse rows.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.basins import Basin
from bpinn_cli.papers.paper2.jumps import Catalogue
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges
from bpinn_cli.papers.paper2.rows import Rows

ROUNDS = 5
PILOT = 48
"""Proposals from every basin in the first round. Later rounds skip a basin that would get fewer."""
NEGLIGIBLE = 9.0
"""A basin that has exp(-NEGLIGIBLE) of the evidence is not proposed."""
DEFENSIVE = 0.15
"""This part of the shares goes by the square root of mass, in case a small one is underrated."""
OFFSHOOTS = 2
"""The most new basins in a round."""
UNEVEN = 4.0
"""A basin's mean squared weight over its squared mean, above which it may put out a new one."""
STRIDES = (-3.0, -1.5, 1.5, 3.0)
"""Along a valley, in standard deviations."""
MEASURED = 600
"""About this many survivors measure the evidence, to within a tenth of a nat."""
MOST_TRIES = 48.0
"""The most proposals for each survivor."""


def anchored(coarse: Rows, exact: list[Rows], network: Ridges) -> tuple[Tensor, float]:
    """A target and a rest that give coarse rows the exact potential and gradient at one network.

    With J the Jacobian and r the residuals, the target moves by J'(J J' + 1)^-1 (exact J r - J r).
    """
    directions, coefficients = network.directions, network.coefficients[0]

    def linearised(rows: Rows) -> tuple[Tensor, Tensor]:
        jacobian = rows.gradients(directions)[0].flatten(0, 1)
        # By Euler's theorem a feature is a third of its gradient along its own direction.
        position = (directions[0] * coefficients[:, None] / 3).flatten()
        return jacobian, rows.target - position @ jacobian

    slopes, residuals = linearised(coarse)
    gap, squares = -slopes @ residuals, 0.0
    for rows in exact:
        jacobian, errors = linearised(rows)
        gap, squares = gap + jacobian @ errors, squares + float(errors.square().sum()) + rows.rest
    gram = slopes @ slopes.T
    gram.diagonal().mul_(1 + 1e-10).add_(1.0)
    change = torch.linalg.solve_ex(gram, gap).result @ slopes
    return coarse.target + change, squares - float((residuals + change).square().sum())


@dataclass(frozen=True)
class Trial:
    """Proposals from one basin, with their coarse log weights."""

    standard: Tensor
    log_weights: Tensor

    def log_moment(self, power: int) -> float:
        return float((power * self.log_weights).logsumexp(0)) - math.log(len(self.log_weights))

    def clipped(self, power: int) -> Tensor:
        """Normalised powers of the weights, with the largest sqrt(M) / 4 of them made equal."""
        finite = self.log_weights[self.log_weights.isfinite()]
        top = finite.topk(min(len(finite), 2 + math.isqrt(len(finite)) // 4)).values[-1]
        return (power * self.log_weights.minimum(top)).softmax(0)


def _refitted(basin: Basin, trial: Trial) -> Basin:
    """Each moment moves only as far as the effective number of proposals can estimate it."""
    weights, size = trial.clipped(1), len(basin.factor)
    effective = float(1 / weights.square().sum())
    mean = weights @ trial.standard
    shift = mean * effective / (effective + size / 2 + 1)
    offsets = trial.standard - shift
    trust = effective / (effective + size**2 / 2 + 4)
    spread = trust * (offsets.T * weights) @ offsets
    spread.diagonal().add_(1 - trust)
    factor = basin.factor @ torch.linalg.cholesky(spread)
    return replace(basin, centre=basin.charted(shift[None])[0], factor=factor)


def _ridges(basin: Basin, standard: Tensor) -> Ridges:
    """The networks at (M, free) coordinates, with only the signs of their coefficients."""
    directions = pad(basin.directions(standard), (0, 0, 1, 0))
    directions[:, 0, -1] = basin.signs[0].abs()
    return Ridges(
        directions, basin.signs.repeat(len(standard), 1), standard.new_zeros(len(standard))
    )


def _fitter(posterior: AdaptivePosterior, coarse: Rows, basin: Basin) -> Fitter:
    return Fitter(replace(coarse, target=basin.target, rest=basin.rest), posterior.prior)


def along_valley(posterior: AdaptivePosterior, coarse: Rows, basin: Basin) -> Ridges:
    """Networks some way along a basin's longest axis, brought back down to the valley's floor.

    Two similar ridges of opposite sign can draw together while their coefficients grow. Such a
    valley is narrow and curved, so proposals from the mode do not find out how far it goes.
    """
    axes = torch.linalg.svd(basin.factor).Vh[:1]
    strides = axes.new_tensor(STRIDES).repeat(len(axes))[:, None]
    if not len(strides):
        return _ridges(basin, axes)
    fitter = _fitter(posterior, coarse, basin)
    # Damped steps settle the stiff directions, and hardly move along the soft one.
    return fitter.fit(fitter.fit(_ridges(basin, strides * axes), 0), 1)


def _offshoot(
    posterior: AdaptivePosterior, coarse: Rows, basin: Basin, trial: Trial
) -> Basin | None:
    """Laplace's approximation at the middle of a basin's heaviest proposals."""
    fitter, middle = _fitter(posterior, coarse, basin), trial.clipped(2) @ trial.standard
    network = fitter.fit(fitter.fit(_ridges(basin, middle[None]), 0), 0)
    return Basin.around(fitter, network, basin.target, basin.rest)


@dataclass(frozen=True)
class Survey:
    """A catalogue, the log evidence that it covers, and how uneven its weights w are.

    `unevenness` is mean(w^2) / mean(w)^2, and `effective` the trial's size over that.
    """

    catalogue: Catalogue
    log_evidence: float
    unevenness: float
    effective: float


def surveyed(
    posterior: AdaptivePosterior, catalogue: Catalogue, count: int, random: Random
) -> Survey | None:
    """After some rounds of about `count` proposals each, unless none of them has any weight."""
    # Each basin's log(share * mean(w)), which is its mass, and log(share * mean(w^2)).
    moments = catalogue.shares.new_zeros(len(catalogue.basins), 2)
    totals = []
    for turn in range(ROUNDS):
        basins, shares, trials = list(catalogue.basins), catalogue.shares, {}
        for index, share in enumerate(shares.tolist()):
            wanted = round(share * count)
            if turn == 0 or wanted >= min(PILOT, count * float(shares.max()) // 1):
                standard, noise = basins[index].draw(max(wanted, min(PILOT, count // 8)), random)
                trial = Trial(standard, catalogue.coarse_weights(posterior, index, standard, noise))
                logs = [trial.log_moment(power) + math.log(share) for power in (1, 2)]
                moments[index] = moments.new_tensor(logs)
                if math.isfinite(logs[0]):
                    basins[index], trials[index] = _refitted(basins[index], trial), trial
        if not moments[:, 0].isfinite().any():
            return None
        totals.append(moments.logsumexp(0))
        worst = [
            index for index in moments[:, 1].argsort(descending=True).tolist() if index in trials
        ]
        for index in worst[:OFFSHOOTS] if 0 < turn < ROUNDS - 2 else ():
            trial, parent = trials[index], catalogue.basins[index]
            is_uneven = trial.log_moment(2) - 2 * trial.log_moment(1) > math.log(UNEVEN)
            if is_uneven and (basin := _offshoot(posterior, catalogue.coarse, parent, trial)):
                basins.append(basin)
                moments[index] -= math.log(2)
                moments = torch.cat([moments, moments[index, None]])
                shares = torch.cat([shares, shares[index, None]])
                shares[[index, -1]] /= 2
        (kept,) = (moments[:, 0] > totals[-1][0] - NEGLIGIBLE).nonzero(as_tuple=True)
        # Shares in proportion to sqrt(share^2 mean(w^2)) make the weights most even.
        best = ((moments[kept, 1] + shares[kept].log()) / 2).softmax(0)
        new = (1 - DEFENSIVE) * best + DEFENSIVE * (moments[kept, 0] / 2).softmax(0)
        moments = moments[kept]
        moments[:, 1] += (shares[kept] / new).log()
        catalogue = Catalogue([basins[index] for index in kept.tolist()], new, catalogue.coarse)
    log_evidence, log_square = (torch.stack(totals[-2:]).logsumexp(0) - math.log(2)).tolist()
    unevenness = math.exp(log_square - 2 * log_evidence)
    threshold = log_evidence + math.log(min(unevenness, MOST_TRIES))
    catalogue = replace(catalogue, log_threshold=threshold)
    tries = min(count, round(MEASURED * min(unevenness, MOST_TRIES)))
    log_evidence = _log_evidence(posterior, catalogue, tries, random)
    if not math.isfinite(log_evidence):
        return None
    return Survey(catalogue, log_evidence, unevenness, 2 * count / unevenness)


def _log_evidence(
    posterior: AdaptivePosterior, catalogue: Catalogue, count: int, random: Random
) -> float:
    """By exact weights, since coarse ones can be off by half a nat."""
    terms = [catalogue.shares.new_full((1,), -math.inf)]
    for offers, log_survival in catalogue.survivors(posterior, count, random):
        terms.append(offers.log_weights - log_survival)
    return float(torch.cat(terms).logsumexp(0)) - math.log(count)
