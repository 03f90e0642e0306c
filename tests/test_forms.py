"""Inputs, events, experiments, derived values and kinds of measurement, from their files."""

import json
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator
from sympy import Symbol

from bpinn_cli.errors import InputError
from bpinn_cli.inference import Inference
from bpinn_cli.problem.data.points import read_points
from bpinn_cli.problem.description import describe
from bpinn_cli.problem.interpolation import Input
from bpinn_cli.problem.language.calculus import inputs_in, jets_in, show
from bpinn_cli.problem.objects import problem_from
from bpinn_cli.problem.reader import parse_problem, read_problem
from bpinn_cli.problem.schema import geometry
from bpinn_cli.problem.simulate import Experiment, simulate
from bpinn_cli.results.identity import Identity
from bpinn_cli.settings import parse_settings

DECAY = {
    "domain": "{t: [0, 4]}",
    "fields": "{u: [t]}",
    "parameters": "{k: lognormal(0, 1)}",
    "equations": "[u_t = -k*u]",
    "observations": "[{file: data.csv, column: u}]",
}
FILES = {
    "data": "subject,t,u,sd\na,1,5,0.5\nb,2,3,0.3\na,3,1,0.1\n",
    "rain": "t,rain\n0,1\n2,3\n4,2\n",
    "doses": "subject,t,amount\nb,0,10\na,1,20\nb,2,30\n",
    "weights": "subject,weight\na,60\nb,80\n",
}
RAIN = {"inputs": "{rain: {file: rain.csv}}", "equations": "[u_t = rain - k*u]"}
HELD = RAIN | {"inputs": "{rain: {file: rain.csv, between: hold}}"}
DOSES = {"events": "[{file: doses.csv, set: u = u + amount}]"}
SUBJECTS = DOSES | {
    "experiments": "subject",
    "parameters": "{k: {prior: lognormal(log(m), s), each: true}, s: halfnormal(1), "
    "m: gamma(2, 1)}",
    "inputs": "{weight: {file: weights.csv}}",
    "equations": "[u_t = -k*u/weight]",
    "derived": "{life: 1/k, twice: 2*m, area: 'integral(u, t, 0, 4)'}",
}
SLAB = {"domain": "{t: [0, 4], x: [0, 1]}", "fields": "{u: [t, x]}"}


def seen(keys):
    return {"observations": f"[{{file: data.csv, column: u, {keys}}}]"}


def named(cold="", warm="", **sections):
    return sections | {
        "observations": "[]",
        "experiments": f"{{cold: {{observations: [{{file: data.csv, column: u, {cold}}}]}}, "
        f"warm: {{{warm or 'observations: [{file: data.csv, column: u}]'}}}}}",
    }


def text_of(sections):
    return "".join(f"{key}: {value}\n" for key, value in (DECAY | sections).items())


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")

    def read(sections, **files):
        for name, content in (FILES | files).items():
            (folder / f"{name}.csv").write_text(content, encoding="utf-8")
        return parse_problem(text_of(sections), "p.yaml", folder)

    return read


def test_an_input_and_its_slope_have_values(read):
    problem = read(RAIN | {"equations": "[u_t = diff(rain^2, t) - k*u*rain(t)]"}).problem
    residual = problem.relations[0].residual
    assert inputs_in(residual) == {"rain{}": ("rain", ()), "rain{t}": ("rain", ("t",))}
    assert {jet.field for jet in jets_in(residual)} == {"u"} and not problem.features
    values = geometry(problem, torch.tensor([[1.0], [3.0], [4.0]]).double(), residual)
    assert values["rain{}"].tolist() == [2, 2.5, 2]
    assert values["rain{t}"].tolist() == [1, -0.5, -0.5]


def test_a_held_value_lasts_from_its_row_and_the_last_as_long_as_the_one_before(read):
    rain = read(HELD, rain="t,rain\n0,1\n2,3\n").problem.inputs["rain"]
    assert rain({"t": np.array([0, 1.9, 2, 4])}).tolist() == [1, 1, 3, 3]


