"""The measurements' residuals."""

from torch import Tensor

from bpinn_cli.analysis.prediction import Predictor


def standardised_residuals(predictor: Predictor, means: dict[str, float]) -> dict[str, Tensor]:
    """Measurement minus posterior mean, over sigma. `means` supplies each inferred sigma."""
    problem = predictor.problem
    # With many measurements, every draw is close to the mean on the scale of the noise.
    predictor = predictor.thinned(
        max(4, 2_000_000 // problem.size), max(1, 200_000 // problem.size)
    )
    residuals = {}
    for observation in problem.observations:
        stated = observation.sigma
        sigma = stated if isinstance(stated, float) else means[observation.sigma_name]
        fitted = predictor.mean(observation.of, observation.data.points)
        residuals[observation.name] = observation.errors(fitted) / sigma
    return residuals
