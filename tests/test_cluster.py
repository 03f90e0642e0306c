"""What is sent to SLURM, seen by scripts that stand in for it. test_slurm.py has the real one."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from cli_support import bpinn

from bpinn_cli.cli import cluster

SWEEP = ("run", "-m", "pde=heat", "hydra/launcher=slurm", "out=sweep")


def install(name: str, script: str) -> None:
    Path(name).write_text(f"#!/bin/sh\n{script}\n")
    Path(name).chmod(0o755)


@pytest.fixture(autouse=True)
def a_cluster_that_loses_every_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster.time, "sleep", lambda seconds: None)
    Path("sent").mkdir()
    install("sbatch", 'n=$(ls sent | wc -l); cp "$1" sent/$n; echo Submitted batch job 10$n')
    install("scontrol", "echo 'MaxArraySize            = 8'")
    install("srun", 'echo "$OMP_NUM_THREADS $SRUN_CPUS_PER_TASK $MINE"')
    install("squeue", "")


def sent(flag: str) -> list[str | None]:
    found = (re.search(f"--{flag}=(.*)", p.read_text()) for p in sorted(Path("sent").iterdir()))
    return [match and match[1] for match in found]


def test_a_sweep_is_cut_into_arrays_of_small_jobs_and_lost_ones_end_it():
    mail = "+hydra.launcher.additional_parameters.mail-type=END"
    call = bpinn(*SWEEP, "seed=range(20)", "hydra.launcher.array_parallelism=2", mail)
    assert call.status == 1 and "20 jobs left SLURM's queue without results" in call.err
    assert sent("array") == ["0-7%1", "0-7%1", "0-3%1"]
    assert sent("dependency") == [None, None, "afterany:100"]
    assert sent("mail-type") == ["END"] * 3
    sizes = [path.stat().st_size for path in Path("sweep").glob(".submitit/*/*.pkl")]
    assert len(sizes) == 20 and max(sizes) < 5000


def test_threads_follow_the_jobs_cores_whatever_else_is_set_up():
    bpinn(*SWEEP, "seed=0,1", "hydra.launcher.setup=['export MINE=yes']")
    variables = os.environ | {"SLURM_CPUS_PER_TASK": "3", "OMP_NUM_THREADS": "64"}
    assert subprocess.check_output(["sh", "sent/0"], env=variables, text=True) == "3 3 yes\n"


def test_a_full_queue_is_waited_out_and_a_refusal_is_one_line():
    refusal = "echo 'sbatch: error: too many jobs' >&2; exit 1"
    working = Path("sbatch").read_text()
    install("sbatch", f"if [ -e sent/0 ] && mkdir once; then {refusal}; fi\n{working}")
    assert "submitted 9 jobs in 2 arrays" in bpinn(*SWEEP, "seed=range(9)").err
    install("sbatch", refusal)
    call = bpinn(*SWEEP, "seed=0,1")
    assert call.status == 2 and "cannot submit: sbatch: error: too many jobs" in call.err


def test_the_wait_outlasts_a_controller_that_does_not_answer():
    queued = f"echo {Path.cwd()}/sweep/.submitit/script"
    install("squeue", f"if mkdir first; then {queued}; elif mkdir second; then exit 1; fi")
    call = bpinn(*SWEEP, "seed=0,1")
    assert call.status == 1 and "waiting for 1 jobs" in call.err and Path("second").exists()
