"""The modes that a search has found, each with Laplace's approximation of the outer unknowns."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from bpinn_cli.numerics.qr import log_determinant
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.fitting import Fit, Tuned, fit, outer_roots, retuned
from bpinn_cli.samplers.importance import normalised
from bpinn_cli.samplers.mixture import Mixture
from bpinn_cli.samplers.modes import SETTLED, Descent

NEGLIGIBLE = 14.0
"""Nats below the best mode's mass. Laplace's estimate of a mass may be out by several."""
MATTERS = 0.005
MOST_MODES = 24
MOST_TUNED = 3
STRAIGHT = 0.25
"""In prior sds, how far a ridge is taken to run straight."""


@dataclass(frozen=True)
class Peaks:
    """Heaviest first. `laws.shares` are their masses.

    A point that is not `settled` was still creeping along a curved ridge. It helps the proposal to
    cover that ridge, and is no mode of its own.
    """

    points: ndarray
    hits: ndarray
    settled: ndarray
    laws: Mixture

    @property
    def weighty(self) -> ndarray:
        return self.points[self.laws.shares >= min(MATTERS, self.laws.shares[0])]

    def moved_to(self, w: ndarray) -> Peaks:
        """The heaviest alone, at another point."""
        return Peaks(w[None], self.hits[:1], self.settled[:1], self.laws.take(np.arange(1)))

    @property
    def unseen(self) -> float:
        """The mass of the modes that one start alone has reached."""
        hits = self.hits.copy()
        hits[0] += self.hits[1:][~self.settled[1:]].sum()
        is_mode = self.settled | (np.arange(len(hits)) == 0)
        return float(self.laws.shares[is_mode & (hits < 2)].sum())

    @property
    def count(self) -> int:
        """Of the modes that matter."""
        return max(1, int(self.settled[: len(self.weighty)].sum()))


def climb(density: Density, points: ndarray, hits: ndarray) -> tuple[Peaks | None, Density]:
    """From points near modes to the modes, with longer series where they need them."""
    # A track is laid near enough to its mode.
    descent = fit(density, points, 0 if density.resolution.track else 20, hits=hits, damping=0.1)
    if not len(descent.starts):
        return None, density
    if not len(density.unknowns.inner):
        log_masses = (-descent.at.energy - log_determinant(descent.at.upper)).numpy()
        w = descent.at.w.numpy()
        return _ranked(w, descent, log_masses, w, outer_roots(density, descent.at)), density
    passive = np.setdiff1d(density.unknowns.outer, density.active)
    for _ in range(8):
        before = descent.at.w.numpy()[:MOST_TUNED]
        tuned, w = retuned(density, before)
        moves = np.linalg.solve(tuned.root, (w - before)[0, density.unknowns.outer])
        longer, w = tuned.lengthened(w)
        # Points that have only now come to share their hyperparameters may yet meet.
        was, now = (len(np.unique(p[:, passive], axis=0)) for p in (before, w))
        if longer is density and np.abs(moves).max(initial=0) < 1 and was <= now:
            break
        if longer is not density:
            longer = longer.at(longer.model.adapted(w[:1]))
        refitted = fit(longer, w, 16, hits=descent.hits.numpy()[:MOST_TUNED], damping=0.1)
        if not len(refitted.starts):
            break
        density, descent = longer, refitted
    each = [
        Tuned.of(density, descent.at.w[index].numpy())
        if index or tuned.linearised.density is not density
        else tuned
        for index in range(min(len(descent.starts), MOST_TUNED))
    ]
    w = np.vstack(
        [one.applied(descent.at.w[index, None].numpy()) for index, one in enumerate(each)]
    )
    log_masses, centres, roots = (
        np.array([getattr(one, key) for one in each]) for key in ("log_mass", "centre", "root")
    )
    return _ranked(w, descent, log_masses, centres, roots), density


def _ranked(
    w: ndarray, descent: Descent[Fit], log_masses: ndarray, centres: ndarray, roots: ndarray
) -> Peaks:
    log_masses = np.nan_to_num(log_masses, nan=-1e300, neginf=-1e300)
    order = np.argsort(-log_masses, stable=True)[:MOST_MODES]
    order = order[log_masses[order] >= log_masses.max() - NEGLIGIBLE]
    shares = normalised(log_masses[order] - log_masses.max())
    hits, settled = descent.hits.numpy(), descent.at.decrement.numpy() < SETTLED
    return Peaks(
        w[order], hits[order], settled[order], Mixture(shares, centres[order], roots[order])
    )


def along_ridges(density: Density, descent: Descent[Fit], anchors: ndarray) -> Mixture | None:
    """Short pieces of Laplace's approximation, around anchored fits that are nearly the best."""
    if len(density.unknowns.inner) or not len(descent.starts):
        return None
    x, centres = descent.at.x.numpy(), anchors[:, density.active]
    energies = descent.at.energy.numpy() + (np.square(x) - np.square(x - centres)).sum(1) / 2
    (kept,) = np.nonzero(energies < energies.min() + 5 + x.shape[1])
    if len(kept) < 2:
        return None
    axes, lengths, _ = np.linalg.svd(outer_roots(density, descent.at)[kept])
    roots = axes * np.minimum(lengths, np.sqrt(STRAIGHT * lengths))[:, None]
    return Mixture(np.full(len(kept), 1 / len(kept)), descent.at.w.numpy()[kept], roots)


def first_proposal(laws: Mixture, ridges: Mixture | None) -> Mixture:
    """Light modes get more than their share, since that may be underestimated."""
    size = laws.centres.shape[1]
    modes = replace(laws, shares=0.7 * laws.shares + 0.3 * normalised(0.2 * np.log(laws.shares)))
    parts = [(1.0, modes), (0.25, modes.widened(1 + 2.5 / math.sqrt(size + 1)))]
    distances = (
        np.linalg.norm(laws.whitened(ridges.centres), axis=2).min(0) if ridges else np.zeros(0)
    )
    if ridges and (is_apart := distances > 1).sum() > 2:
        prior = Mixture(np.ones(1), np.zeros((1, size)), np.eye(size)[None])
        parts += [(0.6, ridges.take(is_apart)), (0.1, prior)]
    return Mixture.join(parts)
