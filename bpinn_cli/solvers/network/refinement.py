"""Finer and finer models, until two in a row give the same answer."""

import math
from dataclasses import dataclass, replace

from bpinn_cli.numerics.random import Random
from bpinn_cli.solvers.base import TOLERATED_SHIFT
from bpinn_cli.solvers.network import learning
from bpinn_cli.solvers.network.answer import SETTLED
from bpinn_cli.solvers.network.calibration import Calibration, Fit
from bpinn_cli.solvers.network.features import (
    falls_short,
    first_fit,
    resized_fit,
    retuned,
    wider_fit,
)
from bpinn_cli.solvers.network.learning import Learner, learn, new_learner

MOST_FEATURES = 1400
FEW_FEATURES = 100
"""Both over all fields."""
LEANER = 0.7
MOST_RESTARTS = 3
ROOM_TO_RESTART = 700
"""The most features from which a restart can still double them."""


@dataclass(frozen=True)
class Pair:
    """A model to sample, the finer one that it was checked against, and their distance in sd."""

    fit: Fit
    finer: Fit
    shift: float

    @classmethod
    def of(cls, fit: Fit, finer: Fit) -> Pair:
        # Two models can agree because both fail to solve the equation in the same way.
        unsolved = math.sqrt(finer.unsolved) / 100
        return cls(fit, finer, max(fit.answer.shift(finer.answer), finer.shift, unsolved))

    @property
    def is_settled(self) -> bool:
        numbers = self.fit.answer.shift(self.finer.answer, on_fields=0)
        return self.shift < TOLERATED_SHIFT and numbers < self.fit.model.basis.tolerance


@dataclass(frozen=True)
class Refinement:
    """The latest model with random features, the latest with learned ones, and the best pair."""

    random_fit: Fit | None = None
    learner: Learner | None = None
    learned_fit: Fit | None = None
    best: Pair | None = None
    progress: float = 1.0
    """By what factor the last doubling eased the physics' mean square."""
    restarts: int = 0
    """How often the posterior's modes or draws have sent the refinement back."""
    is_done: bool = False

    @property
    def pair(self) -> Pair:
        assert self.best is not None
        return self.best

    @property
    def can_learn(self) -> bool:
        """Above three dimensions the last stage would take more than 2 GB."""
        stages = len(learning.STAGES) - bool(self.random_fit and _is_spacious(self.random_fit))
        return (self.learner.stage if self.learner else 0) < stages

    @property
    def stage(self) -> str:
        if self.learner and self.can_learn:
            return f"learning features: stage {self.learner.stage + 1}"
        return f"refining: {self.random_fit.model.width} features" if self.random_fit else "fitting"

    def offered(self, pair: Pair) -> Refinement:
        if pair.is_settled or self.best is None or pair.shift < self.best.shift:
            return replace(self, best=pair, is_done=pair.is_settled)
        return self


def refine(calibration: Calibration, state: Refinement, random: Random) -> Refinement:
    """One more step. Random features come first, and learned ones when those look hopeless."""
    if (fit := state.random_fit) is None:
        return Refinement(first_fit(calibration, random))
    best = state.best
    is_tolerable = best is not None and best.shift < TOLERATED_SHIFT
    can_widen = best is None or 2 * len(fit.model.free) <= MOST_FEATURES
    is_stuck = not (can_widen or is_tolerable) and (falls_short(fit) or fit.shift > TOLERATED_SHIFT)
    if state.can_learn and (state.learner or is_stuck or _is_hopeless(state, fit)):
        return _learn(calibration, state, random)
    if not can_widen or (state.learner and best and (is_tolerable or _is_spacious(fit))):
        return replace(state, is_done=True)
    return _widen(calibration, state, fit, random)


def restarted(calibration: Calibration, state: Refinement, fit: Fit) -> Refinement | None:
    """The refinement begun again from this fit, unless no finer model is within reach."""
    has_room = state.learner is None and len(state.pair.finer.model.free) <= ROOM_TO_RESTART
    if calibration.settings.model == "calibrated" and state.restarts < MOST_RESTARTS and has_room:
        return Refinement(retuned(calibration, fit), restarts=state.restarts + 1)
    return None


def _learn(calibration: Calibration, state: Refinement, random: Random) -> Refinement:
    learner, learned = learn(calibration, state.learner or new_learner(calibration, random), random)
    before, state = state.learned_fit, replace(state, learner=learner, learned_fit=learned)
    if not (before and learned) or (state.best is None and calibration.explains_little(learned)):
        return state
    # The later network is the better one, and costs little more to sample.
    return state.offered(Pair.of(learned, before))


def _widen(calibration: Calibration, state: Refinement, fit: Fit, random: Random) -> Refinement:
    wider = wider_fit(calibration, fit, random)
    if fit.model.normalisation == "full" and _conditions_fix_parameters(fit, wider):
        model = replace(fit.model, normalisation="determinant")
        return Refinement(retuned(calibration, replace(fit, model=model)), restarts=state.restarts)
    state = replace(state, progress=fit.unsolved / max(wider.unsolved, 1e-300))
    if 4 * len(wider.model.free) <= MOST_FEATURES and calibration.explains_little(wider):
        # Two models that both miss a fine-scale signal would agree.
        return replace(state, random_fit=wider)
    state = replace(state, random_fit=wider).offered(Pair.of(fit, wider))
    if state.is_done:
        return replace(state, best=_leanest(calibration, Pair.of(fit, wider), random))
    return state if falls_short(fit) else replace(state, random_fit=retuned(calibration, wider))


def _is_spacious(fit: Fit) -> bool:
    """Above three dimensions a doubling of the features costs more than learning, for less."""
    return len(fit.model.fields[0].input_scale) > 3


def _leanest(calibration: Calibration, pair: Pair, random: Random) -> Pair:
    """With as few features as still agree closely with the finer model: a draw costs their cube."""
    while len(pair.fit.model.free) > FEW_FEATURES:
        leaner = Pair.of(resized_fit(calibration, pair.fit, LEANER, random), pair.finer)
        if not leaner.shift < SETTLED:
            break
        pair = leaner
    return pair


def _is_hopeless(state: Refinement, fit: Fit) -> bool:
    """Whether random features are still far from the equation, or each other, after a fair try."""
    if _is_spacious(fit):
        return fit.unsolved > 100 or (state.best is not None and fit.unsolved > 10)
    fair = 128 if len(fit.model.fields[0].input_scale) == 2 else 384
    allowed = 5 if fit.model.width < 2 * fair else 1
    is_far = fit.shift > allowed or fit.unsolved > max(10, state.progress * (allowed > 1))
    disagree = state.best is not None and state.best.shift > 10 * TOLERATED_SHIFT
    return (fit.model.width >= fair and is_far) or (fit.model.width >= 4 * fair and disagree)


def _conditions_fix_parameters(fit: Fit, wider: Fit) -> bool:
    """Whether there are more conditions than the fields alone can meet.

    What they say about the parameters is then real, and must not be normalised away. A residual
    that comes from too few features would have eased.
    """
    return wider.physics_residual > 3 and abs(wider.unsolved - fit.unsolved) < 0.03 * fit.unsolved
