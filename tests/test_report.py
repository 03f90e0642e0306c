"""Pages, figures and tables, for problems of every shape and with hostile text in them."""

import io
import json
import math
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from cli_support import bpinn, rows, snapshot, summary

from bpinn_cli import inference
from bpinn_cli.analysis import metrics
from bpinn_cli.analysis.omissions import OmissionWarning
from bpinn_cli.api import Result
from bpinn_cli.numerics.network import Network
from bpinn_cli.results import draw_plots, report
from bpinn_cli.results.rates import Curve
from bpinn_cli.results.sweep import SweepFolder
from bpinn_cli.results.tables import Precise, Table, as_csv, numbers_as_csv, shown
from bpinn_cli.samplers.base import Draws, Outcome, Random, State
from bpinn_cli.solvers.base import PROBES
from bpinn_cli.solvers.network.fields import Ensemble, Form
from reproduce.page import write_reproduction

HOSTILE = "=1+1 <script>alert(1)</script> $\\frac{$ & | _a_ [b](c) 温/\x1b[31m"


class Noise:
    """A sampler whose draws are random numbers, so that any problem is solved at once."""

    def __init__(self, problem, settings):
        self.problem, self.random = problem, Random(0)

    def start(self):
        probes = {name: self.random.normal(4, 300, PROBES) for name in self.problem.fields}
        standard = 0.1 * self.random.normal(4, 300, len(self.problem.unknowns))
        stats = {"active_weights": self.random.integers(20, 4, 300)}
        return State(stage="done", draws=Draws(standard, probes, {}, stats), exhausted=True)

    def conclude(self, state):
        fields = []
        for name, arguments in self.problem.space.arguments.items():
            network = Network((len(arguments), 4, 1), "tanh", None)
            form = Form.raw(name, self.problem.space, network)
            fields.append(Ensemble(form, self.random.normal(20, network.count)))
        return Outcome(state.draws, fields, state.draws.standard[0, :20], [], {})


class Page(HTMLParser):
    def __init__(self, path: Path):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def instant_sampler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inference, "build_sampler", Noise)


def solve(problem: dict, name: str = "problem.yaml"):
    random = np.random.default_rng(0)
    points = pd.DataFrame(random.uniform(0.1, 0.4, (120, 5)), columns=[*"txyzw"])
    # So noisy that any network fits.
    points.assign(u=random.normal(0, 1000, 120)).to_csv("data.csv", index=False)
    Path(name).write_text(yaml.safe_dump(problem, sort_keys=False))
    return bpinn("run", f"problem={name}", "out=run")


def figures() -> set[str]:
    return {path.stem for path in Path("run/figures").glob("*.png")}


def test_five_coordinates_three_fields_and_ten_parameters():
    parameters = {f"a{i}": "lognormal(0, 1)" if i % 2 else "uniform(0, 2)" for i in range(10)}
    solve({
        "domain": {name: [0, 1] for name in "txyzw"},
        "fields": {"u": list("txyzw"), "v": ["t", "x"], "k": {"of": ["x"], "positive": True}},
        "parameters": parameters,
        "equations": [f"u_t = k*v*({' + '.join(parameters)})"],
        "observations": [{"file": "data.csv", "column": "u"}],
        "truth": {"a0": 1},
    })  # fmt: skip
    fields = {"field_1", "field_2", "functions"}
    assert figures() == {"fit", "marginals", "pairs", "traces", "residuals", *fields}
    page = Page(Path("run/report.html"))
    assert len(page.addresses) == 8 and all(a.startswith("data:image/png") for a in page.addresses)
    assert "Equations" in page.text and "Status: " in page.text
    table = rows(Path("run/tables/parameters.csv"))
    assert [row["parameter"] for row in table] == [*parameters, "sigma_u"]


def test_a_disc_without_parameters_exits_0_when_ok_and_is_rebuilt_without_its_data():
    call = solve({
        "domain": {"ball": {"coordinates": ["x", "y"], "radius": 1}},
        "fields": {"u": ["x", "y"]},
        "observations": [{"file": "data.csv", "column": "u", "of": "u_xx", "sigma": 1000}],
    })  # fmt: skip
    assert call.status == 0 and "status: ok" in call.out
    assert figures() == {"fit", "traces", "residuals", "field_1"}
    written = {path: content for path, (content, _) in snapshot(Path("run")).items()}
    for name in ("data.csv", "problem.yaml", "run/report.html"):
        Path(name).unlink()
    shutil.rmtree("run/figures")
    shutil.rmtree("run/tables")
    assert bpinn("report", "run").status == 0
    assert {path: content for path, (content, _) in snapshot(Path("run")).items()} == written


LINE = {
    "domain": {"x": [0, 1]},
    "fields": {"u": ["x"]},
    "parameters": {"a": "normal(0, 1)", "b": "normal(0, 1)"},
    "equations": ["u = a + b*x"],
    "observations": [{"file": "data.csv", "column": "u", "sigma": 1000}],
    "truth": {"a": 0, "b": 0, "u": "a + b*x"},
}


