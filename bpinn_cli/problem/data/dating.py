"""Columns of time stamps as values of t."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone

import numpy as np

from bpinn_cli.errors import InputError
from bpinn_cli.problem.clock import DAY, Clock
from bpinn_cli.problem.data.stamps import EPOCH, ORDERS, Stamp, day_number, read_stamp

type Where = Callable[[int], str]
"""The start of a message about a row."""

SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal()


@dataclass
class Calendar:
    """How a problem reads dates. `order` is the stated one, if any.

    An interval without a zone is in the zone of the stamps, if they all show the same: `offset`.
    """

    unit: str | None = None
    order: str | None = None
    offset: int | None = None

    def interval(self, ends: Sequence[str]) -> tuple[Clock, float]:
        """The clock that starts at the first end, and its reading at the second."""
        if not self.unit:
            raise InputError("an interval of dates needs a 'time_unit', such as 'time_unit: day'.")
        stamps = _stamps(ends, lambda row: "")
        readings = _readings(stamps, self.order, 2000, ends, lambda row: "")
        first, last = _the_one(readings, ends, lambda row: "").tolist()
        start, end = (
            _in_zone(reading, stamp.offset)
            for reading, stamp in zip((first, last), stamps, strict=True)
        )
        start = start.replace(tzinfo=start.tzinfo or end.tzinfo)
        end = end.astimezone(start.tzinfo) if end.tzinfo else end
        clock = Clock(start, self.unit, self.order)
        return clock, float(clock.count(np.array(end.replace(tzinfo=None), "datetime64[us]")))

    def settled(self, clock: Clock) -> Clock:
        """The clock, with the zone that the stamps have shown."""
        if clock.start.tzinfo:
            return clock
        return Clock(_in_zone(clock.start, self.offset), clock.unit, clock.order)

    def times(self, cells: Sequence[str], clock: Clock, end: float, where: Where) -> np.ndarray:
        """A reading that puts a stamp outside the interval loses to one that does not."""
        stamps = _stamps(cells, where)
        shift = self._shift(stamps, clock, cells, where)
        readings = _readings(stamps, clock.order, clock.start.year, cells, where)
        times = [clock.count(reading + shift) for reading in readings]
        inside = [
            r for r, t in zip(readings, times, strict=True) if t.min() >= 0 and t.max() <= end
        ]
        return clock.count(_the_one(inside or readings, cells, where) + shift)

    def _shift(
        self, stamps: list[Stamp], clock: Clock, cells: Sequence[str], where: Where
    ) -> np.ndarray:
        """From each stamp's zone to the clock's."""
        if (own := clock.start.utcoffset()) is not None:
            target = int(own.total_seconds())
            seconds = [0 if stamp.offset is None else target - stamp.offset for stamp in stamps]
            return np.array(seconds, "timedelta64[s]")
        for row, stamp in enumerate(stamps):
            self.offset = stamp.offset if self.offset is None else self.offset
            if stamp.offset not in (None, self.offset):
                raise InputError(
                    f"{where(row)}{cells[row]!r} is in another zone than the stamps before it, so "
                    "the interval of t needs its zone too, as in 2026-06-01 00:00+02:00."
                )
        return np.zeros((), "timedelta64[s]")


def refuse_disguised_dates(numbers: np.ndarray, clock: Clock, end: float, where: Where) -> None:
    """Plain numbers count from the interval's start, unless they all look like its dates."""
    present = np.flatnonzero(~np.isnan(numbers))
    if len(present) < 3:
        return
    first = clock.start.toordinal()
    last = first + end * clock.seconds / DAY + 1
    disguises = {
        "a spreadsheet's day numbers": (first - SPREADSHEET_EPOCH, last - SPREADSHEET_EPOCH),
        "years": (clock.start.year, clock.start.year + (last - first) / 365 + 1),
    }
    for what, (low, high) in disguises.items():
        if low <= np.nanmin(numbers) and np.nanmax(numbers) <= high:
            raise InputError(
                f"{where(int(present[0]))}these numbers look like {what}, but would count "
                f"{clock.unit}s from the start. Write them as dates, such as 2026-06-01."
            )


def _in_zone(reading: datetime, offset: int | None) -> datetime:
    return reading.replace(tzinfo=None if offset is None else timezone(timedelta(seconds=offset)))


def _stamps(cells: Sequence[str], where: Where) -> list[Stamp]:
    stamps = []
    for row, cell in enumerate(cells):
        if not (stamp := read_stamp(cell)):
            raise InputError(
                f"{where(row)}{cell[:40]!r} is not a time stamp such as 2026-06-01 14:00, "
                "with a zone, if any, such as Z or +02:00."
            )
        stamps.append(stamp)
    return stamps


def _readings(
    stamps: list[Stamp], stated: str | None, year: int, cells: Sequence[str], where: Where
) -> list[np.ndarray]:
    """The different datetime64 columns that one order of day, month and year can give."""
    time = np.array([stamp.microseconds for stamp in stamps], "timedelta64[us]")
    readings: list[np.ndarray] = []
    faults = []
    for order in [stated] if stated else ORDERS.values():
        days = [day_number(stamp.day, order, year) for stamp in stamps]
        if None in days:
            faults.append(days.index(None))
            continue
        reading = (np.array(days) - EPOCH).astype("datetime64[D]") + time
        if not any(np.array_equal(reading, other) for other in readings):
            readings.append(reading)
    if not readings:
        row, rule = max(faults), "the 'date_order'" if stated else "that of the dates before it"
        raise InputError(
            f"{where(row)}{cells[row]!r} has day and month in another order than {rule}."
        )
    return readings


def _the_one(readings: list[np.ndarray], cells: Sequence[str], where: Where) -> np.ndarray:
    if len(readings) > 1:
        row = int(np.argmax(readings[0] != readings[1]))
        one, other = (f"{reading[row].item():%d %B %Y}".lstrip("0") for reading in readings[:2])
        raise InputError(
            f"{where(row)}{cells[row]!r} is ambiguous: it may be {one} or {other}. Put "
            "'date_order: day_first' or 'date_order: month_first' in the problem file."
        )
    return readings[0]
