"""Time stamps in their usual spellings, with every way in which they could be read."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple

ORDERS = {"day_first": "dmy", "month_first": "mdy", "year_first": "ymd"}
EPOCH = date(1970, 1, 1).toordinal()

# Not from `calendar`, whose names follow the locale.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_STAMP = re.compile(
    r"""(?P<day>.+?)
    (?: (?:t|_|,?\s+(?:at\s+)?)
        (?P<time> \d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)? | \d\d?\s*[ap]\.?m\.?
            | (?<=\dt)\d{4}(?:\d\d)? )
        \s*(?P<zone> z | (?:utc|gmt)?\s*[-+]\d\d?(?::?\d\d)? | utc | gmt )?
    )?""",
    re.VERBOSE,
)
_DAY = re.compile(
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]+"
    r"(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(\d{1,4})"
)
_COMPACT_DAY = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)")
_LONGEST = 60


class Stamp(NamedTuple):
    """`day` is still text. `offset` is the zone's, in seconds east of UTC."""

    day: str
    microseconds: int
    offset: int | None


def read_stamp(cell: str) -> Stamp | None:
    text = _WEEKDAY.sub("", " ".join(cell.casefold().split())).replace("\u2212", "-")
    if len(text) > _LONGEST or not (found := _STAMP.fullmatch(text)):
        return None
    microseconds = _time_of_day(found["time"] or "0:00")
    if microseconds is None or not any(day_number(found["day"], o, 2000) for o in ORDERS.values()):
        return None
    offset = _offset(found["zone"]) if found["zone"] else None
    return None if abs(offset or 0) > 14 * 3600 else Stamp(found["day"], microseconds, offset)


@lru_cache(maxsize=2**15)
def day_number(text: str, order: str, near: int) -> int | None:
    """The date's ordinal. `order` counts only where the spelling leaves it open.

    A year of two digits is taken in the century that puts it closest to the year `near`.
    """
    if not (found := _DAY.fullmatch(text) or _COMPACT_DAY.fullmatch(text)):
        return None
    first, second, third = found.groups()
    # Numbers with two kinds of mark between them are arithmetic, as 1.5/24 is.
    if (first + second).isdigit() and len(set(re.findall(r"[-/.]", text))) > 1:
        return None
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha() and (order == "mdy" or len(third) == 4):
        order = "dmy"
    parts = dict(zip(order, (first, second, third), strict=True))
    months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(parts["m"])]
    with suppress(ValueError):
        year = int(parts["y"])
        if len(parts["y"]) == 2:
            year += 100 * round((near - year) / 100)
        if len(parts["y"]) in (2, 4) and len(parts["d"]) <= 2:
            return date(year, months[0] if months else int(parts["m"]), int(parts["d"])).toordinal()
    return None


@lru_cache(maxsize=2**17)
def _time_of_day(text: str) -> int | None:
    digits, half = text.rstrip("apm. "), re.sub(r"[^ap]", "", text)
    parts = digits.split(":") if ":" in digits else re.findall(r"\d\d?", digits)
    hour, minute, second = (float(part.replace(",", ".")) for part in [*parts, "0", "0"][:3])
    if half:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (half == "p")
    seconds = 3600 * hour + 60 * minute + second
    # Loggers end a day at 24:00, and a leap second is the sixtieth.
    return round(seconds * 1e6) if minute < 60 and second < 61 and seconds <= 86_400 else None


def _offset(zone: str) -> int:
    if not (found := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone)):
        return 0
    return (3600 * int(found[2]) + 60 * int(found[3] or 0)) * (-1 if found[1] == "-" else 1)
