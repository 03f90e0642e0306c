"""Paper 1's posterior with Gaussian weights in place of sparse ones, and nothing else tuned."""

from dataclasses import replace

from bpinn_cli.numerics.network import Network
from bpinn_cli.numerics.random import Random
from bpinn_cli.papers.paper1.posterior import FINEST_LEVEL, PaperPosterior
from bpinn_cli.solvers.network.calibration import Calibration, Fit
from bpinn_cli.solvers.network.features import scaled_form, starting_point, with_random_features
from bpinn_cli.solvers.network.mode import find_mode
from bpinn_cli.solvers.network.model import Model
from bpinn_cli.solvers.network.refinement import Pair, Refinement
from bpinn_cli.solvers.network.system import System

INPUT_SCALE = 1.0
AMPLITUDE = 10.0


def published_model(
    calibration: Calibration, paper: PaperPosterior, network: Network, random: Random
) -> Model:
    prior, problem = calibration.settings.prior, paper.problem
    form = scaled_form(problem, problem.fields[0], network, (0.0, 1.0))
    scales = (prior.input_scale or INPUT_SCALE,) * network.sizes[0]
    field = with_random_features(form, scales, prior.output_scale or AMPLITUDE, random)
    standard = starting_point(calibration, random).standard
    return Model((field,), standard, paper.rules, paper.strengths, paper.degree, "none")


def refine_published(
    calibration: Calibration, paper: PaperPosterior, network: Network, random: Random
) -> Refinement:
    """The network and lambda are the model's own here, so only the nodes are refined."""

    def fit_at(level: int, model: Model) -> Fit:
        nodes = paper.at_level(level)
        point = find_mode(
            System.of(calibration.posterior, replace(model, rules=nodes.rules, degree=nodes.degree))
        )
        return replace(Fit.of(point, 1.0), physics_residual=0.0, shift=0.0)

    state, fit = Refinement(), fit_at(0, published_model(calibration, paper, network, random))
    for level in range(1, FINEST_LEVEL + 1):
        finer = fit_at(level, fit.model)
        state, fit = state.offered(Pair.of(fit, finer)), finer
        if state.is_done:
            break
    return replace(state, is_done=True)
