"""New measurements, pointwise likelihoods and comparisons, from a run's folder alone."""

import io
import shutil
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
from cli_support import bpinn, rows
from scipy import stats

from bpinn_cli.analysis import predictive
from bpinn_cli.api import InputError, Result, compare, fit

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")

T = np.linspace(0.1, 2, 20)
DECAY = {
    "domain": {"t": [0, 2]},
    "fields": {"u": ["t"]},
    "parameters": {"k": "lognormal(0, 1)"},
    "equations": ["u_t = -k*u"],
    "conditions": [{"at": "t = 0", "holds": "u = 1"}],
}


def laws(u, sd):
    return {
        "normal": stats.norm(u, 0.05),
        "lognormal": stats.lognorm(0.3, scale=u),
        "student": stats.t(4, u, 0.05),
        "poisson": stats.poisson(100 * u),
        "binomial": stats.nbinom(8, 8 / (8 + 100 * u)),
        "stated": stats.norm(u, sd + 0.02 * u),
    }


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    """Every noise family in two dated experiments, and the data that are no longer on disk."""
    t, random = np.tile(T, 2), np.random.default_rng(0)
    data = pd.DataFrame({"well": np.repeat(["a", "b"], len(T)), "sd": 0.02 + t / 50})
    data["t"] = pd.Timestamp("2026-06-01") + pd.to_timedelta(t, "D").round("s")
    for name, law in laws(np.exp(-0.7 * t), data["sd"]).items():
        data[name] = law.rvs(random_state=random)
    source = data.assign(normal=data["normal"].astype(str).where(data["normal"] > 0.3, "<0.3"))
    entries = {
        "normal": {"sigma": 0.05},
        "lognormal": {"noise": "lognormal"},
        "student": {"noise": "student_t", "df": 4, "sigma": 0.05},
        "poisson": {"noise": "poisson", "of": "100*u"},
        "binomial": {"noise": "negative_binomial", "of": "100*u", "dispersion": 8},
        "stated": {"sigma": "sd + 0.02*u"},
    }
    problem = DECAY | {
        "domain": {"t": ["2026-06-01", "2026-06-03"]},
        "time_unit": "day",
        "experiments": "well",
        "observations": [{"file": source, "column": c, "of": "u"} | e for c, e in entries.items()],
        "derived": {"half_life": "log(2)/k"},
    }
    return fit(problem, tmp_path_factory.mktemp("families"), errors="independent"), data


def test_each_draws_likelihood_is_scipys(families):
    result, data = families
    stored, observed = (
        result.inference_data["log_likelihood"],
        result.inference_data["observed_data"],
    )
    assert list(observed["normal_row_experiment"].values) == list(data["well"])
    assert (observed["normal_row_date"].values == data["t"]).all()
    draw = result.draws.loc[0, 7]
    u = np.exp(-draw["k"] * np.tile(T, 2))
    expected = laws(u, data["sd"]) | {"lognormal": stats.lognorm(draw["sigma_lognormal"], scale=u)}
    for name, law in expected.items():
        own = (law.logpmf if name in ("poisson", "binomial") else law.logpdf)(data[name])
        if name == "normal":
            own = np.where(data[name] > 0.3, own, law.logcdf(0.3))
        np.testing.assert_allclose(stored[name].sel(chain=0, draw=7), own, atol=5e-3)


def test_new_measurements_follow_each_family(families, tmp_path):
    result, _ = families
    (points := tmp_path / "points.csv").write_text("well,t,sd\nb,2026-06-02,0.1\na,2026-06-02,\n")
    table = pd.read_csv(io.StringIO(bpinn("predict", result.folder, points, "--observed").out))
    assert table["t"][0].startswith("2026-06-02") and np.isnan(table["stated_observed_mean"][1])
    u, sigma = table["u_mean"][0], result.table.loc["sigma_lognormal", "mean"]
    for name, law in (laws(u, 0.1) | {"lognormal": stats.lognorm(sigma, scale=u)}).items():
        found = [table[f"{name}_observed_{key}"][0] for key in ("mean", "q025", "q975")]
        assert found == pytest.approx([law.mean(), *law.interval(0.95)], abs=0.25 * law.std())
    with pytest.raises(InputError, match="needs a column 'sd', which a measurement of 'stated'"):
        result.predict(pd.DataFrame({"well": ["a"], "t": [1.0]}), observed=True)


