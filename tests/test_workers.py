"""Work shared between processes gives what one process would, and leaves none behind."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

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
    two_cores = os.environ | {"OMP_NUM_THREADS": "2"}
    result = subprocess.run(command, env=two_cores, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_results_come_in_order_from_forks_unless_another_thread_is_alive():
    run_alone("""
        import torch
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
