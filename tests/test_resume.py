"""Nothing is lost: a run that is stopped at any moment goes on to the same draws."""

import errno
import multiprocessing
import os
import signal
from itertools import count
from pathlib import Path

import pytest
from cli_support import QUICK, assert_same_results, bpinn, summary, write_decay

from bpinn_cli.results.folder import CHECKPOINT, RunFolder

SMALL = ("model=paper", "network.depth=1", "network.width=3", "sampler.searches=1")
SAMPLERS = {
    "sa_sgld": ("problem=decay.yaml", *QUICK, "draws=25", "sampler.burn_in=15"),
    "sparse": ("problem=decay.yaml", *SMALL, "chains=1", "draws=520"),
    "adaptive_sparse": ("pde=holder_1d", "n=30", "chains=1", "draws=60", "sampler.searches=2"),
    "collapsed": ("problem=decay.yaml", "sampler=collapsed", "chains=2", "draws=60"),
    "laplace": ("problem=decay.yaml", "sampler=laplace", "chains=2", "draws=60"),
    "exact, with inferred errors": ("problem=decay.yaml", "errors=auto"),
    "exact, with a missing initial state": ("problem=bar.yaml", "n=40", "chains=2", "draws=30"),
}
BAR = """\
domain: {t: [0, 1], x: [0, pi]}
fields: {u: [t, x]}
parameters: {a: "lognormal(0, 0.5)"}
equations: [u_t = a*u_xx]
conditions: [{at: boundary, holds: u = 0}]
observations: [{column: u, sigma: 0.05, simulate: {}}]
truth: {a: 0.8, u: exp(-a*t)*sin(x)}
"""
RUN = ("run", *SAMPLERS["sa_sgld"])


@pytest.fixture(autouse=True)
def beside_the_problem(tmp_path, monkeypatch):
    write_decay(tmp_path)
    (tmp_path / "bar.yaml").write_text(BAR)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    write_decay(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert bpinn(*RUN, "out=run").status == 3
    return folder / "run"


def before_writing(patch, name: str, times: int, stop) -> None:
    """Call `stop` when the file is about to take its name for the `times`-th time."""
    replace, seen = Path.replace, count(1)

    def watched(partial: Path, path: Path):
        if path.name == name and next(seen) == times:
            stop(partial)
        return replace(partial, path)

    patch.setattr(Path, "replace", watched)


def run_and_be_killed(words: tuple[str, ...], name: str, times: int) -> None:
    def die(partial: Path) -> None:
        os.truncate(partial, partial.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

    before_writing(pytest.MonkeyPatch(), name, times, die)
    bpinn(*words)


def kill(words: tuple[str, ...], name: str, times: int) -> None:
    # The server imports torch once, and each process is then a cheap copy of it.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bpinn_cli.run", "bpinn_cli.cli.launch", "h5netcdf", "pytest"])
    process = context.Process(target=run_and_be_killed, args=(words, name, times))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.slow
def test_a_sampler_killed_again_and_again_gives_the_same_draws(sampler):
    words = ("run", *SAMPLERS[sampler])
    assert bpinn(*words, "out=whole").status in (0, 3)
    steps = len(Path("whole/run.log").read_text().splitlines()) - 2
    assert steps >= 2

    # Each kill comes halfway through writing a checkpoint, and loses that step.
    words, saved = (*words, "out=killed"), 0
    for step in sorted({0, 1, steps // 2, steps - 1}):
        kill(words, CHECKPOINT, step - saved + 1)
        assert Path("killed", CHECKPOINT).exists() == (step > 0)
        saved = step
    kill(words, "posterior.nc", 1)
    assert bpinn(*words).status in (0, 3)

    assert summary(Path("killed"))["resumed_from_step"] == steps
    assert_same_results(Path("whole"), Path("killed"))
    assert not [*Path("killed").rglob("*.partial"), *Path("killed").glob(CHECKPOINT)]


def interrupt(partial: Path) -> None:
    raise KeyboardInterrupt


def fill_the_disk(partial: Path) -> None:
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_ctrl_c_says_how_to_go_on(uninterrupted, monkeypatch):
    before_writing(monkeypatch, CHECKPOINT, 3, interrupt)
    call = bpinn(*RUN, "out=my run")
    assert call.status == 130 and "out='my run'" in call.err
    assert bpinn(*RUN, "out=my run").status == 3
    assert summary(Path("my run"))["resumed_from_step"] == 2
    assert_same_results(uninterrupted, Path("my run"))


def test_a_full_disk_at_any_file_gets_one_line_and_loses_nothing(uninterrupted, monkeypatch):
    for name in ("run.json", CHECKPOINT, "posterior.nc", "networks.npz", "summary.json"):
        with monkeypatch.context() as patch:
            before_writing(patch, name, 1, fill_the_disk)
            bpinn(*RUN, "out=run").refused(f"cannot write run/{name}: No space left")
        assert not RunFolder(Path("run")).is_finished and not list(Path("run").glob("*.partial"))
    assert bpinn(*RUN, "out=run").status == 3
    assert_same_results(uninterrupted, Path("run"))

    page = Path("run/report.html").read_bytes()
    before_writing(monkeypatch, "report.html", 1, fill_the_disk)
    bpinn("report", "run").refused("No space left")
    assert Path("run/report.html").read_bytes() == page


def test_a_damaged_checkpoint_is_named_and_never_used(uninterrupted, monkeypatch):
    before_writing(monkeypatch, CHECKPOINT, 4, interrupt)
    assert bpinn(*RUN, "out=run").status == 130
    path = Path("run", CHECKPOINT)
    whole = path.read_bytes()
    # The first array's numbers begin 128 bytes after its header does.
    place = whole.index(b"\x93NUMPY", whole.index(b"array0.npy")) + 130
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for damaged in (b"", whole[: len(whole) // 2], flipped):
        path.write_bytes(damaged)
        bpinn(*RUN, "out=run").refused("run/checkpoint.npz is damaged", "Delete it")
    path.unlink()
    assert bpinn(*RUN, "out=run").status == 3
    assert_same_results(uninterrupted, Path("run"))
