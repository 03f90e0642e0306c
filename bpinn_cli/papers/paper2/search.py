"""A search for the sums of ridges that have the highest evidence.

Networks grow past their best size and are pruned back, and then breed from an archive of every
optimum that has been met. Effort is counted in arithmetic, so a large network gets fewer tries.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bpinn_cli.numerics.cells import Cells
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper2 import mutations
from bpinn_cli.papers.paper2.archive import Archive, Marks
from bpinn_cli.papers.paper2.prior import AdaptivePrior
from bpinn_cli.papers.paper2.ridges import Fitter, Ridges
from bpinn_cli.papers.paper2.rows import Rows

MOST_RIDGES = 384
MOST_LINEAGES = 64
FINALISTS = 128
STEPS = 6
GENERATIONS = 90
GENERATION_WORK = 1e8
FINE = 4
HEATS = ((3, 40.0), (3, 18.0))
"""A child gets so many steps, and is then dropped if it is this many nats behind the parents."""
PROMISING = 14.0
"""Optima within this many nats of the best are polished. Coarse rows can misjudge by five."""
CHANGES = (
    *("exchange", "off", "cross", "add", "constant", "remove", "turn", "replace"),
    *("off", "exchange", "off and on", "cross", "flip", "replace", "on", "off"),
)
"""What each generation does to its parents, in turn."""
UNBALANCING = ("exchange", "cross", "constant", "remove", "replace", "off")
"""Changes that leave a network short of a polynomial."""


class Search:
    """Measurements are averaged over the cells of a grid, which is refined as networks grow.

    `finest` has the rows by which any two searches compare.
    """

    def __init__(self, measured: list[Rows], finest: list[Rows], prior: AdaptivePrior) -> None:
        self.measured, self.finest, self.prior = measured, finest, prior
        self._fitters: dict[int, Fitter] = {}

    def fitter(self, size: int, refinement: int = 1) -> Fitter:
        """For networks of about this many ridges."""
        d = self.prior.inputs
        cells = max(256 if d > 1 else 128, 8 * d * d * size)
        side = max(12, round((2 ** math.ceil(math.log2(cells))) ** (1 / d))) * refinement
        if side not in self._fitters:
            grids = (Cells.on_grid(rows.points, side) for rows in self.measured)
            merged = [
                rows.merged(grid) if len(grid) < len(finest) else finest
                for rows, grid, finest in zip(self.measured, grids, self.finest, strict=True)
            ]
            self._fitters[side] = Fitter(Rows.join(merged), self.prior)
        return self._fitters[side]

    def affordable(self, size: int, work: float, refinement: int = 1) -> int:
        """How many networks of this size can be linearised for this much arithmetic."""
        weights = (size + 1) * (self.prior.inputs + 1)
        cost = len(self.fitter(size, refinement).rows) * weights * (weights + 60)
        return max(1, int(work / cost))

    def explore(self, archive: Archive | None, afresh: bool, random: Random) -> Archive:
        """The archive after some generations. `afresh` forgets its optima, but keeps its rows."""
        grown = self._grow(random)
        size = archive.size if archive else int(grown.sizes[0])
        coarse, fine = self.fitter(size), self.fitter(size, FINE)
        count = min(self.affordable(size, GENERATION_WORK), MOST_LINEAGES)
        grown = coarse.fit(grown[:count], STEPS)
        archive = Archive.extended(None if afresh else archive, size, coarse, fine, grown)
        # With many more ridges than a cubic has terms, some choice of their facings supplies one.
        can_cancel = size >= 1.5 * math.comb(self.prior.inputs + 3, 3)
        # The number of optima grows quickly with the size.
        wanted = min(GENERATIONS, len(CHANGES) + size**2 * 2 // 3)
        for generation in range(min(wanted, self.affordable(size, GENERATIONS * GENERATION_WORK))):
            archive, parents, par = archive.parents(count, random)
            change = CHANGES[generation % len(CHANGES)]
            children = _changed(change, coarse, parents, archive, random)
            if can_cancel and change in UNBALANCING:
                children = mutations.turn_round(coarse, children, True, random)
            for steps, margin in HEATS:
                if children:
                    children = coarse.fit(children, steps)
                    children = children[children.scores < par + margin]
            if children and (children := children[archive.lacks(coarse, children)]):
                archive = Archive.extended(archive, size, coarse, fine, coarse.fit(children, STEPS))
        return archive

    def promising(self, archive: Archive) -> tuple[Archive, Ridges]:
        """The good optima that have not yet been handed over."""
        most = min(FINALISTS, self.affordable(archive.size, 20 * GENERATION_WORK, FINE))
        return archive.handed_over(PROMISING, most)

    def polished(self, size: int, ridges: Ridges, known: Ridges | None) -> Ridges:
        """Those that are not `known` after a fit on a finer grid, scored on the finest rows."""
        if not ridges:
            return ridges
        fine = self.fitter(size, FINE)
        ridges = fine.fit(ridges, STEPS).best(len(ridges))
        coarse = self.fitter(size)
        ridges = ridges[
            Marks.of(coarse, ridges).are_new(Marks.of(coarse, known) if known else None)
        ]
        if not ridges:
            return ridges
        finest = sum(Fitter(rows, self.prior).misfit(ridges) for rows in self.finest)
        scores = ridges.scores + finest - fine.misfit(ridges)
        return replace(ridges, scores=scores)

    def _grow(self, random: Random) -> Ridges:
        """The best networks on paths that add ridges by the handful, and then take them away."""
        like = self.measured[0].target
        directions = like.new_zeros(8, 2, self.prior.inputs + 1)
        directions[:, 0, -1] = 1
        current = Ridges(directions, like.new_zeros(8, 2), like.new_zeros(8))
        fitter = self.fitter(int(current.sizes.max()))
        best = fitter.fit(current, 0)
        for growing in (True, False):
            record, failures = math.inf, 0
            while failures < 2:
                size = int(current.sizes.max())
                if size >= MOST_RIDGES if growing else size == 0:
                    break
                current = current.best(self.affordable(size, GENERATION_WORK / 2))
                if growing:
                    counts = torch.full_like(current.sizes, 2 + size // 3)
                    current = mutations.add(fitter, current, counts, random)
                    # Any network scores better on a finer grid, so old scores no longer compare.
                    if (finer := self.fitter(int(current.sizes.max()))) is not fitter:
                        fitter, kept = finer, self.affordable(size, GENERATION_WORK)
                        best = fitter.fit(best.best(kept), 2)
                    record = float(best.scores.min())
                else:
                    counts = torch.full_like(current.sizes, 1 + size // 12)
                    current = mutations.remove(fitter, current, counts, 0.1, random)
                current = fitter.fit(current, STEPS)
                best = Ridges.join([best, current]).best(16)
                score = float(current.scores.min())
                record, failures = min(record, score), 0 if score < record else failures + 1
        return best


def _changed(
    change: str, fitter: Fitter, parents: Ridges, archive: Archive, random: Random
) -> Ridges:
    count, size = len(parents), int(parents.sizes.max())

    def up_to(most: float) -> Tensor:
        return ((most + 1) ** random.uniform(count)).long()

    few, several = up_to(1 + size // 16), up_to(2 + size // 8)
    match change:
        case "exchange" | "constant":
            if change == "constant":
                parents = mutations.toggle_constant(parents)
            extra = 1 + up_to(1 + size // 3)
            settled = fitter.fit(mutations.add(fitter, parents, extra, random), 2)
            return mutations.remove(fitter, settled, extra, 0.5, random)
        case "replace":
            fewer = mutations.remove(fitter, parents, several, 1.0, random)
            return mutations.add(fitter, fewer, several, random)
        case "add":
            return mutations.add(fitter, parents, few, random)
        case "remove":
            return mutations.remove(fitter, parents, few, 1.0, random)
        case "cross":
            return mutations.cross(parents, archive.mates(count, random), random)
        case "turn":
            return mutations.turn_round(fitter, parents, False, random)
        case "flip":
            return mutations.flip(parents, several, random)
        case "off":
            return mutations.switch_off(parents, few, random)
        case "on":
            return mutations.switch_on(parents, few, random)
    return mutations.switch_on(mutations.switch_off(parents, few, random), few, random)
