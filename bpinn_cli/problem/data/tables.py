"""Columns of numbers from CSV and xlsx files, as people save them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.numerals import Numerals, split_limits
from bpinn_cli.problem.data.sheets import COMMENT, UNCOMPUTED, Rows, Sheet, sheets
from bpinn_cli.problem.data.stamps import read_stamp
from bpinn_cli.problem.language.syntax import normalise

HEADER_SEARCH_ROWS = 1_000
BATCH_CELLS = 1_000
"""Cells are large as text, and small batches are freed before the garbage collector sees them."""

_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]$")
_NUMBER = re.compile(rf"\s*(?:[<>≤≥]=?\s*)?[-+\u2212]?[.,]?\d|{UNCOMPUTED}")


@dataclass(frozen=True)
class Table:
    """The wanted columns, with NaN in empty cells, and each row's line in the file.

    `texts` are the columns that were wanted as text. `censored` has the sides that
    `split_limits` gives, for columns that hold any limit.
    """

    columns: dict[str, np.ndarray]
    lines: np.ndarray
    origin: str
    texts: dict[str, np.ndarray] = field(default_factory=dict)
    censored: dict[str, np.ndarray] = field(default_factory=dict)
    separator: str = ""

    def has(self, name: str) -> bool:
        return name in self.columns or name in self.texts

    def only(self, names: Collection[str]) -> Table:
        columns = {name: values for name, values in self.columns.items() if name in names}
        texts = {name: cells for name, cells in self.texts.items() if name in names}
        return replace(self, columns=columns, texts=texts)

    def rows(self, chosen: np.ndarray) -> Table:
        columns, texts, censored = (
            {name: values[chosen] for name, values in part.items()}
            for part in (self.columns, self.texts, self.censored)
        )
        censored = {name: sides for name, sides in censored.items() if sides.any()}
        return Table(columns, self.lines[chosen], self.origin, texts, censored, self.separator)

    def where(self, row: int, column: str | None = None) -> str:
        """The start of a message."""
        return f"{self.origin}, line {self.lines[row]}{f', column {column!r}' * bool(column)}: "

    def refuse(self, is_wrong: np.ndarray, column: str | None, why: str) -> None:
        if is_wrong.any():
            raise InputError(self.where(int(is_wrong.argmax()), column) + why)


@dataclass(frozen=True)
class Frame:
    """A pandas DataFrame, and what messages call it. Its "lines" count from one."""

    name: str
    content: Any


@dataclass(frozen=True)
class _Header:
    """A row taken as the header, and the cells that match each wanted name."""

    cells: list[str]
    matches: dict[str, list[int]]
    in_other_case: bool = False

    @property
    def names(self) -> list[str]:
        return [name for cell in self.cells if re.match(r"[^\W\d]", name := cell.strip()[:40])]


def read_table(
    path: Path | Frame,
    names: Sequence[str],
    optional: Sequence[str] = (),
    text: Collection[str] = (),
    limits: Collection[str] = (),
) -> Table:
    """Find the header by the names that it must hold, and read the numbers below it.

    The columns in `text` stay text, and those in `limits` may hold cells such as <0.05.
    """
    wanted = list(dict.fromkeys([*names, *optional]))
    if isinstance(path, Frame):
        return _read_frame(path, names, wanted, text, limits)
    tables: dict[str, Table] = {}
    candidates = [_Header([], {})]
    for sheet in sheets(path):
        header, rows = _find_header(sheet, names, wanted)
        candidates.append(header)
        if rows is not None:
            tables[sheet.title] = _read_body(path, sheet.separator, header, rows, text, limits)
            if sheet.separator:
                break
    if len(tables) > 1:
        first, second, *_ = tables
        raise InputError(
            f"{path}: sheets '{first}' and '{second}' both have the columns {', '.join(names)}. "
            "Hide or remove the one that is not wanted."
        )
    if tables:
        return tables.popitem()[1]
    nearest = max(candidates, key=_likeness)
    listed = ", ".join(names)
    if not nearest.names:
        raise InputError(f"{path} is empty or has no header. It needs the columns {listed}.")
    taken = {nearest.cells[i].strip() for i, *_ in nearest.matches.values()}
    for name in names:
        if name not in nearest.matches:
            hint = suggest(name, set(nearest.names) - taken)
            raise InputError(f"{path} has no column '{name}'.{hint}")
    raise InputError(f"{path} has no rows of numbers under its header with {listed}.")


def _likeness(header: _Header) -> tuple[int, int]:
    return len(header.matches), len(header.names)


def _find_header(
    sheet: Sheet, names: Sequence[str], wanted: Sequence[str]
) -> tuple[_Header, Rows | None]:
    """The last header above the first numbers, and the rows from those on.

    A comment may also name the columns, and units may stand between the header and the numbers.
    Without a header, this gives the row that is most like one, and no rows.
    """
    best, found = _Header([], {}), False
    for line, row in islice(sheet.rows, HEADER_SEARCH_ROWS):
        header = _as_header(row, wanted, sheet.separator)
        if all(name in header.matches for name in names):
            best, found = header, True
        elif not found:
            best = max(best, header, key=_likeness)
        elif not COMMENT.match("".join(row)):
            cells = (row[i] for i, *_ in best.matches.values() if i < len(row))
            if any(_NUMBER.match(cell) or read_stamp(cell) for cell in cells):
                return best, chain([(line, row)], sheet.rows)
    return best, None


def _as_header(row: list[str], names: Sequence[str], separator: str) -> _Header:
    """Match each name: by exact spelling, else without a unit, else in another letter case."""
    if separator == " ":
        row = [cell for cell in row if cell.strip("#%/") and not _UNIT.match(cell)]
    exact = [normalise(cell).lstrip("#%/ ") for cell in row]
    bare = [_UNIT.sub("", cell).strip() for cell in exact]
    folded = [cell.casefold() for cell in bare]
    matches: dict[str, list[int]] = {}
    for cells, spell in ((exact, str), (bare, str), (folded, str.casefold)):
        for name in (name for name in names if name not in matches):
            spelling, taken = spell(normalise(name)), [i for i, *_ in matches.values()]
            if found := [i for i, cell in enumerate(cells) if cell == spelling and i not in taken]:
                matches[name] = found
    spelled = all(normalise(name) in (exact[i], bare[i]) for name, (i, *_) in matches.items())
    return _Header(row, matches, in_other_case=not spelled)


def _check_unambiguous(path: Path | str, header: _Header) -> None:
    if header.in_other_case and len(set(map(str.casefold, header.matches))) < len(header.matches):
        raise InputError(
            f"{path}: two of the columns {', '.join(header.matches)} differ only in letter case, "
            "so the header must spell them all in the problem's case."
        )
    for name, positions in header.matches.items():
        if len(positions) > 1:
            raise InputError(f"{path} has more than one column named '{name}'.")


class _Columns:
    """Collects a table's cells, piece by piece."""

    def __init__(
        self, origin: Path | str, separator: str, text: Collection[str], limits: Collection[str]
    ) -> None:
        self._origin, self._separator, self._text, self._limits = origin, separator, text, limits
        self._numerals = Numerals(origin, separator)
        self.pieces: dict[str, list[np.ndarray]] = {}
        self._sides: dict[str, list[np.ndarray]] = {}

    def add(self, name: str, cells: list[str], lines: Sequence[int]) -> None:
        if name in self._text:
            piece = np.array([cell.strip() for cell in cells], object)
        else:
            if name in self._limits:
                cells, sides = split_limits(cells)
                self._sides.setdefault(name, []).append(sides)
            piece = self._numerals.convert(name, cells, lines)
        self.pieces.setdefault(name, []).append(piece)

    def table(self, lines: np.ndarray) -> Table:
        self._numerals.check_marks()
        whole = {name: np.hstack(parts) for name, parts in self.pieces.items()}
        texts = {name: whole.pop(name) for name in list(whole) if name in self._text}
        sides = {name: np.hstack(parts) for name, parts in self._sides.items()}
        censored = {name: own for name, own in sides.items() if own.any()}
        return Table(whole, lines, str(self._origin), texts, censored, self._separator)


