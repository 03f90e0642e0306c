"""The files in conf/, and the jobs that a command line makes of them."""

import tomllib
from importlib.resources import files
from pathlib import Path

import pytest

from bpinn_cli.cli.hydra_core import CONFIG, initialised
from bpinn_cli.cli.plan import plan
from bpinn_cli.cli.request import Request
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.settings import GROUPS, WORKING, Settings, keys
from reproduce.runs import published


def choices(group: str) -> list[str]:
    return sorted(Path(file.name).stem for file in files(CONFIG).joinpath(group).iterdir())


def planned(*words: str):
    with initialised():
        return plan("config", list(words), multirun=True)


def requests(*words: str) -> list[Request]:
    return [Request.of(combination) for combination in planned(*words)]


def test_the_config_has_every_setting_with_the_same_default():
    (combination,) = planned("model=calibrated")
    assert Request.of(combination).settings == Settings()
    for key in keys():
        group, _, name = key.rpartition(".")
        assert name in (combination.config[group] if group else combination.config), key


@pytest.mark.parametrize("pde", choices("pde"))
def test_every_built_in_problem_is_read(pde):
    (request,) = requests(f"pde={pde}")
    assert parse_problem(request.problem, pde, Path()).truth.fields
    assert request.settings.model == ("paper" if pde in choices("pde_defaults") else "calibrated")


def test_a_problem_file_defaults_to_the_calibrated_model():
    assert requests(f"problem={__file__}")[0].settings.model == "calibrated"


def test_every_choice_of_a_group_is_part_of_a_working_combination():
    used = {group: set() for group in GROUPS}
    for model, prior, network, samplers in WORKING:
        named = ",".join(sampler for sampler in samplers if sampler != "auto")
        words = (f"model={model}", f"prior={prior}", f"network={network}", f"sampler={named}")
        for request in requests(*words):
            for group in GROUPS:
                used[group].add(getattr(request.settings, group).name)
    assert used == {group: set(choices(group)) for group in GROUPS}


@pytest.mark.parametrize("experiment", choices("experiment"))
def test_every_experiment_gives_distinct_jobs(experiment):
    jobs = requests(f"experiment={experiment}")
    assert len(set(jobs)) == len(jobs) > 1
    for job in jobs:
        job.settings.with_preset(has_equations=not experiment.startswith("paper2"))


def test_paper_1s_experiment_is_the_published_table():
    settings = [request.settings for request in requests("+experiment=paper1")]
    assert sorted((s.noise, s.n, s.physics.enabled) for s in settings) == sorted(
        published()[["noise", "n", "pde"]].itertuples(index=False, name=None)
    )


def test_grids_are_joined_and_the_command_line_wins():
    jobs = requests("sweep=['n=10,20 seed=1','n=30 noise=0.5']", "seed=7,8")
    assert [(job.settings.n, job.settings.noise, job.settings.seed) for job in jobs] == [
        (n, noise, seed) for seed in (7, 8) for n, noise in ((10, None), (20, None), (30, 0.5))
    ]


def test_expressions_need_no_quotes():
    jobs = requests("pde.parameters.theta=normal(0, 2),normal(1, 3)")
    assert ["normal(0, 2)" in job.problem for job in jobs] == [True, False]


def test_slurm_requeues():
    launcher = planned("hydra/launcher=slurm")[0].config.hydra.launcher
    assert launcher._target_.endswith("SlurmLauncher") and launcher.max_num_timeout > 0


def test_a_wheel_would_hold_every_package():
    root = Path(__file__).parent.parent
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (file.parent.relative_to(root) for file in root.glob("bpinn_cli/**/__init__.py"))
    assert set(listed) == {CONFIG, *(".".join(folder.parts) for folder in folders)}
