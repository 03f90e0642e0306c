"""Work shared between processes gives what one process would, and leaves none behind."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import torch

from bpinn_cli.forks import shared_out
from bpinn_cli.workers import apart, cores, each

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def together():
    """A call that returns once two workers have made it."""
    barrier = multiprocessing.get_context("fork").Barrier(2)
    return lambda: barrier.wait(30)


def test_results_come_in_order_from_several_processes(together):
    def job(item):
        together()
        return os.getpid(), torch.tensor(each(abs, [item, -item]))

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with cores():
            ids, values = zip(*apart(job, range(6)), strict=True)
    finally:
        torch.set_num_threads(before)
    assert len(set(ids)) == 2
    assert torch.stack(values).tolist() == [[item, item] for item in range(6)]
    assert not multiprocessing.active_children()


def test_the_work_of_a_killed_fork_is_done_again(together):
    parent, seen = os.getpid(), []

    def job(index):
        if not seen:
            seen.append(together())
        if os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return index**2

    assert shared_out(job, 4, 2) == [0, 1, 4, 9]


def test_an_error_is_raised_once_in_the_caller(capfd):
    with pytest.raises(ZeroDivisionError):
        shared_out(lambda index: 1 / (index - 2), 4, 3)
    assert not capfd.readouterr().err
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_forks_end_with_their_parent(ending):
    script = (
        "import os, time; from bpinn_cli.forks import shared_out;"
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
