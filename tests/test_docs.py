"""Every command and example in the README and docs/, as a reader would meet them on each page.

Long runs are cut short by extra keys. `make` targets and benchmarks, which take minutes to hours,
are followed up to the point where their work would begin.
"""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from cli_support import bpinn

from benchmarks import common
from bpinn_cli.papers.paper1 import search as graph_search
from bpinn_cli.papers.paper2 import search as ridge_search
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.settings import keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(\w+)\n(.*?)```|`((?:bpinn|make|python) [^`]+)`", re.DOTALL)
SHORT = (
    *("chains=1", "draws=12", "sampler.searches=1", "sampler.fit_steps=2", "sampler.burn_in=0"),
    *("sampler.thinning=1", "physics.points=200"),
)
WHOLE = ("out=heat/run", "out=tank/run")
"""The README's run and the tutorial's, which must end `ok` as they are written."""
SHORT_BY_FOLDER = {}
"""A command that goes on in a folder must have the settings that began it."""
STARTER = "starter/problem.yaml"
PLACEHOLDERS = {"FILE": STARTER, "problem=FILE": f"problem={STARTER}", "POINTS.csv": "data.csv"}
PLATE = """
domain: {t: [0, 1], x: [0, 1], y: [0, 1]}
fields: {u: [t, x, y]}
constants: {k: 1, h: 2, ambient: 20}
parameters: {theta: "normal(0, 1)"}
equations: [u_t = theta*laplacian(u)]
observations: [{column: u, sigma: 1, simulate: {}}]
truth: {u: x}
"""
"""What a fragment of a problem file is put into."""
MEASUREMENTS_ALONE = ROOT / "conf" / "pde" / "holder_1d.yaml"


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(graph_search, "MOST_GENERATIONS", 4)
    monkeypatch.setattr(ridge_search, "GENERATIONS", 2)
    bpinn("init", "starter")
    Path("data.csv").write_text("t,x,u\n0.1,0.2,0.2\n0.5,0.4,0.3\n")
    Path("mine.yaml").write_text(MEASUREMENTS_ALONE.read_text())
    # An idle cluster. The manual's sweep has finished by the time that it is sent there.
    for name in ("sbatch", "squeue"):
        (tmp_path / name).write_text("#!/bin/sh\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def run_bpinn(words):
    if words in (["run"], ["check"], ["predict"]):
        return  # The command's name, in prose.
    if "DIR" in words and words[0] != "init":
        run_bpinn(["run", "problem=FILE", "out=finished"])
    names = PLACEHOLDERS | {"DIR": "new" if words[0] == "init" else "finished"}
    words = [names.get(word, word) for word in words[: [*words, ">"].index(">")]]
    is_whole = any(word in WHOLE for word in words)
    short = [*SHORT] if words[0] == "run" and not is_whole and "-p" not in words else []
    if folder := next((word for word in words if word.startswith("out=")), None):
        short = SHORT_BY_FOLDER.setdefault((Path.cwd(), folder), short)
    call = bpinn(*words, *short)
    # Each method refuses the keys that it has no use for.
    while unused := [key for key in short if f"{key.split('=')[0]} would be ignored" in call.err]:
        short.remove(unused[0])
        call = bpinn(*words, *short)
    assert call.status in ((0,) if is_whole or "-m" in words else (0, 3)), call.err
    assert call.out


def reach_benchmark(words, monkeypatch):
    reached = []
    monkeypatch.setattr(common, "main", lambda **parts: reached.extend(parts))
    monkeypatch.setattr(sys, "argv", words)
    runpy.run_module(words[0], run_name="__main__")
    assert reached and set(words[1:]) <= set(reached)


def run_command(line, monkeypatch):
    match shlex.split(line, comments=True):
        case ["bpinn", *words]:
            run_bpinn(words)
        case ["make", *words]:
            subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)
        case ["python", "-m", *words]:
            reach_benchmark(words, monkeypatch)
        case words:
            assert words == ["source", ".venv/bin/activate"]


def read_yaml(text):
    if named := re.search(r"^# (\S+\.yaml)$", text, re.MULTILINE):
        Path(named[1]).parent.mkdir(parents=True)
        Path(named[1]).write_text(text)
        return
    sections = yaml.safe_load(text)
    whole = sections if "domain" in sections else yaml.safe_load(PLATE) | sections
    assert parse_problem(yaml.safe_dump(whole), "example", Path()).problem.relations


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_runs(page, monkeypatch):
    for language, block, inline in EXAMPLE.findall(page.read_text("utf-8")):
        assert language in ("", "sh", "yaml", "python", "text", "csv")
        if language == "csv":
            Path(block.split()[1]).write_text(block)  # Its first line is `# name.csv`.
        if language == "python":
            exec(block, {"__name__": __name__})
        if language == "yaml":
            read_yaml(block)
        for line in block.splitlines() if language == "sh" else filter(None, [inline]):
            run_command(line, monkeypatch)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_key_is_explained():
    manual = (ROOT / "docs" / "configuration.md").read_text("utf-8")
    named = [key.removesuffix(".name") for key in keys() if key != "physics"]
    assert [key for key in named if f"`{key}`" not in manual] == []
