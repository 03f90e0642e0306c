"""What Hydra's users type: changes to a problem file, their own configs, and `hydra.*` keys."""

import io
import os
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest
import yaml
from cli_support import DECAY, QUICK, assert_same_results, bpinn, rows, write_decay
from test_cli_config import requests

import bpinn_cli
from bpinn_cli import inference
from bpinn_cli.cli import plan
from bpinn_cli.errors import InputError
from bpinn_cli.problem.description import describe
from bpinn_cli.problem.reader import parse_problem

TEXT = DECAY.replace("u = 1", "u = θ") + "constants: {θ: 1, other: 2}  # A comment.\n"
RUN = ("run", "problem=decay.yaml", *QUICK)


@pytest.fixture(autouse=True)
def beside_the_problem(tmp_path, monkeypatch):
    write_decay(tmp_path).write_text(TEXT, encoding="utf-8")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def seen(monkeypatch):
    """The environment of each job, which then stops before it samples."""

    def note(problem, settings):
        environments.append(dict(os.environ))
        raise InputError("enough")

    environments = []
    monkeypatch.setattr(inference, "build_sampler", note)
    return environments


def test_a_changed_file_runs_as_an_edited_one_and_its_folder_says_so():
    changes = ("+pde.constants.θ=1.25", "pde.parameters.k=normal(1, 2)")
    assert bpinn(*RUN, *changes, "out=changed").status == 3
    edited = TEXT.replace("θ: 1", "θ: 1.25").replace("normal(0, 1)", "normal(1, 2)")
    Path("decay.yaml").write_text(edited, encoding="utf-8")
    assert bpinn(*RUN, "out=edited").status == 3
    assert_same_results(Path("changed"), Path("edited"))
    bpinn(*RUN, "pde.constants.θ=1", "out=changed").refused("the problem changed")

    Path("decay.yaml").unlink()
    one, other = (bpinn("predict", folder, "data.csv").out for folder in ("changed", "edited"))
    assert one == other and len(pd.read_csv(io.StringIO(one))) == 20
    assert bpinn("report", "changed").status == 0
    page = Path("changed/report.html").read_text(encoding="utf-8")
    assert "k ~ normal(1, 2)" in page and "- 1.25 = 0" in page


def test_a_sweep_over_a_files_constant_goes_on_however_it_is_spelt():
    assert bpinn(*RUN, "-m", "pde.constants.θ=1,2", "out=sweep").status == 0
    jobs = rows(Path("sweep/metrics.csv"))
    assert [job["pde.constants.θ"] for job in jobs] == ["1", "2"]
    assert jobs[0]["k_mean"] != jobs[1]["k_mean"]
    assert "0 of 2 jobs" in bpinn(*RUN, "-m", "+pde.constants.θ=2.0,1.0", "out=sweep").err


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("+pde.constants.othr=1", "no 'othr' under 'constants', and does not use one. Did you"),
        ("pde.constants.θ=1+", "pde.constants.θ: cannot read"),
        ("pde.parameters.k=3", "pde.parameters.k: '3' is not a prior"),
        ("pde.constant.θ=1", "pde: unknown key 'constant'. Did you mean 'constants'?"),
        ("pde.observations.1.sigma=1", "by its number, from 0 to 0"),
        ("pde.observations.0.column=v", "say what 'v' measures"),
    ],
)
def test_a_bad_change_is_named(word, message):
    bpinn(*RUN, word).refused(message)


def test_the_text_of_a_changed_file_reads_the_same():
    text = TEXT.replace("\n  k: normal(0, 1)", " {k: normal(0, 1), j: &p 'uniform(0, 1)', i: *p}")
    changes = {"observations": {"0": {"sigma": 1e-5}}, "domain": {"t": [0, 3]}, "truth": {"k": 1}}
    source = parse_problem(text, "decay.yaml", Path(), changes)
    again = parse_problem(source.text, "problem.yaml", Path())
    assert describe(again.problem) == describe(source.problem) and again.truth == source.truth
    assert "sigma = 1e-05" in describe(again.problem) and "[0, 3]" in describe(again.problem)


def test_a_plus_may_stand_before_an_entry_of_a_built_in_problem():
    assert "rho: 2" in requests("+pde.constants.rho=2")[0].problem


