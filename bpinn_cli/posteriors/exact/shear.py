"""Draws of the inner unknowns that bend with the model, for one more solve each and no slopes.

A few directions are pinned down by the data, and the rest are loose. A draw's loose part moves the
predictions at second order, by more than the noise. So the pinned part is shifted to make up for
that. The shift depends on the loose part alone, and a shear keeps volumes, so the density of a draw
is that of the linear model's draw which it came from.
"""

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.posteriors.exact.linearised import Inner, Linearised

PINNED = 30.0
"""How many times its prior's precision the data give a direction."""


class Shear:
    def __init__(self, linearised: Linearised, leader: ndarray | None) -> None:
        self.linearised, self.leader = linearised, leader
        density, mode = linearised.density, linearised.mode[None]
        self.workings = density.working(mode, linearised.predicted)
        scale = density.unknowns.law(mode)[1][0, linearised.inner]
        jacobian = scale * self._whitened(linearised.slopes[:, linearised.among])[..., 0]
        precisions, axes = np.linalg.eigh(jacobian.T @ jacobian)
        axes, precisions = axes[:, precisions > PINNED], precisions[precisions > PINNED]
        self.directions, self.gains = scale[:, None] * axes, jacobian @ axes / (1 + precisions)

    def _whitened(self, changes: ndarray) -> ndarray:
        return np.concatenate([working.apply(changes) for working in self.workings])

    def draw(self, inner: Inner, noise: ndarray) -> tuple[ndarray, ndarray]:
        """As `Linearised.draw`."""
        linearised, density = self.linearised, self.linearised.density
        scale = density.unknowns.law(inner.z)[1][:, linearised.inner]
        directions = self.directions / scale[..., None]
        pinned = torch.linalg.qr(inner.lower.mT @ torch.from_numpy(directions))[0].numpy()
        loose = noise - (pinned @ (pinned.mT @ noise[..., None]))[..., 0]
        w = density.unknowns.centred(linearised.draw(inner, loose)[0])
        predicted = density.predict(w, self.leader)
        bends = predicted - linearised.predict(w, np.arange(len(predicted)))
        shifts = self._whitened(bends[:, None])[:, 0].T @ self.gains
        z, log_density = linearised.draw(inner, noise)
        shifts[~np.isfinite(shifts).all(1)] = 0.0
        z[:, linearised.inner] -= (directions @ shifts[..., None])[..., 0]
        return z, log_density
