"""What one chain's searches have found: optima, the best of them polished, and a catalogue."""

import math
from dataclasses import dataclass, replace

import torch

from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.common.searches import Searched
from bpinn_cli.papers.paper2.adaptation import NEGLIGIBLE, Survey, along_valley, anchored, surveyed
from bpinn_cli.papers.paper2.archive import Archive
from bpinn_cli.papers.paper2.basins import Basin
from bpinn_cli.papers.paper2.jumps import Catalogue
from bpinn_cli.papers.paper2.posterior import AdaptivePosterior
from bpinn_cli.papers.paper2.prior import Networks
from bpinn_cli.papers.paper2.ridges import Ridges
from bpinn_cli.papers.paper2.search import FINALISTS, FINE, Search

MOST_IN_TAIL = 0.02
PROPOSALS_A_RIDGE, SURVEY_WORK = 400, 8e9
"""A round of adaptation makes this many proposals, if this much arithmetic pays for them."""
GUIDING = 2
"""The rows that guide proposals are this much finer than a search's."""
TRACED, WEIGHTY = 4, 2.5
"""The valleys of so many new optima are traced, if they are within this many nats of the best."""
FLATTENING = 0.7
"""First shares are flatter than Laplace's evidence, which can be wrong by a nat or two."""


@dataclass(frozen=True)
class Finds(Searched):
    """`gain` is how far the latest search lowered the peak. `pending` optima await a survey."""

    archive: Archive | None = None
    finalists: Ridges | None = None
    pending: Ridges | None = None
    survey: Survey | None = None
    gain: float = math.inf

    @property
    def peak(self) -> float:
        """Minus the log evidence of the best basin, by Laplace's approximation."""
        return float(self.finalists.scores[0]) if self.finalists else math.inf

    @property
    def score(self) -> float:
        """Minus the log evidence of all the basins, by importance sampling."""
        return min(-self.survey.log_evidence, self.peak + 1) if self.survey else self.peak

    @property
    def is_truncated(self) -> bool:
        """Whether the last quarter of a full list of basins still holds much of the evidence."""
        if self.finalists is None or len(self.finalists) < FINALISTS:
            return False
        return float((-self.finalists.scores).softmax(0)[-FINALISTS // 4 :].sum()) > MOST_IN_TAIL

    def searched(self, search: Search, afresh: bool, random: Random) -> Finds:
        archive, promising = search.promising(search.explore(self.archive, afresh, random))
        finds = replace(self, archive=archive, searches=self.searches + 1)._with(search, promising)
        return replace(finds, gain=self.peak - finds.peak)

    def _with(self, search: Search, optima: Ridges) -> Finds:
        assert self.archive is not None
        fresh = search.polished(self.archive.size, optima, self.finalists)
        finalists, pending = (
            Ridges.join([old, fresh]) if old else fresh for old in (self.finalists, self.pending)
        )
        return replace(self, finalists=finalists.best(FINALISTS), pending=pending)

    def covering(
        self, search: Search, posterior: AdaptivePosterior, network: Networks, random: Random
    ) -> Finds:
        """With basins at a network that jumps could not leave, and at the optimum next to it."""
        ridges = Ridges.of(network)
        live = (ridges.coefficients != 0)[..., None]
        ridges = replace(ridges, directions=ridges.directions * live).compact()
        return self._with(search, ridges).surveyed(search, posterior, random, ridges)

    def surveyed(
        self,
        search: Search,
        posterior: AdaptivePosterior,
        random: Random,
        visited: Ridges | None = None,
    ) -> Finds:
        """With basins at the pending optima, and at a `visited` network whatever its score."""
        assert self.archive is not None and self.finalists is not None
        best, size = self.peak, self.archive.size
        coarse, fine = search.fitter(size, GUIDING), search.fitter(size, FINE)
        last = min(best + NEGLIGIBLE, float(self.finalists.scores[-1]))
        basins: list[Basin] = []
        scores: list[float] = []

        def add(network: Ridges, score: float) -> Basin | None:
            network = network.compact()
            basin = Basin.around(fine, network, *anchored(coarse.rows, posterior.blocks, network))
            if basin:
                basins.append(basin)
                scores.append(score)
            return basin

        pending = self.pending.best(FINALISTS) if self.pending else self.finalists[:0]
        for index, score in enumerate(pending.scores[pending.scores <= last].tolist()):
            basin = add(pending[index : index + 1], score)
            if basin and index < TRACED and score < best + WEIGHTY:
                floor = along_valley(posterior, coarse.rows, basin)
                for point in range(len(floor)):
                    add(floor[point : point + 1], score + WEIGHTY)
        if visited:
            add(visited, best)
        logs = -FLATTENING * (self.finalists.scores.new_tensor(scores) - best)
        if self.survey:
            basins += self.survey.catalogue.basins
            logs = torch.cat([logs, self.survey.catalogue.shares.log() + 1])
        survey = None
        if basins:
            cost = len(coarse.rows) * (size + 1) * (size + 40)
            count = max(16, min(PROPOSALS_A_RIDGE * (size + 1), int(SURVEY_WORK / cost)))
            catalogue = Catalogue(basins, logs.clamp(min=-NEGLIGIBLE).softmax(0), coarse.rows)
            survey = surveyed(posterior, catalogue, count, random)
        return replace(self, pending=None, survey=survey)
