"""The two bases in which a field is linear in its free weights c, and all that they differ in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from torch import Tensor

from bpinn_cli.numerics.network import Network
from bpinn_cli.solvers.base import TOLERATED_SHIFT
from bpinn_cli.solvers.network.answer import SETTLED
from bpinn_cli.solvers.network.terms import Values

if TYPE_CHECKING:
    from bpinn_cli.solvers.network.calibration import Fit
    from bpinn_cli.solvers.network.conditional import Conditional
    from bpinn_cli.solvers.network.model import Model
    from bpinn_cli.solvers.network.system import System


class Basis(Protocol):
    name: ClassVar[str]
    tolerance: ClassVar[float]
    """How far, in sd, the next finer model may move an unknown number before refining stops."""
    searches: ClassVar[int]
    """The most starts from which to look for other modes."""
    laplace_needs_finer: ClassVar[bool]
    """Whether Laplace's draws must be checked against the finer model, as exact draws are."""

    def first_free(self, network: Network) -> int:
        """The first layer whose weights are free."""

    def guess(self, system: System, mode: Model) -> tuple[Tensor, Sequence[Values]]:
        """Where to linearise a system to be near a mode: c, and any jets to use in its place."""

    def modes_for(self, fit: Fit, known: list[Fit]) -> list[Fit]:
        """The modes that can start solves in `fit`'s model, given those known in another."""

    def marginal(self, conditional: Conditional, standard: Tensor) -> tuple[Tensor, Tensor]:
        """At (B, unknowns) z: c's centre, and the log density of z that Laplace must match."""


@dataclass(frozen=True)
class RandomFeatures:
    """Hidden weights from their prior, and a free output layer. They span any smooth field."""

    name: ClassVar[str] = "random"
    tolerance: ClassVar[float] = SETTLED
    searches: ClassVar[int] = 8
    laplace_needs_finer: ClassVar[bool] = True

    def first_free(self, network: Network) -> int:
        return network.depth

    def guess(self, system: System, mode: Model) -> tuple[Tensor, Sequence[Values]]:
        # The mode may have other hidden weights, so only its fields carry over.
        around = [mode.values(term.points, term.operator.jets) for term in system.terms]
        return 0 * system.model.free, around

    def modes_for(self, fit: Fit, known: list[Fit]) -> list[Fit]:
        return known

    def marginal(self, conditional: Conditional, standard: Tensor) -> tuple[Tensor, Tensor]:
        return conditional.at_zero_noise(standard)


@dataclass(frozen=True)
class LearnedFeatures:
    """The tangent space of a trained network, with every weight free.

    It is dear to refine, and holds only near the mode that it was trained at. Laplace's draws stay
    near that mode, where its own checks cover the space.
    """

    name: ClassVar[str] = "learned"
    tolerance: ClassVar[float] = TOLERATED_SHIFT
    searches: ClassVar[int] = 0
    laplace_needs_finer: ClassVar[bool] = False

    def first_free(self, network: Network) -> int:
        return 0

    def guess(self, system: System, mode: Model) -> tuple[Tensor, Sequence[Values]]:
        return mode.free, ()

    def modes_for(self, fit: Fit, known: list[Fit]) -> list[Fit]:
        return [fit]

    def marginal(self, conditional: Conditional, standard: Tensor) -> tuple[Tensor, Tensor]:
        if conditional.system.posterior.is_linear:
            return conditional.at_zero_noise(standard)
        return conditional.profile(standard)
