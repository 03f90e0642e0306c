"""Collocation in time at Radau's points (Hairer and Wanner, Solving ODEs II, section IV.5).

It damps stiff and rough starts, and its last stage is the step's end, so algebraic relations hold
there. With S stages it has order 2S - 1 at the ends of steps and S + 1 between them.
"""

from functools import cache

import numpy as np
from numpy import ndarray
from numpy.polynomial import legendre, polynomial


class Radau:
    def __init__(self, stages: int) -> None:
        self.stages = stages
        self.nodes = (legendre.legroots([0] * (stages - 1) + [-1, 1]).real + 1) / 2
        self.nodes[-1] = 1.0
        lagrange = np.linalg.inv(polynomial.polyvander(self.nodes, stages - 1))
        self.integral = polynomial.polyval(self.nodes, polynomial.polyint(lagrange)).T
        """From the stages' rates to their changes since the step's start, for a step of one."""
        # The start is where the defect is largest. The other is between two stages.
        self.checks = np.array([0.0, self.nodes[stages // 2 :][:2].mean()])
        self.at_checks = polynomial.polyval(self.checks, lagrange).T
        self.integral_to_checks = polynomial.polyval(self.checks, polynomial.polyint(lagrange)).T
        nodal = polynomial.polyfromroots(self.nodes)
        errors = polynomial.polyval(np.linspace(0, 1, 101), polynomial.polyint(nodal))
        self.error_of_defect = np.abs(errors).max() / np.abs(polynomial.polyval(self.checks, nodal))
        """The largest error within a step of one, for a defect of one at each check."""
        self._dense = np.linalg.inv(polynomial.polyvander(np.append(0.0, self.nodes), stages))

    def weights(self, shares: ndarray, order: int = 0) -> ndarray:
        """Of the values at a step's start and its stages, for a derivative at shares of it."""
        coefficients = polynomial.polyder(self._dense, order)
        return polynomial.polyvander(shares, len(coefficients) - 1) @ coefficients


radau = cache(Radau)
