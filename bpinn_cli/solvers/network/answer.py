"""What a fit says of the unknown numbers and the probes, and how far apart two such answers are."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bpinn_cli.numerics.qr import solve

SETTLED = 0.1
"""The shift, in sd, below which a change to the model is taken not to matter."""


@dataclass(frozen=True)
class Answer:
    """z's mean and a square root of its covariance, and the (fields, probes) means and sds."""

    mean: Tensor
    root: Tensor
    probe_mean: Tensor
    probe_sd: Tensor

    @property
    def sd(self) -> Tensor:
        sd: Tensor = self.root.norm(dim=1)
        return sd

    def shift(self, other: Answer, on_fields: float = 1.0) -> float:
        """How far the ends of one-sd intervals differ, in sd.

        This is the most over the unknown numbers and over the fields, where a field counts by the
        root mean square over its probes, times `on_fields`.
        """
        sd = torch.minimum(self.sd, other.sd)
        numbers = ((self.mean - other.mean).abs() + (self.sd - other.sd).abs()) / sd
        gap = torch.hypot(self.probe_mean - other.probe_mean, self.probe_sd - other.probe_sd)
        fields = on_fields * self.in_probe_sd(gap)
        return float(torch.cat([numbers, fields]).nan_to_num(math.inf).max())

    def narrowing(self, before: Answer, parameters: int) -> float:
        """How many times narrower it is, in any parameter or on a tenth of any field."""
        fields = (before.probe_sd / self.probe_sd).nan_to_num(1.0).quantile(0.9, dim=1)
        return float(torch.cat([(before.sd / self.sd)[:parameters], fields]).max())

    def in_probe_sd(self, gap: Tensor) -> Tensor:
        """For each field, the root mean square of a (fields, probes) difference, in sd."""
        # Near a known boundary value, a probe's own sd is next to nothing.
        floor = 0.5 * self.probe_sd.square().mean(1, keepdim=True).sqrt()
        return (gap / torch.maximum(self.probe_sd, floor)).square().mean(1).sqrt()

    def whiten(self, standard: Tensor) -> Tensor:
        """(B, unknowns) values of z, in sd from the mean."""
        return solve(self.root[None], standard - self.mean)
