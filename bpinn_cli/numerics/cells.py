"""Measurements grouped into small cells, where no polynomial could follow the field."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bpinn_cli.numerics.compression import Compression

LEVELS = 2.0
"""How many more steps a cell's grid has across a field's values than along a coordinate."""
TRIAL_ROWS = 8
"""For each cell that is wanted, when the grid's size is chosen."""


@dataclass(frozen=True)
class Cells:
    """`index` numbers each row's cell, from zero and without gaps."""

    index: Tensor

    @classmethod
    def of(cls, keys: Tensor) -> Cells:
        """One cell for each distinct row of (N, columns) whole numbers from zero."""
        index = torch.zeros_like(keys[:, 0])
        for column in keys.T:
            size = int(column.max()) + 1
            if int(index.max()) * size >= 2**62:
                index = index.unique(return_inverse=True)[1]
            index = index * size + column
        return cls(index.unique(return_inverse=True)[1])

    @classmethod
    def on_grid(cls, places: Tensor, side: float | Tensor) -> Cells:
        """With `side` steps across the range of each of the (N, columns)."""
        low, high = places.aminmax(dim=0)
        unit = ((places - low) / (high - low)).nan_to_num(0.0, 0.0, 0.0)
        return cls.of((unit * (side * (1 - 1e-9))).long())

    @classmethod
    def about(cls, count: int, places: Tensor, shape: float | Tensor = 1.0) -> Cells:
        """On the grid, with sides in proportion to `shape`, where about `count` are in use."""
        order = torch.randperm(len(places), generator=torch.Generator().manual_seed(0))
        trial, side = places[order[: TRIAL_ROWS * count]], 2.0
        while side < count and len(cls.on_grid(trial, 1.2 * side * shape)) < count:
            side *= 1.2
        return cls.on_grid(places, side * shape)

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def counts(self) -> Tensor:
        return self.index.bincount().double()

    def sum(self, values: Tensor) -> Tensor:
        # On a GPU the order of these additions would vary from run to run.
        sums = torch.zeros(len(self), *values.shape[1:], dtype=values.dtype)
        return sums.index_add_(0, self.index.cpu(), values.cpu()).to(values)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.counts.view(-1, *[1] * (values.dim() - 1))

    def pooled(self, values: Tensor) -> tuple[Tensor, float]:
        """sqrt(count) times each cell's mean, and the sum of squares that is left within cells."""
        means = self.mean(values)
        return self.counts.sqrt() * means, float((values - means[self.index]).square().sum())

    def middles(self, places: Tensor) -> Tensor:
        """The row of each cell that is nearest its mean place."""
        spread = places.std(0).clamp(min=1e-300)
        distances = ((places - self.mean(places)[self.index]) / spread).norm(dim=1)
        rows = torch.arange(len(places), device=places.device)
        least = distances.new_empty(len(self))
        least.scatter_reduce_(0, self.index, distances, "amin", include_self=False)
        rows = rows.masked_fill(distances > least[self.index], -1)
        return rows.new_zeros(len(self)).scatter_reduce_(0, self.index, rows, "amax")


def averaged(points: Tensor, fitted: Tensor, errors: Tensor, count: int) -> Compression:
    """About `count` rows that stand for measurements which differ from a fit by these errors.

    A row is the fit at one point of a cell, plus the cell's mean error. So the field may be steep
    within a cell, and only its difference from the fit must be nearly even there. Cells are also
    cut along the fit's level sets, which makes them thin across a front.
    """
    places = torch.column_stack([points, fitted])
    cells = Cells.about(count, places, places.new_tensor([1.0] * points.shape[1] + [LEVELS]))
    rows, roots, (pooled, rest) = cells.middles(places), cells.counts.sqrt(), cells.pooled(errors)
    return Compression(points[rows], roots, roots * fitted[rows] + pooled, rest)
