"""A run folder on disk: its names, its owner, and writes that are all or nothing."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bpinn_cli.errors import InputError

FORMAT = 1
SUMMARY = "summary.json"
IDENTITY = "run.json"
CHECKPOINT = "checkpoint.npz"
LOCK = ".lock"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which takes the real one only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def is_finished(self) -> bool:
        return (self / SUMMARY).exists()

    def summary(self) -> dict[str, Any]:
        if not self.is_finished:
            raise InputError(f"{self.path} holds no finished run: it has no {SUMMARY}.")
        summary = read_json(self / SUMMARY)
        if summary.get("format") != FORMAT:
            raise InputError(
                f"{self.path} has format {summary.get('format')}, and this version reads {FORMAT}."
            )
        return summary

    @contextmanager
    def claim(self, identity: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for the run that `identity` describes, and refuse it to any other."""
        self._check(identity)
        if self.is_finished:
            yield
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self / LOCK).acquire(timeout=0)
        except Timeout:
            raise InputError(f"another process is running in {self.path}.") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}.") from None
        with held:
            self._check(identity)
            if not (self / IDENTITY).exists():
                write_text(self / IDENTITY, json.dumps(identity, indent=2))
            yield

    def _check(self, identity: dict[str, Any]) -> None:
        if (self / IDENTITY).exists():
            stored = read_json(self / IDENTITY)
            # A key that a later version added is absent from the folders of earlier ones.
            for key in stored.keys() & identity.keys():
                if stored[key] != identity[key]:
                    hashed = key in ("problem", "data")
                    change = (
                        f"the {key}" if hashed else f"{key} ({stored[key]}, now {identity[key]})"
                    )
                    raise InputError(
                        f"{self.path} holds a different run: {change} changed. Choose a new 'out'."
                    )
        elif self.path.is_dir() and any(not p.name.startswith(".") for p in self.path.iterdir()):
            raise InputError(f"{self.path} holds other files. Choose a new or empty 'out'.")
