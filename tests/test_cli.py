"""The commands as a user types them."""

import io
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import torch
import xarray
import yaml
from cli_support import DECAY, QUICK, bpinn, rows, snapshot, summary, write_decay

from bpinn_cli.results.folder import locked

BAD_VALUES = {
    "n=0": "n=0: it must be greater than 0",
    "n=2.5": "n=2.5",
    "n=true": "n=True",
    "noise=-0.1": "noise=-0.1",
    "noise=nan": "noise=nan",
    "pde=haet": "unknown pde 'haet'. Did you mean 'heat'?",
    "nosie=0.1": "unknown key 'nosie'. Did you mean 'noise'?",
    "+nosie=1": "unknown key 'nosie'. Did you mean 'noise'?",
    "network.widht=3": "Did you mean 'network.width'?",
    "sampler=nuts": "unknown sampler 'nuts'",
    "model=best": "model=best",
    "noise=0.1 sigma=0.1": "not both",
    "model=calibrated sampler=sa_sgld": "cannot work together. These can:",
    "prior=adaptive_sparse network=tanh": "cannot work together",
    "problem=absent.yaml": "problem=absent.yaml: there is no such file",
    "pde=heat problem=absent.yaml": "not both",
    "n=50,100": "add -m",
    "heat": "Write key=value",
    "--fast": "unknown flag '--fast'",
    "out=": "'out' must name a folder",
    "n=${nothing}": "nothing",
    "device=tpu": "device=tpu",
    "hydra/launcher=joblib": "Add -m",
    "experiment=none": "unknown experiment 'none'",
    "sweep=3": "'sweep' must be a list",
    "-m nosie=1,2": "unknown key 'nosie'",
    "-m n=0,-1": "n=0",
    "-m pde=heat,haet": "unknown pde 'haet'",
    "-m noise=interval(0,1)": "cannot sweep",
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The words of a finished run, and its folder."""
    folder = tmp_path_factory.mktemp("finished")
    words = ("run", f"problem={write_decay(folder)}", *QUICK, f"out={folder / 'run'}")
    assert bpinn(*words).status == 3
    return words, folder / "run"


@pytest.mark.parametrize("line", BAD_VALUES)
def test_a_bad_value_gets_one_line_and_writes_nothing(line, tmp_path):
    bpinn("run", *line.split()).refused(BAD_VALUES[line])
    assert not list(tmp_path.iterdir())


def test_help_and_bad_values_do_not_import_torch():
    lines = ["--help", "run --help", "run --cfg job", "report absent", "-sc query=bash"]
    lines += [f"run {line}" for line in BAD_VALUES]
    script = """
import contextlib, sys
from bpinn_cli.cli.main import command
for line in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        command(line.split())
    assert "torch" not in sys.modules, line
"""
    environment = os.environ | {"COMP_LINE": "bpinn run pde=he"}
    done = subprocess.run(
        [sys.executable, "-c", script, *lines], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "pde=heat_2d" in done.stdout


def test_the_process_exits_with_the_commands_status():
    done = subprocess.run([sys.executable, "-m", "bpinn_cli", "run", "n=0"], capture_output=True)
    assert (done.returncode, done.stderr) == (2, b"bpinn: n=0: it must be greater than 0.\n")


@pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no triton")
def test_the_process_exits_quietly_once_torch_has_loaded_triton():
    script = "import triton; from bpinn_cli.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "init", "bar"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_gpu_that_is_not_there_is_refused(tmp_path):
    bpinn("run", f"device=cuda:{torch.cuda.device_count()}").refused("no such GPU")
    assert not list(tmp_path.iterdir())


def test_cfg_shows_the_composed_config():
    shown = bpinn("run", "n=7", "out=a (b)", "--cfg", "job")
    assert shown.status == 0
    assert yaml.safe_load(shown.out).items() >= {"n": 7, "out": "a (b)"}.items()


def test_a_simulated_run_writes_the_whole_folder():
    call = bpinn("run", "pde=heat", "noise=0.1", "n=5e1", *QUICK)
    (folder,) = Path("outputs").iterdir()
    assert call.status == 3
    assert "status: unconverged" in call.out and str(folder) in call.out
    assert {path.name for path in folder.iterdir()} == {
        *("summary.json", "posterior.nc", "metrics.csv", "data.csv", "report.html", "networks.npz"),
        *("config.yaml", "problem.yaml", "versions.json", "run.json", "run.log", ".lock"),
        *("figures", "tables"),
    }
    written, (row,) = summary(folder), rows(folder / "metrics.csv")
    assert written.items() >= {"format": 2, "model": "paper", "resumed_from_step": 0}.items()
    assert {name: float(row[name]) for name in written["metrics"]} == written["metrics"]
    assert (row["n"], row["noise"], row["status"]) == ("50", "0.1", "unconverged")
    data = pd.read_csv(folder / "data.csv", converters={"u": float})
    tree = xarray.load_datatree(folder / "posterior.nc")
    assert list(data) == ["t", "x", "u"]
    assert data["u"].tolist() == tree["observed_data/u"].values.tolist()
    assert tree["posterior/theta"].dims == ("chain", "draw")


@pytest.mark.parametrize(
    "name", ["~draft (2), é=ü", 'it\'s "a" ${HOME} \\${x} [1] #%;', "2024", "null"]
)
def test_odd_paths_just_work(name):
    problem = write_decay(Path(f"{name}.d"), f"{name}.yaml")
    assert bpinn("run", f"problem={problem}", *QUICK, f"out={name}").status == 3
    assert summary(Path(name))["problem"] == str(problem)


def test_the_same_command_returns_what_is_there(finished):
    words, folder = finished
    before = snapshot(folder)
    again = bpinn(*words)
    assert again.status == 3 and "status: unconverged" in again.out
    assert snapshot(folder) == before


def test_other_settings_or_data_are_refused_and_harm_nothing(finished, tmp_path):
    words, folder = finished
    before = snapshot(folder)
    bpinn(*words, "seed=1").refused("holds a different run: seed (0, now 1)")
    bpinn(*words, "-m").refused("holds other files")
    problem = write_decay(tmp_path)
    for text, change in (
        (DECAY.replace("normal(0, 1)", "normal(0, 2)"), "the problem"),
        (DECAY.replace("0.02", "0.03"), "the data"),
        (DECAY + "truth: {k: 0.7}", "the truth"),
    ):
        problem.write_text(text)
        bpinn(*words, f"problem={problem}").refused(f"{change} changed")
    problem.write_text(f"# A comment changes nothing.\n{DECAY}")
    assert bpinn(*words, f"problem={problem}").status == 3
    with (tmp_path / "data.csv").open("a") as file:
        file.write("1.05,0.5\n")
    bpinn(*words, f"problem={problem}").refused("the data changed")
    assert snapshot(folder) == before


def test_a_folder_that_is_not_ours_to_use_is_refused(finished, tmp_path):
    words, _ = finished
    (tmp_path / "notes.txt").write_text("mine")
    bpinn(*words, "out=.").refused("holds other files")
    bpinn(*words, "out=notes.txt").refused("cannot write notes.txt")
    bpinn(*words, f"out={'x' * 300}").refused("too long")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    with locked(tmp_path / "busy"):
        bpinn(*words, "out=busy").refused("another process is running in busy")


def test_predict_prints_the_points_and_then_the_bands(finished):
    Path("points.csv").write_text("t\n0.1\n1.5\n")
    call = bpinn("predict", finished[1], "points.csv")
    table = pd.read_csv(io.StringIO(call.out))
    assert call.status == 0 and "unconverged" in call.err
    assert list(table) == ["t", "u_mean", "u_sd", "u_q025", "u_q975"]
    assert table["t"].tolist() == [0.1, 1.5]
    assert (table["u_q025"] < table["u_mean"]).all() and (table["u_mean"] < table["u_q975"]).all()


def test_the_other_commands_refuse_bad_input(finished):
    Path("far.csv").write_text("t\n1\n9\n")
    Path("bad.yaml").write_text(DECAY.replace("-k*u", "-kk*u"))
    bpinn("predict", finished[1], "far.csv").refused("far.csv, line 3", "outside")
    bpinn("predict", finished[1], "absent.csv").refused("absent.csv")
    bpinn("predict", "absent", "far.csv").refused("holds no finished run")
    bpinn("report", "absent").refused("holds no finished run")
    bpinn("check", "bad.yaml").refused("bad.yaml, line 8", "kk")
    bpinn("check", "absent.yaml").refused("absent.yaml")
    bpinn("init", "far.csv").refused("cannot write")
    assert bpinn("sample").status == 2


def test_init_writes_a_problem_that_checks_and_never_overwrites():
    assert bpinn("init", "my rod").status == 0
    checked = bpinn("check", "my rod/problem.yaml")
    assert checked.status == 0 and "diffusivity" in checked.out and "data.csv" in checked.out
    before = snapshot(Path("my rod"))
    bpinn("init", "my rod").refused("exists already")
    assert snapshot(Path("my rod")) == before


def test_an_exact_run_answers_before_the_writers_load_and_never_loads_other_paths(tmp_path):
    script = """
import sys
from bpinn_cli.cli import terminal
from bpinn_cli.cli.main import command

def loaded(*names):
    return sorted(sys.modules.keys() & names)

terminal.show = lambda summary: print(summary["status"], loaded("pandas", "xarray", "matplotlib"))
assert command(["init", "bar"]) == command(["run", "problem=bar/problem.yaml", "out=run"]) == 0
others = ("bpinn_cli.papers", "bpinn_cli.posteriors.network")
print(loaded("scipy.stats", "arviz_stats", "ot", *others))
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "2"},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines()[-3:] == ["ok []", "results: run", "[]"]
    assert {"posterior.nc", "networks.npz", "report.html"} <= {
        path.name for path in (tmp_path / "run").iterdir()
    }
