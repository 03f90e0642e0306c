"""`bpinn run`: Hydra composes the config, which is then one run or a sweep."""

import argparse
import os
import sys
from importlib.resources import files
from pathlib import Path

import hydra
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from bpinn_cli.cli.hydra_core import CONFIG, initialised
from bpinn_cli.cli.messages import warn
from bpinn_cli.cli.overrides import explain, for_hydra, for_problem_file
from bpinn_cli.cli.plan import Combination, plan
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
        return _run(arguments, started)
    except HydraException as error:
        raise explain(error) from None
    except (OmegaConfBaseException, YAMLError) as error:
        raise InputError(" ".join(str(error).split("full_key")[0].split())) from None


def _show(arguments: list[str]) -> None:
    """Hydra's own flags, which print something and run nothing."""
    words = [for_hydra(word, False) for word in arguments if word not in SWEEP_FLAGS]
    names_file = any(word.startswith("problem=") for word in words)
    sys.argv = ["bpinn", *(for_problem_file(words) if names_file else words)]
    if line := os.environ.get("COMP_LINE"):
        # The line to complete, in which Hydra would take the subcommand for an override.
        os.environ["COMP_LINE"] = line.replace(" run ", " ", 1)
    # Hydra would otherwise print its own report of any error, and exit with status 1.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    hydra.main(f"pkg://{CONFIG}", "config")(lambda config: None)()


def _run(arguments: list[str], started: float) -> int:
    from bpinn_cli.cli.request import Request, out_folder
    from bpinn_cli.cli.task import NO_GPU, environment

    parser = argparse.ArgumentParser("bpinn run", add_help=False)
    parser.add_argument(*SWEEP_FLAGS, action="store_true")
    parser.add_argument("-cd", "--config-dir", type=Path)
    parser.add_argument("-cn", "--config-name", default="config")
    options, words = parser.parse_known_args(arguments)
    if flags := [word for word in words if word.startswith("-")]:
        raise InputError(f"unknown flag '{flags[0]}'. Write key=value, as in n=5000.")
    if options.config_dir and not options.config_dir.is_dir():
        raise InputError(f"--config-dir {options.config_dir}: there is no such folder.")

    with initialised(options.config_dir):
        combinations = plan(options.config_name, words, options.multirun)
        first = combinations[0]
        if options.config_dir:
            _warn_of_hidden_files(options.config_dir, options.config_name, first)
        if options.multirun or first.grids or first.config.hydra.mode == RunMode.MULTIRUN:
            from bpinn_cli.cli.sweep import run_sweep

            return run_sweep(combinations)
    if first.config.hydra.runtime.choices["hydra/launcher"] != "basic":
        raise InputError("a launcher runs sweeps only. Add -m, even for a single job.")
    out, request = out_folder(first), Request.of(first)
    with environment((NO_GPU if request.settings.device == "cpu" else {}) | first.environment):
        job = request.job(out, started)
        from bpinn_cli.cli.terminal import run_with_progress

        return 0 if run_with_progress(job).status == "ok" else NOT_OK


def _warn_of_hidden_files(folder: Path, config_name: str, combination: Combination) -> None:
    chosen = combination.config.hydra.runtime.choices.items()
    for name in (config_name, *(f"{group}/{choice}" for group, choice in chosen)):
        own, built_in = folder / f"{name}.yaml", files(CONFIG) / f"{name}.yaml"
        if own.is_file() and built_in.is_file():
            warn(f"{own} is not read, because a built-in file has that name. Rename it.")
