"""Which posterior and sampler a run's settings mean."""

from functools import partial
from typing import Any

import torch

from bpinn_cli.errors import InputError
from bpinn_cli.model.gaussian import GaussianPosterior
from bpinn_cli.model.network import Network
from bpinn_cli.model.paper import PaperPosterior, check_paper_problem
from bpinn_cli.model.spike_slab import SpikeSlab
from bpinn_cli.problem.schema import Problem
from bpinn_cli.samplers.adaptive.sampler import AdaptiveSampler
from bpinn_cli.samplers.base import Budget, Sampler
from bpinn_cli.samplers.gaussian.calibration import Calibration
from bpinn_cli.samplers.gaussian.published import refine_published
from bpinn_cli.samplers.gaussian.refinement import refine
from bpinn_cli.samplers.gaussian.sampler import GaussianSampler
from bpinn_cli.samplers.sa_sgld import SgldSampler
from bpinn_cli.samplers.sparse.sampler import SparseSampler
from bpinn_cli.settings import Settings


def build_sampler(problem: Problem, settings: Settings) -> Sampler[Any]:
    """`settings` must have had its preset applied."""
    device = torch.device(settings.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device={settings.device}: torch finds no such GPU. Use device=cpu.")
    if settings.prior.name == "adaptive_sparse":
        return AdaptiveSampler(problem, settings)
    if settings.model == "calibrated":
        calibration = Calibration(GaussianPosterior(problem, settings.device), settings)
        return GaussianSampler(calibration, partial(refine, calibration))
    return _paper_1(problem, settings)


def _paper_1(problem: Problem, settings: Settings) -> Sampler[Any]:
    check_paper_problem(problem)
    shape = settings.network
    hidden = (shape.width or 64,) * (shape.depth or 4)
    network = Network((len(problem.domain.coordinates), *hidden, 1), shape.name, shape.clip)
    prior = SpikeSlab(network, settings.prior.u, settings.prior.rho0)
    posterior = PaperPosterior(problem, settings.physics, settings.simulation_seed, settings.device)
    if settings.prior.name == "gaussian":
        calibration = Calibration(GaussianPosterior(problem, settings.device), settings)
        return GaussianSampler(
            calibration, lambda _, random: refine_published(calibration, posterior, network, random)
        )
    if settings.sampler.name == "sa_sgld":
        return SgldSampler(posterior, prior, Budget.of(settings, 200), settings.sampler)
    return SparseSampler(posterior, prior, Budget.of(settings, 8000), settings.sampler.searches)
