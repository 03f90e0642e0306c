"""Where a search begins: wide random networks, fitted and then thinned by a continuous penalty.

A network with twice the weights that it needs fits the data from about half of all starts, and one
with just enough from almost none. A logarithmic penalty then slides it along its valleys to where
most weights vanish. That takes in a few steps what would be dozens of changes to the graph.
"""

import numpy as np

from bpinn_cli.papers.common.spike_slab import SpikeSlab
from bpinn_cli.papers.paper1.fitting import Candidate, fit_pool
from bpinn_cli.papers.paper1.graph import tidy
from bpinn_cli.papers.paper1.mutations import Mutator
from bpinn_cli.papers.paper1.nodal import NodalModel

STARTS = 128
FREE_FITS = 6
SOFTNESS = np.geomspace(0.2, 0.003, 11).tolist()
"""The size below which the penalty is flat, fit by fit."""
VANISHED = 0.005


def thinned(model: NodalModel, prior: SpikeSlab, mutator: Mutator) -> list[Candidate]:
    """The better half of the starts, best first."""
    pool = [Candidate(mutator.fresh()) for _ in range(STARTS)]
    for _ in range(FREE_FITS):
        fit_pool(model, prior, pool)
    pool = sorted(pool, key=lambda candidate: candidate.energy)[: STARTS // 2]
    for softness in SOFTNESS:
        fit_pool(model, prior, pool, penalty=(prior.cost / 2, softness))
        graphs = ({e: w for e, w in c.graph.items() if abs(w) > VANISHED} for c in pool)
        pool = [Candidate(tidy(graph, mutator.depth)) for graph in graphs]
    fit_pool(model, prior, pool)
    return sorted(pool, key=lambda candidate: candidate.score)