def _read_body(
    path: Path,
    separator: str,
    header: _Header,
    rows: Rows,
    text: Collection[str],
    limits: Collection[str],
) -> Table:
    _check_unambiguous(path, header)
    columns, rows = (
        _Columns(path, separator, text, limits),
        _data_rows(path, separator, header.cells, rows),
    )
    lines: list[np.ndarray] = []
    while batch := list(islice(rows, max(1, BATCH_CELLS // len(header.cells)))):
        numbers = [line for line, _ in batch]
        lines.append(np.array(numbers))
        for name, (i,) in header.matches.items():
            columns.add(name, [row[i] if i < len(row) else "" for _, row in batch], numbers)
    return columns.table(np.hstack(lines))


def _read_frame(
    frame: Frame,
    names: Sequence[str],
    wanted: Sequence[str],
    text: Collection[str],
    limits: Collection[str],
) -> Table:
    content = frame.content
    # A named index, such as a logger's time, is a column too.
    if levels := [name for name in content.index.names if name and name not in content.columns]:
        content = content.reset_index(levels)
    header = _as_header([str(name) for name in content.columns], wanted, "")
    for name in (name for name in names if name not in header.matches):
        raise InputError(
            f"there is no column '{name}' in {frame.name}.{suggest(name, header.names)}"
        )
    _check_unambiguous(frame.name, header)
    columns, lines = _Columns(frame.name, "", text, limits), range(1, len(content) + 1)
    for name, (i,) in header.matches.items():
        series = content.iloc[:, i]
        if series.dtype.kind in "biuf" and name not in text:
            values = series.to_numpy(float, copy=True, na_value=np.nan)
            if not np.isinf(values).any():
                columns.pieces[name] = [values]
                continue
        cells = ["" if gap else str(x) for x, gap in zip(series, series.isna(), strict=True)]
        columns.add(name, cells, lines)
    return columns.table(np.array(lines))


def _data_rows(path: Path, separator: str, header: list[str], rows: Rows) -> Rows:
    width = len(header)
    for line, row in rows:
        content = "".join(row).strip()
        if not content or COMMENT.match(content) or row == header:
            continue
        # Only in a workbook do the cells keep their places whatever their number.
        if separator and len(row) > width and "".join(row[width:]).strip():
            hint = " With decimal commas, separate the columns by semicolons." * (separator == ",")
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under a header of {width}.{hint}"
            )
        if separator == " " and len(row) < width:
            raise InputError(f"{path}, line {line}: {len(row)} cells under a header of {width}.")
        yield line, row
