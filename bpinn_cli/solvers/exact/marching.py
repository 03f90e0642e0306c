"""Adaptive steps in time, for a batch in which every group takes steps of its own."""

import numpy as np
from numpy import ndarray

from bpinn_cli.solvers.exact.givens import Batch
from bpinn_cli.solvers.exact.jumps import Events, Sampled, Sampling, Start
from bpinn_cli.solvers.exact.solution import Steps
from bpinn_cli.solvers.exact.stepping import Allowance, Front, Guide, Pace, Stepper
from bpinn_cli.solvers.exact.system import Layout
from bpinn_cli.solvers.exact.typical import Typical

NEGLIGIBLE = 1e-9
"""Below this share of its typical size a field's error is not controlled, unless it starts there.
"""
BLOW_UP = 1e15
"""A solve is given up at this many times the larger of one and a field's typical size."""
RUNAWAY, SOARING, COLLAPSED = 100.0, 1.1, 1e-3
"""On a mesh, where steps are costly, it is given up sooner: at this many times its first or typical
size, if it grows so much in a step that has shrunk to this share of the time since the last
switch."""
START = "start()"
"""The name under which a batch may bring its first state."""
GROUP = "group()"
"""That under which a guided batch has its groups' numbers."""


class Marcher:
    def __init__(self, layout: Layout, typical: Typical, sampled: Sampling | None = None) -> None:
        self.layout, self.allowance = layout, Allowance(layout, typical)
        sampled = sampled or Sampled(layout)
        self.start, self.events = Start(layout, typical, sampled), Events(layout, sampled)
        assert layout.structure.time
        self.time = layout.structure.time
        self.lower, upper = layout.setting.interval(self.time)
        self.nudge = 1e-12 * (upper - self.lower) + 8 * np.spacing(max(abs(self.lower), abs(upper)))
        """How far from a switch its two sides are evaluated. Knots within a few of it coincide."""

    def initial(self, batch: Batch, breaks: ndarray) -> ndarray:
        if START in batch.values:
            return batch.values[START].copy()
        times = {self.time: np.full((1, 1, 1, 1), self.lower + self.nudge)}
        return self.start(batch, times, breaks)

    def _begin(self, batch: Batch, knots: ndarray, breaks: ndarray, pace: Pace) -> Front:
        groups = batch.groups
        if pace.guide:
            nodes = pace.guide.times[:, None, None] + 0 * knots[:1]
            knots = np.sort(np.concatenate([knots, nodes]), 0)
        if self.events.events:
            # A moment before the start, so that a measurement there sees the state before an event.
            knots = np.concatenate([knots[:1] - 1e3 * self.nudge, knots])
        state = self.initial(batch, breaks)
        state[0] = np.nan_to_num(state[0], posinf=0.0, neginf=0.0)
        peak = np.array(
            [self.allowance.largest(np.abs(state[i, :, 0])) for i in self.allowance.watched]
        )
        floor = np.minimum(NEGLIGIBLE * self.allowance.typical, np.where(peak > 0, peak, np.inf))
        front = Front(
            np.arange(groups),
            np.minimum(knots, pace.until),
            breaks,
            self.events.times(batch.leaders),
            np.zeros(groups, int),
            knots[0, 0] + np.zeros(groups),
            np.full(groups, pace.first),
            np.ones(groups, bool),
            state,
            np.zeros((self.layout.size, groups)),
            peak,
            floor,
        )
        self._next_segment(front, np.arange(groups))
        return front

    def _next_segment(self, front: Front, groups: ndarray) -> None:
        knots, beyond = front.knots[:, 0], front.t[groups] + 4 * self.nudge
        if knots.shape[1] == 1:
            front.segment[groups] = np.searchsorted(knots[:, 0], beyond) - 1
        else:
            front.segment[groups] = (knots[:, groups] < beyond).sum(0) - 1

    def _jump(self, front: Front, batch: Batch, groups: ndarray, t: ndarray) -> None:
        """Apply the events at the knots that these groups have reached."""
        is_due = np.abs(front.event_times[:, groups] - front.t[groups]) <= 4 * self.nudge
        for index in np.flatnonzero(is_due.any(1)).tolist():
            own = groups[is_due[index]]
            levels = front.state[..., own]
            breaks = front.breaks[..., own] if front.breaks.shape[-1] > 1 else front.breaks
            times = {self.time: t[None, None, :, own]}
            self.events.apply(index, list(levels[:, :, None]), batch.take(own), times, breaks)
            front.state[..., own] = levels

    def _steer(self, front: Front, batch: Batch, groups: ndarray, guide: Guide) -> None:
        is_due = np.abs(guide.times[:, None] - front.t[groups]) <= 4 * self.nudge
        for index in np.flatnonzero(is_due.any(1)).tolist():
            own = groups[is_due[index]]
            ids = batch.values[GROUP][0, own]
            front.state[..., own] = guide.steer(index, front.state[..., own], batch, ids)

    def __call__(
        self, method: Stepper, batch: Batch, knots: ndarray, breaks: ndarray, pace: Pace
    ) -> tuple[Steps, ndarray]:
        """The steps, and the groups that the method gave up as unsuited to it."""
        front, records, unsuited = self._begin(batch, knots, breaks, pace), [], []
        shares, shortest = method.shares[None, :, None, None], 100 * self.nudge
        limit = BLOW_UP * np.maximum(self.allowance.typical, 1.0) / self.allowance.mask
        runaway = RUNAWAY * np.maximum(self.allowance.typical, front.peak) / self.allowance.mask
        is_going = np.isfinite(front.state[:, :, 0]).all((0, 1))
        for _ in range(pace.most):
            is_going &= front.segment < len(front.knots) - 1
            if not is_going.all():
                if not is_going.any():
                    break
                front, batch = front.take(is_going), batch.take(is_going)
            own = np.arange(front.knots.shape[-1])
            begin, end = (
                front.knots[front.segment, :, own].T,
                front.knots[front.segment + 1, :, own].T,
            )
            left = end[0] - front.t
            is_last = front.h * 1.05 >= left
            h = np.where(is_last, left, np.minimum(front.h, left / 2))
            # Each column keeps its place between its own knots.
            stretch = (end - begin) / (end[0] - begin[0])
            starts, widths = begin + (front.t - begin[0]) * stretch, h * stretch
            times = np.minimum(starts + shares * widths, end - self.nudge)
            times = np.maximum(times, np.maximum(begin, self.lower) + self.nudge)

            trial = method(front, batch, times, widths, pace)
            error = trial.error + 0 * trial.sizes.sum((0, 1))
            is_taken = (error <= 1) | ((h <= shortest) & (error < np.inf))
            growth = np.minimum(0.85 * error ** (-1 / method.order), 5.0)
            # Just after a switch the solution may not be smooth, and the error falls more slowly.
            growth = np.where(
                front.is_fresh & (error > 1),
                np.maximum(np.minimum(growth, error**-0.5), 0.03),
                np.maximum(growth, 0.15),
            )
            wanted = h * np.where(np.isnan(error), 0.4, growth)
            front.h = np.minimum(
                np.where(is_last & (growth > 1), np.maximum(front.h, wanted), wanted), pace.longest
            )
            is_going = np.where(is_taken, (trial.sizes < limit).all((0, 1)), h > shortest)
            if self.layout.has_space:
                is_soaring = trial.sizes > np.maximum(runaway[..., front.ids], SOARING * front.peak)
                is_collapsed = h < COLLAPSED * (front.t - begin[0])
                is_going &= ~(is_taken & is_collapsed & is_soaring.any((0, 1)))
            if trial.is_unsuited.any():
                unsuited += front.ids[trial.is_unsuited].tolist()
                is_going &= ~trial.is_unsuited
            if not is_taken.any():
                front.memory = 0 * front.memory
                continue

            nodes, levels, memory = trial.finish()
            taken = slice(None) if is_taken.all() else is_taken
            if not (pace.guide and pace.guide.is_all):
                kept = nodes[..., taken].transpose(3, 1, 0, 2)
                records.append((front.ids[taken], starts.T[taken], widths.T[taken], kept))
            for level, reached in zip(front.state, levels, strict=True):
                np.copyto(level, reached, where=is_taken)
            front.memory = np.where(is_taken & ~is_last, memory, 0.0)
            np.maximum(front.peak, trial.sizes, out=front.peak, where=is_taken)
            front.t = np.where(is_taken, np.where(is_last, end[0], front.t + h), front.t)
            front.is_fresh = np.where(is_taken, is_last, front.is_fresh)
            if len(arrived := np.flatnonzero(is_taken & is_last)):
                self._next_segment(front, arrived)
                if len(front.event_times):
                    self._jump(front, batch, arrived, end)
                if pace.guide:
                    self._steer(front, batch, arrived, pace.guide)
        return Steps.in_order(records), np.array(sorted(unsuited), int)
