"""The optima that one chain's searches have met, and which of them to breed from next.

A parent is drawn with probability proportional to

    exp(-score / TEMPERATURE) / (1 + crowding / PATIENCE)^POWER,

where crowding counts the tries that have been spent on networks with a similar fit. So a family of
optima is left once it has been worked over, and one that is TEMPERATURE * POWER nats behind the
best still gets about 1/e of the effort.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges, kinds_of

CAPACITY = 1500
TEMPERATURE, POWER, PATIENCE = 4.0, 4.0, 10.0
SAME_FIT, SIMILAR_FIT = 2.0, 40.0
"""Chi-squares between two fits."""
SAME_DIRECTIONS = 0.5
"""A distance between two networks' sums of directions. Turning one ridge round makes it 2."""
SKETCH = 96
"""Fits are compared in this many random projections, which keep a chi-square to about 15%."""


@dataclass(frozen=True)
class Marks:
    """What tells B optima apart: a sketch of the fit, the directions' sum, and a hash of kinds."""

    fits: Tensor
    sums: Tensor
    hashes: Tensor

    @classmethod
    def of(cls, fitter: Fitter, ridges: Ridges) -> Marks:
        kinds = kinds_of(ridges.directions, ridges.coefficients.sign())
        kinds[:, 0] = kinds[:, 0].abs() * 2 + 1
        hashes = (kinds * (kinds * (kinds + 1009) + 1_000_003)).sum(1)
        fits = fitter.fitted(ridges) - fitter.rows.target
        # Signed sums of rows that lie far apart are as good as dense random projections.
        order = torch.randperm(fits.shape[1], generator=torch.Generator().manual_seed(0))
        signed = fits[:, order] * (1 - 2 * (order % 2)).to(fits)
        padded = torch.nn.functional.pad(signed, (0, -len(order) % SKETCH))
        return cls(padded.unflatten(1, (-1, SKETCH)).sum(1), ridges.directions.sum(1), hashes)

    def __getitem__(self, rows: Tensor) -> Marks:
        return Marks(self.fits[rows], self.sums[rows], self.hashes[rows])

    def __add__(self, other: Marks) -> Marks:
        pairs = ((self.fits, other.fits), (self.sums, other.sums), (self.hashes, other.hashes))
        return Marks(*map(torch.cat, pairs))

    def similarity(self, other: Marks) -> Tensor:
        return (-torch.cdist(self.fits, other.fits).square() / SIMILAR_FIT).exp()

    def are_new(self, known: Marks | None) -> Tensor:
        """Which are neither among the `known` nor the same as an earlier one."""
        every = known + self if known else self
        same = torch.cdist(self.fits, every.fits).square() < SAME_FIT
        same &= torch.cdist(self.sums, every.sums) < SAME_DIRECTIONS
        same &= self.hashes[:, None] == every.hashes
        return ~same.tril(same.shape[1] - len(same) - 1).any(1)


@dataclass(frozen=True)
class Archive:
    """Optima on the coarse rows for networks of this `size`, in order of their finer scores.

    `waiting` marks those that have not been handed over for polishing.
    """

    size: int
    optima: Ridges
    marks: Marks
    coarse_scores: Tensor
    tries: Tensor
    crowding: Tensor
    waiting: Tensor

    @classmethod
    def extended(
        cls, old: Archive | None, size: int, coarse: Fitter, fine: Fitter, found: Ridges
    ) -> Archive:
        """With those of the networks that are new."""
        found = found[found.scores.argsort(stable=True)]
        marks = Marks.of(coarse, found)
        new = marks.are_new(old.marks if old else None)
        if old and not new.any():
            return old
        found, marks = found[new], marks[new]
        optima = replace(found, scores=found.scores + fine.misfit(found) - coarse.misfit(found))
        zero = torch.zeros_like(found.scores)
        crowding = marks.similarity(old.marks) @ old.tries if old else zero
        columns = [found.scores, zero, crowding, zero == 0]
        if old:
            optima, marks = Ridges.join([old.optima, optima]), old.marks + marks
            earlier = (old.coarse_scores, old.tries, old.crowding, old.waiting)
            columns = [torch.cat(pair) for pair in zip(earlier, columns, strict=True)]
        kept = optima.scores.argsort(stable=True)[:CAPACITY]
        return cls(size, optima[kept].compact(), marks[kept], *(column[kept] for column in columns))

    def lacks(self, coarse: Fitter, found: Ridges) -> Tensor:
        return Marks.of(coarse, found).are_new(self.marks)

    @property
    def _log_chances(self) -> Tensor:
        chances = -self.optima.scores / TEMPERATURE - POWER * (self.crowding / PATIENCE).log1p()
        return chances.nan_to_num(-1e300, neginf=-1e300)

    def parents(self, count: int, random: Random) -> tuple[Archive, Ridges, float]:
        """The archive with these tries counted, the parents, and a typical one's coarse score."""
        rows = random.choice(self._log_chances.softmax(0), count)
        tries = self.tries + rows.bincount(minlength=len(self.tries))
        crowding = self.crowding + self.marks.similarity(self.marks[rows]).sum(1)
        par = float(self.coarse_scores[rows].quantile(0.7))
        return replace(self, tries=tries, crowding=crowding), self.optima[rows].compact(), par

    def mates(self, count: int, random: Random) -> Ridges:
        """From a wider circle than the parents."""
        return self.optima[random.choice((self._log_chances / 2).softmax(0), count)].compact()

    def handed_over(self, margin: float, most: int) -> tuple[Archive, Ridges]:
        """The best of the waiting optima that are within `margin` nats of the best of all."""
        chosen = self.waiting & (self.optima.scores <= self.optima.scores[0] + margin)
        chosen &= chosen.cumsum(0) <= most
        return replace(self, waiting=self.waiting & ~chosen), self.optima[chosen]
