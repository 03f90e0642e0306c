"""Problem files as newcomers write them."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpinn_cli.errors import InputError
from bpinn_cli.problem.data import files
from bpinn_cli.problem.description import describe
from bpinn_cli.problem.language.calculus import show
from bpinn_cli.problem.reader import MAX_BYTES, parse_problem, read_problem

HEAT = """\
domain:
  t: [0, 1]
  x: [0, length]
fields:
  u: [t, x]
constants:
  length: 2
parameters:
  theta: normal(0, 1)
equations:
  - u_t = theta*u_xx
conditions:
  - at: x = 0
    holds: u = 0
observations:
  - file: data.csv
    column: u
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("problem")
    (folder / "data.csv").write_text("t,x,u,q (W/m)\n0,0,1,5\n0.5,1,,6\n1,2,3,\n")
    (folder / "profile.csv").write_text("x,k\n0.5,4\n")
    return folder


@pytest.fixture(scope="module")
def read(folder):
    def read(*changes):
        """HEAT with some text replaced: old, new, old, new, ... An empty old appends."""
        text = HEAT
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert old in text
            text = text.replace(old, new, 1) if old else text + new
        return parse_problem(text, "p.yaml", folder)

    return read


def relations(source):
    return [(str(r.region), show(r.residual)) for r in source.problem.relations]


def test_check_prints_what_was_understood(read):
    assert describe(read("  theta:", "  spare: uniform(0, 1)\n  theta:").problem).splitlines() == [
        "Domain",
        "  t in [0, 1]",
        "  x in [0, 2]",
        "Fields",
        "  u(t, x)",
        "Parameters",
        "  spare ~ uniform(0, 1), but nothing uses it",
        "  theta ~ normal(0, 1)",
        "Equations",
        "  -theta*u_xx + u_t = 0",
        "Conditions",
        "  at x = 0: u = 0",
        "Observations",
        "  u measures u: 2 rows of data.csv, 1 missing, from 1 to 3 with mean 2; "
        "normal noise, sigma_u ~ loguniform(0.0001, 10)",
    ]


def test_a_file_saved_on_windows_or_pasted_from_the_web(read, folder):
    path = folder / "saved.yaml"
    text = HEAT.replace(": ", ":\u00a0").replace("data.csv", ".\\data.csv")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert describe(read_problem(path).problem) == describe(read().problem)


def test_commas_inside_calls_survive_flow_style(read):
    source = read(
        *("\n  theta: normal(0, 1)", " {theta: normal(1, 2, lower=0), b: uniform(0,1)}"),
        *("\n  - u_t = theta*u_xx", " [u_t = theta*diff(u, x, 2), u_x = max(b, 0)]"),
        *("file: data.csv\n    column: u", "{file: data.csv, sigma: lognormal(-1, 3), column: u}"),
    )
    unknowns = source.problem.unknowns
    assert [(p.location, p.scale) for p in unknowns.values()] == [(1, 2), (0, 1), (-1, 3)]
    assert [text for _, text in relations(source)[:2]] == ["-theta*u_xx + u_t", "u_x - max(b, 0)"]


def test_names_may_be_used_before_their_lines(read):
    source = read(
        *("length: 2", "length: 4e3*no\n  no: 1e-3"),
        *("theta*u_xx", "gain"),
        *("", "definitions:\n  gain: -flux_x\n  flux: -theta*u_x\n"),
    )
    assert source.problem.domain.upper == (1, 4)
    assert relations(source)[0] == ("the interior", "-theta*u_xx + u_t")


@pytest.mark.parametrize(
    ("at", "places"),
    [
        ("Boundary", ["x = 0", "x = 2"]),
        ("x = 2.001", ["x = 2"]),
        ("x=length/4", ["x = 0.5"]),
        ("t = 0, x = max(1, 2)", ["t = 0, x = 2"]),
    ],
)
def test_places(read, at, places):
    assert relations(read("x = 0", at))[1:] == [(place, "u") for place in places]


