"""Columns of numbers from CSV and xlsx files, as people save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.expressions import normalise

MAX_BYTES = 500_000_000
HEADER_SEARCH_ROWS = 1_000
SEPARATORS = (",", ";", "\t", "|", " ")
MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "-", "\u2013", "\u2014")

Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Table:
    """The wanted columns, with NaN in empty cells, and each row's line in the file."""

    columns: dict[str, np.ndarray]
    lines: np.ndarray


def read_text(path: Path, limit: int) -> str:
    try:
        _check_size(path, limit)
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _check_size(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 10**6} MB.")
    if not path.is_file():
        raise InputError(f"{path} is not a file.")


def read_table(path: Path, names: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Find the header by the names that it must hold, and read the numbers below it."""
    seen: set[str] = set()
    try:
        for separator, rows in _readings(path):
            for _, header in islice(rows, HEADER_SEARCH_ROWS):
                if separator == " " and header[:1] == ["#"]:
                    header = header[1:]
                positions = _locate(path, header, [*names, *optional])
                if all(name in positions for name in names):
                    table = _read_body(path, rows, header, positions, separator)
                    if table is not None:
                        return table
                    break
                if len(positions) > 0 or not seen:
                    seen |= {cell.strip() for cell in header if _is_plain_name(cell)}
    except csv.Error as error:
        raise InputError(f"{path} is not a readable table: {error}.") from None
    absent = [name for name in names if not _locate(path, sorted(seen), [name])]
    if absent:
        raise InputError(f"{path} has no column '{absent[0]}'.{suggest(absent[0], seen)}")
    raise InputError(f"{path} has no rows of numbers under a header with {', '.join(names)}.")


def _is_plain_name(cell: str) -> bool:
    return re.fullmatch(r"\s*[^\W\d][^,;\t|]*", cell) is not None


def _readings(path: Path) -> Iterator[tuple[str, Rows]]:
    """Each way to see the file as rows of cells: its sheets, or its possible separators."""
    if path.suffix.casefold() in (".xlsx", ".xlsm"):
        try:
            _check_size(path, MAX_BYTES // 10)
            sheets = pd.read_excel(
                path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
            )
        except (OSError, BadZipFile, KeyError, ValueError) as error:
            raise InputError(f"cannot read {path} as a workbook: {error}") from None
        for sheet in sheets.values():
            yield "", enumerate(sheet.to_numpy().tolist(), start=1)
        return
    text = read_text(path, MAX_BYTES)
    if "\0" in text[:4096]:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.")
    for separator in SEPARATORS:
        yield separator, _split(text, separator)


def _split(text: str, separator: str) -> Rows:
    # Comments are blanked before the CSV reader sees them, since one may hold a lone quote.
    lines = (line.replace('"', "") if line[0] == "#" else line for line in io.StringIO(text))
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _locate(path: Path, header: list[str], names: Sequence[str]) -> dict[str, int]:
    """Where each name is: by exact spelling, else without a unit, else in another letter case."""
    exact = [normalise(cell).lstrip("#").strip() for cell in header]
    bare = [re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", cell) for cell in exact]
    folded = [cell.casefold() for cell in bare]
    positions: dict[str, int] = {}
    for cells, spell in ((exact, str), (bare, str), (folded, str.casefold)):
        for name in (name for name in names if name not in positions):
            wanted, taken = spell(normalise(name)), positions.values()
            found = [i for i, cell in enumerate(cells) if cell == wanted and i not in taken]
            if len(found) > 1 and set(map(str.casefold, names)) <= set(folded):
                raise InputError(f"{path} has more than one column named '{name}'.")
            if found:
                positions[name] = found[0]
    return positions


def _read_body(
    path: Path, rows: Rows, header: list[str], positions: dict[str, int], separator: str
) -> Table | None:
    """The rows under a header, or nothing if it turns out to head no rows."""
    width = max(i + 1 for i, cell in enumerate(header) if cell.strip())
    lines: list[int] = []
    cells: dict[str, list[str]] = {name: [] for name in positions}
    for line, row in rows:
        content = "".join(row).strip()
        if not content or (content[0] == "#" and content[:2] != "#N") or row == header:
            continue
        if not lines and not re.search(r"(^|\0)\s*[-+\u2212]?[.,]?\d", "\0".join(row)):
            # Units under the header, or the real header under a comment that names the columns.
            if (again := _locate(path, row, list(positions))).keys() == positions.keys():
                header, positions, width = row, again, len(row)
            continue
        if "".join(row[max(width, len(header)) :]).strip() or (
            separator == " " and len(row) < width
        ):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells under a header of {width}. "
                "With decimal commas, separate the columns by semicolons."
            )
        lines.append(line)
        for name, position in positions.items():
            cells[name].append(row[position] if position < len(row) else "")
    if not lines:
        return None
    return Table(_numbers(path, cells, lines, separator), np.array(lines))


def _numbers(
    path: Path, cells: dict[str, list[str]], lines: list[int], separator: str
) -> dict[str, np.ndarray]:
    def refuse(name: str, row: int, why: str) -> InputError:
        cell = cells[name][row].strip()[:40]
        return InputError(f"{path}, line {lines[row]}, column '{name}': '{cell}' {why}")

    joined = {name: "\0".join(column) for name, column in cells.items()}
    everything = "\0".join(joined.values())
    if commas := re.findall(r"[^\0]*,[^\0]*", everything if "," in everything else ""):
        could_group = all(re.fullmatch(r"\s*-?[1-9]\d{0,2},\d{3}\s*", cell) for cell in commas)
        if "." in everything or (could_group and separator != ";"):
            name = next(name for name in cells if "," in joined[name])
            raise refuse(
                name,
                next(row for row, cell in enumerate(cells[name]) if "," in cell),
                "is ambiguous: its comma may mark decimals or thousands. "
                "Save the numbers with one decimal mark and no thousands separator.",
            )
    columns = {}
    for name, text in joined.items():
        plain = text.replace(",", ".").replace("\u2212", "-").replace("_", "?").split("\0")
        values = np.empty(len(lines))
        for row, cell in enumerate(plain):
            try:
                values[row] = float(cell)
            except ValueError:
                if cell.strip().casefold() not in MISSING:
                    raise refuse(name, row, "is not a number.") from None
                values[row] = np.nan
        if np.isinf(values).any():
            raise refuse(name, int(np.isinf(values).argmax()), "is not finite.")
        columns[name] = values
    return columns
