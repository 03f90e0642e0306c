"""The command runs where there is no checkout: installed from a wheel, and from a git URL."""

import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import summary

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).parent.parent


def call(*words: object, cwd: Path) -> None:
    subprocess.run([str(word) for word in words], cwd=cwd, check=True)


def test_the_last_commit_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    call(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    pip, bpinn = (tmp_path / "env/bin" / name for name in ("pip", "bpinn"))
    call("git", "clone", "--quiet", CHECKOUT, "clone", cwd=tmp_path)
    call(pip, "wheel", "--quiet", "--no-deps", "./clone", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    constraints = CHECKOUT / "constraints.txt"

    for name, source in (("wheel", wheel), ("git", f"git+{CHECKOUT.as_uri()}")):
        (folder := tmp_path / name).mkdir()
        call(pip, "install", "--quiet", "--constraint", constraints, source, cwd=folder)
        call(bpinn, "run", "pde=heat", "noise=0.1", "n=5000", "out=run", cwd=folder)
        assert summary(folder / "run")["status"] == "ok"
        call(bpinn, "run", "experiment=paper1", "hydra/launcher=slurm", "--cfg", "job", cwd=folder)
        call(bpinn, "init", "own", cwd=folder)
        call(bpinn, "check", "own/problem.yaml", cwd=folder)
        call(pip, "uninstall", "--quiet", "--yes", "bpinn", cwd=folder)
