"""Sweeps: launchers, failures, and running one again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from cli_support import DECAY, QUICK, assert_same_results, bpinn, rows, snapshot, write_decay
from hydra.core.plugins import Plugins

from bpinn_cli import inference
from bpinn_cli.results.folder import locked
from bpinn_cli.results.sweep import Member, SweepFolder

SWEEP = ("run", "problem=decay.yaml", "-m", *QUICK, "out=sweep")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    write_decay(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert bpinn(*SWEEP, "seed=1,2").status == 0
    return folder


@pytest.fixture(autouse=True)
def copy_of_the_original(original, tmp_path, monkeypatch):
    """Each test starts in a folder that has decay.yaml, and a finished sweep of seeds 1 and 2."""
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def statuses(sweep: str = "sweep") -> dict[str, str]:
    return {row["job"]: row["status"] for row in rows(Path(sweep, "metrics.csv"))}


def test_metrics_has_each_jobs_own_row():
    for row in rows(Path("sweep/metrics.csv")):
        assert row.items() >= rows(Path("sweep", row["job"], "metrics.csv"))[0].items()
    assert statuses() == {"seed=1": "unconverged", "seed=2": "unconverged"}


def test_draws_depend_on_neither_the_launcher_nor_the_place():
    assert bpinn("run", "problem=decay.yaml", *QUICK, "seed=2", "out=alone").status == 3
    assert_same_results(Path("alone"), Path("sweep/seed=2"))
    words = [*SWEEP, "seed=2,1", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "out=a ${b}"]
    words.append("+hydra.job.env_set.FOO=1")
    done = subprocess.run([sys.executable, "-m", "bpinn_cli", *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert all(line.startswith(b"bpinn: ") for line in done.stderr.splitlines()), done.stderr
    assert not Path("multirun").exists()
    for job in ("seed=1", "seed=2"):
        assert_same_results(Path("a ${b}", job), Path("sweep", job))


def test_running_again_does_only_what_is_missing():
    kept = snapshot(Path("sweep/seed=1"))
    Path("sweep/seed=2").rename("lost")
    assert bpinn("report", "sweep").status == 0
    assert statuses()["seed=2"] == "missing"
    assert "Failed and missing jobs" in Path("sweep/report.html").read_text()

    again = bpinn(*SWEEP, "seed=3,2,1,1")
    assert again.status == 0 and "2 of 3 jobs to run" in again.err
    assert snapshot(Path("sweep/seed=1")) == kept
    assert_same_results(Path("lost"), Path("sweep/seed=2"))
    assert "Failed and missing jobs" not in Path("sweep/report.html").read_text()
    assert not Path("sweep/tables/unfinished.csv").exists()


def test_the_same_jobs_spelt_otherwise_are_not_run_again():
    Path("decay.yaml").write_text(DECAY.replace("normal(0, 1)", "normal(0.0,1)"))
    again = bpinn(*SWEEP, "problem=./decay.yaml", "seed=2,1", "network=tanh", "prior.u=1")
    assert again.status == 0 and "0 of 2 jobs to run" in again.err
    assert set(statuses()) == {"seed=1", "seed=2"}


def test_another_sweep_or_other_data_is_refused_and_harms_nothing():
    before = snapshot(Path("sweep"))
    bpinn(*SWEEP, "seed=1,2", "draws=9").refused("holds a different sweep")
    bpinn(*SWEEP, "seed=1,3").refused("its job seed=2 is not among these")
    bpinn("run", "problem=decay.yaml", *QUICK, "out=sweep").refused("holds other files")
    bpinn("predict", "sweep", "data.csv").refused("holds a sweep")
    with locked(Path("sweep")):
        bpinn(*SWEEP, "seed=1,2").refused("another process")
    Path("data.csv").write_text("t,u\n1,0.5\n")
    bpinn(*SWEEP, "seed=1,2").refused("the data changed")
    assert snapshot(Path("sweep")) == before


def test_a_failed_job_keeps_its_traceback_and_stops_no_other(monkeypatch):
    def fragile(problem, settings):
        return 1 / 0 if settings.seed == 3 else build_sampler(problem, settings)

    build_sampler = inference.build_sampler
    with monkeypatch.context() as patch:
        patch.setattr(inference, "build_sampler", fragile)
        assert bpinn(*SWEEP, "seed=-1,3,4,1,2").status == 1
    assert [job for job, status in statuses().items() if status == "failed"] == [
        "seed=-1",
        "seed=3",
    ]
    assert Path("sweep/seed=4/summary.json").exists()
    assert "in fragile" in Path("sweep/seed=3/error.txt").read_text()
    page = Path("sweep/report.html").read_text()
    assert "ZeroDivisionError" in page and "seed=-1: it must be" in page

    assert bpinn(*SWEEP, "seed=1,2,3,4").status == 0
    assert not Path("sweep/seed=3/error.txt").exists()


def test_a_bad_problem_file_fails_only_its_own_job():
    Path("bad.yaml").write_text(DECAY.replace("-k*u", "-kk*u"))
    assert bpinn(*SWEEP, "problem=bad.yaml,decay.yaml", "out=files").status == 1
    assert statuses("files") == {"problem=bad.yaml": "failed", "problem=decay.yaml": "unconverged"}
    assert "bad.yaml, line 8" in rows(Path("files/metrics.csv"))[0]["error"]


def test_a_worker_that_is_killed_stops_no_other_job(monkeypatch):
    def launch_and_lose_a_worker(overrides, first_number):
        Path("sweep/seed=3").mkdir()
        monkeypatch.setattr(Plugins, "instantiate_launcher", real)
        raise RuntimeError("a worker was killed")

    real, fragile = Plugins.instantiate_launcher, SimpleNamespace(launch=launch_and_lose_a_worker)
    monkeypatch.setattr(Plugins, "instantiate_launcher", lambda *_: fragile)
    call = bpinn(*SWEEP, "seed=1,2,3,4")
    assert call.status == 1 and "a worker was killed" in call.err
    assert statuses().items() >= {"seed=3": "missing", "seed=4": "unconverged"}.items()


def test_an_interrupted_sweep_says_how_to_go_on(monkeypatch):
    def interrupt(problem, settings):
        raise KeyboardInterrupt

    monkeypatch.setattr(inference, "build_sampler", interrupt)
    call = bpinn(*SWEEP, "seed=1,2,3")
    assert call.status == 130 and "repeat the command with out=sweep" in call.err


def test_damaged_results_are_listed_and_a_damaged_manifest_is_refused():
    Path("sweep/seed=1/summary.json").write_text("{")
    assert bpinn(*SWEEP, "seed=1,2").status == 1
    assert statuses() == {"seed=1": "failed", "seed=2": "unconverged"}
    manifest = Path("sweep/sweep.json")
    manifest.write_text(manifest.read_text().replace('"seed=1"', '"../elsewhere"'))
    bpinn("report", "sweep").refused("damaged")


def test_a_users_own_experiment_runs_from_its_folder():
    Path("my conf/experiment").mkdir(parents=True)
    Path("my conf/experiment/mine.yaml").write_text("# @package _global_\nsweep: ['seed=1,2']")
    words = [word for word in SWEEP if word != "-m"]
    call = bpinn(*words, "--config-dir", "my conf", "experiment=mine")
    assert call.status == 0 and "0 of 2 jobs" in call.err


def test_slurm_where_there_is_none_is_refused(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    bpinn(*SWEEP, "seed=1,2", "hydra/launcher=slurm").refused("SLURM is not installed")


def test_job_folders_are_distinct_and_stay_inside_the_sweep():
    values = ["../../x", "a/b", "a_b", "A_B", "é" * 300, "x" * 300, "x" * 301]
    members = [Member({"problem": value}, {"problem": value}) for value in values]
    with SweepFolder(Path("odd")).claim(members) as folders:
        assert {folder.path.parent for folder in folders} == {Path("odd")}
        assert len({folder.path.name.casefold() for folder in folders}) == len(values)
        for folder in folders:
            folder.path.mkdir()
