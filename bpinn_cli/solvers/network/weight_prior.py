"""Gaussian weights, scaled by fan-in, for a network whose inputs lie in [-1, 1]."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import torch
from torch import Tensor

from bpinn_cli.solvers.network.basis import Basis
from bpinn_cli.solvers.network.fields import Ensemble, Form

OVERSAMPLING = 2.8


@cache
def _spectrum(inputs: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """For one layer of sines: its weights' means and sds, and each output weight's relative sd.

    The field is then close to a Gaussian process with a squared-exponential kernel. Independent
    frequencies would leave gaps, and would seldom reach the spectrum's tail, which exact data
    feel. So sine and cosine pairs are centred on evenly spread frequencies from a wider law, and
    each output weight's variance carries the importance ratio.
    """
    pairs, wider = (width + 1) // 2, OVERSAMPLING ** (inputs**-0.6)
    unit = torch.quasirandom.SobolEngine(inputs, True, seed=width).draw(pairs, dtype=torch.float64)
    # A frequency and its negative give the same pair, so half of the space is enough.
    unit[:, 0] = 0.5 + (unit[:, 0].argsort().argsort() + 0.5) / (2 * pairs)
    normal = torch.special.ndtri(unit).repeat_interleave(2, 0)[:width]
    phase = math.pi / 2 * (torch.arange(width, dtype=torch.float64) % 2)
    jitter = normal.new_tensor([0.25 * wider * pairs ** (-1 / inputs)] * inputs + [0.1])
    share = wider ** (inputs / 2) * torch.exp((1 - wider**2) * normal.square().sum(1) / 4)
    return torch.column_stack([wider * normal, phase]), jitter.expand(width, -1), share


@dataclass(frozen=True)
class FieldModel:
    """One field's network, its prior, and a value of its weights in units of their prior sd.

    The basis says which weights are *free*: they are fitted, and integrated out. Any others are
    *hidden*.
    """

    form: Form
    input_scale: tuple[float, ...]
    amplitude: float
    whitened: Tensor
    basis: Basis
    gain: float = 1.0
    change: Tensor | None = None
    """A learned network's step along its tangent space, away from `whitened`."""

    @cached_property
    def _prior(self) -> tuple[Tensor, Tensor]:
        network = self.form.network
        mean, sd = torch.zeros_like(self.whitened), torch.empty_like(self.whitened)
        layers = network.layers(sd)
        for layer, fan_in in zip(layers, network.sizes, strict=False):
            layer[:] = self.gain / fan_in**0.5
        frequency = sd.new_tensor(self.input_scale) / network.sizes[0] ** 0.5
        layers[0][:, :-1] = frequency
        # A sine needs an arbitrary phase, and a tanh its steep part anywhere in the domain.
        layers[0][:, -1] = 3.0 if network.activation == "sine" else 0.8 * frequency.norm()
        layers[-1][:] = self.amplitude / network.sizes[-2] ** 0.5
        if network.activation == "sine" and network.depth == 1:
            centres, jitter, share = (part.to(sd) for part in _spectrum(*network.sizes[:2]))
            scale = torch.cat([frequency, frequency.new_ones(1)])
            network.layers(mean)[0][:], layers[0][:] = centres * scale, jitter * scale
            layers[-1][0, :-1] *= share
        return mean, sd

    @property
    def sd(self) -> Tensor:
        return self._prior[1]

    @property
    def weights(self) -> Tensor:
        return self._prior[0] + self.sd * self.whitened

    @property
    def first(self) -> int:
        """The first layer of free weights."""
        return self.basis.first_free(self.form.network)

    @property
    def start(self) -> int:
        """Where the free weights begin."""
        return self.form.network.offsets[self.first]

    @property
    def free(self) -> Tensor:
        return self.whitened[self.start :] if self.change is None else self.whitened + self.change

    @property
    def hidden(self) -> Tensor:
        return self.whitened[: self.start]

    def with_free(self, free: Tensor) -> FieldModel:
        if self.change is not None:
            return replace(self, change=free - self.whitened)
        return replace(self, whitened=torch.cat([self.hidden, free]))

    def with_hidden(self, hidden: Tensor) -> FieldModel:
        """New hidden weights clear the free ones, which were fitted to the old."""
        if not len(hidden):
            return self
        return replace(self, whitened=torch.cat([hidden, torch.zeros_like(self.free)]))

    def with_amplitude(self, amplitude: float) -> FieldModel:
        """The same function, under a wider or narrower prior on the output layer."""
        changed = replace(self, amplitude=amplitude)
        return replace(changed, whitened=self.whitened * (self.sd / changed.sd))

    def tangent(self, factor: float) -> FieldModel:
        """This network's tangent space, with every weight's prior `factor` times as wide."""
        return replace(
            self,
            input_scale=tuple(factor * scale for scale in self.input_scale),
            amplitude=factor * self.amplitude,
            gain=factor * self.gain,
            whitened=self.whitened / factor,
            change=torch.zeros_like(self.whitened),
        )

    @property
    def anchor(self) -> FieldModel:
        """Where the field is expanded in its free weights. An output layer is linear from zero."""
        return replace(self, change=None).with_hidden(self.hidden)

    def ensemble(self, free: Tensor) -> Ensemble:
        """The draws that have these (draws, free) weights."""
        anchor = self.anchor
        changes = (free - anchor.free) * self.sd[self.start :]
        return Ensemble(self.form, anchor.weights[None], changes[None])
