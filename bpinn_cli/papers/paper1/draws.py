"""What the samplers of paper 1's posterior record, once they have drawn the weights."""

from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper1.posterior import PaperPosterior
from bpinn_cli.samplers.base import Draws, Outcome
from bpinn_cli.solvers.network.fields import Ensemble
from bpinn_cli.solvers.resolution import unresolved


def paper_draws(
    posterior: PaperPosterior, network: Network, weights: Tensor, random: Random
) -> Draws:
    """One chain, with theta drawn from (4.4) for each of the (draws, P) weights.

    Nearly all of theta's spread is that Gaussian, so its draws look independent even when the
    weights are stuck. Its conditional mean does not hide that, and is watched too.
    """
    conditional = posterior.conditional(network, weights)
    means = posterior.parameters(conditional.mean)
    return Draws(
        conditional.draw(random.normal(*conditional.mean.shape).to(weights)).double()[None],
        {posterior.problem.fields[0]: posterior.probes(network, weights).double()[None]},
        {f"{name}_conditional_mean": mean.double().T for name, mean in means.items()},
        {"active_weights": (weights != 0).sum(1)[None]},
    )


def paper_outcome(
    posterior: PaperPosterior, draws: Draws, ensemble: Ensemble, standard: Tensor, shift: float
) -> Outcome:
    doubts = unresolved(
        shift,
        "finer quadrature or the uncompressed data",
        "The field may be too sharp for the paper's model; try model=calibrated.",
    )
    details = {"shift_on_refining": shift}
    return Outcome(draws, [ensemble], standard, doubts, details)
