"""The trials' own parts: forward maps, the reference sampler and the rule. None runs bpinn."""

import ast
import re
from dataclasses import replace
from functools import cache
from math import factorial
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid, solve_ivp

from trials import __main__ as command
from trials import report, worker
from trials.columns import Gaussian
from trials.draft import Draft
from trials.families import FAMILIES, shapes
from trials.fitting import Answer
from trials.integrate import Integrated
from trials.priors import normal
from trials.reference import cache as stored
from trials.reference import posterior
from trials.reference.accuracy import NoReference, accurate
from trials.responses import free_motion
from trials.rule import LEAST_ESS, LEVELS, Estimate, Marginal, worst_discrepancy
from trials.runner import Trial, plan, run_trial

FUNCTIONS = {name: getattr(np, name) for name in ("exp", "sin", "cos", "tanh", "sqrt", "pi")}
FUNCTIONS["step"] = lambda value: np.heaviside(value, 0.5)
VARIANTS = (1, 2, 3, 4)


@cache
def drawn(family, number=1):
    return Trial(family, 0, number).problem()


def with_scipy(problem):
    """With scipy's solution at the truth in place of an integrator's."""
    if not isinstance(problem.solve, Integrated):
        return problem
    exact = problem.solve.exact(problem.values({}))
    return replace(problem, solve=lambda _, t: exact(t))


def solution(problem, at):
    return {name: field[0] for name, field in problem.solve(problem.values({}), **at).items()}


class Names(dict):
    """The problem file's names at some points, with derivatives by finite differences."""

    def __init__(self, problem, at):
        super().__init__(FUNCTIONS | problem.truth | at)
        self.problem, self.at = problem, at

    def __missing__(self, name):
        field, _, axes = name.partition("_")
        if name in self.problem.sections.get("definitions", {}):
            self[name] = self.evaluate(self.problem.sections["definitions"][name])
        elif axes:
            self[name] = self.derivative(field, axes[0], len(axes))
        else:
            self.update(solution(self.problem, self.at))
        return self.get(name)

    def evaluate(self, text):
        return eval(text.replace("^", "**"), {}, self)

    def derivative(self, field, axis, order):
        """From seven points, to one side at an end. Steps in time and radius are relative."""
        (low, high), place = self.problem.sections["domain"][axis], self.at[axis]
        in_time = np.where(place > 0, place * (1e-3 if order > 1 else 1e-5), 1e-4 * high)
        relative = {"t": in_time, "r": 1e-2 * place}
        step = relative.get(axis, np.full(place.shape, high * (5e-3 if order > 2 else 3e-4)))
        offsets = np.arange(-3, 4)[:, None] + 3 * (place - 3 * step < low)
        offsets -= 3 * (place + 3 * step > high)
        powers = offsets.T[:, None, :] ** np.arange(7.0)[:, None]
        weights = np.linalg.solve(powers, factorial(order) * np.eye(7)[order]).T
        at = {name: np.tile(values, 7) for name, values in self.at.items()}
        at[axis] = (place + offsets * step).ravel()
        return (weights * solution(self.problem, at)[field].reshape(7, -1)).sum(0) / step**order

    def residual(self, equation):
        return self.evaluate("({}) - ({})".format(*equation.split("=")))

    def size(self, equation):
        """Of the largest term, at each point."""

        def terms(node):
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
                return [*terms(node.left), *terms(node.right)]
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
                return [left * right for left in terms(node.left) for right in terms(node.right)]
            return [np.abs(self.evaluate(ast.unparse(node)))]

        tree = ast.parse("({}) - ({})".format(*equation.replace("^", "**").split("=")), mode="eval")
        return np.max(np.broadcast_arrays(*terms(tree.body)), axis=0)