def test_odd_names_and_a_prior_as_narrow_as_rounding_are_written_and_drawn():
    parameters = {"probe_x": "normal(60, 1e-14)", "probe_points": "normal(0, 1e-300)"}
    observed = [
        {"column": name, "of": "u", "sigma": 1000, "simulate": {"n": 3 + len(name)}}
        for name in ("u", "u_row", "u_row_x")
    ]
    changes = {"parameters": parameters, "equations": ["u = probe_x"], "observations": observed}
    solve(LINE | changes | {"truth": {"u": "x"}})
    assert {"marginals", "pairs", "traces", "residuals"} <= figures()
    tree = Result.load("run").inference_data
    assert [len(values) for values in tree["observed_data"].data_vars.values()] == [4, 8, 10]
    assert tree["constant_data/probe_points"].sel(coordinate="x").shape == (PROBES,)


@pytest.mark.parametrize(
    ("module", "name"), [(metrics, "distances"), (draw_plots, "pairs"), (report, "write_page")]
)
def test_a_fault_in_a_metric_or_a_figure_costs_nothing_else(module, name, monkeypatch):
    monkeypatch.setattr(module, name, lambda *_: 1 / 0)
    with pytest.warns(OmissionWarning, match="could not be made: ZeroDivisionError"):
        assert solve(LINE).status == 0
    result = Result.load("run")
    assert result.inference_data["posterior/a"].size == 1200
    assert {"rmse", "l2_error"} <= result.summary["metrics"].keys()
    assert ("w2" in result.summary["metrics"]) == (name != "distances")
    if name == "write_page":
        assert "the report could not be made" in result.summary["omitted"][0]
    else:
        assert "ZeroDivisionError" in Page(Path("run/report.html")).text and "traces" in figures()