def test_periodic_faces_join_the_derivatives_below_the_equation_s_order(read):
    source = read("u_xx", "u_xxx", "at: x = 0\n    holds: u = 0", "periodic: x")
    assert relations(source)[1:] == [("x = 0", "u"), ("x = 0", "u_x"), ("x = 0", "u_xx")]
    assert {str(relation.twin) for relation in source.problem.relations[1:]} == {"x = 2"}


def test_a_ball_with_time():
    source = parse_problem(
        """
        domain: {t: [0, 5], ball: {coordinates: [x, y], radius: 2, centre: [1, 0]}}
        fields: {u: [y, x, t], k: {of: [x], positive: true}}
        equations: u_t = k*laplacian(u)
        conditions: {at: boundary, holds: u = 1}
        observations: {column: u, sigma: 1, simulate: {at: boundary, n: 1e2}}
        truth: {u: k*t, k: 1 + x^2}
        """,
        "p.yaml",
        Path(),
    )
    problem = source.problem
    assert (problem.domain.lower, problem.domain.ball) == ((0, -1, -2), (1, 2))
    assert (problem.space.arguments["u"], problem.positive) == (("t", "x", "y"), {"k"})
    assert relations(source) == [
        ("the interior", "-k*(u_xx + u_yy) + u_t"),
        ("the sphere", "u - 1"),
    ]
    assert problem.observations[0].source.count == 100
    assert show(source.truth.fields["u"]) == "t*(x^2 + 1)"


def test_a_file_is_read_once_for_all_its_columns(read, monkeypatch):
    reads, read_table = [], files.read_table
    monkeypatch.setattr(files, "read_table", lambda *args: reads.append(args) or read_table(*args))
    more = "  - {file: data.csv, column: q (W/m), of: -theta*u_x}\n  - {file: data.csv, column: u}"
    problem = read("", more).problem
    assert len(reads) == 1
    assert [o.data.values.tolist() for o in problem.observations] == [[1, 3], [5, 6], [1, 3]]
    assert problem.observations[1].data.points.tolist() == [[0, 0], [0.5, 1]]
    assert list(problem.unknowns) == ["theta", "sigma_u", "sigma_q (W_m)", "sigma_u_2"]


def test_a_coefficient_s_file_needs_only_its_own_coordinates(read):
    source = read("fields:", "fields:\n  k: [x]", "", "  - {file: profile.csv, column: k}")
    assert source.problem.observations[1].data.points[:, 1].tolist() == [0.5]


def _definitions(first, step, count):
    lines = (f"  a{i + 1}: {step.format(a=f'a{i}', b=f'a{i + 1}')}\n" for i in range(count))
    return f"definitions:\n  a0: {first}\n{''.join(lines)}"


