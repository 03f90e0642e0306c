"""A search for the sums of ridges that have the highest evidence.

Lineages grow past their best size and are pruned back. They then hop between basins, at a falling
temperature. Effort is counted in arithmetic, so a large network gets fewer and bolder tries.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bpinn_cli.numerics.cells import Cells
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2 import mutations
from bpinn_cli.papers.paper2.prior import AdaptivePrior
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges
from bpinn_cli.papers.paper2.rows import Rows

MOST_RIDGES = 384
MOST_LINEAGES = 48
FINALISTS = 64
STEPS = 6
GENERATIONS = 40
GENERATION_WORK = 1.2e8
HOTTEST, COLDEST = 12.0, 3.0
FINE = 4
SAME_FIT = 2.0
"""Two fits of one size are the same basin when they differ by less than this chi-square."""
KINDS = (
    ("remove",),
    ("remove", "add"),
    ("remove", "add"),
    ("add",),
    ("add", "prune"),
    ("add", "prune"),
    ("turn",),
    ("turn",),
    ("off",),
    ("off", "on"),
    ("on",),
)
"""The changes that make a child, each as likely as any other. Pruning follows a short fit."""


def _first(ridges: Ridges, count: int) -> Ridges:
    return ridges[ridges.scores.argsort(stable=True)[:count]].compact()


def distinct(fitter: Fitter, ridges: Ridges, count: int) -> Ridges:
    """The best of each of the best `count` basins, in order."""
    ridges = _first(ridges, 8 * count)
    fitted, weights = fitter.fitted(ridges), (ridges.directions != 0).sum((1, 2))
    same = (torch.cdist(fitted, fitted).square() < SAME_FIT) & (weights == weights[:, None])
    return ridges[~same.tril(-1).any(1)][:count].compact()


class Search:
    """Measurements are averaged over the cells of a grid, which is refined as networks grow.

    `finest` has the rows by which any two searches compare.
    """

    def __init__(self, measured: list[Rows], finest: list[Rows], prior: AdaptivePrior) -> None:
        self.measured, self.finest, self.prior = measured, finest, prior
        self._fitters: dict[int, Fitter] = {}

    def fitter(self, ridges: Ridges, refinement: int = 1) -> Fitter:
        d = self.prior.inputs
        cells = max(512 if d > 1 else 128, 8 * d * d * int(ridges.sizes.max()))
        side = max(12, round((2 ** math.ceil(math.log2(cells))) ** (1 / d))) * refinement
        if side not in self._fitters:
            grids = (Cells.on_grid(rows.points, side) for rows in self.measured)
            merged = [
                rows.merged(grid) if len(grid) < len(finest) else finest
                for rows, grid, finest in zip(self.measured, grids, self.finest, strict=True)
            ]
            self._fitters[side] = Fitter(Rows.join(merged), self.prior)
        return self._fitters[side]

    def affordable(self, ridges: Ridges, work: float, refinement: int = 1) -> int:
        """How many networks like these can be linearised for this much arithmetic."""
        weights = (int(ridges.sizes.max()) + 1) * (self.prior.inputs + 1)
        cost = len(self.fitter(ridges, refinement).rows) * weights * (weights + 60)
        return max(1, int(work / cost))

    def run(self, known: Ridges | None, random: Random) -> Ridges:
        """A fresh search, which also builds on the `known` finalists once it has cooled."""
        lineages = self._grow(random)
        fitter = self.fitter(lineages)
        count = min(self.affordable(lineages, GENERATION_WORK), MOST_LINEAGES)
        generations = self.affordable(lineages, 1.5 * GENERATIONS * GENERATION_WORK)
        generations = min(generations, GENERATIONS)
        lineages = fitter.fit(lineages[torch.arange(count) % len(lineages)], 2)
        found = [lineages]
        for generation in range(generations):
            temperature = HOTTEST * (COLDEST / HOTTEST) ** (generation / generations)
            lineages, children = self._hop(fitter, lineages, temperature, random)
            found.append(children)
            if known and generation == generations // 2:
                found.append(fitter.fit(known[:count], 2))
            if generation % 8 == 7:
                lineages = distinct(fitter, Ridges.join(found), max(1, count // 2))
                lineages = lineages[torch.arange(count) % len(lineages)]
        kept = min(2 * FINALISTS, self.affordable(lineages, 8 * GENERATION_WORK, FINE))
        best = distinct(fitter, Ridges.join(found), kept)
        return self._polish(Ridges.join([best, known[:kept]]) if known else best)

    def _polish(self, ridges: Ridges) -> Ridges:
        """Refit on a finer grid. Scores take the finest rows' misfit."""
        fitter = self.fitter(ridges, FINE)
        best = distinct(fitter, fitter.fit(ridges, STEPS), FINALISTS)
        finest = sum(Fitter(rows, self.prior).misfit(best) for rows in self.finest)
        scores = best.scores + finest - fitter.misfit(best)
        return replace(best, scores=scores)[scores.argsort(stable=True)]

    def _grow(self, random: Random) -> Ridges:
        """The best networks on paths that add ridges by the handful, and then take them away."""
        like = self.measured[0].target
        directions = like.new_zeros(8, 2, self.prior.inputs + 1)
        directions[:, 0, -1] = 1
        current = Ridges(directions, like.new_zeros(8, 2), like.new_zeros(8))
        fitter = self.fitter(current)
        best = fitter.fit(current, 0)
        for growing in (True, False):
            record, failures = math.inf, 0
            while failures < 2:
                size = int(current.sizes.max())
                if size >= MOST_RIDGES if growing else size == 0:
                    break
                current = _first(current, self.affordable(current, GENERATION_WORK / 2))
                if growing:
                    counts = torch.full_like(current.sizes, 2 + size // 3)
                    current = mutations.add(fitter, current, counts, random)
                    # Any network scores better on a finer grid, so old scores no longer compare.
                    if (finer := self.fitter(current)) is not fitter:
                        fitter, kept = finer, self.affordable(current, GENERATION_WORK)
                        best = fitter.fit(_first(best, kept), 2)
                    record = float(best.scores.min())
                else:
                    counts = torch.full_like(current.sizes, 1 + size // 12)
                    current = mutations.remove(fitter, current, counts, 0.1, random)
                current = fitter.fit(current, STEPS)
                best = _first(Ridges.join([best, current]), 16)
                score = float(current.scores.min())
                record, failures = min(record, score), 0 if score < record else failures + 1
        return best

    def _hop(
        self, fitter: Fitter, parents: Ridges, temperature: float, random: Random
    ) -> tuple[Ridges, Ridges]:
        """The lineages after one Metropolis choice on the score, and all the children tried."""
        children = fitter.fit(_mutate(fitter, parents, random), STEPS)
        taken = random.accepts((parents.scores - children.scores) / temperature)
        return Ridges.join([children[taken], parents[~taken]]).compact(), children


def _mutate(fitter: Fitter, parents: Ridges, random: Random) -> Ridges:
    count = len(parents)
    most = 2.5 + int(parents.sizes.max()) / 12
    kind, sizes = random.integers(len(KINDS), count), (most ** random.uniform(count)).long()

    def counts(change: str) -> Tensor:
        return sizes * kind.new_tensor([change in changes for changes in KINDS])[kind]

    ridges = mutations.remove(fitter, parents, counts("remove"), 1.0, random)
    ridges = mutations.add(fitter, ridges, counts("add"), random)
    ridges = mutations.switch_off(ridges, counts("off"), random)
    ridges = mutations.switch_on(ridges, counts("on"), random)
    ridges = mutations.turn_round(fitter, ridges, counts("turn") == 0, random)
    swapping = counts("prune") > 0
    if not swapping.any():
        return ridges
    settled = fitter.fit(ridges[swapping], 2)
    swapped = mutations.remove(fitter, settled, sizes[swapping], 0.5, random)
    order = torch.cat([(~swapping).nonzero(), swapping.nonzero()])[:, 0].argsort()
    return Ridges.join([ridges[~swapping], swapped])[order]