def test_the_result_gives_tables_of_parameters_and_derived_values(families):
    result, _ = families
    assert list(result.table.index) == list(result.draws) == ["k", "sigma_lognormal", "half_life"]
    np.testing.assert_allclose(result.draws.mean(), result.table["mean"])
    assert result.posterior["k"].dims == ("chain", "draw")


def test_simulated_experiments_keep_their_names_their_noise_and_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(predictive, "MOST_ROWS", 30)
    own = {
        name: {"observations": [{"column": "u", "simulate": {"n": 30, "sigma": sigma}}]}
        for name, sigma in (("fine", 0.01), ("rough", 0.1))
    }
    own["rough"]["observations"] += [{"column": "v", "of": "u", "simulate": {"n": 4, "sigma": 1}}]
    problem = DECAY | {"experiments": own, "truth": {"k": 0.7, "u": "exp(-k*t)"}}
    result = fit(problem, tmp_path)
    assert [row["experiment"] for row in rows(tmp_path / "data.csv")[29:31]] == list(own)
    table = result.predict(pd.DataFrame({"experiment": list(own), "t": 1.0}), observed=True)
    widths = table["u_observed_q975"] - table["u_observed_q025"]
    assert list(widths) == pytest.approx([0.039, 0.39], rel=0.1)
    assert list(table["v_observed_mean"].isna()) == [True, False]
    tree = result.inference_data
    gaps = tree["posterior_predictive/u"].mean(("chain", "draw")) - tree["observed_data/u"]
    assert 20 < len(gaps) < 40 and abs(gaps.sel(u_row=slice(29))).max() < 0.04


def test_compare_puts_the_true_law_first_and_refuses_other_data(families, tmp_path):
    data = pd.DataFrame({"t": T, "u": np.exp(-T) + np.random.default_rng(0).normal(0, 0.02, 20)})
    problem = DECAY | {"observations": [{"file": data, "column": "u", "sigma": 0.02}]}
    right = fit(problem, tmp_path / "right", errors="independent")
    wrong = fit(problem | {"equations": ["u_t = -k*u^2"]}, tmp_path / "wrong", errors="independent")
    call = bpinn("compare", wrong.folder, right.folder)
    table = pd.read_csv(io.StringIO(call.out))
    assert list(table) == ["run", "status", "log_evidence", "elpd", "elpd_se", "w2", "tvd"]
    assert list(table["run"]) == [str(right.folder), str(wrong.folder)] and "misfit" in call.err
    loo = arviz.loo(right.inference_data)
    assert (table["elpd"][0], table["elpd_se"][0]) == pytest.approx((loo.elpd, loo.se), abs=0.1)
    gap = wrong.table.loc["k", "mean"] - right.table.loc["k", "mean"]
    assert list(table["w2"]) == pytest.approx([gap, 0], rel=0.02)
    assert list(table["tvd"]) == pytest.approx([1, 0], abs=0.01)
    bpinn("compare", right.folder, families[0].folder).refused("different data", "20 and 240")
    bpinn("compare", right.folder).refused("at least two")


@pytest.mark.filterwarnings("ignore:the (status|elpd) of")
@pytest.mark.parametrize("name", ["calibrated", "sparse", "paper2"])
def test_format_1_gives_new_measurements_and_a_comparison(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / f"stored/format_1_{name}", tmp_path / "run")
    table = Result.load(folder).predict(folder / "predicted.csv", observed=True)
    assert table.filter(like="_observed_q975").size and table.notna().all().all()
    assert compare(folder, folder)["log_evidence"].isna().all()