@settings(derandomize=True, database=None, deadline=None, max_examples=20)
@given(st.integers(0, 2**31))
def test_a_grid_in_any_order_is_interpolated_as_by_scipy(read, seed):
    random = np.random.default_rng(seed)
    t, x = [0, *np.sort(random.uniform(0, 4, 3)), 4], [0, random.uniform(), 1]
    values = random.normal(size=(5, 3))
    rows = [f"{t[i]},{x[j]},{values[i, j]}\n" for i, j in np.ndindex(5, 3)]
    table = "t,x,rain\n" + "".join(random.permutation(rows))
    rain = read(SLAB | RAIN | seen("coordinates: {x: 0}"), rain=table).problem.inputs["rain"]
    at = {"t": random.uniform(0, 4, (6, 1)), "x": random.uniform(0, 1, 4)}
    expected = RegularGridInterpolator((t, x), values)
    np.testing.assert_allclose(rain(at), expected((at["t"], at["x"])), atol=1e-12)
    slope = (expected((at["t"], at["x"] + 1e-7)) - rain(at)) / 1e-7
    np.testing.assert_allclose(rain(at, ("x",)), slope, rtol=1e-4, atol=1e-5)


def test_a_held_coefficient_keeps_its_flux_continuous(read):
    sections = SLAB | HELD | {"equations": "[u_t = diff(rain*u_x, x)]"}
    problem = read(sections | seen("coordinates: {x: 0}"), rain="x,rain\n0,1\n0.5,2\n").problem
    assert [show(flux) for flux in problem.relations[0].fluxes] == ["rain*u_x"]


def test_events_from_a_list_and_from_a_file_that_also_has_the_measurements(read):
    events = "[{times: [1, 1 + k], set: u = 2*u}, {file: data.csv, set: u = u + k*amount}]"
    data = "t,u,amount\n0,.,5\n0,1,.\n2,3,0\n2,.,7\n"
    found = read({"events": events}, data=data).problem.events
    assert [(show(e.time), str(e.jet), show(e.value)) for e in found] == [
        ("1.0", "u", "2*u"),
        ("k + 1", "u", "2*u"),
        ("0.0", "u", "5.0*k + u"),
        ("2.0", "u", "7.0*k + u"),
    ]


def test_a_column_splits_every_file_that_has_it(read):
    problem = read(SUBJECTS).problem
    a, b = problem.parts
    assert list(problem.unknowns) == ["s", "m", "k[a]", "k[b]", "sigma_u"]
    assert (problem.each, a.aliases, list(a.parameters)) == (
        {"k[a]", "k[b]"},
        {"k": "k[a]"},
        ["s", "m", "k"],
    )
    assert [show(event.value) for event in b.events] == ["u + 10.0", "u + 30.0"]
    assert [float(part.inputs["weight"]({})) for part in (a, b)] == [60, 80]
    data = problem.observations[0].data
    assert (data.values.tolist(), data.experiment.tolist()) == ([5, 1, 3], [0, 0, 1])
    assert data.lines.tolist() == [2, 4, 3]
    assert a.unknowns["sigma_u"] == problem.unknowns["sigma_u"]
    assert (list(problem.derived), list(a.derived)) == (["twice"], ["life", "area"])
    z = torch.randn(7, 5, generator=torch.Generator().manual_seed(0)).double()
    values = problem.values(z)
    torch.testing.assert_close(values["k[b]"], values["m"] * (values["s"] * z[:, 3]).exp())
    assert "k ~ lognormal(log(m), s), one for each of a, b\n" in describe(problem)


@pytest.mark.parametrize("label", ["10", "10.0", "1.000000e+01", " 10"])
def test_a_number_names_the_same_experiment_however_it_is_written(read, label):
    files = {"data": "subject,t,u\n10,1,1\n1E1,1,1\n", "doses": f"subject,t,amount\n{label},0,1\n"}
    problem = read(DOSES | {"experiments": "subject"}, **files).problem
    assert {name: len(p.events) for name, p in problem.experiments.items()} == {"10": 1, "1E1": 0}


