"""The entry point for notebooks gives what the command gives."""

import datetime
import io

import numpy as np
import pandas as pd
import pytest
from cli_support import QUICK, assert_same_results, bpinn, write_decay

from bpinn_cli.api import InputError, Keys, Result, built_in, fit
from bpinn_cli.settings import Settings

SETTINGS = {
    "model": "paper",
    "network": {"depth": 1, "width": 3},
    "sampler": {"name": "sa_sgld", "fit_steps": 10, "burn_in": 2, "thinning": 1},
    "chains": 2,
    "draws": 8,
}


def test_fit_and_predict_agree_with_the_commands(tmp_path):
    problem = write_decay(tmp_path)
    result = fit(problem, tmp_path / "api", **SETTINGS)
    bpinn("run", f"problem={problem}", *QUICK, f"out={tmp_path / 'command'}")
    assert_same_results(result.folder, tmp_path / "command")
    assert result.status == "unconverged" and Result.load(result.folder) == result
    assert result.inference_data["posterior/k"].shape == (2, 8)

    printed = bpinn("predict", result.folder, tmp_path / "data.csv").out
    pd.testing.assert_frame_equal(
        result.predict(pd.read_csv(tmp_path / "data.csv")), pd.read_csv(io.StringIO(printed))
    )


def test_bad_input_raises_the_commands_message(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'chains'"):
        fit(write_decay(tmp_path), tmp_path / "run", chain=2)
    with pytest.raises(InputError, match="holds no finished run"):
        Result.load(tmp_path)
    with pytest.raises(InputError, match="Did you mean 'heat'"):
        built_in("haet")


def test_the_typed_keys_are_the_commands():
    assert set(Keys.__annotations__) == set(Settings.model_fields)


def test_a_dated_problem_with_an_input_runs_from_frames_and_predicts_from_its_folder(tmp_path):
    t = np.linspace(0, 2, 41)
    dates = pd.Timestamp("2026-06-01", tz="Etc/GMT-2") + pd.to_timedelta(t, "D")
    noise = 0.01 * np.random.default_rng(0).standard_normal(len(t))
    logger = pd.DataFrame({"When": dates, "u": 1.5 * (t + t**2 / 2) + noise, "rain": 1 + t})
    source = {"file": logger, "coordinates": {"t": "When"}}
    problem = {
        "domain": {"t": [datetime.date(2026, 6, 1), "2026-06-03"]},
        "time_unit": "day",
        "fields": {"u": ["t"]},
        "parameters": {"a": "gamma(2, 1)"},
        "inputs": {"rain": source},
        "equations": ["u_t = a*rain"],
        "observations": [source | {"column": "u", "sigma": 0.01}],
    }
    fit(problem, tmp_path, chains=1, draws=50)
    result = Result.load(tmp_path)
    assert result.summary["parameters"]["a"]["mean"] == pytest.approx(1.5, abs=0.01)
    table = result.predict(pd.DataFrame({"t": ["2026-06-01 22:00Z"]}))
    assert str(table["t"][0]) == "2026-06-02 00:00:00+02:00"
    assert table["u_mean"][0] == pytest.approx(2.25, abs=0.02)
