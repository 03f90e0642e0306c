"""What marching in time and its methods share: the front, and the errors that are allowed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Protocol

import numpy as np
from numpy import ndarray

from bpinn_cli.problem.language.calculus import Jet
from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.system import Layout
from bpinn_cli.solvers.exact.typical import Typical


@dataclass(frozen=True)
class Guide:
    """At each of its times, `steer(index, state, batch, groups)` gives those groups' new state.

    If it `is_all` that a march is for, no steps are kept.
    """

    times: ndarray
    steer: Callable[[int, ndarray, Batch, ndarray], ndarray]
    is_all: bool = False


@dataclass(frozen=True)
class Pace:
    """`tolerance` is relative. A group fails once it has tried `most` steps."""

    tolerance: float
    first: float
    longest: float
    until: ndarray | float
    most: int
    tangent: bool
    guide: Guide | None = None


@dataclass
class Front:
    """How far each unfinished group has come. The last axis of each array is the group.

    `state` is (levels, n, C, G). `peak` and `floor` are for each watched level of each field.
    `memory` is the method's own, and is zero after a switch or a step that was refused.
    """

    ids: ndarray
    knots: ndarray
    breaks: ndarray
    event_times: ndarray
    segment: ndarray
    t: ndarray
    h: ndarray
    is_fresh: ndarray
    state: ndarray
    memory: ndarray
    peak: ndarray
    floor: ndarray

    def take(self, kept: ndarray) -> Front:
        groups = len(self.ids)
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{k: v[..., kept] for k, v in parts.items() if v.shape[-1] == groups})


@dataclass(frozen=True)
class Trial:
    """A step of every group. `error` is over what is allowed, and NaN where the step failed.

    `finish` gives all the columns' nodes (n, S + 1, C, G), their levels at the end, and `memory`.
    A group `is_unsuited` if it should be left to another method.
    """

    error: ndarray
    sizes: ndarray
    finish: Callable[[], tuple[ndarray, Sequence[ndarray], ndarray]]
    is_unsuited: ndarray | np.bool = np.False_


class Stepper(Protocol):
    """`shares` are where in a step it evaluates the equations. Its error grows as h^`order`."""

    shares: ndarray
    order: int

    def __call__(
        self, front: Front, batch: Batch, times: ndarray, widths: ndarray, pace: Pace
    ) -> Trial:
        """`times` are (1, shares, C or 1, G) and `widths` (C or 1, G)."""


class Allowance:
    """Errors are relative to each field's present size, so that small beginnings are followed."""

    def __init__(self, layout: Layout, typical: Typical) -> None:
        assert layout.structure.time
        self.layout, time = layout, layout.structure.time
        lower, upper = layout.setting.interval(time)
        self.span = upper - lower
        level, orders = np.arange(layout.depth + 1)[:, None], layout.time_orders
        is_watched = (level <= orders) & ((level > 0) | (orders == 0))
        is_watched &= [not state.is_flux for state in layout.states.values()]
        self.watched = np.flatnonzero(is_watched.any(1)).tolist()
        """The levels with anything that is carried from step to step, or with an algebraic field.
        """
        self.mask = np.where(is_watched[self.watched], 1.0, 0.0)[..., None]
        self.typical = np.array(
            [
                [
                    1.0 if s.is_flux else typical.size(Jet(f, (time,) * max(s.time_order - i, 0)))
                    for f, s in layout.states.items()
                ]
                for i in self.watched
            ]
        )[..., None]

    def largest(self, values: ndarray) -> ndarray:
        """From (n, ...) to (fields, ...)."""
        return np.maximum.reduceat(values, self.layout.firsts) if self.layout.has_space else values

    def weights(self, sizes: ndarray, front: Front, tolerance: float) -> ndarray:
        """One over the error allowed, for the (watched, fields, G) sizes within a step."""
        return self.mask / (tolerance * (sizes + tolerance * front.peak + front.floor))