def test_an_experiment_overrides_mappings_and_adds_to_lists(read):
    warm = (
        "domain: {t: [0, 9]}, definitions: {c: k}, conditions: [{at: t = 9, holds: u = 0}], "
        "observations: [{file: data.csv, column: u, sigma: 2}]"
    )
    problem = read(
        named(
            "sigma: 1",
            warm,
            constants="{c: 3}",
            conditions="[{at: t = 0, holds: u = c}]",
            derived="{d: 2*c}",
        )
    ).problem
    assert [[show(r.residual) for r in part.relations[1:]] for part in problem.parts] == [
        ["u - 3"],
        ["-k + u", "u"],
    ]
    assert [part.domain.upper for part in (problem, *problem.parts)] == [(9,), (4,), (9,)]
    (merged,) = problem.observations
    assert merged.data.columns[merged.sigma.name].tolist() == [1, 1, 1, 2, 2, 2]
    assert not problem.derived and list(problem.unknowns) == ["k"]


def test_a_run_folder_s_copies_stand_in_for_the_files(read, tmp_path):
    sections = SUBJECTS | {"inputs": "{weight: {file: weights.csv}, rain: {file: rain.csv}}"}
    sections["equations"] = "[u_t = rain - k*u/weight]"
    source = read(sections, rain="t,rain\n0,1\n1,\n4,2\n")
    (tmp_path / "problem.yaml").write_text(source.text)
    (tmp_path / "tables.json").write_text(json.dumps(source.tables, allow_nan=False))
    again = read_problem(tmp_path / "problem.yaml", with_data=False).problem

    def lines(problem):
        return [
            line
            for line in describe(problem).splitlines()
            if "measures" not in line and line != "Observations"
        ]

    assert lines(again) == lines(source.problem)
    assert [part.aliases for part in again.parts] == [{"k": "k[a]"}, {"k": "k[b]"}]
    points = read_points(pd.DataFrame({"t": [1, 2], "subject": ["b", "a"]}), again)
    assert points.experiment.tolist() == [1, 0] and list(points.shown) == ["subject", "t"]
    with pytest.raises(InputError, match="line 1, column 'experiment': there is no experiment 'c'"):
        read_points(pd.DataFrame({"t": [1], "experiment": ["c"]}), again)


def test_a_dict_with_frames_is_the_same_problem(read, tmp_path):
    source = read(SUBJECTS)
    frames = {name: pd.read_csv(source.folder / f"{name}.csv") for name in FILES}
    sections = yaml.safe_load(text_of(SUBJECTS | {"parameters": "{}"})) | {
        "domain": {"t": (0, np.float64(4))},
        "parameters": {
            "k": {"prior": "lognormal(log(m), s)", "each": True},
            "s": "halfnormal(1)",
            "m": "gamma(2, 1)",
        },
    }
    sections["observations"][0]["file"] = frames["data"].set_index("t")
    sections["events"][0]["file"] = frames["doses"]
    sections["inputs"]["weight"]["file"] = frames["weights"]
    assert identity(problem_from(sections)) == identity(source)


def identity(source):
    given = parse_settings({})
    return Identity(source, given, Inference.of(source, given)).record


