"""Work shared between processes gives what one process would, and leaves none behind."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import joblib
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bpinn_cli.numerics.workers import available_cores, cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import multiprocessing, os, signal, threading
from bpinn_cli.numerics.forks import shared_out
barrier = multiprocessing.get_context("fork").Barrier(2)
def together():
    barrier.wait(30)
"""


def run_alone(script):
    """In a process of its own, since pytest's has threads. A fork beside a thread would warn."""
    ending = "\nassert not multiprocessing.active_children()"
    command = [sys.executable, "-W", "always", "-c", PRELUDE + textwrap.dedent(script) + ending]
    two_cores = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "1"}
    result = subprocess.run(command, env=two_cores, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_results_come_in_order_from_forks_unless_another_thread_is_alive():
    run_alone("""
        import torch
        from pathlib import Path
        from bpinn_cli.numerics.workers import cores, map_in_processes, map_in_threads

        def job(item):
            together()
            return os.getpid(), torch.tensor(map_in_threads(abs, [item, -item]))

        def processes_used():
            map_in_threads(abs, range(4))
            ids, values = zip(*map_in_processes(job, range(6)))
            assert torch.stack(values).tolist() == [[item, item] for item in range(6)]
            return len(set(ids))

        with cores():
            assert processes_used() == 2
            # The name that autograd gives its threads where it sees a GPU.
            Path("/proc/self/comm").write_text("pt_autograd_0")
            assert processes_used() == 1
            Path("/proc/self/comm").write_text("python")
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            assert processes_used() == 1
    """)


def test_the_work_of_a_killed_fork_is_done_again():
    run_alone("""
        parent, seen = os.getpid(), []

        def job(index):
            if not seen:
                seen.append(together())
            if os.getpid() != parent:
                os.kill(os.getpid(), signal.SIGKILL)
            return index**2

        assert shared_out(job, 4, 2) == [0, 1, 4, 9]
    """)


def test_an_error_is_raised_once_in_the_caller():
    run_alone("""
        import pytest

        with pytest.raises(ZeroDivisionError):
            shared_out(lambda index: 1 / (index - 2), 4, 3)
    """)


def test_an_error_that_only_a_fork_meets_is_not_hidden():
    run_alone("""
        import pytest
        parent, seen = os.getpid(), []

        def job(index):
            if not seen:
                seen.append(together())
            return index / (os.getpid() == parent)

        with pytest.warns(RuntimeWarning, match="failed in a fork.*ZeroDivisionError"):
            assert shared_out(job, 3, 2) == [0, 1, 2]
    """)


@pytest.mark.parametrize(
    ("threads", "slurm", "expected"), [("9", "2", 9), ("3,1", "", 3), ("", "2", 2), ("", "64", 5)]
)
def test_the_cores_are_those_that_the_job_was_given(threads, slurm, expected, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 5)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    assert available_cores() == expected


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_forks_end_with_their_parent(ending):
    script = (
        "import os, signal, time; from bpinn_cli.numerics.forks import shared_out;"
        # A shell's background job starts with interrupts ignored.
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "shared_out(lambda index: (os.write(1, b'.'), time.sleep(60)), 3, 3)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.read(3) == b"..."
        assert len(psutil.Process(parent.pid).children()) == 2
        started = time.monotonic()
        parent.send_signal(ending)
        # The pipe closes only when every process that holds it has ended.
        assert parent.stdout.read() == b""
        assert time.monotonic() - started < 50


def test_blas_keeps_to_one_thread_within_a_run():
    """Each of a run's forks would otherwise start a thread for every core."""
    with threadpool_limits(2, "blas"), cores():
        counts = [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]
    assert set(counts) == {1}
