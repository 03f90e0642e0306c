"""What SLURM's queue still holds of a sweep. Jobs outlive the command that submitted them."""

import getpass
import shutil
import subprocess
import time

from omegaconf import DictConfig

from bpinn_cli.cli.messages import warn
from bpinn_cli.errors import InputError

LONGEST_PAUSE = 30.0


def wait_for_queue(config: DictConfig) -> None:
    """Return once no job of this sweep is queued or running. Other launchers have no queue."""
    launcher = config.hydra.launcher
    if not launcher._target_.endswith("SlurmLauncher"):
        return
    if not (shutil.which("sbatch") and shutil.which("squeue")):
        raise InputError("SLURM is not installed here. For local cores, use hydra/launcher=joblib.")
    scripts, pause = launcher.submitit_folder.partition("%")[0], 1.0
    while count := _queued(scripts):
        if pause == 1:
            warn(f"waiting for {count} jobs of this sweep that SLURM still holds.")
        time.sleep(pause)
        pause = min(1.5 * pause, LONGEST_PAUSE)


def _queued(scripts: str) -> int:
    """The number of this user's jobs whose batch script is in that folder."""
    command = ["squeue", "--noheader", "--array", "--format=%o", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if answer.returncode:
        raise InputError(f"squeue failed: {answer.stderr.strip()}")
    return sum(line.startswith(scripts) for line in answer.stdout.splitlines())