@pytest.mark.parametrize(
    ("sections", "changes", "files"),
    [
        (RAIN, HELD, {}),
        (RAIN, {}, {"rain": "t,rain\n0,1\n2,4\n4,2\n"}),
        (SUBJECTS, {}, {"doses": "subject,t,amount\nb,0,10\na,1,20\nb,2,31\n"}),
        (SUBJECTS, {}, {"data": "subject,t,u\na,1,5\nb,3,1\nb,2,3\n"}),
        ({}, {}, {"data": "t,u\n1,5\n2,3\n3,<1\n"}),
        (seen("sigma: sd"), {}, {"data": "t,u,sd\n1,5,1\n2,3,1\n3,1,1\n"}),
        (seen("noise: student_t"), seen("noise: student_t, df: 4"), {}),
        ({}, seen("noise: poisson"), {}),
        ({}, {"derived": "{d: 1/k}"}, {}),
        ({}, {"fields": "{u: {of: [t], mean: 0}}"}, {}),
    ],
)
def test_whatever_changes_the_meaning_changes_the_run_s_identity(read, sections, changes, files):
    assert identity(read(sections)) != identity(read(sections | changes, **files))


@pytest.mark.parametrize(
    ("keys", "unknowns", "feature"),
    [
        ("noise: student_t", ["sigma_u", "df_u"], "student_t noise"),
        ("noise: student_t, df: 4, sigma: 1", [], "student_t noise"),
        ("noise: poisson", [], "poisson noise"),
        ("noise: negative_binomial", ["dispersion_u"], "negative_binomial noise"),
        ("sigma: sqrt(sd^2 + (k*u)^2)", [], "a sigma that is an expression"),
        ("sigma: k", [], "a sigma that is an expression"),
        ("of: u*sd", ["sigma_u"], "a data column in 'of'"),
        ("of: 'u - at(u, t=t - 1)'", ["sigma_u"], "at() or integral()"),
    ],
)
def test_kinds_of_measurement(read, keys, unknowns, feature):
    source = read(seen(keys))
    assert list(source.problem.unknowns) == ["k", *unknowns]
    assert source.problem.features == {feature}
    with pytest.raises(InputError, match=re.escape(f"cannot take {feature}")):
        _ = Inference.of(source, parse_settings({"model": "paper"})).sampler


def test_censored_and_missing_cells(read):
    cells = "t;u\n0;< 0,5\n1;.\n2;3\n3;>200\n4;≤4\n"
    data = read({}, data=cells).problem.observations[0].data
    assert (data.values.tolist(), data.missing) == ([0.5, 3, 200, 4], 1)
    assert (data.censored.tolist(), data.censored.dtype) == ([-1, 0, 1, -1], torch.int8)
    counts = read(seen("noise: poisson"), data="t,u\n0,<5\n1,<=5\n2,>=5\n").problem
    assert counts.observations[0].data.values.tolist() == [5, 6, 4]


def test_names_that_were_declared_keep_their_meaning(read):
    problem = read(
        {
            "constants": "{beta: 2, b: beta, integral: 3}",
            "fields": "{u: [t], at: [t]}",
            "equations": "[u_t = -k*at(t)*integral*b]",
        }
    ).problem
    assert show(problem.relations[0].residual) == "6*at*k + u_t"


def test_a_file_needs_no_column_for_a_coordinate_that_is_integrated_out(read):
    (observation,) = read(SLAB | seen("of: 'integral(u, x, 0, 1)'")).problem.observations
    assert observation.of.args[1] == Symbol("x")


@pytest.mark.parametrize(
    ("keys", "mean", "variance"),
    [
        ("noise: poisson", 20, 20),
        ("noise: negative_binomial, dispersion: 4", 20, 120),
        ("noise: student_t, df: 8, sigma: 3", 20, 12),
        ("sigma: k*u/20", 20, 4),
        ("sigma: 1, of: 'integral(u*t, t, 0, 2) + at(t*u, t=k)'", 80, 1),
    ],
)
def test_simulated_noise(read, keys, mean, variance):
    observations = f"[{{column: u, simulate: {{n: 8000}}, {keys}}}]"
    source = read({"observations": observations, "truth": "{u: 20, k: 2}"})
    values = simulate(source.problem, source.truth, Experiment()).observations[0].data.values
    assert float(values.mean()) == pytest.approx(mean, abs=4 * (variance / 8000) ** 0.5)
    assert float(values.var()) == pytest.approx(variance, rel=0.1)