MISTAKES = [
    ("equations", "equation", "line 10: unknown key 'equation'. Did you mean 'equations'?"),
    ("theta*", "thta*", "line 11 (equations): unknown name 'thta'. Did you mean 'theta'?"),
    ("u = 0", "u = lenght", "line 14 (conditions.holds): unknown name 'lenght'. Did you mean"),
    ("u_t =", "u_t -", "line 11 (equations): 'u_t - theta*u_xx' must be one equation"),
    ("- u_t", "-u_t", "line 11 (equations): this '-' may be a sign or a list's dash"),
    ("- u_t", "- [u_t]", "Put an equation that starts with [ in quotes"),
    ("u_t = theta*u_xx", "theta = 1", "involves no field"),
    ("u_t =", "normal_diff(u) =", "only on the boundary"),
    ("  u: [t, x]", "\tu: [t, x]", "line 5: not valid YAML"),
    ("[0, 1]", "[0, 1", "line 2: not valid YAML"),
    ("[0, 1]", "[1, 0]", "line 2 (domain.t): an interval's first end"),
    ("[0, 1]", "[0, theta]", "only constants can be used here, and 'theta' is not one"),
    ("[t, x]", "[t, X]", "line 5 (fields.u): 'X' is not a coordinate. Did you mean 'x'?"),
    ("fields:", "fields:\n  v: [x]", "line 5 (fields.v): no equation or observation uses 'v'"),
    ("length: 2", "length: 2\n  length: 3", "line 8 (constants): 'length' is given twice"),
    ("length: 2", "length: 2\n  theta: 3", "'theta' is already declared, as constants.theta"),
    ("length: 2", "length: normal(2, 1)", "goes under 'parameters'"),
    ("length: 2", "length: b\n  b: length", "circular: length uses b uses length"),
    ("theta:", "draw:", "the results use the name 'draw'"),
    ("x = 0", "x = 3", "line 13 (conditions.at): x = 3 is outside the domain, [0, 2]"),
    ("x = 0", "x = 0 and x = 2", "Write one entry for each face"),
    ("x = 0", "boundry", "Did you mean 'boundary'?"),
    ("holds: u = 0", "holds:", "a value is missing"),
    ("data.csv", "Data.csv", "Did you mean 'data.csv'?"),
    ("column: u", "column: U", "line 17 (observations.column): say what 'U' measures"),
    ("file: data.csv", "simulate: {}", "line 16 (observations): simulating 'u' needs a 'truth'"),
    ("", "    simulate: {}", "either 'file' or 'simulate'"),
    ("", "    sigma: 0", "line 18 (observations.sigma): this must be positive"),
    ("", "    sigma: normal(0, 1)", "needs a positive prior"),
    ("", "    sigma: half_normal(1)", "Did you mean 'halfnormal'?"),
    ("", "truth: {u: theta*x}", "but not 'theta'"),
    ("", _definitions("u", "sin({a}) + cos({a})", 40), "expands to more than"),
    ("", _definitions("&a0 [1]", "&{b} [*{a}, *{a}]", 40), "aliases are expanded"),
    ("length: 2", "length: " + "[" * 700, "nested too deeply"),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_located_and_explained(read, old, new, message):
    with pytest.raises(InputError, match=rf"^p\.yaml.*{re.escape(message)}"):
        read(old, new)


@pytest.mark.parametrize("change", [("u_xx", "laplacian(u)"), ("x = 0", "boundary")])
def test_time_under_another_name_is_not_taken_for_space(read, change):
    with pytest.raises(InputError, match="count 'time' as a direction in space"):
        read(" t:", " time:", "[t,", "[time,", "u_t", "u_time", *change)


def test_yaml_tags_run_nothing(read, tmp_path):
    with pytest.raises(InputError):
        read("length: 2", f"length: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert not any(tmp_path.iterdir())


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "p.yaml").write_text(HEAT + "#" * MAX_BYTES)
    with pytest.raises(InputError, match=r"larger than the limit of 0\.2 MB"):
        read_problem(tmp_path / "p.yaml")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.integers(0, len(HEAT)), st.integers(0, 9), st.text(" \n\t:-,[]{}()=*&'#ux0", max_size=3))
def test_a_slip_of_the_hand_gives_a_problem_or_an_input_error(folder, place, cut, typed):
    with suppress(InputError):
        problem = parse_problem(
            HEAT[:place] + typed + HEAT[place + cut :], "p.yaml", folder
        ).problem
        assert "rows of data.csv" in describe(problem)


def test_merge_keys_fill_in_what_is_not_given(folder):
    listed = """\
  - &first {file: data.csv, column: u, sigma: 1}
  - &second {<<: *first, sigma: 2}
  - <<: [*second, {sigma: 3, of: 2*u}]
"""
    text = HEAT[: HEAT.index("  - file")] + listed
    observed = parse_problem(text, "heat.yaml", folder).problem.observations
    assert [(o.sigma, show(o.of)) for o in observed] == [(1, "u"), (2, "u"), (2, "2*u")]
    with pytest.raises(InputError, match=r"line 17 .*'<<' merges a mapping"):
        parse_problem(text.replace("*first", "first"), "heat.yaml", folder)
