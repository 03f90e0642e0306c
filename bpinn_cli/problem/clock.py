"""The link between dates and the coordinate t."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

DAY = 86_400
SECONDS = {
    "second": 1,
    "minute": 60,
    "hour": 3_600,
    "day": DAY,
    "week": 7 * DAY,
    "year": 36_525 * DAY // 100,
}


@dataclass(frozen=True)
class Clock:
    """t counts `unit`s from `start`, which has a fixed offset from UTC if any was stated.

    `order` is that of day, month and year in stamps such as 01/06/2026, if one was stated.
    """

    start: datetime
    unit: str
    order: str | None = None

    @property
    def seconds(self) -> int:
        return SECONDS[self.unit]

    def show(self, t: float) -> str:
        try:
            moment = self.start + timedelta(seconds=round(t * self.seconds))
        except OverflowError:
            return f"{t:.10g}"
        return moment.isoformat(" ", "seconds")

    def dates(self, t: Any) -> pd.DatetimeIndex:
        """To the millisecond, which hides the rounding of t."""
        import pandas as pd

        milliseconds = np.round(np.ravel(np.asarray(t, float)) * self.seconds * 1e3)
        return pd.DatetimeIndex(pd.Timestamp(self.start) + pd.to_timedelta(milliseconds, "ms"))

    def times(self, dates: Any) -> np.ndarray:
        """The inverse of `dates`. Those without a zone are in that of the start."""
        import pandas as pd

        index = pd.DatetimeIndex(dates)
        if index.tz and self.start.tzinfo:
            index = index.tz_convert(self.start.tzinfo)
        return self.count(index.tz_localize(None).to_numpy())

    def count(self, readings: np.ndarray) -> np.ndarray:
        """t for datetime64 values in the start's zone."""
        elapsed = readings - np.datetime64(self.start.replace(tzinfo=None), "us")
        return np.asarray(elapsed / np.timedelta64(self.seconds, "s"))
