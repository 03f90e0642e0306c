"""How much sampling a model can afford.

Work is counted in floating-point operations and never in seconds, so that runs repeat.
"""

from dataclasses import dataclass

from bpinn_cli.posteriors.network.hamiltonian import LEAPFROG_STEPS, suits_hmc
from bpinn_cli.samplers.base import Budget
from bpinn_cli.settings import Settings
from bpinn_cli.solvers.base import TOLERATED_SHIFT
from bpinn_cli.solvers.network.answer import SETTLED
from bpinn_cli.solvers.network.system import System

STEP_WORK = 4e10
RUN_WORK = 4e12
CHEAP = 1e8
PRACTICAL = 1e9
"""Exact draws that cost this much take about a second for a thousand, and ten."""


@dataclass(frozen=True)
class Effort:
    system: System
    settings: Settings

    @property
    def draw(self) -> float:
        """The cost of one exact draw, with an allowance for the calls themselves."""
        system = self.system
        factoring = 2.0 * (system.height + system.size) * system.size**2
        if suits_hmc(system):
            return LEAPFROG_STEPS * (factoring + 3e7)
        return (factoring + 1e7) * (1 if system.posterior.is_linear else 5)

    @property
    def is_practical(self) -> bool:
        return self.draw < PRACTICAL

    @property
    def starts(self) -> int:
        """How many searches for other modes."""
        most = self.system.model.basis.searches
        return most if self.draw < 3 * PRACTICAL else most // 4

    @property
    def block(self) -> int:
        """Draws a chain in one step."""
        return 32 * min(max(round(STEP_WORK / self.draw / self.settings.chains / 32), 1), 16)

    @property
    def budget(self) -> Budget:
        chains, ess = self.settings.chains, self.settings.sampler.ess
        affordable = RUN_WORK * ess / 400 / (self.draw * chains)
        return Budget.of(self.settings, int(min(max(affordable, 64), 20 * ess)))

    def wants_exact_draws(self, laplace_error: float | None = None) -> bool:
        """Before Laplace has been tried, or given its error in sd.

        Where exact draws are practical, Laplace must be within their Monte Carlo error.
        """
        if self.settings.sampler.name != "auto":
            return self.settings.sampler.name == "collapsed"
        if laplace_error is None:
            return self.draw < CHEAP
        allowed = SETTLED if self.is_practical else TOLERATED_SHIFT
        return self.budget.most > 150 and not laplace_error < allowed
