"""A composed config as typed values: all that can be checked before torch is imported."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from omegaconf import DictConfig, OmegaConf

from bpinn_cli.errors import InputError
from bpinn_cli.settings import Settings, parse_settings

if TYPE_CHECKING:
    from bpinn_cli.run import Job

NOT_SETTINGS = ("hydra", "out", "sweep")


@dataclass(frozen=True)
class Request:
    """`problem` is a problem file, or a built-in problem's text."""

    name: str
    problem: Path | str
    settings: Settings

    @classmethod
    def of(cls, config: DictConfig) -> Request:
        values: dict[str, Any] = {
            str(key): OmegaConf.to_container(v, resolve=True) if OmegaConf.is_config(v) else v
            for key, v in config.items()
            if key not in NOT_SETTINGS
        }
        built_in, path = values.pop("pde", None), values.pop("problem", None)
        default_model = values.pop("default_model", "calibrated")
        if path and any(word.startswith(("pde=", "pde.")) for word in config.hydra.overrides.task):
            raise InputError("give 'pde' or 'problem', not both.")
        if values.get("model") is None:
            values["model"] = default_model if path is None else "calibrated"
        settings = parse_settings(values)
        if path is None:
            text = yaml.safe_dump(built_in, sort_keys=False, allow_unicode=True)
            return cls(str(config.hydra.runtime.choices.pde), text, settings)
        file = _path(path)
        if not file.is_file():
            raise InputError(f"problem={path}: there is no such file.")
        return cls(str(path), file, settings)

    def job(self, out: Path, started: float) -> Job:
        from bpinn_cli.numerics.workers import cores
        from bpinn_cli.problem.reader import parse_problem, read_problem
        from bpinn_cli.run import Job

        with cores():
            if isinstance(self.problem, Path):
                source = read_problem(self.problem)
            else:
                source = parse_problem(self.problem, f"pde={self.name}", Path.cwd())
        return Job(self.name, source, self.settings, out, started)


def out_folder(config: DictConfig) -> Path:
    if not config.get("out"):
        raise InputError("'out' must name a folder.")
    return _path(config.out)


def _path(value: object) -> Path:
    # Path.expanduser raises on a name such as ~draft, which is an ordinary one to the shell.
    return Path(os.path.expanduser(str(value)))  # noqa: PTH111
