"""`bpinn init --example`: each example runs as it is written, and finds its truth."""

from pathlib import Path

import pytest
from cli_support import bpinn, rows, summary

from bpinn_cli.cli.examples import EXAMPLES


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_finds_its_truth(name):
    assert f"problem={name}/problem.yaml" in bpinn("init", "--example", name).out
    call = bpinn("run", f"problem={name}/problem.yaml", "out=run")
    assert call.status == 0, call.out
    found, page = summary(Path("run")), Path("run/report.html").read_text("utf-8")
    known = [p for p in found["parameters"].values() if "truth" in p]
    assert len(known) >= 2 and all(abs(p["mean"] - p["truth"]) < 4 * p["sd"] for p in known)
    assert all(p["identified"] for key, p in found["parameters"].items() if "[" in key)
    for derived, statistics in found["derived"].items():
        assert derived in call.out and derived in page
        assert float(rows(Path("run/metrics.csv"))[0][f"{derived}_mean"]) == statistics["mean"]
    assert "R-hat" not in page and not Path("run/figures/traces.png").exists()


def test_examples_are_listed_and_never_overwrite():
    for words in (["init"], ["init", "--example"]):
        assert all(name in bpinn(*words).out for name in EXAMPLES)
    bpinn("init", "--example", "dose").refused("Did you mean 'doses'")
    assert bpinn("init", "mine", "--example", "doses").status == 0
    bpinn("init", "--example", "heat", "mine").refused("exists already")
