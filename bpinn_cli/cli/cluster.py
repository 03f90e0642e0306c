"""A sweep on SLURM, as job arrays. Jobs outlive the command that submitted them.

Hydra's launcher makes one array of any size, and needs `sacct` to see that a job is gone. So its
settings go to submitit directly, and the queue tells when the jobs have ended.
"""

import getpass
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from submitit import AutoExecutor
from submitit.core.utils import FailedJobError
from submitit.helpers import Checkpointable

from bpinn_cli.cli.messages import warn
from bpinn_cli.cli.task import Task
from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import ERROR

LONGEST_PAUSE = 30.0
MOST_FAILURES = 10
"""A busy controller lets `squeue` time out now and then, which must not end a wait of hours."""
COMMON_KEYS = (
    *("name", "timeout_min", "nodes", "tasks_per_node", "cpus_per_task", "gpus_per_node"),
    *("mem_gb", "stderr_to_stdout"),
)
"""submitit takes the launcher's other keys with the prefix slurm_."""
SETUP = (
    # A value from the login node would otherwise hold on every node.
    "export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}",
    # From SLURM 22.05 on, srun may not inherit the job's --cpus-per-task.
    'if [ "$SLURM_CPUS_PER_TASK" ]; then export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK; fi',
)


@dataclass(frozen=True)
class _Requeueable(Checkpointable):
    """submitit requeues only such a job at its time limit."""

    task: Task

    def __call__(self) -> None:
        self.task()


@dataclass(frozen=True)
class Slurm:
    """`keys` are those of `hydra.launcher`."""

    keys: dict[str, Any]

    @classmethod
    def of(cls, launcher: DictConfig) -> Slurm | None:
        """None for any other launcher."""
        if not launcher._target_.endswith("SlurmLauncher"):
            return None
        if not (shutil.which("sbatch") and shutil.which("squeue")):
            raise InputError(
                "SLURM is not installed here. For local cores, use hydra/launcher=joblib."
            )
        return cls(cast(dict[str, Any], OmegaConf.to_container(launcher, resolve=True)))

    @property
    def scripts(self) -> str:
        """How the paths of this sweep's batch scripts begin."""
        return str(Path(self.keys["submitit_folder"]).expanduser().absolute()).partition("%")[0]

    def run(self, tasks: Sequence[Task]) -> None:
        """Return once every task has left the queue."""
        started = time.monotonic()
        arrays = self._submit(tasks)
        seconds = time.monotonic() - started
        warn(f"submitted {len(tasks)} jobs in {arrays} arrays ({seconds:.1f} s).")
        self.wait()
        if lost := sum(not (t.folder.is_finished or (t.folder / ERROR).exists()) for t in tasks):
            warn(
                f"{lost} jobs left SLURM's queue without results: they were cancelled or killed, "
                f"or could not start. Their output is in {self.scripts}. To go on, repeat the "
                "command."
            )

    def wait(self) -> None:
        """Return once no job of this sweep is queued or running."""
        count, pause, failures = self._queued(), 1.0, 0
        if count:
            warn(f"waiting for {count} jobs of this sweep that SLURM still holds.")
        while count:
            time.sleep(pause)
            pause = min(1.5 * pause, LONGEST_PAUSE)
            try:
                count, failures = self._queued(), 0
            except InputError:
                if (failures := failures + 1) == MOST_FAILURES:
                    raise

    def _queued(self) -> int:
        user = f"--user={getpass.getuser()}"
        scripts = _ask("squeue", "--all", "--noheader", "--array", "--format=%o", user)
        prefix = self.scripts
        return sum(script.startswith(prefix) for script in scripts.splitlines())

    def _submit(self, tasks: Sequence[Task]) -> int:
        """Return the number of arrays. Together they keep to `array_parallelism`.

        As many run side by side as that allows, and each further one waits for one of those.
        """
        arrays = list(batched(tasks, _largest_array(), strict=False))
        abreast = max(1, min(len(arrays), self.keys["array_parallelism"]))
        share = self.keys["array_parallelism"] // abreast
        queued: list[str] = []
        for array in arrays:
            try:
                after = queued[-abreast] if len(queued) >= abreast else None
                queued.append(self._sbatch(array, share, after))
            except InputError:
                if not queued:
                    raise
                # The cluster limits how many jobs a user may have in its queue.
                self.wait()
                queued = [self._sbatch(array, share, None)]
        return len(arrays)

    def _sbatch(self, tasks: Sequence[Task], at_once: int, after: str | None) -> str:
        """Return the array's job number."""
        keys: dict[str, Any] = self.keys | {"array_parallelism": at_once}
        keys["setup"] = [*SETUP, *(keys["setup"] or ())]
        if after:
            keys["additional_parameters"] = keys["additional_parameters"] | {
                "dependency": f"afterany:{after}"
            }
        del keys["_target_"]
        try:
            executor = AutoExecutor(
                keys.pop("submitit_folder"),
                cluster="slurm",
                slurm_max_num_timeout=keys.pop("max_num_timeout"),
                slurm_python=keys.pop("python"),
            )
            executor.update_parameters(
                **{k if k in COMMON_KEYS else f"slurm_{k}": v for k, v in keys.items()}
            )
            jobs = executor.submit_array([_Requeueable(task) for task in tasks])
        except (FailedJobError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot submit: {' '.join(str(error).split())[:400]}") from None
        return str(jobs[0].job_id).partition("_")[0]


def _largest_array() -> int:
    settings = _ask("scontrol", "show", "config")
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks) *= *(\d+)", settings)
    # A cluster without arrays gives 0, and submitit makes a plain job of a single task.
    return max(1, min(map(int, limits), default=0))


def _ask(*command: str) -> str:
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror}.") from None
    if answer.returncode:
        raise InputError(f"{command[0]} failed: {answer.stderr.strip()}")
    return answer.stdout
