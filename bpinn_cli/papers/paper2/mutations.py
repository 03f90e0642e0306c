"""Changes to sums of ridges, for a search to try. Each acts on a batch, by its own (B,) counts."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bpinn_cli.numerics.memory import batches
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges

FRESH_CANDIDATES = 24
OUTSIDE = 0.3
"""The share of fresh candidates whose kink is outside the domain."""
MOST_TURNS = 96
TURN_WORK = 400_000


def _candidates(fitter: Fitter, ridges: Ridges, fresh: int, random: Random) -> Tensor:
    """(B, M, D) directions: random ones, the network's own turned round, and its neighbours'."""
    count, slots, size = ridges.directions.shape
    points = fitter.rows.points
    slopes = random.normal(count, fresh, size - 1)
    keys = random.uniform(count, fresh, size - 1)
    slopes *= keys >= keys.amax(2, keepdim=True) * random.uniform(count, fresh, 1) ** 3
    through = points[random.integers(len(points), count, fresh)]
    biases = -(slopes * through).sum(2, keepdim=True) * (random.uniform(count, fresh, 1) > 0.1)
    # With its kink outside the domain a neuron is a plain cubic, and far outside nearly a constant.
    reach = 2 * ((slopes @ points.T.cov(correction=0).view(size - 1, -1)) * slopes).sum(2).sqrt()
    beyond = reach * (1 + 3 * random.uniform(count, fresh)) - slopes @ points.mean(0)
    biases = biases.where(random.uniform(count, fresh, 1) > OUTSIDE, beyond[..., None])
    own = ridges.directions[:, 1:][:, random.numpy.permutation(slots - 1)[:12].tolist()]
    borrowed = own[random.integers(count, count)] * (1 + 0.05 * random.normal(*own.shape))
    return normalize(torch.cat([torch.cat([slopes, biases], 2), -own, borrowed], 1), dim=2)


def add(fitter: Fitter, ridges: Ridges, counts: Tensor, random: Random) -> Ridges:
    """More ridges, each the candidate that explains most of what the others leave."""
    most, slots = int(counts.max()), ridges.coefficients.shape[1]
    if not most:
        return ridges
    candidates = _candidates(fitter, ridges, FRESH_CANDIDATES + 4 * most, random)
    chosen = [
        _pursue(fitter, ridges.directions[part], candidates[part], most)
        for part in batches(len(ridges), candidates.shape[1] * len(fitter.rows))
    ]
    grown = ridges.padded(slots + most)
    wanted = torch.arange(most).to(counts) < counts[:, None]
    picked = candidates.take_along_dim(torch.cat(chosen)[..., None], 1)
    grown.directions[:, slots:] = picked * wanted[..., None]
    return grown.compact()


def _pursue(fitter: Fitter, directions: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Orthogonal matching pursuit, which gives (B, count) indices of candidates."""
    present, offered = fitter.rows.features(directions), fitter.rows.features(candidates)
    gram = present @ present.mT
    gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-10).add_(1e-6)
    cholesky = torch.linalg.cholesky_ex(gram).L
    offered -= torch.cholesky_solve(present @ offered.mT, cholesky).mT @ present
    chosen = []
    while True:
        norms = torch.linalg.vector_norm(offered, dim=2).square() + 1e-3
        gains = (offered @ fitter.rows.target).square() / norms
        chosen.append(gains.nan_to_num(0.0).argmax(1, keepdim=True))
        if len(chosen) == count:
            return torch.cat(chosen, 1)
        best = normalize(offered.take_along_dim(chosen[-1][..., None], 1), dim=2)
        offered.baddbmm_(offered @ best.mT, best, alpha=-1)


def remove(fitter: Fitter, ridges: Ridges, counts: Tensor, noise: float, random: Random) -> Ridges:
    """Without the ridges that the others can best stand in for, judged with some log-normal noise.

    Each removal conditions the Gaussian, so that two ridges do not go on account of each other.
    """
    if not counts.any():
        return ridges
    count, slots, size = ridges.directions.shape
    covariance, rows = fitter.covariance(ridges), torch.arange(count).to(counts)
    position = ridges.directions * ridges.coefficients[..., None] / 3
    directions, removable = ridges.directions.clone(), ridges.live
    removable[:, 0] = False
    jitter = (noise * random.normal(count, slots)).exp()
    for done in range(int(counts.max())):
        by_ridge = covariance.view(count, slots, size, slots, size)
        blocks = by_ridge.diagonal(dim1=1, dim2=3).permute(0, 3, 1, 2)
        inverses = torch.linalg.inv_ex(blocks).inverse
        solved = (inverses @ position[..., None])[..., 0]
        saliency = ((solved * position).sum(2) * jitter).nan_to_num(0.0)
        weakest = saliency.masked_fill(~removable, math.inf).argmin(1)
        directions[rows, weakest] *= ~((done < counts) & removable[rows, weakest])[:, None]
        removable[rows, weakest] = False
        cross = by_ridge[rows, weakest].flatten(2)
        position = position - (solved[rows, weakest][:, None] @ cross).view_as(position)
        covariance = covariance - cross.mT @ inverses[rows, weakest] @ cross
    return replace(ridges, directions=directions).compact()