def inside(problem):
    """The probes and some of the measured points."""
    every = max(1, problem.rows // 12)
    return {k: np.r_[v, problem.points[k][::every]] for k, v in problem.probes.items()}


def places(problem, at):
    """The points of a condition."""
    domain, points = problem.sections["domain"], inside(problem)
    faces = [("x", end) for end in domain["x"]] if at == "boundary" else [at.split(" = ")]
    return [points | {axis: np.full(points[axis].size, float(value))} for axis, value in faces]


@pytest.mark.parametrize(
    "family", [name for name, draw in FAMILIES.items() if draw.__module__ != shapes.__name__]
)
def test_the_forward_map_solves_the_problem_file(family):
    for number in VARIANTS[: 1 if family == "well" else None]:  # It is slow, and has one form.
        problem = with_scipy(drawn(family, number))
        names = Names(problem, inside(problem))
        for equation in problem.sections["equations"]:
            if flux := re.fullmatch(r"diff\((.*), x\) = 0", equation):
                assert names.evaluate(flux[1]) == pytest.approx(
                    names.evaluate(flux[1])[0], rel=1e-6
                )
            else:
                size = names.size(equation)
                assert np.all(np.abs(names.residual(equation)) <= 1e-4 * size + 1e-6 * size.max())
        for condition in problem.sections.get("conditions", []):
            for at in places(problem, condition["at"]):
                for equation in np.atleast_1d(condition["holds"]):
                    residual = Names(problem, at).residual(equation)
                    assert np.abs(residual).max() <= 1e-5 * names.size(equation).max(), equation
        for entry in problem.sections["observations"]:
            measured = solution(problem, names.at)[entry["column"]]
            stated = names.evaluate(entry.get("of", entry["column"]))
            assert stated == pytest.approx(measured, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("family", "slope", "switches"),
    [
        ("infusion", "rate*pump - k*c", "first, first + length, second, second + length"),
        ("flash", "-k*u + peak*exp(-(t - t0)^2/(2*width^2))", "t0 - 6*width, t0, t0 + 6*width"),
        ("switch_time", "(room - T + rise*step(t - t_on))/tau", "t_on,"),
    ],
)
def test_a_pulse_is_carried_across_its_switches(family, slope, switches):
    problem = drawn(family)
    (field,), (_, end) = problem.sections["fields"], problem.sections["domain"]["t"]
    edges = np.array([0, *Names(problem, {}).evaluate(switches), end])
    expected = solution(problem, {"t": edges})[field]
    for index in range(edges.size - 1):
        run = solve_ivp(
            lambda t, y: Names(problem, {"t": t, field: y}).evaluate(slope),
            edges[index : index + 2],
            expected[[index]],
            rtol=1e-10,
            atol=1e-12 * np.abs(expected).max(),
        )
        assert run.y[0, -1] == pytest.approx(expected[index + 1], rel=1e-6, abs=0)


def test_layers_have_no_jump_in_temperature():
    problem = drawn("layers")
    x = np.linspace(*problem.sections["domain"]["x"], 20001)
    temperature = solution(problem, {"x": x})["T"]
    assert np.abs(np.diff(temperature)).max() < 1e-3 * np.ptp(temperature)


@pytest.mark.parametrize("decay", [0.1, 1.999, 2.001, 30])
def test_free_motion_at_any_damping(decay):
    t = np.linspace(0, 5, 11)
    run = solve_ivp(
        lambda _, y: [y[1], -2 * decay * y[1] - 4 * y[0]],
        (0, 5),
        [1, -3],
        t_eval=t,
        rtol=1e-9,
        atol=1e-11,
    )
    found = free_motion(*np.array([2, decay, 1, -3.0]).reshape(4, 1, 1), t)
    assert found[0] == pytest.approx(run.y[0], abs=1e-7)


@pytest.mark.parametrize("family", ["predator_prey", "epidemic", "robertson", "enzyme"])
def test_the_integrators_reach_scipys_solution(family):
    problem = drawn(family)
    coarse = replace(problem, solve=replace(problem.solve, steps=25))
    with np.errstate(all="ignore"):
        finer = accurate(coarse, {})
    assert finer.solve.steps > 25
    found = finer.solve(problem.values({}), **problem.probes)
    for name, field in solution(with_scipy(problem), problem.probes).items():
        assert found[name][0] == pytest.approx(field, abs=1e-4 * np.abs(field).max())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_problem_is_repeatable_and_hides_its_truth(family):
    problem = drawn(family)
    assert problem.files() == Trial(family, 0).problem().files()
    assert problem.files() != Trial(family, 1).problem().files()
    assert "truth" not in problem.sections
    for name, prior in problem.priors.items():
        assert 1e-3 < prior.law.cdf(problem.truth[name]) < 1 - 1e-3
    domain = problem.sections["domain"]
    if ball := domain.get("ball"):
        domain = dict.fromkeys(ball["coordinates"], (-ball["radius"], ball["radius"]))
    for axis, (low, high) in domain.items():
        every = np.r_[problem.points[axis], problem.probes[axis]]
        assert low <= every.min() and every.max() <= high


def assert_matches(marginal, quantiles):
    """Within 4 Monte Carlo standard errors."""
    for level, value in zip(LEVELS, quantiles, strict=True):
        error = np.sqrt(level * (1 - level) / marginal.ess)
        assert marginal.mass(-np.inf, value)[0] == pytest.approx(level, abs=4 * error)


def test_the_reference_matches_the_exact_posterior_of_a_straight_line():
    """With flat priors and the default for sigma, it is Student's t and a scaled inverse chi2."""
    draft, t = Draft(np.random.default_rng(0)), np.linspace(0.1, 1, 10)
    draft.unknown("slope", 2, prior=normal(0, 300))
    draft.missing("u0", 1, 20)
    problem = draft.problem(
        domain={"t": (0, 2)},
        fields=["u"],
        equations=["u_t = slope"],
        conditions={},
        solve=lambda p, t: {"u": p["u0"] + p["slope"] * t},
        points={"t": t},
        measured=[Gaussian("u")],
    )
    column = replace(problem.columns[0], stated_sigma=None)
    reference = posterior.find_reference(replace(problem, columns=[column]), draft.rng)
    design = np.column_stack([np.ones(10), t])
    best, (squares,), *_ = np.linalg.lstsq(design, column.values)
    covariance = squares / 8 * np.linalg.inv(design.T @ design)
    assert list(reference.parameters) == ["slope", "sigma_u"]
    for marginal, row in [
        (reference.parameters["slope"], np.array([0, 1])),
        (reference.bands["u[3]"], np.array([1, problem.probes["t"][3]])),
    ]:
        assert_matches(
            marginal, stats.t(8, row @ best, np.sqrt(row @ covariance @ row)).ppf(LEVELS)
        )
    assert_matches(reference.parameters["sigma_u"], np.sqrt(squares / stats.chi2(8).isf(LEVELS)))


@pytest.mark.parametrize("number", VARIANTS[:3])
def test_the_reference_weighs_modes_of_which_it_was_not_told(number):
    problem = drawn("aliasing", number)
    column = replace(problem.columns[0], stated_sigma=problem.columns[0].true_sigma)
    prior = problem.priors["w"]
    problem = replace(problem, priors={"w": prior}, columns=[column], twins=())
    w = np.geomspace(*prior.law.ppf([1e-4, 1 - 1e-4]), 40_001)
    errors = problem.truth["a"] * np.cos(np.outer(w, problem.points["t"])) - column.values
    density = prior.law.pdf(w) * np.exp(-((errors / column.true_sigma) ** 2).sum(axis=1) / 2)
    cdf = cumulative_trapezoid(density, w, initial=0)
    reference = posterior.find_reference(problem, np.random.default_rng(0))
    assert_matches(reference.parameters["w"], np.interp(LEVELS, cdf / cdf[-1], w))


def flagged(truth, answer, repeats):
    """The share of answers that the rule calls wrong. Each has the least ESS that bpinn allows."""
    rng = np.random.default_rng(0)
    marginal = {"k": Marginal(truth(rng, 8000), np.full(8000, 1 / 8000))}
    quantiles = (np.quantile(answer(rng, LEAST_ESS), LEVELS) for _ in range(repeats))
    estimates = ({"k": Estimate(dict(zip(LEVELS, found, strict=True)))} for found in quantiles)
    return np.mean([worst_discrepancy(marginal, each).is_wrong for each in estimates])


def gaussian(mean=0, sd=1):
    return lambda rng, size: rng.normal(mean, sd, size)


def two_modes(rng, size):
    return rng.normal(20 * (rng.random(size) < 0.1))


def skewed(rng, size):
    return rng.lognormal(0, 2, size)


@pytest.mark.parametrize("law", [gaussian(), two_modes, skewed])
def test_the_rule_passes_right_answers(law):
    assert flagged(law, law, 1000) == 0


@pytest.mark.parametrize(
    ("truth", "answer"),
    [
        pytest.param(gaussian(), gaussian(mean=0.4), id="shifted"),
        pytest.param(gaussian(), gaussian(sd=0.7), id="narrow"),
        pytest.param(gaussian(), gaussian(sd=1.3), id="wide"),
        pytest.param(two_modes, gaussian(), id="missing mode"),
    ],
)
def test_the_rule_flags_wrong_answers(truth, answer):
    assert flagged(truth, answer, 200) > 0.85


def test_a_band_may_be_off_by_the_slack_and_no_more():
    pinned = {"u[0]": Marginal(np.ones(8000), np.full(8000, 1 / 8000), slack=1e-4)}
    for value, is_wrong in [(1, False), (1.00005, False), (1.001, True), (np.nan, True)]:
        band = Estimate({0.025: value, 0.975: value}, value)
        assert worst_discrepancy(pinned, {"u[0]": band}).is_wrong == is_wrong
    assert worst_discrepancy(pinned, {}).is_wrong


def stand_in(status, shift):
    """For bpinn: the reference's own quantiles for `ridge`, shifted by some sds."""

    def fit(folder, keys):
        reference = stored.cached_reference(drawn("ridge"), folder, None)
        estimates = {}
        for name, marginal in (reference.parameters | reference.bands).items():
            found = np.quantile(
                marginal.draws, LEVELS, weights=marginal.weights, method="inverted_cdf"
            )
            found += shift * (found[3] - found[1]) / 2
            estimates[name] = Estimate(dict(zip(LEVELS, found, strict=True)))
        return Answer(status, 1.0, estimates=estimates)

    return fit


def test_only_a_wrong_ok_fails_the_command(tmp_path, monkeypatch, capsys):
    words = ["--seed", "0", "--only", "ridge", "--count", "1", "--out", str(tmp_path)]
    for status, shift, code in [("ok", 0, 0), ("unconverged", 1, 0), ("ok", 1, 1)]:
        monkeypatch.setattr(worker.Worker, "fit", staticmethod(stand_in(status, shift)))
        assert command.main(words) == code
        assert f"wrong and ok: {code} of 1" in capsys.readouterr().out
    assert ",ok,wrong," in (tmp_path / "0" / "results.csv").read_text()


def test_a_problem_without_a_reference_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(posterior, "EFFORTS", (1,))
    monkeypatch.setattr(posterior, "AGREEMENT", 0)
    with pytest.raises(NoReference, match="disagree"):
        posterior.find_reference(drawn("few_points"), np.random.default_rng(0))
    outcome = run_trial(Trial("few_points", 0), tmp_path, fit=lambda *_: Answer("ok", 1.0))
    assert not outcome.is_ok_and_right
    assert "no reference: 1 of 1 (few_points_1)" in report.totals([outcome])


def test_a_full_run_has_every_family_and_keys_reach_their_groups():
    assert {trial.family for trial in plan(0, command.COUNT)} == set(FAMILIES)
    words = ["sampler.ess=800", "sampler=laplace", "solver=network", "physics.weight=1e4"]
    assert command._nested(words) == {
        "sampler": {"name": "laplace", "ess": 800},
        "solver": "network",
        "physics": {"weight": 1e4},
    }


def test_references_share_no_code_with_bpinn():
    for path in Path(command.__file__).parent.rglob("*.py"):
        uses = set(re.findall(r"bpinn_cli[\w.]*(?: import \w+)?", path.read_text("utf-8")))
        assert not uses or path.name in ("fitting.py", "worker.py")
        if path.parent.name != "coverage":
            assert all(re.match(r"bpinn_cli(\.api| import api)", use) for use in uses)
