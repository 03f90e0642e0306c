"""`bpinn run`: Hydra composes a config, which becomes typed settings and then a job."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bpinn_cli.cli.overrides import CONFIG, explain, for_hydra
from bpinn_cli.errors import InputError
from bpinn_cli.settings import parse_settings

if TYPE_CHECKING:
    from bpinn_cli.run import Job

NOT_OK = 3


def job_from(config: DictConfig, started: float) -> "Job":
    hydra_config = HydraConfig.get()
    values: Any = OmegaConf.to_container(config, resolve=True)
    built_in, path, out = values.pop("pde", None), values.pop("problem"), values.pop("out")
    default_model = values.pop("default_model")
    if path and any(word.startswith(("pde=", "pde.")) for word in hydra_config.overrides.task):
        raise InputError("give 'pde' or 'problem', not both.")
    if not out:
        raise InputError("'out' must name a folder.")
    values["model"] = values["model"] or ("calibrated" if path is not None else default_model)
    settings = parse_settings(values)
    if path is not None and not Path(path).expanduser().is_file():
        raise InputError(f"problem={path}: there is no such file.")

    from bpinn_cli.problem.reader import parse_problem, read_problem
    from bpinn_cli.run import Job

    if path:
        name, source = str(path), read_problem(Path(path).expanduser())
    else:
        name = hydra_config.runtime.choices["pde"]
        text = yaml.safe_dump(built_in, sort_keys=False, allow_unicode=True)
        source = parse_problem(text, f"pde={name}", Path.cwd())
    return Job(name, source, settings, Path(str(out)).expanduser(), started)


def launch(arguments: list[str], started: float) -> int:
    """Run what the arguments ask, and return the exit status."""
    statuses: list[str] = []

    @hydra.main(config_path=f"pkg://{CONFIG}", config_name="config", version_base="1.3")
    def task(config: DictConfig) -> None:
        job = job_from(config, started)
        from bpinn_cli.cli.terminal import run_with_progress

        statuses.append(run_with_progress(job).status)

    sys.argv = ["bpinn run", *for_hydra(arguments)]
    # Hydra would otherwise print its own report of any error, and exit with status 1.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        task()
    except HydraException as error:
        raise explain(error) from None
    except OmegaConfBaseException as error:
        raise InputError(str(error).splitlines()[0]) from None
    return 0 if all(status == "ok" for status in statuses) else NOT_OK
