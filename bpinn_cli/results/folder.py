"""A run folder on disk: its names, its owner, and writes that are all or nothing."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from bpinn_cli.errors import InputError

if TYPE_CHECKING:
    from bpinn_cli.results.identity import Identity

FORMAT = 2
"""Each format only adds to the one before, so all of them are read alike."""
SUMMARY = "summary.json"
IDENTITY = "run.json"
PROBLEM = "problem.yaml"
CHECKPOINT = "checkpoint.npz"
METRICS = "metrics.csv"
REPORT = "report.html"
ERROR = "error.txt"
LOG = "run.log"
LOCK = ".lock"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A full disk or a missing permission is the user's to mend, so it gets no traceback."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which takes the real one only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if content.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {content.get('format')}, and this version reads 1 to {FORMAT}."
        )
    return content


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process ends, however it ends."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another process is running in {folder}.") from None
    with held:
        yield


def require_empty(folder: Path) -> None:
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else []
    if any(name != ERROR and not name.startswith(".") for name in names):
        raise InputError(f"{folder} holds other files. Choose a new or empty 'out'.")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def is_started(self) -> bool:
        return (self / IDENTITY).exists()

    @property
    def is_finished(self) -> bool:
        return (self / SUMMARY).exists()

    def summary(self) -> dict[str, Any]:
        if not self.is_finished:
            raise InputError(f"{self.path} holds no finished run: it has no {SUMMARY}.")
        return read_versioned(self / SUMMARY)

    def log(self, line: str) -> None:
        with writing(self / LOG), (self / LOG).open("a", encoding="utf-8") as log:
            print(f"{datetime.now():%F %T} {line}", file=log)

    @contextmanager
    def claim(self, identity: Identity) -> Iterator[None]:
        """Hold the folder for the run that `identity` describes, and refuse it to any other."""
        with locked(self.path):
            self.check(identity)
            if not self.is_finished:
                record = {"format": FORMAT} | identity.record
                write_text(self / IDENTITY, json.dumps(record, indent=2))
            yield

    def check(self, identity: Identity) -> None:
        """Refuse a folder that holds anything but this run."""
        with writing(self.path):
            if not self.is_started:
                return require_empty(self.path)
        if change := identity.difference(self, read_versioned(self / IDENTITY)):
            raise InputError(
                f"{self.path} holds a different run: {change} changed. Choose a new 'out'."
            )
