"""What the network's mode says against the problem: a broken condition, or a prior's bound."""

import math

from bpinn_cli.posteriors.exact.bounds import FAR_BETTER
from bpinn_cli.problem.language.calculus import show
from bpinn_cli.solvers.network.calibration import Calibration
from bpinn_cli.solvers.network.mode import Linearisation
from bpinn_cli.solvers.network.model import Model
from bpinn_cli.solvers.network.system import System

BROKEN = 0.01
"""A condition's root mean square residual, as a share of what its fields' own scales would give."""
REACH = 3.0
"""A linearisation is trusted beyond a bound for this many times its distance from the median."""


def unmet_conditions(calibration: Calibration, model: Model) -> list[tuple[str, str]]:
    """A penalty settles on a compromise between conditions that cannot all hold."""
    relations = calibration.posterior.problem.relations
    return [
        (
            "unresolved",
            f"{show(relation.residual)} = 0 at {relation.region} does not hold in the answer: it "
            f"is off by {share:.0%} of its scale. Look for conditions that conflict with each "
            "other or with the equation, or for too small a physics.weight.",
        )
        for relation, rule in zip(relations, model.rules, strict=True)
        if relation.is_condition
        and calibration.settings.physics.alpha2
        and not (share := calibration.relative_residual(model, relation, rule)) < BROKEN
    ]


def pressed_bounds(calibration: Calibration, model: Model) -> list[tuple[str, str]]:
    """The score test: what the linearised likelihood gains when a parameter passes its bound.

    With z's linearised posterior N(m, v), and the prior N(0, 1) divided out, the log likelihood is
    m z / v - (1 / v - 1) z^2 / 2. Here z stands for the parameter along its tangent.
    """
    posterior, doubts = calibration.posterior, []
    priors = list(posterior.unknowns.items())[: posterior.count]
    if all(prior.is_located for _, prior in priors):
        return []
    point = Linearisation(System.of(posterior, model), model.free, model.standard)
    means, sds = point.moved()[1].tolist(), point.root[len(model.free) :].norm(dim=1).tolist()
    for (name, prior), z, mean, sd in zip(priors, model.standard, means, sds, strict=False):
        value, slope = map(float, prior.value_and_slope(z))
        bound, median = prior.bounds[mean > 0], float(prior.value(0 * z))
        if prior.is_located or math.isinf(bound):
            continue
        precision = max(sd**-2 - 1, 0.0)
        edge = float(z) + (bound - value) / slope if slope else float(z)
        score = mean / sd**2 - precision * edge
        curvature = precision + (slope / (REACH * (bound - median))) ** 2
        if score * mean > 0 and score**2 > 2 * FAR_BETTER * curvature:
            reason = (
                f"the data press {name} against its prior's {'upper' if mean > 0 else 'lower'} "
                f"bound, {bound:.6g}, and fit far better beyond it. Widen the prior, or check the "
                "equation and the units."
            )
            doubts.append(("misfit", reason))
    return doubts
