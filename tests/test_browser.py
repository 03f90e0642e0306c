"""Reports as Chromium lays them out, on a laptop and on paper, for small problems and large."""

import html
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli_support import bpinn

from bpinn_cli import inference
from bpinn_cli.api import fit

pytestmark = pytest.mark.browser

# The report allows no script, so a page beside it holds it in a frame and measures it.
FRAME = """<iframe src="run/report.html" style="width: WIDTHpx; height: 800px"></iframe><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement;
  const top = selector => page.querySelector(selector).getBoundingClientRect().top;
  document.body.textContent = JSON.stringify({
    overflow: root.scrollWidth - root.clientWidth,
    headings: [...page.querySelectorAll("h2")].map(heading => heading.textContent),
    scales: [...page.images].map(image => image.width / image.naturalWidth),
    status: top(".status"), fit: top("#fit-picture"),
  });
};
</script>"""
LAPTOP, A4 = 1280, 720


def chromium(folder: Path, *words: str) -> str:
    options = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    options += ["--disable-background-networking", "--no-proxy-server"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"]
    done = subprocess.run(
        ["chromium", *options, *words], capture_output=True, text=True, check=True, timeout=120
    )
    return done.stdout


def one_experiment(folder, monkeypatch):
    bpinn("init", "--example", "logger", folder)
    bpinn("run", f"problem={folder / 'problem.yaml'}", f"out={folder / 'run'}")


def hundred_experiments(folder, monkeypatch):
    random, t = np.random.default_rng(0), np.linspace(0.25, 2, 8)
    start, rate = np.exp(random.normal(0, 0.3, (2, 100, 1)))
    u = random.normal(start * np.exp(-rate * t), 0.03).ravel()
    data = pd.DataFrame({"subject": np.arange(100).repeat(8), "t": np.tile(t, 100), "u": u})
    each = {"prior": "lognormal(0, 0.3)", "each": True}
    problem = {
        "domain": {"t": [0, 2]},
        "experiments": "subject",
        "fields": {"u": ["t"]},
        "parameters": {"start": each, "rate": each},
        "equations": ["u_t = -rate*u"],
        "conditions": [{"at": "t = 0", "holds": "u = start"}],
        "observations": [{"file": data, "column": "u"}],
    }
    fit(problem, folder / "run", errors="independent", draws=100)


def two_hundred_parameters(folder, monkeypatch):
    from test_report import Noise

    monkeypatch.setattr(inference, "build_sampler", Noise)
    problem = {
        "domain": {"x": [0, 1]},
        "fields": {"u": ["x"]},
        "parameters": {f"coefficient_{i}": "normal(0, 1)" for i in range(200)},
        "equations": ["u = coefficient_0"],
        "observations": [{"column": "u", "sigma": 1, "simulate": {"n": 50}}],
        "truth": {"u": "x"},
    }
    fit(problem, folder / "run")


@pytest.mark.parametrize("run", [one_experiment, hundred_experiments, two_hundred_parameters])
def test_the_answer_and_the_fit_come_first_and_everything_fits(run, tmp_path, monkeypatch):
    run(tmp_path, monkeypatch)
    for width, smallest in ((LAPTOP, 0.85), (A4, 0.55)):
        (frame := tmp_path / "frame.html").write_text(FRAME.replace("WIDTH", str(width)))
        dumped = chromium(tmp_path, "--dump-dom", frame.as_uri())
        layout = json.loads(html.unescape(re.search("<body>(.*)</body>", dumped)[1]))
        assert layout["overflow"] == 0 and layout["headings"][:2] == ["The answer", "The fit"]
        assert layout["status"] < 200 and layout["fit"] < 1400
        assert len(layout["scales"]) >= 3 and min(layout["scales"]) > smallest
    paper = tmp_path / "report.pdf"
    chromium(tmp_path, f"--print-to-pdf={paper}", (tmp_path / "run/report.html").as_uri())
    assert 1 < len(re.findall(rb"/Type /Page\b", paper.read_bytes())) < 25
