"""How far a run has come. It is all that a resume needs."""

from dataclasses import dataclass, field
from typing import Literal

from bpinn_cli.noise.selection import Selection
from bpinn_cli.posteriors.exact.answer import Answer
from bpinn_cli.posteriors.exact.emulator import Emulator
from bpinn_cli.posteriors.exact.peaks import Peaks
from bpinn_cli.posteriors.exact.search import Search
from bpinn_cli.posteriors.exact.targets import Method
from bpinn_cli.samplers.base import State
from bpinn_cli.samplers.bends import Proposal
from bpinn_cli.samplers.importance import Round
from bpinn_cli.samplers.mixture import Mixture
from bpinn_cli.solvers.exact.solver import Resolution

CHEAP = 4e-4
"""Estimated seconds a solve, below which thousands of them are no burden."""
MOST_SECONDS = 150.0
"""Estimated seconds of sampling, after which a run ends with what it has."""


@dataclass(frozen=True, kw_only=True)
class Progress(State):
    task: Literal["begin", "descend", "climb", "follow", "refine", "errors", "sample"] = "begin"
    resolution: Resolution
    searches: int = 0
    starts: int = 0
    search: Search | None = None
    horizon: float | None = None
    """Where a chaotic record is cut off for the search. It is infinite if that proved needless."""
    peaks: Peaks | None = None
    ridges: Mixture | None = None
    refinements: int = 0
    shift: float = 0.0
    errors: dict[str, Selection] = field(default_factory=dict)
    error_rounds: int = 0
    method: Method = "exact"
    proposal: Proposal | None = None
    emulator: Emulator | None = None
    emulations: int = 0
    copies: int = 1
    rounds: list[Round] = field(default_factory=list)
    drawn: int = 0
    seconds: float = 0.0
    redraws: int = 0
    answer: Answer | None = None
    doubts: list[tuple[str, str]] = field(default_factory=list)
