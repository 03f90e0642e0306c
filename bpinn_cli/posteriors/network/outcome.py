"""What a run with Gaussian weights ends with: its fields' draws, its doubts and its details."""

import torch
from torch import Tensor

from bpinn_cli.posteriors.network.objections import pressed_bounds, unmet_conditions
from bpinn_cli.posteriors.network.state import GaussianState
from bpinn_cli.samplers.base import Draws, Outcome
from bpinn_cli.solvers.base import TOLERATED_SHIFT
from bpinn_cli.solvers.network.calibration import Calibration
from bpinn_cli.solvers.network.fields import Ensemble
from bpinn_cli.solvers.network.weight_prior import FieldModel
from bpinn_cli.solvers.resolution import unresolved

KEPT_DRAWS = 1024
KEPT_NETWORKS = 128


def outcome(calibration: Calibration, state: GaussianState) -> Outcome:
    assert state.draws is not None and state.kept is not None and state.modes is not None
    pair, path = state.refinement.pair, state.kept
    fit, model, shift = pair.fit, pair.fit.model, max(pair.shift, state.shift)
    doubts = _doubts(state, shift, state.draws)
    path = path.thinned(max(KEPT_DRAWS // path.free.shape[1], 1))
    fields = [
        _ensemble(field, hidden, path.free[..., block])
        for field, block, hidden in zip(model.fields, model.blocks, path.hidden, strict=True)
    ]
    details = {
        "sampler": "collapsed" if state.proposal else "laplace",
        "features": model.basis.name,
        "networks": {f.form.name: list(f.form.network.sizes[1:-1]) for f in model.fields},
        "shift_on_refining": shift,
        "optima": len(state.modes),
    }
    if calibration.settings.model == "calibrated":
        details["physics_weight"] = fit.penalty * calibration.precision(model)
        best = state.modes[0].model
        doubts += unmet_conditions(calibration, best) + pressed_bounds(calibration, best)
    if not state.proposal:
        details["laplace_error"] = state.laplace_error
    standard = path.standard.flatten(0, 1)
    return Outcome(state.draws, fields, standard, doubts, details, state.modes[0].answer.sd.cpu())


def _ensemble(field: FieldModel, hidden: Tensor, free: Tensor) -> Ensemble:
    parts = [
        field.with_hidden(own).ensemble(draws) for own, draws in zip(hidden, free, strict=True)
    ]
    changes = torch.cat([part.changes for part in parts if part.changes is not None])
    return Ensemble(field.form, torch.cat([part.weights for part in parts]), changes)


def _doubts(state: GaussianState, shift: float, draws: Draws) -> list[tuple[str, str]]:
    doubts = unresolved(
        shift,
        "a finer network or finer points",
        "The solution may be too sharp, or the data too exact, for this network. Try a smaller "
        "domain, smoother conditions, or a stated sigma that allows for errors in the data.",
    )
    if state.proposal and (failed := float(draws.stats["failed_solve"].double().mean())) > 0.1:
        doubts.append((
            "unconverged",
            f"the equation could not be solved at {failed:.0%} of the proposals, so part of the "
            "posterior may be missing. Try narrower priors, or add conditions.",
        ))  # fmt: skip
    if not state.proposal and not state.laplace_error < TOLERATED_SHIFT:
        doubts.append((
            "unconverged",
            f"the Laplace approximation failed its check: it may be off by "
            f"{state.laplace_error:.2g} sd. Use sampler=collapsed, which is exact.",
        ))  # fmt: skip
    return doubts
