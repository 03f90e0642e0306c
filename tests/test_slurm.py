"""A sweep through sbatch, on a one-node cluster that this test starts and stops."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from cli_support import QUICK, assert_same_results, bpinn, summary

pytestmark = pytest.mark.slurm

SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
KillWait=0
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
"""
SWEEP = ("run", "-m", "pde=heat", "n=50,100", "seed=0,1", *QUICK, "draws=300", "sampler.thinning=5")


def output(*words: str) -> str:
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()


def until(condition, seconds: float = 120):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return answer


@pytest.fixture
def cluster(monkeypatch):
    interfaces = output("ip", "-o", "link", "show", "up")
    assert not interfaces, "this needs a network namespace of its own: use `make test-slurm`"
    output("ip", "link", "set", "lo", "up")
    # With 127.0.0.1 alone, the resolver finds no configured address and SLURM cannot listen.
    output("ip", "address", "add", "127.0.0.2/8", "dev", "lo")

    with ExitStack() as stack:
        # pytest's own folder is too deep for the name of a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))

        def start(*words: str) -> None:
            daemon = stack.enter_context(subprocess.Popen(words))
            stack.callback(daemon.terminate)

        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(SETTINGS.format(host=host, folder=folder))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        until((folder / "munge.socket").exists)
        start("slurmctld", "-D", "-c")
        start("slurmd", "-D")
        until(lambda: output("sinfo", "--noheader", "--format=%T") == "idle")
        yield
        output("scancel", "--user=root")
        until(lambda: not output("squeue", "--noheader"))


def test_a_sweep_with_a_job_killed_and_requeued_equals_the_local_one(cluster, tmp_path):
    remote, local = tmp_path / "on slurm", tmp_path / "local"
    words = [sys.executable, "-m", "bpinn_cli", *SWEEP, "hydra/launcher=slurm", f"out={remote}"]

    with subprocess.Popen(words) as first:
        try:
            until((remote / "n=50,seed=0/checkpoint.npz").exists)
            array = output("squeue", "--noheader", "--format=%F").split()[0]
            output("scontrol", "requeue", f"{array}_0")
        finally:
            # The login session is lost too. The command that follows must wait, not submit again.
            first.kill()
    again = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert again.returncode == 0, again.stderr
    assert "SLURM still holds" in again.stderr and "0 of 4 jobs to run" in again.stderr
    assert "Restarts=1" in output("scontrol", "show", "job", f"{array}_0")

    assert bpinn(*SWEEP, f"out={local}").status == 0
    jobs = sorted(path.name for path in local.glob("n=*"))
    resumed = [job for job in jobs if summary(remote / job)["resumed_from_step"]]
    assert len(jobs) == 4 and resumed == ["n=50,seed=0"]
    for job in jobs:
        assert_same_results(remote / job, local / job)
