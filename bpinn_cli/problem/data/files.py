"""The tables that a problem file names: from disk, from memory, or from a run folder's copy."""

import os.path
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bpinn_cli.errors import suggest
from bpinn_cli.problem.data.dating import Calendar
from bpinn_cli.problem.data.tables import Frame, Table, read_table
from bpinn_cli.problem.document import Entry

STORED = "tables.json"
"""In a run folder, beside the problem file."""


@dataclass(frozen=True)
class Request:
    """The columns to read. `text` are not converted, and `limits` may hold cells like <0.05."""

    names: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    text: frozenset[str] = frozenset()
    limits: frozenset[str] = frozenset()

    @property
    def wanted(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *self.optional]))

    def also(self, other: Request) -> Request:
        """This, and in the same pass whatever the file has of another request."""
        optional = tuple(dict.fromkeys([*self.optional, *other.wanted]))
        return Request(self.names, optional, self.text | other.text, self.limits | other.limits)


@dataclass
class Files:
    """Without a `folder`, only the tables that were `stored` can be read.

    `split_by` is the column that names experiments, and `measured` the files of the observations.
    """

    folder: Path | None
    frames: Mapping[str, Any] = field(default_factory=dict)
    stored: Mapping[str, Any] = field(default_factory=dict)
    calendar: Calendar = field(default_factory=Calendar)
    split_by: str | None = None
    measured: set[str] = field(default_factory=set)
    _read: list[tuple[str, Request, Table]] = field(default_factory=list)
    _kept: dict[tuple[str, ...], Table] = field(default_factory=dict)
    _records: dict[str, Any] = field(default_factory=dict)

    def table(self, entry: Entry, request: Request, keep: bool = False) -> Table:
        """With `keep`, a run folder gets a copy."""
        name = entry.text()
        table = self._load(entry, request) if self.folder else self._copy(entry, request)
        if keep:
            self._kept[name, *request.wanted] = table.only(request.wanted)
        return table

    def record_of(self, entry: Entry, read: Callable[[Path], Any]) -> Any:
        """What `read` makes of a file that is no table, as JSON. A run folder gets a copy."""
        name = entry.text()
        if not self.folder and name not in self.stored.get("files", {}):
            raise entry.error(f"the run's {STORED} has no copy of {name}.")
        if name not in self._records:
            self._records[name] = (
                read(self._path(entry)) if self.folder else self.stored["files"][name]
            )
        return self._records[name]

    def record(self, experiments: list[str]) -> dict[str, Any]:
        """What `stored` must be for the problem to be read without its files."""
        tables = [
            {
                "file": name,
                "wanted": wanted,
                "separator": table.separator,
                "lines": table.lines.tolist(),
                "numbers": {
                    column: np.where(np.isnan(values), np.array(None), values).tolist()
                    for column, values in table.columns.items()
                },
                "text": {column: cells.tolist() for column, cells in table.texts.items()},
            }
            for (name, *wanted), table in self._kept.items()
        ]
        record = {"tables": tables, "experiments": experiments, "utc_offset": self.calendar.offset}
        record |= {"files": self._records or None}
        return {key: value for key, value in record.items() if value not in (None, [])}

    def _load(self, entry: Entry, request: Request) -> Table:
        name, wanted = entry.text(), set(request.wanted)
        for other, earlier, table in self._read:
            is_alike = (
                earlier.text & wanted == request.text and earlier.limits & wanted == request.limits
            )
            # A workbook may keep other columns on other sheets.
            has_all = wanted <= set(earlier.wanted) and all(map(table.has, request.names))
            if other == name and is_alike and has_all:
                return table
        source = Frame(name, self.frames[name]) if name in self.frames else self._path(entry)
        table = read_table(source, request.names, request.optional, request.text, request.limits)
        self._read.append((name, request, table))
        return table

    def _path(self, entry: Entry) -> Path:
        assert self.folder
        # Unlike pathlib's, these two functions accept any text.
        path = self.folder / os.path.expanduser(entry.text().replace("\\", "/"))  # noqa: PTH111
        if not os.path.exists(path):  # noqa: PTH110
            hint = suggest(path.name, (other.name for other in self.folder.glob("*.*")))
            raise entry.error(f"there is no file {path}.{hint}")
        return path

    def _copy(self, entry: Entry, request: Request) -> Table:
        for copy in self.stored.get("tables", ()):
            if (copy["file"], copy["wanted"]) == (entry.text(), request.wanted):
                return Table(
                    {name: np.array(values, float) for name, values in copy["numbers"].items()},
                    np.array(copy["lines"]),
                    copy["file"],
                    {name: np.array(cells, object) for name, cells in copy["text"].items()},
                    separator=copy["separator"],
                )
        raise entry.error(f"the run's {STORED} has no copy of {entry.text()}.")
