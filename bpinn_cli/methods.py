"""Which posterior and sampler a run's settings mean. Each is imported only when it is chosen."""

from typing import Any

import torch
from torch import Tensor

from bpinn_cli.analysis.assessment import Yardsticks
from bpinn_cli.analysis.distances import Law
from bpinn_cli.analysis.prediction import Predictor
from bpinn_cli.errors import InputError
from bpinn_cli.numerics.workers import load_linear_algebra
from bpinn_cli.posteriors.exact.sampler import ExactSampler
from bpinn_cli.problem.schema import Problem, Truth
from bpinn_cli.samplers.base import Budget, Sampler
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.exact.model import Equations
from bpinn_cli.solvers.exact.structure import Unsuitable


def build_sampler(problem: Problem, settings: Settings) -> Sampler[Any]:
    """`settings` must have had its preset applied."""
    device = torch.device(settings.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={settings.device}: torch finds no such GPU. Use device=cpu.")
    load_linear_algebra(settings.device)
    if settings.solver != "network":
        try:
            equations = Equations(problem)
            if settings.solver == "exact" or not equations.is_slower_than_network:
                return ExactSampler(equations, settings)
        except Unsuitable as reason:
            if settings.solver == "exact" or problem.features:
                needs = f" Only it can take {', '.join(sorted(problem.features))}." * bool(
                    problem.features
                )
                raise InputError(
                    f"the exact solver cannot take this problem: {reason}.{needs}"
                ) from None
    if features := sorted(problem.features):
        method = "the network solver" if settings.model == "calibrated" else "model=paper"
        raise InputError(f"{method} cannot take {', '.join(features)}.")
    if settings.prior.name == "adaptive_sparse":
        from bpinn_cli.papers.paper2.sampler import AdaptiveSampler

        return AdaptiveSampler(problem, settings)
    if settings.model == "calibrated":
        return _network(problem, settings)
    return _paper_1(problem, settings)


def yardsticks(problem: Problem, truth: Truth, settings: Settings) -> Yardsticks:
    def reference(near: Tensor) -> Law | None:
        if settings.model == "paper":
            from bpinn_cli.papers.paper1.losses import limit_law

            weights = [
                settings.physics.strength(problem.size, r.is_condition) for r in problem.relations
            ]
            return limit_law(problem, truth, weights)
        from bpinn_cli.analysis.references import exact_posterior

        return exact_posterior(problem, truth, near)

    def losses(predictor: Predictor) -> dict[str, float]:
        if problem.parameters or problem.relations:
            return {}
        from bpinn_cli.papers.paper2.losses import pinn_metrics

        return pinn_metrics(problem, truth, settings, predictor)

    return Yardsticks(reference, losses)


def _network(problem: Problem, settings: Settings) -> Sampler[Any]:
    """The calibrated network, verified by the exact solver wherever that is the default."""
    from bpinn_cli.analysis.agreement import Agreement
    from bpinn_cli.posteriors.network.sampler import GaussianSampler
    from bpinn_cli.posteriors.verified import Verified
    from bpinn_cli.solvers.network.calibration import Calibration
    from bpinn_cli.solvers.network.model import GaussianPosterior
    from bpinn_cli.solvers.network.refinement import refine

    calibration = Calibration(GaussianPosterior(problem, settings.device), settings)
    network = GaussianSampler(calibration, refine)
    try:
        if (equations := Equations(problem)).is_slower_than_network:
            return network
        exact = ExactSampler(equations, Settings(solver="exact", errors=settings.errors))
    except Unsuitable:
        return network
    physics = settings.physics
    agreement = Agreement(
        problem,
        other_priors=bool(equations.priors.functions),
        other_physics=physics.weight != "auto" or not (physics.alpha1 and physics.alpha2),
    )
    return Verified(network, exact, agreement, settings.seed)


def _paper_1(problem: Problem, settings: Settings) -> Sampler[Any]:
    from bpinn_cli.numerics.network import Network
    from bpinn_cli.papers.common.scope import check_paper_problem
    from bpinn_cli.papers.common.spike_slab import SpikeSlab
    from bpinn_cli.papers.paper1.gaussian_weights import refine_published
    from bpinn_cli.papers.paper1.posterior import PaperPosterior
    from bpinn_cli.papers.paper1.sa_sgld import SgldSampler
    from bpinn_cli.papers.paper1.sampler import SparseSampler
    from bpinn_cli.posteriors.network.sampler import GaussianSampler
    from bpinn_cli.solvers.network.calibration import Calibration
    from bpinn_cli.solvers.network.model import GaussianPosterior

    check_paper_problem(problem)
    shape = settings.network
    hidden = (shape.width or 64,) * (shape.depth or 4)
    network = Network((len(problem.domain.coordinates), *hidden, 1), shape.name, shape.clip)
    prior = SpikeSlab(network, settings.prior.u, settings.prior.rho0)
    posterior = PaperPosterior(problem, settings.physics, settings.simulation_seed, settings.device)
    if settings.prior.name == "gaussian":
        calibration = Calibration(GaussianPosterior(problem, settings.device), settings)
        return GaussianSampler(
            calibration, lambda own, _, random: refine_published(own, posterior, network, random)
        )
    if settings.sampler.name == "sa_sgld":
        return SgldSampler(posterior, prior, Budget.of(settings, 200), settings.sampler)
    return SparseSampler(posterior, prior, Budget.of(settings, 8000), settings.sampler.searches)
