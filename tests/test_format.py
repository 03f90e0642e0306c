"""A run folder that an earlier version wrote must still open. Never write tests/stored again."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from cli_support import bpinn

from bpinn_cli.api import Result

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=sorted(path.parent.name for path in STORED.glob("*/predicted.csv")))
def folder(request, tmp_path):
    """Each lacks only its report, and has predicted.csv from the version that wrote it."""
    return shutil.copytree(STORED / request.param, tmp_path / "run")


def test_a_stored_run_predicts_what_it_did(folder):
    call = bpinn("predict", folder, folder / "predicted.csv")
    now, then = pd.read_csv(io.StringIO(call.out)), pd.read_csv(folder / "predicted.csv")
    # The exact solver solves again, so its answer may move by a small part of an sd.
    is_solved = Result.load(folder).summary.get("solver") == "exact"
    pd.testing.assert_frame_equal(
        now, then, rtol=1e-6, atol=0.02 * then["u_sd"].median() * is_solved + 1e-8
    )


def test_a_stored_run_gives_its_draws_and_a_report(folder):
    result = Result.load(folder)
    posterior = result.inference_data["posterior"]
    assert posterior["u_probe"].sizes["probe"] == 16
    for name, statistics in result.summary["parameters"].items():
        assert float(posterior[name].mean()) == pytest.approx(statistics["mean"])
    assert bpinn("report", folder).status == 0
    assert (folder / "report.html").exists()


def test_a_later_format_or_a_damaged_file_is_refused(folder):
    for name in ("networks.npz", "posterior.nc"):
        (folder / name).write_bytes((folder / name).read_bytes()[:500])
        bpinn("report", folder).refused(f"cannot read {folder / name}")
    (folder / "summary.json").write_text(json.dumps({"format": 3}))
    bpinn("report", folder).refused("has format 3, and this version reads 1 to 2")
