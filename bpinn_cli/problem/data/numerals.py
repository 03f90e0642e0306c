"""Cells as numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data.sheets import UNCOMPUTED

MISSING = ("", ".", "na", "n/a", "nan", "null", "none", "#n/a", "-", "\u2013", "\u2014")

OR_EQUAL = 2
_SIDES = (
    {"<": -1, ">": 1} | dict.fromkeys(["<=", "≤"], -OR_EQUAL) | dict.fromkeys([">=", "≥"], OR_EQUAL)
)
_LIMIT = re.compile(r"\s*([<>]=?|[≤≥])\s*([-+\u2212]?[.,]?\d.*)", re.DOTALL)

# Cells are searched as one text, each after a NUL. In 1,200 or 1.200 the mark may group digits.
_GROUPED = r"\s*[-+]?[1-9]\d{{0,2}}[{0}]\d{{3}}\s*(?:\0|$)"
_DOUBTFUL = {mark: re.compile(r"\0" + _GROUPED.format(mark)) for mark in ".,"}
_DECIMAL = {
    mark: re.compile(rf"\0(?!{_GROUPED.format(mark)})[^\0{mark}]*(\d[{mark}]|[{mark}]\d)")
    for mark in ".,"
}
_HINTS = {
    r"[-+]?\d{1,3}([\s.,']\d{3})+([.,]\d+)?": " Save it without a thousands separator.",
    r"\d+[-/.]\d+[-/.]\d+.*|\d+:\d\d.*": (
        " Give dates and times as numbers, or give a 'time_unit' and two dates as t's interval."
    ),
    r"(?i)<?\s*(b?lod|l?loq|blq|bql|bdl|n\.?d\.?)": " Write the limit itself, as in <0.05.",
}


class Numerals:
    """Converts a table piece by piece, and then judges whether its marks were decimal marks."""

    def __init__(self, path: Path | str, separator: str) -> None:
        self._path = path
        self._usual_mark = "," if separator == ";" else "."
        self._decimal_marks: set[str] = set()
        self._doubts: dict[str, InputError] = {}

    def convert(self, column: str, cells: Sequence[str], lines: Sequence[int]) -> np.ndarray:
        """The cells' values, with NaN for those that are empty."""

        def refusal(row: int, why: str) -> InputError:
            cell = cells[row].strip()[:40]
            return InputError(f"{self._path}, line {lines[row]}, column '{column}': {cell!r} {why}")

        if UNCOMPUTED in cells:
            raise InputError(
                f"{self._path}, line {lines[cells.index(UNCOMPUTED)]}, column '{column}': the cell "
                "is a formula with no stored value. Open the workbook in a spreadsheet program and "
                "save it, or write numbers in place of the formulas."
            )
        text = "\0".join(["", *cells]).replace("\u2212", "-").replace("\uff0e", ".")
        if text.count("\0") > len(cells):
            raise refusal(["\0" in cell for cell in cells].index(True), "is not a number.")
        for mark in (mark for mark in ".," if mark in text):
            if _DECIMAL[mark].search(text):
                self._decimal_marks.add(mark)
            if mark not in self._doubts and (found := _DOUBTFUL[mark].search(text)):
                self._doubts[mark] = refusal(
                    text.count("\0", 0, found.start()),
                    f"is ambiguous: its '{mark}' may mark decimals or thousands. Save the file "
                    "as comma-separated, with decimal points and no thousands separator.",
                )
        values = []
        # Python would read 1_2 as twelve.
        for row, cell in enumerate(text.replace(",", ".").replace("_", "?").split("\0")[1:]):
            try:
                values.append(float(cell))
            except ValueError:
                if cell.strip().casefold() not in MISSING or "," in cells[row]:
                    raise refusal(row, f"is not a number.{_hint(cells[row])}") from None
                values.append(math.nan)
        if (infinite := np.isinf(numbers := np.array(values))).any():
            raise refusal(int(infinite.argmax()), "is not finite.")
        return numbers

    def check_marks(self) -> None:
        """A doubtful mark is decimal if other cells say so, or else if the separator does."""
        decimal = self._decimal_marks or {self._usual_mark}
        for mark, doubt in self._doubts.items():
            if decimal != {mark}:
                raise doubt


def split_limits(cells: list[str]) -> tuple[list[str], np.ndarray]:
    """The cells without their < or >, and each one's side: 0, 1 or `OR_EQUAL`, with its sign."""
    sides = np.zeros(len(cells), np.int8)
    if re.search("[<>≤≥]", "".join(cells)):
        cells = list(cells)
        for row, cell in enumerate(cells):
            if found := _LIMIT.fullmatch(cell):
                sides[row], cells[row] = _SIDES[found[1]], found[2]
    return cells, sides


def _hint(cell: str) -> str:
    return next((hint for form, hint in _HINTS.items() if re.fullmatch(form, cell.strip())), "")