def test_each_experiment_is_simulated_from_its_own_truth(read):
    source = read(
        {
            "experiments": "{a: {constants: {c: 1}}, b: {constants: {c: 2}}}",
            "observations": "[{column: u, sigma: 1e-9, simulate: {n: 2}}]",
            "truth": "{u: c, k: 1}",
        }
    )
    data = simulate(source.problem, source.truth, Experiment()).observations[0].data
    assert data.values.round().tolist() == [1, 1, 2, 2] and data.simulated


def event(keys):
    return {"events": f"[{{{keys}}}]"}


MISTAKES = [
    (RAIN, {"rain": "t,rain\n0,1\n3,2\n"}, "rain.csv covers t from 0 to 3, and not the domain"),
    (HELD, {"rain": "t,rain\n0,1\n1,2\n"}, "covers t from 0 to 2"),
    (HELD, {"rain": "t,rain\n0,1\n1,2\n"}, "repeat it in a row at the end"),
    (RAIN, {"rain": "t,rain\n0,1\n4,2\n3,1\n"}, "line 4: t = 3 comes before that of line 3"),
    (RAIN, {"rain": "t,rain\n0,1\n4,2\n4,1\n"}, "line 4: t = 4 repeats"),
    (RAIN, {"rain": "day,rain\n0,1\n4,1\n"}, "has no column for a coordinate"),
    (RAIN, {"rain": "t,rain\n0,<1\n4,1\n"}, "line 2, column 'rain': '<1' is not a number"),
    (HELD, {"rain": "t,rain\n0,1\n2,\n4,1\n"}, "line 3, column 'rain': the value is missing"),
    (SLAB | RAIN, {"rain": "t,x,rain\n0,0,1\n4,0,1\n4,1,1\n"}, "not a full grid"),
    (HELD | {"equations": "[u_t = rain_t]"}, {}, "has no derivative in t"),
    (RAIN | {"equations": "[u_t = rain_tt]"}, {}, "the slope of rain jumps"),
    ({"inputs": RAIN["inputs"]}, {}, "nothing uses 'rain'"),
    (event("times: [5], set: u = 0"), {}, "the event at t = 5 is outside the interval"),
    (event("times: [2, 1], set: u = 0"), {}, "must be sorted"),
    (event("times: [u], set: u = 0"), {}, "only constants and parameters"),
    (event("times: [], set: u = 0"), {}, "an expression may hold only"),
    (event("times: 1, set: k = 0"), {}, "must be a field"),
    (event("times: 1, set: u_t = 0"), {}, "u_t cannot jump, since no equation has u_tt"),
    (event("times: 1, set: u = u + dose"), {}, "unknown name 'dose'"),
    (event("times: 1, set: [u = 0, u = 1]"), {}, "u is already set here"),
    (event("file: doses.csv, set: u = dose"), {}, "Nor is it a column of"),
    (DOSES, {"doses": "t,amount\n1,1\n9,1\n"}, "doses.csv, line 3: the event at t = 9"),
    (DOSES, {"doses": "t,amount\n1,1\n2,\n"}, "line 3, column 'amount': the event's value"),
    (DOSES, {"doses": "id,t,amount\na,1,1\nb,1,1\n"}, "line 3: t = 1 repeats"),
    (SUBJECTS, {"doses": "subject,t,amount\nc,1,1\n"}, "subject 'c', which has no measurements"),
    (SUBJECTS, {"weights": "subject,weight\na,1\n"}, "has no rows for subject 'b'"),
    (SUBJECTS, {"data": "subject,t,u\na,1,1\n,2,1\n"}, "line 3, column 'subject': the experiment"),
    (SUBJECTS, {"data": "t,u\n1,1\n"}, "needs a file with the column 'subject'"),
    (named(warm="constants: {}"), {}, "(experiments.warm): give at least one observation"),
    (named("noise: lognormal"), {}, "must have the same noise in 'cold' and in 'warm'"),
    (named("sigma: 1"), {}, "the same inferred sigma"),
    (
        named(
            warm="constants: {rat: 1}, observations: {file: data.csv, column: u}",
            constants="{rate: 1}",
        ),
        {},
        "nothing uses 'rat'. Did you mean 'rate'?",
    ),
    (
        named(
            warm="constants: {s: 2}, observations: {file: data.csv, column: u}",
            constants="{s: 1}",
            parameters="{k: halfnormal(s)}",
        ),
        {},
        "must agree in the prior of k",
    ),
    ({"experiments": "{a: {}, b: {}}"}, {}, "would count once for each experiment"),
    ({"parameters": "{k: {prior: halfnormal(1), each: true}}"}, {}, "'each' needs"),
    ({"parameters": "{k: halfnormal(s), s: normal(1, 1)}"}, {}, "needs a positive prior"),
    ({"parameters": "{k: halfnormal(s), s: halfnormal(k)}"}, {}, "circular"),
    ({"derived": "{d: u}"}, {}, "this varies with t"),
    ({"derived": "{k: 1}"}, {}, "already declared"),
    ({"derived": "{d: at(u, t=5)}"}, {}, "at() reaches t = 5, outside the domain"),
    ({"derived": "{d: at(u, t=u)}"}, {}, "a place may use"),
    ({"equations": "['u_t = at(u, t=1)']"}, {}, "work only in"),
    ({"equations": "['u_t = integral(u, t, 0, t)']"}, {}, "work only in"),
    (seen("of: at(u, t=t - 2)"), {}, "data.csv, line 2: at() reaches t = -1"),
    (seen("of: kk*u"), {}, "unknown name 'kk'. Did you mean 'k'? Nor is it a column"),
    (seen("sigma: sd"), {"data": "t,u,sd\n1,1,1\n2,1,0\n"}, "line 3: sigma must be positive"),
    (seen("sigma: sd"), {"data": "t,u,sd\n1,1,\n"}, "line 2, column 'sd'"),
    (seen("noise: poisson"), {"data": "t,u\n1,1\n2,1.5\n"}, "line 3, column 'u': poisson noise"),
    (seen("noise: poisson"), {"data": "t,u\n1,-1\n"}, "needs counts"),
    (seen("noise: poisson, sigma: 1"), {}, "has no sigma"),
    (seen("df: 4"), {}, "'df' goes with 'noise: student_t'"),
    (seen("coordinates: {t: 9}"), {}, "t = 9 is outside the domain"),
    (seen("coordinates: {t: Time}"), {}, "has no column 'Time'"),
    (seen("coordinates: {t: sd}") | {"constants": "{sd: 1}"}, {}, "both a constant and a column"),
    ({}, {"data": "t,u\n1,1\n2,BLQ\n"}, "Write the limit itself"),
    ({}, {"data": "t,u\n1,\n"}, "column 'u' holds no measurements"),
]


@pytest.mark.parametrize(("sections", "files", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_explained(read, sections, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(sections, **files)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.data(), st.integers(0, 6), st.text(" \n:-,.<[]{}()=*'tuka0", max_size=2))
def test_a_slip_of_the_hand_gives_a_problem_or_an_input_error(read, data, cut, typed):
    texts = FILES | SUBJECTS | seen("sigma: sd*m, of: 'at(u, t=t - sd)', coordinates: {t: t}")
    key = data.draw(st.sampled_from(sorted(texts)))
    place = data.draw(st.integers(0, len(texts[key])))
    texts[key] = texts[key][:place] + typed + texts[key][place + cut :]
    files = {name: texts.pop(name) for name in FILES}
    with suppress(InputError):
        assert "rows of data.csv" in describe(read(texts, **files).problem)


def test_an_input_outside_its_knots_by_rounding_keeps_its_end_values():
    known = Input(("t",), {"t": np.array([0.0, 1.0])}, np.array([2.0, 3.0]))
    assert known({"t": np.array([-1e-9, 1 + 1e-9])}).tolist() == [2, 3]
