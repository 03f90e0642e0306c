"""How far a run with Gaussian weights has come."""

from dataclasses import dataclass, field

from bpinn_cli.posteriors.network.collapsed import ChainState, Path
from bpinn_cli.posteriors.network.errors import Inferred
from bpinn_cli.posteriors.network.laplace import Laplace
from bpinn_cli.samplers.base import State
from bpinn_cli.samplers.transport import Mixture, Tuning
from bpinn_cli.solvers.network.calibration import Fit
from bpinn_cli.solvers.network.refinement import Refinement


@dataclass(frozen=True, kw_only=True)
class GaussianState(State):
    """Each stage fills in its part, in this order."""

    refinement: Refinement
    earlier_errors: dict[str, Inferred] = field(default_factory=dict)
    """What an earlier network found, under which this one is refined."""
    rebuilds: int = 0
    modes: list[Fit] | None = None
    errors: dict[str, Inferred] | None = None
    laplaces: list[Laplace] | None = None
    proposal: Mixture | None = None
    tuning: Tuning | None = None
    """Set while the proposal is being fitted."""
    positions: list[ChainState] | None = None
    rounds: int = 0
    moves: int = 0
    """The moves of z in a cycle. Zero until the warm-up ends."""
    kept: Path | None = None
    """The draws whose fields can be evaluated anywhere."""
    shift: float = 0.0

    @property
    def laplace_error(self) -> float:
        return max(laplace.error for laplace in self.laplaces or ())
