"""`bpinn run`: Hydra composes the config, which is then one run or a sweep."""

import argparse
import os
import sys
from pathlib import Path

import hydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bpinn_cli.cli.overrides import CONFIG, explain, for_hydra, quoted
from bpinn_cli.cli.plan import grids, plan
from bpinn_cli.cli.request import Request, out_folder
from bpinn_cli.errors import InputError

NOT_OK = 3
SWEEP_FLAGS = ("-m", "--multirun")
SHOWING_FLAGS = {
    *("-h", "--help", "--hydra-help", "--version"),
    *("-c", "--cfg", "-i", "--info", "-sc", "--shell-completion"),
}


def launch(arguments: list[str], started: float) -> int:
    """Run what the arguments ask, and return the exit status."""
    try:
        if any(word.partition("=")[0] in SHOWING_FLAGS for word in arguments):
            _show(arguments)
            return 0
        with hydra.initialize_config_module(CONFIG, job_name="bpinn"):
            return _run(arguments, started)
    except HydraException as error:
        raise explain(error) from None
    except (OmegaConfBaseException, YAMLError) as error:
        raise InputError(" ".join(str(error).split("full_key")[0].split())) from None


def _show(arguments: list[str]) -> None:
    """Hydra's own flags, which print something and run nothing."""
    sys.argv = ["bpinn", *(for_hydra(word, False) for word in arguments if word not in SWEEP_FLAGS)]
    if line := os.environ.get("COMP_LINE"):
        # The line to complete, in which Hydra would take the subcommand for an override.
        os.environ["COMP_LINE"] = line.replace(" run ", " ", 1)
    # Hydra would otherwise print its own report of any error, and exit with status 1.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    hydra.main(f"pkg://{CONFIG}", "config")(lambda config: None)()


def _run(arguments: list[str], started: float) -> int:
    parser = argparse.ArgumentParser("bpinn run", add_help=False)
    parser.add_argument(*SWEEP_FLAGS, action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-cn", "--config-name", default="config")
    options, words = parser.parse_known_args(arguments)
    if flags := [word for word in words if word.startswith("-")]:
        raise InputError(f"unknown flag '{flags[0]}'. Write key=value, as in n=5000.")
    if options.config_dir:
        if not options.config_dir.is_dir():
            raise InputError(f"--config-dir {options.config_dir}: there is no such folder.")
        words.append(f"hydra.searchpath=[{quoted(f'file://{options.config_dir.absolute()}')}]")

    combinations = plan(options.config_name, words, options.multirun)
    config = combinations[0].config
    if options.multirun or grids(config) or config.hydra.mode == RunMode.MULTIRUN:
        from bpinn_cli.cli.sweep import run_sweep

        return run_sweep(combinations)
    if config.hydra.runtime.choices["hydra/launcher"] != "basic":
        raise InputError("a launcher runs sweeps only. Add -m, even for a single job.")
    out = out_folder(config)
    job = Request.of(config).job(out, started)
    from bpinn_cli.cli.terminal import run_with_progress

    return 0 if run_with_progress(job).status == "ok" else NOT_OK
