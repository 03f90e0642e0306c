"""report.html for one run: the answer, then the fit, and last how it was reached."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.analysis.prediction import DRAWS, Predictor
from bpinn_cli.numerics.workers import cores, map_in_processes
from bpinn_cli.problem.description import describe
from bpinn_cli.problem.language.calculus import show
from bpinn_cli.results import draw_plots, field_plots, fit_plots
from bpinn_cli.results.figures import Picture, styled
from bpinn_cli.results.mosaic import MOST_CELLS
from bpinn_cli.results.observed import by_column
from bpinn_cli.results.page import Listing, Section, write_page
from bpinn_cli.results.result import Result
from bpinn_cli.results.series import split
from bpinn_cli.results.tables import (
    MODELS,
    Table,
    answer_table,
    derived_table,
    estimates,
    mixing,
    parameter_table,
)
from bpinn_cli.results.text import variable_name
from bpinn_cli.results.verdict import plain_words

NETWORKS = 48
MOST_SMALL_PLOTS = 4 * MOST_CELLS
MOST_TRACES = 12

type Drawing = tuple[str, Callable[[], Picture]]
"""What a figure shows, and a call that draws it."""
type Drawings = Iterator[Drawing]


@cores()
def write_report(result: Result) -> None:
    summary, source = result.summary, result.problem_file
    problem, has_chains = result.problem, summary["sampler"] != "importance"
    predictor = result.measured.thinned(DRAWS, NETWORKS)
    drawings = [*_fit(result, predictor), *_fields(result, predictor), *_unknowns(result)]
    if has_chains:
        drawings.append(("the traces", lambda: draw_plots.traces(_chains(result))))
    omitted = list(summary.get("omitted", ()))
    pictures = _drawn(drawings, omitted)

    data = [
        {"column": o.name, "measures": show(o.of), "noise": o.noise} | summary["data"][o.name]
        for o in problem.observations
    ]
    metrics = [{"metric": name, "value": value} for name, value in summary["metrics"].items()]
    if summary.get("log_evidence") is not None:
        metrics.append({"metric": "log_evidence", "value": f"{summary['log_evidence']:.2f}"})
    diagnostics = [
        {"quantity": name} | mixing(d, summary) for name, d in summary["diagnostics"].items()
    ]
    answer = answer_table(summary)
    sections: list[Section] = [
        answer,
        Table("omitted", "Left out", [{"what": sentence} for sentence in omitted]),
        *pictures,
        *(
            replace(table, folded=not answer.note)
            for table in (parameter_table(summary), derived_table(summary))
        ),
        Table("data", "Data", data),
        Table("metrics", "Metrics", metrics, folded=len(metrics) > 12),
        Listing("Problem", describe(source.problem)),
        Table(
            "diagnostics",
            "Convergence",
            diagnostics if has_chains else [],
            "The worst over a field's probe points.",
            folded=len(diagnostics) > 12,
        ),
        Table("architectures", "Architectures visited", _architectures(summary)),
        Listing("The problem file", source.text, folded=True),
    ]
    chains, length = (result.posterior.sizes[key] for key in ("chain", "draw"))
    draws = f"{chains} chains of {length} draws" if has_chains else f"{chains * length} draws"
    lead = f"This is {MODELS[summary['model']]}. Sampler {summary['sampler']}: {draws}."
    status, reasons, words = summary["status"], summary["reasons"], plain_words(summary)
    write_page(result.folder, summary["problem"], lead, sections, status, reasons, words)


def _drawn(drawings: Sequence[Drawing], omitted: list[str]) -> list[Picture]:
    """In several processes. One that fails is tried again here, where it can be reported."""

    def attempt(drawing: Drawing) -> Picture | None:
        with suppress(Exception), styled():
            return drawing[1]()
        return None

    pictures = []
    for (what, draw), picture in zip(drawings, map_in_processes(attempt, drawings), strict=True):
        with styled(), dispensable(f"the figure of {what}", omitted):
            pictures.append(picture or draw())
    return pictures


def _architectures(summary: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in row.items() if key != "edges"}
        for row in summary.get("architectures", ())
    ]


def _fit(result: Result, predictor: Predictor) -> Drawings:
    tree, series = result.inference_data, split(result.problem)
    residuals = {name: own.to_numpy() for name, own in by_column(tree, "residuals").items()}
    yield "the fit", partial(fit_plots.fit, predictor, series, residuals)
    if len(series) > fit_plots.MOST_PANELS and "posterior_predictive" in tree.children:
        replicated = {
            name: (own[own.dims[-1]].to_numpy(), np.concatenate(own.to_numpy()).T)
            for name, own in by_column(tree, "posterior_predictive").items()
        }
        if len(series) > MOST_SMALL_PLOTS:
            series = fit_plots.worst_first(series, residuals)[:MOST_SMALL_PLOTS]
        for page, own in enumerate(_pages(series)):
            yield "every series", partial(fit_plots.overview, own, replicated, page)
    yield "the residuals", partial(fit_plots.residuals, result.problem, residuals)


def _pages[Item](items: list[Item]) -> list[list[Item]]:
    return [items[start : start + MOST_CELLS] for start in range(0, len(items), MOST_CELLS)]


def _fields(result: Result, predictor: Predictor) -> Drawings:
    problem, truth = result.problem, result.problem_file.truth
    first = next(iter(problem.experiments), "")
    known = truth.experiments.get(first, truth).fields
    arguments, measured = problem.space.arguments, {show(o.of) for o in problem.observations}
    # The fit already shows a measured curve, but not its truth.
    if curves := [
        name
        for name in problem.fields
        if len(arguments[name]) == 1 and (name not in measured or name in known)
    ]:
        yield "the functions", partial(field_plots.curves, curves, predictor, truth)
    if missing := field_plots.missing_functions(predictor):
        yield "the conditions", partial(field_plots.conditions, missing)
    if problem.parts[0].domain.plane:
        from bpinn_cli.results.domain_plot import domain_picture

        yield "the domain", partial(domain_picture, problem.parts[0])
    for index, name in enumerate(problem.fields):
        if len(arguments[name]) > 1:
            for own in field_plots.shown_parts(predictor):
                yield name, partial(field_plots.field, name, index, own, truth)


def _unknowns(result: Result) -> Drawings:
    posterior, statistics = result.posterior, estimates(result.summary)
    truth = result.problem_file.truth.parameters
    families: dict[str, dict[str, Any]] = {}
    for label in result.problem.experiments:
        for name in (name for name in statistics if name.endswith(f"[{label}]")):
            if re.fullmatch(r"\w+", stem := name.removesuffix(f"[{label}]")):
                families.setdefault(stem, {})[label] = statistics[name]
    own = {f"{stem}[{label}]" for stem, members in families.items() for label in members}
    shared = {name: posterior[variable_name(name)] for name in statistics if name not in own}
    if len(shared) > draw_plots.MOST_MARGINALS:
        for page, names in enumerate(_pages(list(shared)[:MOST_SMALL_PLOTS])):
            some = {name: shared[name] for name in names}
            yield "the marginals", partial(draw_plots.small_marginals, some, truth, page)
    elif shared:
        yield "the marginals", partial(draw_plots.marginals, shared, truth)
    if families:
        yield "the experiments' values", partial(draw_plots.intervals, families)
    paired = {name: own for name, own in shared.items() if name in result.summary["parameters"]}
    if len(paired) > 1:
        yield "the pairs", partial(draw_plots.pairs, paired, truth)


def _chains(result: Result) -> dict[str, np.ndarray]:
    """Of many quantities, those whose chains differ most."""
    tree, chains, gaps = result.inference_data, {}, {}
    for name, variable in tree["posterior"].data_vars.items():
        values = np.atleast_3d(variable.to_numpy())
        gap = values.mean(1).std(0) / (values.std((0, 1)) + np.finfo(float).tiny)
        chains[str(name)], gaps[str(name)] = values[..., gap.argmax()], gap.max()
    worst = sorted(gaps, key=lambda name: -gaps[name])[:MOST_TRACES]
    chains = {name: values for name, values in chains.items() if name in worst}
    if "active_weights" in tree["sample_stats"]:
        chains["active_weights"] = np.asarray(tree["sample_stats/active_weights"])
    return chains
