"""A sweep folder: sweep.json lists the jobs, and each has a run folder beside it."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import (
    ERROR,
    FORMAT,
    METRICS,
    RunFolder,
    locked,
    read_versioned,
    require_empty,
    write_text,
    writing,
)

MANIFEST = "sweep.json"
LONGEST_NAME = 100
ONE_SPELLING = ("model", "seed", "chains", "draws")
"""Jobs that differ in these are told apart without reading their problems, which takes time."""


@dataclass(frozen=True)
class Member:
    """A job that is asked for. `values` are its overrides, and `meaning` tells it from others.

    `check` is given a folder where work was begun, and raises if it is other work. That is the
    last word, since one job can be spelt in many ways and its files can change.
    """

    values: dict[str, str]
    meaning: dict[str, Any]
    check: Callable[[Path], None] | None = None
    reads_files: bool = False

    @cached_property
    def key(self) -> str:
        return json.dumps(self.meaning, sort_keys=True)

    def is_in(self, folder: Path, meaning: dict[str, Any]) -> bool:
        """Whether it is the job that was begun there under another `meaning`."""
        ours, theirs = self.meaning.get("settings", {}), meaning.get("settings", {})
        with suppress(InputError):
            if self.check and all(ours.get(key) == theirs.get(key) for key in ONE_SPELLING):
                self.check(folder)
                return True
        return False


@dataclass(frozen=True)
class Record:
    """How a job stands. `status` is its run's, or "failed" or "missing" with a `note` on why."""

    folder: RunFolder
    swept: dict[str, str]
    status: str
    note: str = ""
    summary: dict[str, Any] | None = None
    row: dict[str, str] | None = None


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).exists()

    def _jobs(self) -> list[dict[str, Any]]:
        jobs = read_versioned(self.path / MANIFEST).get("jobs")
        if not isinstance(jobs, list) or not all(map(_is_entry, jobs)):
            raise InputError(f"{self.path / MANIFEST} is damaged.")
        return jobs

    def _begun(self, members: list[Member]) -> dict[str, str]:
        """The folders that hold work, by member. A sweep may gain jobs, but never drop these."""
        wanted, begun, respelt = {member.key: member for member in members}, {}, []
        for job in self._jobs() if self.exists else ():
            if RunFolder(self.path / job["folder"]).is_started:
                if member := wanted.pop(Member({}, job["meaning"]).key, None):
                    if member.check and member.reads_files:
                        member.check(self.path / job["folder"])
                    begun[member.key] = job["folder"]
                else:
                    respelt.append((job["folder"], job["meaning"]))
        for name, meaning in respelt:
            key = next((k for k, m in wanted.items() if m.is_in(self.path / name, meaning)), None)
            if key is None:
                raise InputError(
                    f"{self.path} holds a different sweep: its job {name} is not "
                    "among these, or has other settings. Choose a new 'out'."
                )
            del wanted[key]
            begun[key] = name
        return begun

    @contextmanager
    def claim(self, members: list[Member]) -> Iterator[list[RunFolder]]:
        """Hold the sweep, and give each member's folder. Equal members share one."""
        with writing(self.path):
            if not self.exists:
                require_empty(self.path)
        with locked(self.path):
            names, jobs = self._begun(members), {}
            taken = {name.casefold() for name in names.values()}
            keys = dict.fromkeys(key for member in members for key in member.values)
            varied = [k for k in keys if len({member.values.get(k) for member in members}) > 1]
            for member in members:
                swept = {key: member.values.get(key, "") for key in varied}
                name = names[member.key] = names.get(member.key) or _folder_name(swept, taken)
                taken.add(name.casefold())
                jobs[name] = {"folder": name, "swept": swept, "meaning": member.meaning}
            manifest = {"format": FORMAT, "jobs": list(jobs.values())}
            write_text(self.path / MANIFEST, json.dumps(manifest, indent=2))
            yield [RunFolder(self.path / names[member.key]) for member in members]

    def records(self) -> list[Record]:
        return [_record(RunFolder(self.path / job["folder"]), job["swept"]) for job in self._jobs()]


def _is_entry(job: object) -> bool:
    match job:
        case {"folder": str(name), "swept": dict(), "meaning": dict()}:
            return name == Path(name).name and not name.startswith(".")
    return False


def _folder_name(swept: dict[str, str], taken: set[str]) -> str:
    """`taken` is in lower case, since some file systems do not tell capitals apart."""
    words = ",".join(f"{key}={value}" for key, value in swept.items() if value)
    stem = re.sub(r"[^\w=,.+-]+", "_", words, flags=re.ASCII)[:LONGEST_NAME] or "job"
    name, count = stem, 1
    while name.casefold() in taken:
        count += 1
        name = f"{stem}_{count}"
    return name


def _record(folder: RunFolder, swept: dict[str, str]) -> Record:
    try:
        if folder.is_finished:
            summary = folder.summary()
            with (folder / METRICS).open(encoding="utf-8", newline="") as file:
                (row,) = csv.DictReader(file)
            return Record(folder, swept, summary["status"], "", summary, row)
        if (folder / ERROR).exists():
            cause = (folder / ERROR).read_text(encoding="utf-8").partition("\n")[0]
            return Record(folder, swept, "failed", cause)
    except (InputError, OSError, ValueError, KeyError) as error:
        return Record(folder, swept, "failed", f"its results are damaged: {error}")
    note = "begun, but not finished" if folder.is_started else "not begun"
    return Record(folder, swept, "missing", note)
