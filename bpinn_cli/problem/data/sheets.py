"""CSV and xlsx files as rows of cells."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, TextIO
from zipfile import ZipFile

from bpinn_cli.errors import InputError

MAX_BYTES = 500_000_000
MAX_WORKBOOK_BYTES = 50_000_000
MAX_LINE = 1_000_000
# Tab is first so that a lone column of decimal commas is not split in two.
SEPARATORS = ("\t", ",", ";", "|", " ")
COMMENT = re.compile(r"\s*(%|//|#(?!N/A|NAME\?|[A-Z/0]{3,}!))")
"""The start of a comment. Spreadsheet errors such as #DIV/0! are cells."""
UNCOMPUTED = "#FORMULA!"
"""Stands for a workbook's formula that was saved without its value."""

Rows = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True)
class Sheet:
    """One way to see a file: a workbook's titled sheet, or its text split at a separator."""

    rows: Rows
    separator: str = ""
    title: str = ""


def read_text(path: Path, limit: int) -> str:
    with _open(path, limit) as file:
        return file.read()


def sheets(path: Path) -> Iterator[Sheet]:
    """Each sheet's rows can be read until the next sheet is asked for."""
    if path.suffix.casefold() in (".xlsx", ".xlsm"):
        yield from _workbook(path)
        return
    with _open(path, MAX_BYTES) as file:
        if "\0" in file.read(16):
            raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.")
        for separator in SEPARATORS:
            file.seek(0)
            yield Sheet(_split(path, file, separator), separator)


@contextmanager
def _open(path: Path, limit: int) -> Iterator[TextIO]:
    try:
        _check_size(path, path.stat().st_size, limit)
        if not path.is_file():
            raise InputError(f"{path} is not a file.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def _check_size(what: Path | str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{what} is larger than the limit of {limit / 1e6:g} MB.")


def _lines(path: Path, file: TextIO, separator: str) -> Iterator[str]:
    for line in iter(partial(file.readline, MAX_LINE), ""):
        if len(line) == MAX_LINE:
            raise InputError(f"{path} has a line longer than {MAX_LINE:,} characters.")
        # A comment may hold a lone quote, which would swallow the lines after it.
        if line[0] in "#%/":
            line = line.replace('"', "")
        yield " ".join(line.split()) if separator == " " else line


def _split(path: Path, file: TextIO, separator: str) -> Rows:
    reader = csv.reader(_lines(path, file, separator), delimiter=separator, skipinitialspace=True)
    swallowed_row = re.compile(rf"\n.*\d{re.escape(separator)} *-?\d")
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and any(map(swallowed_row.search, row)):
                raise InputError(f"{path}, line {line}: a quotation mark is not closed.")
            yield line, row
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a cell is too long, or a quotation mark is not closed."
        ) from None


@contextmanager
def _as_workbook(path: Path) -> Iterator[None]:
    """openpyxl reports a damaged file by many kinds of error."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path} as an xlsx workbook: {error}.") from None


def _workbook(path: Path) -> Iterator[Sheet]:
    from openpyxl import load_workbook  # type: ignore[import-untyped]

    # Its warnings are about styles and other parts that hold no numbers.
    warnings.filterwarnings("ignore", module="openpyxl")
    with _open(path, MAX_WORKBOOK_BYTES) as file, _as_workbook(path):
        with ZipFile(file.buffer) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _check_size(f"{path}, once unpacked,", unpacked, MAX_BYTES)
        # openpyxl gives either the stored values or the formulas, which are seldom needed.
        formulas = cache(partial(load_workbook, file.buffer, read_only=True))
        for sheet in load_workbook(file.buffer, read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                yield Sheet(_cells(path, sheet, formulas), title=sheet.title)


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    # Some programs write a wrong size, at which reading would stop.
    sheet.reset_dimensions()
    return enumerate(sheet.iter_rows(), start=1)


def _cells(path: Path, sheet: Any, formulas: Callable[[], Any]) -> Rows:
    with _as_workbook(path):
        written = cache(lambda: _rows(formulas()[sheet.title]))
        for line, row in _rows(sheet):
            cells = ["" if cell.value is None else str(cell.value) for cell in row]
            # A formula whose stored value is empty text has the type "str", and is a missing value.
            if blank := [i for i, c in enumerate(row) if c.value is None and c.data_type != "str"]:
                sources = next(other for number, other in written() if number == line)
                for index in (i for i in blank if sources[i].data_type == "f"):
                    cells[index] = UNCOMPUTED
            yield line, cells