def test_latex_tables_need_no_package_whatever_the_names():
    names = ["θ", "λ_Ω", "µg/m²", "é", HOSTILE, *map(chr, range(0x20, 0x400))]
    text = Table("t", "", [{"name": name} for name in names]).latex()
    assert text.isascii()
    assert text.splitlines()[4:8] == [
        *(r"$\theta$ \\", r"$\lambda$\_$\Omega$ \\", r"$\mu$g/m$^2$ \\", r"\'{e} \\")
    ]
    if not shutil.which("pdflatex"):
        pytest.skip("compiling the table needs pdflatex")
    Path("t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{text}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-500:]


def test_users_text_stays_text():
    problem = {
        "domain": {"x": [0, 1]},
        "fields": {"u": ["x"]},
        "observations": [{"column": HOSTILE, "of": "u", "sigma": 1, "simulate": {"n": 1}}],
        "truth": {"u": "x"},
    }
    call = solve(problem, f"{HOSTILE.replace('/', '')}.yaml")
    assert call.status == 0 and "\x1b" not in call.out and "<script>" in call.out
    page = Page(Path("run/report.html"))
    assert "script" not in page.tags and "=1+1 <script>alert(1)<" in page.text
    assert rows(Path("run/tables/data.csv"))[0]["column"].startswith("'=1+1")
    assert rows(Path("run/metrics.csv"))[0]["problem"].startswith("'=1+1")
    assert "\x1b" not in bpinn("check", f"{HOSTILE.replace('/', '')}.yaml").out

    Path("hostile.csv").write_text(as_csv([{"x": 0.5, "u<b>$x^$": 1.0}, {"x": 0.6}]))
    problem["observations"] = [{"file": "hostile.csv", "column": "u<b>$x^$", "of": "u"}]
    shutil.rmtree("run")
    assert solve(problem).status in (0, 3)
    assert "b" not in Page(Path("run/report.html")).tags and "marginals" in figures()


def test_tables_escape_each_format():
    table = Table("t", "", [{"a_b": "[x]|<i> *_y_* $5 & 100% \\\n{~^#}", "n": -1.23456}])
    assert table.markdown().splitlines() == [
        "| a_b | n |",
        "| --- | --- |",
        r"| \[x\]\|\<i\> \*\_y\_\* \$5 \& 100% \\\\n{\~^#} | -1.23 |",
    ]
    assert table.latex().splitlines()[4] == (
        r"{[}x]\textbar{}\textless{}i\textgreater{} {*}\_y\_{*} \$5 \& 100\% \textbackslash{}"
        r"\textbackslash{}n\{\textasciitilde{}\textasciicircum{}\#\} & -1.23 \\"
    )
    cells = {"a": "@SUM(A1)", "b": "-2+3", "c": "-2.5e-3", "d": 0.1 + 0.2, "e": math.nan}
    assert as_csv([cells]).splitlines()[1] == "'@SUM(A1),'-2+3,-2.5e-3,0.30000000000000004,"


def test_a_number_has_the_digits_that_its_sd_warrants():
    assert shown(Precise.of(300.123456, 0.002)) == "300.12346"
    assert shown(Precise.of(0.123456, 5.0)) == "0.123"


def test_large_arrays_are_written_exactly():
    random = np.random.default_rng(0)
    numbers = random.normal(size=(45_000, 2)) * 10.0 ** random.integers(-30, 30, (45_000, 2))
    numbers[7, 1] = math.nan
    text = "".join(numbers_as_csv(["a", "b"], numbers))
    read = np.genfromtxt(io.StringIO(text), delimiter=",", skip_header=1)
    np.testing.assert_array_equal(read, numbers)


def test_a_slope_and_its_error_are_those_of_least_squares():
    sizes, errors = [10, 10, 100, 1000, 1000], [1.0, 1.2, 0.3, 0.11, 0.08]
    (slope, _), covariance = np.polyfit(np.log(sizes), np.log(errors), 1, cov=True)
    assert Curve.of([*sizes, 5], [*errors, None]).slope() == pytest.approx(
        (slope, covariance[0, 0] ** 0.5)
    )
    assert math.isnan(Curve.of([10, 10], [1.0, 2.0]).slope()[0])


def test_a_sweeps_report_measures_rates_and_lists_what_is_missing():
    jobs = []
    for noise, power in (("0.1", -0.5), (HOSTILE, -1.0)):
        for n, seed in ((n, seed) for n in (10, 100, 1000) for seed in (0, 1)):
            folder = Path("sweep", f"job{len(jobs)}")
            swept = {"noise": noise, "n": str(n), "seed": str(seed)}
            jobs.append({"folder": folder.name, "swept": swept, "meaning": {}})
            folder.mkdir(parents=True)
            metrics = {"rmse": (1 + seed) * n**power}
            common = {"format": 1, "status": "ok", "seconds": 1.0, "parameters": {}}
            (folder / "summary.json").write_text(json.dumps(common | {"metrics": metrics}))
            (folder / "metrics.csv").write_text(as_csv([{"n": n} | metrics]))
    jobs.append({"folder": "absent", "swept": {}, "meaning": {}})
    Path("sweep/sweep.json").write_text(json.dumps({"format": 1, "jobs": jobs}))

    assert bpinn("report", "sweep").status == 0
    slopes = [float(row["slope"]) for row in rows(Path("sweep/tables/rates.csv"))]
    assert slopes == pytest.approx([-0.5, -1.0])
    page = Page(Path("sweep/report.html"))
    assert "12 ok, 1 missing" in page.text and "script" not in page.tags
    assert Path("sweep/figures/error_against_n.png").exists()
    assert len(rows(Path("sweep/metrics.csv"))) == 13


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_reproduction_page_sets_our_figures_beside_the_published_ones():
    first = ("experiment=paper1", "sweep=['noise=0.1 n=500,1000,5000']", "physics.enabled=true")
    second = ("experiment=paper2", "sweep=['pde.constants.beta=3 n=20,40']")
    assert bpinn("run", *first, "out=all/paper1").status == 0
    assert bpinn("run", *second, "out=all/paper2").status == 0
    assert write_reproduction(Path("all"))

    table = {(r["noise"], r["n"]): r for r in rows(Path("all/tables/table_1_rmse_pde.csv"))}
    rmse = summary(Path("all/paper1/n=5000"))["metrics"]["rmse"]
    assert len(table) == 11 and table["50%", "5000"]["sparse"] == ""
    assert float(table["10%", "5000"]["sparse"]) == rmse
    assert float(table["10%", "5000"]["ratio"]) == round(rmse / 0.031, 2)
    # These draws are noise, so each of the three is a disagreement.
    assert len(rows(Path("all/tables/disagreements.csv"))) == 3
    # The squared Hellinger distance between Gaussians whose sds differ by sqrt(pi).
    mismatch = 1 - math.sqrt(2 * math.sqrt(math.pi) / (1 + math.pi))
    assert f"with bounds {mismatch:.3f}" in Page(Path("all/report.html")).text
    assert rows(Path("all/tables/contraction.csv"))[0]["theory"] == "-0.67"

    Path("all/paper2/n=20/summary.json").unlink()
    assert not write_reproduction(Path("all"))


def test_the_reproduction_never_averages_runs_that_are_ok_with_others():
    grid = "sweep=['noise=0.5 n=5000 seed=0,1 prior.u=1,2']"
    words = ("experiment=paper1", grid, "physics.enabled=true", "out=all/paper1")
    assert bpinn("run", *words).status == 0
    for record in SweepFolder(Path("all/paper1")).records():
        is_ok = record.swept == {"seed": "1", "prior.u": "1"}
        change = {"status": "ok" if is_ok else "unconverged"}
        change["metrics"] = record.summary["metrics"] | {"rmse": 0.25 if is_ok else 9.0}
        (record.folder / "summary.json").write_text(json.dumps(record.summary | change))
    assert write_reproduction(Path("all"))

    row = rows(Path("all/tables/table_1_rmse_pde.csv"))[-1]
    assert (row["sparse"], row["sparse status"]) == ("0.25", "1 ok; 1 not ok left out")
    (row,) = rows(Path("all/tables/sparsity.csv"))
    assert row["u = 1"].startswith("0.25 (") and row["u = 2"].startswith("9† (")