def test_a_users_primary_config_is_read_with_its_changes():
    Path("my").mkdir()
    Path("my/bare.yaml").write_text("seed: 5")
    Path("my/mine.yaml").write_text(
        "defaults: [config, _self_]\nproblem: decay.yaml\nseed: 5\npde: {constants: {other: 7}}"
    )
    assert bpinn("run", "--config-dir", "my", "--config-name", "mine", *QUICK, "out=o").status == 3
    assert "seed: 5" in Path("o/config.yaml").read_text()
    assert "other: 7" in Path("o/problem.yaml").read_text(encoding="utf-8")
    bpinn("run", "-cd", "my", "-cn", "bare").refused("defaults: [config, _self_]")
    bpinn("run", "-cn", "mine").refused("unknown config 'mine'")
    Path("my/config.yaml").write_text("seed: 5")
    assert "my/config.yaml is not read" in bpinn("run", "-cd", "my", "n=0").err


def test_out_may_interpolate(seen):
    assert bpinn(*RUN, "-m", "seed=3", "out=o/${now:%Y}_${seed}_${x}").status == 1
    assert Path(f"o/{datetime.now():%Y}_3_${{x}}/sweep.json").exists()
    bpinn(*RUN, "-m", "seed=1,2", "out=${seed}").refused("cannot differ by job")
    assert bpinn(*RUN, "-m", "network.width=2,3", "sampler=sa_sgld,sparse").status == 1


def test_hydras_keys_reach_every_job_and_leave_no_folder(seen):
    # A file of this name keeps the folder from being made.
    Path("multirun").touch()
    words = ("+hydra.job.env_set.FOO=${seed}", "out=sweep")
    bpinn(*RUN, "-m", "seed=1,2", *words)
    bpinn(*RUN, "seed=3", *words, "out=alone").refused("enough")
    assert [variables["FOO"] for variables in seen] == ["1", "2", "3"] and "FOO" not in os.environ


def test_a_gpu_is_hidden_unless_some_job_wants_it(seen, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    for words in ((), ("-m",), ("device=cuda",), ("-m", "device=cpu,cuda")):
        bpinn(*RUN, *words)
    assert [variables["CUDA_VISIBLE_DEVICES"] for variables in seen] == ["", "", "0", "0", "0"]


def test_a_large_sweep_is_composed_once_for_each_choice_of_groups(monkeypatch):
    composed, compose = [], plan.compose
    monkeypatch.setattr(plan, "compose", lambda *given: composed.append(0) or compose(*given))
    jobs = requests("pde=heat,darcy", "seed=range(20)", "data_seed=${seed}", "noise=0.1,null")
    assert len(composed) == 2
    assert [(job.name, job.settings.data_seed, job.settings.noise) for job in jobs] == [
        (pde, seed, noise)
        for pde in ("heat", "darcy")
        for seed in range(20)
        for noise in (0.1, None)
    ]


def test_cfg_shows_only_the_changes_to_a_file():
    shown = bpinn("run", "--cfg", "job", "problem=decay.yaml", "pde.constants.other=3")
    assert yaml.safe_load(shown.out)["pde"] == {"constants": {"other": 3}}


def test_help_cfg_and_completion_print_no_warning():
    script = """
import contextlib, sys
from bpinn_cli.cli.main import command
for line in ("run --help", "run --cfg job", "-sc install=bash", "-sc query=bash"):
    with contextlib.suppress(SystemExit):
        assert command(line.split()) == 0
"""
    done = subprocess.run(
        [sys.executable, "-W", "default", "-c", script],
        capture_output=True,
        text=True,
        env=os.environ | {"COMP_LINE": "bpinn run pde=he"},
    )
    assert (done.returncode, done.stderr) == (0, "")
    for text in ("Sample a posterior", "default_model: paper", "complete -o", "pde=heat_2d"):
        assert text in done.stdout


def test_one_file_reaches_below_hydras_top_level_and_none_into_its_private_modules():
    texts = {p.name: p.read_text("utf-8") for p in Path(bpinn_cli.__file__).parent.rglob("*.py")}
    assert [name for name, text in texts.items() if "hydra.core" in text] == ["hydra_core.py"]
    assert not any("hydra._internal" in text for text in texts.values())