def _lowest(keys: Tensor, eligible: Tensor, counts: Tensor) -> Tensor:
    """For each network, which `counts` of its eligible entries have the lowest keys."""
    ranks = keys.masked_fill(~eligible, math.inf).flatten(1).argsort(1).argsort(1)
    return (ranks < counts[:, None]).view_as(eligible) & eligible


def turn_round(fitter: Fitter, ridges: Ridges, may_stay: bool, random: Random) -> Ridges:
    """The best of many random choices of ridges to face the other way.

    That keeps each kink and adds a cubic polynomial, and it pays only when several such cubics
    nearly cancel. With the kinks fixed a choice is a small linear fit, so many can be tried.
    """
    count, slots, _ = ridges.directions.shape
    tries = max(2, min(MOST_TURNS, TURN_WORK // slots**3))
    both = torch.cat([ridges.directions, -ridges.directions], 1)
    grams, moments = [], []
    for part in batches(count, 2 * slots * len(fitter.rows)):
        features = fitter.rows.features(both[part])
        grams.append(features @ features.mT)
        moments.append(features @ fitter.rows.target)
    share = (1.5 / slots) ** random.uniform(count, tries, 1) * 0.7
    turned = (random.uniform(count, tries, slots) < share) & ridges.live[:, None]
    turned[:, 0] = turned[:, :, 0] = False
    rows = torch.arange(count).to(turned.device)[:, None, None]
    index = torch.arange(slots).to(rows) + slots * turned
    gram = torch.cat(grams)[rows[..., None], index[..., None], index[:, :, None]]
    ridge = 0.3 / ridges.coefficients.abs().amax(1).clamp(min=1).square()
    gram.diagonal(dim1=2, dim2=3).add_(ridge[:, None, None])
    moment = torch.cat(moments)[rows, index][..., None]
    whitened = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(gram).L, moment, upper=False)
    gains = whitened.square().sum((2, 3)).nan_to_num(0.0, 0.0) / 2 + 4 * random.normal(count, tries)
    best = gains.masked_fill(~(turned.any(2) | may_stay), -math.inf).argmax(1)
    return replace(ridges, directions=both[rows[:, 0], index[rows[:, 0, 0], best]])


def flip(ridges: Ridges, counts: Tensor, random: Random) -> Ridges:
    """Some ridges face the other way, whether or not that pays before their kinks have moved."""
    eligible = ridges.live
    eligible[:, 0] = False
    chosen = _lowest(random.uniform(*eligible.shape), eligible, counts)
    return replace(
        ridges, directions=ridges.directions.where(~chosen[..., None], -ridges.directions)
    )


def cross(ridges: Ridges, mates: Ridges, random: Random) -> Ridges:
    """Each network's ridges on one side of a random cone v'Mv = t, and its mate's on the other.

    The cone takes no notice of which way a ridge faces, so a kink that both have is kept once.
    """
    count, _, size = ridges.directions.shape
    form = random.normal(count, size, size)
    own, other = (((r.directions @ form) * r.directions).sum(2) for r in (ridges, mates))
    cut = own.gather(1, 1 + (random.uniform(count, 1) * ridges.sizes[:, None]).long())
    kept = torch.cat([own <= cut, other[:, 1:] > cut], 1)
    kept[:, 0] = True
    directions = torch.cat([ridges.directions, mates.directions[:, 1:]], 1) * kept[..., None]
    coefficients = torch.cat([ridges.coefficients, mates.coefficients[:, 1:]], 1)
    return Ridges(directions, coefficients, ridges.scores).compact()


def toggle_constant(ridges: Ridges) -> Ridges:
    directions = ridges.directions.clone()
    directions[:, 0, -1] = directions[:, 0, -1] == 0
    return replace(ridges, directions=directions)


def switch_off(ridges: Ridges, counts: Tensor, random: Random) -> Ridges:
    """Some small weights, or the constant."""
    sizes = ridges.directions.abs()
    eligible = (sizes > 0) & (sizes < sizes.amax(2, keepdim=True))
    eligible[:, 0] = sizes[:, 0] > 0
    sizes[:, 0] = 0.3
    chosen = _lowest(sizes.log() + 0.7 * random.normal(*sizes.shape), eligible, counts)
    return replace(ridges, directions=ridges.directions * ~chosen)


def switch_on(ridges: Ridges, counts: Tensor, random: Random) -> Ridges:
    """Some weights of live ridges, or the constant."""
    off = ridges.directions == 0
    eligible = off & ridges.live[..., None]
    eligible[:, 0] = False
    eligible[:, 0, -1] = off[:, 0, -1]
    values = 0.03 * random.normal(*off.shape)
    values[:, 0] = 1.0
    chosen = _lowest(random.uniform(*off.shape), eligible, counts)
    return replace(ridges, directions=ridges.directions + values * chosen)
