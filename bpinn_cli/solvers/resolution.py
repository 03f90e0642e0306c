"""The check, on a posterior's draws, that a finer calculation would give the same answer."""

import math

from torch import Tensor

from bpinn_cli.solvers.base import TOLERATED_SHIFT


def reweighting_shift(changes: Tensor) -> float:
    """How far, in posterior sd, a mean can move when the draws' log densities change by these.

    To first order the mean of any f moves by Cov(f, change), which is at most sd(f) sd(change).
    """
    return float(changes.std().nan_to_num(math.inf, math.inf))


def unresolved(shift: float, cause: str, advice: str) -> list[tuple[str, str]]:
    """The doubt that a shift raises, if it raises one."""
    reason = f"{cause} could move the answer by {shift:.2g} sd. {advice}"
    return [] if shift < TOLERATED_SHIFT else [("unresolved", reason)]
