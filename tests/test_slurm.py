"""A sweep through sbatch, on a one-node cluster that this test starts and stops."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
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
MaxArraySize={largest}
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


@pytest.fixture(scope="module")
def loopback():
    interfaces = output("ip", "-o", "link", "show", "up")
    assert not interfaces, "this needs a network namespace of its own: use `make test-slurm`"
    output("ip", "link", "set", "lo", "up")
    # With 127.0.0.1 alone, the resolver finds no configured address and SLURM cannot listen.
    output("ip", "address", "add", "127.0.0.2/8", "dev", "lo")


@pytest.fixture
def cluster(loopback, monkeypatch, request):
    """It has no accounting. Its parameter is the largest array."""
    with ExitStack() as stack:
        # pytest's own folder is too deep for the name of a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))

        def start(*words: str) -> None:
            daemon = stack.enter_context(subprocess.Popen(words))
            stack.callback(daemon.terminate)

        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(
            SETTINGS.format(host=host, folder=folder, largest=request.param)
        )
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


def on_slurm(out: Path, *words: str) -> list[str]:
    return [sys.executable, "-m", "bpinn_cli", *SWEEP, *words, "hydra/launcher=slurm", f"out={out}"]


@pytest.mark.parametrize("cluster", [2], indirect=True)
def test_a_sweep_of_several_arrays_with_requeued_jobs_equals_the_local_one(cluster, tmp_path):
    remote, local = tmp_path / "on slurm", tmp_path / "local"
    words = on_slurm(remote, "+hydra.launcher.additional_parameters.mail-type=NONE")

    with subprocess.Popen(words) as first:
        try:
            until((remote / "n=50,seed=0/checkpoint.npz").exists)
            arrays = sorted(set(output("squeue", "--noheader", "--format=%F").split()), key=int)
            output("scontrol", "requeue", f"{arrays[0]}_0")
            until((remote / "n=50,seed=1/checkpoint.npz").exists)
            # The warning that comes before a time limit, on which a job requeues itself.
            output("scancel", "--signal=USR2", f"{arrays[0]}_1")
        finally:
            # The login session is lost too. The command that follows must wait, not submit again.
            first.kill()
    again = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert again.returncode == 0, again.stderr
    assert "SLURM still holds" in again.stderr and "0 of 4 jobs to run" in again.stderr

    assert bpinn(*SWEEP, f"out={local}").status == 0
    jobs = sorted(path.name for path in local.glob("n=*"))
    resumed = [job for job in jobs if summary(remote / job)["resumed_from_step"]]
    assert (len(arrays), len(jobs), resumed) == (2, 4, ["n=50,seed=0", "n=50,seed=1"])
    for job in jobs:
        assert_same_results(remote / job, local / job)


@pytest.mark.parametrize("cluster", [2], indirect=True)
def test_a_job_has_its_cores_and_cancelling_it_ends_the_command(cluster, tmp_path):
    keys = ("n=50", "seed=0", "hydra.launcher.cpus_per_task=2")
    with subprocess.Popen(on_slurm(tmp_path, *keys), stderr=subprocess.PIPE, text=True) as command:
        until((tmp_path / "job/checkpoint.npz").exists)
        ours = [p for p in psutil.process_iter(["cmdline"]) if "-u" in (p.info["cmdline"] or ())]
        variables = [p.environ() for p in ours if str(tmp_path) in p.info["cmdline"][-1]][-1]
        output("scancel", "--user=root")
        assert "1 jobs left SLURM's queue without results" in command.communicate(timeout=120)[1]
    assert command.returncode == 1
    assert (variables["OMP_NUM_THREADS"], variables["SLURM_CPUS_PER_TASK"]) == ("2", "2")


@pytest.mark.parametrize("cluster", [1001], indirect=True)
def test_5000_jobs_are_submitted_within_a_minute(cluster, tmp_path):
    words = on_slurm(
        tmp_path, "seed=range(2500)", "+hydra.launcher.additional_parameters.hold=true"
    )
    started = time.monotonic()
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as command:
        line = next(line for line in command.stderr if "submitted" in line)
        print(f"{line.strip()} {(seconds := time.monotonic() - started):.1f} s after the start.")
        queued = output("squeue", "--noheader", "--array").splitlines()
        output("scancel", "--user=root")
        assert "5000 jobs left SLURM's queue" in command.stderr.read()
    assert "5000 jobs in 5 arrays" in line and len(queued) == 5000 and seconds < 60
