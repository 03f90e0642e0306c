"""Columns of numbers from CSV and xlsx files, as people save them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.data.numerals import Numerals
from bpinn_cli.problem.data.sheets import COMMENT, UNCOMPUTED, Rows, Sheet, sheets
from bpinn_cli.problem.language.syntax import normalise

HEADER_SEARCH_ROWS = 1_000
BATCH_CELLS = 1_000
"""Cells are large as text, and small batches are freed before the garbage collector sees them."""

_UNIT = re.compile(r"[(\[][^()\[\]]*[)\]]$")
_NUMBER = re.compile(rf"\s*[-+\u2212]?[.,]?\d|{UNCOMPUTED}")


@dataclass(frozen=True)
class Table:
    """The wanted columns, with NaN in empty cells, and each row's line in the file."""

    columns: dict[str, np.ndarray]
    lines: np.ndarray


@dataclass(frozen=True)
class _Header:
    """A row taken as the header, and the cells that match each wanted name."""

    cells: list[str]
    matches: dict[str, list[int]]
    in_other_case: bool = False

    @property
    def names(self) -> list[str]:
        return [name for cell in self.cells if re.match(r"[^\W\d]", name := cell.strip()[:40])]


def read_table(path: Path, names: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Find the header by the names that it must hold, and read the numbers below it."""
    wanted = list(dict.fromkeys([*names, *optional]))
    tables: dict[str, Table] = {}
    candidates = [_Header([], {})]
    for sheet in sheets(path):
        header, rows = _find_header(sheet, names, wanted)
        candidates.append(header)
        if rows is not None:
            tables[sheet.title] = _read_body(path, sheet.separator, header, rows)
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
            if any(map(_NUMBER.match, cells)):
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


def _check_unambiguous(path: Path, header: _Header) -> None:
    if header.in_other_case and len(set(map(str.casefold, header.matches))) < len(header.matches):
        raise InputError(
            f"{path}: two of the columns {', '.join(header.matches)} differ only in letter case, "
            "so the header must spell them all in the problem's case."
        )
    for name, positions in header.matches.items():
        if len(positions) > 1:
            raise InputError(f"{path} has more than one column named '{name}'.")


def _read_body(path: Path, separator: str, header: _Header, rows: Rows) -> Table:
    _check_unambiguous(path, header)
    numerals, rows = Numerals(path, separator), _data_rows(path, separator, header.cells, rows)
    columns: dict[str, list[np.ndarray]] = {name: [] for name in header.matches}
    lines: list[np.ndarray] = []
    while batch := list(islice(rows, max(1, BATCH_CELLS // len(header.cells)))):
        numbers = [line for line, _ in batch]
        lines.append(np.array(numbers))
        for name, (i,) in header.matches.items():
            cells = [row[i] if i < len(row) else "" for _, row in batch]
            columns[name].append(numerals.convert(name, cells, numbers))
    numerals.check_marks()
    return Table({name: np.hstack(parts) for name, parts in columns.items()}, np.hstack(lines))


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
