"""A composed config as typed values: all that can be checked before torch is imported."""

import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from bpinn_cli.cli.loading import loading
from bpinn_cli.cli.overrides import unescaped
from bpinn_cli.errors import InputError
from bpinn_cli.problem.changes import changed
from bpinn_cli.problem.data.sheets import read_text
from bpinn_cli.problem.document import MAX_BYTES, Entry
from bpinn_cli.settings import Settings, parse_settings

if TYPE_CHECKING:
    from bpinn_cli.cli.plan import Combination
    from bpinn_cli.run import Job

NOT_SETTINGS = ("out", "sweep")


@dataclass(frozen=True)
class Request:
    """`problem` is a built-in problem's text, or a problem file with its `changes` as JSON."""

    name: str
    problem: Path | str
    settings: Settings
    changes: str = ""

    @classmethod
    def of(cls, combination: Combination) -> Request:
        values = {k: v for k, v in combination.content.items() if k not in NOT_SETTINGS}
        pde, path = values.pop("pde", None), values.pop("problem", None)
        default_model = values.pop("default_model", "calibrated")
        if values.get("model") is None:
            values["model"] = default_model if path is None else "calibrated"
        settings, entries = parse_settings(values), unescaped(json.dumps(pde))
        if path is None:
            return cls(str(combination.config.hydra.runtime.choices.pde), _yaml(entries), settings)
        file = _path(path)
        if not file.is_file():
            raise InputError(f"problem={path}: there is no such file.")
        if pde:
            # A misspelt name is refused here, and not by every job of a sweep.
            changed(_document(read_text(file, MAX_BYTES), str(file)), json.loads(entries))
        return cls(str(path), file, settings, entries if pde else "")

    def job(self, out: Path, started: float) -> Job:
        with loading():
            from bpinn_cli.numerics.workers import cores
            from bpinn_cli.problem.reader import parse_problem, read_problem
            from bpinn_cli.run import Job

        with cores():
            if isinstance(self.problem, Path):
                source = read_problem(self.problem, changes=json.loads(self.changes or "{}"))
            else:
                source = parse_problem(self.problem, f"pde={self.name}", Path.cwd())
        return Job(self.name, source, self.settings, out, started)


_document = cache(Entry.parse)


@cache
def _yaml(entries: str) -> str:
    return yaml.safe_dump(json.loads(entries), sort_keys=False, allow_unicode=True)


def out_folder(combination: Combination) -> Path:
    if not (out := combination.content["out"]):
        raise InputError("'out' must name a folder.")
    return _path(out)


def _path(value: object) -> Path:
    # Path.expanduser raises on a name such as ~draft, which is an ordinary one to the shell.
    return Path(os.path.expanduser(str(value)))  # noqa: PTH111
