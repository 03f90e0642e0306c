"""report.html for one run."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from xarray import DataTree

from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.numerics.workers import cores
from bpinn_cli.problem.description import describe
from bpinn_cli.results import draw_plots, field_plots
from bpinn_cli.results.figures import Picture, styled
from bpinn_cli.results.inference_data import Observed, observations, variable_name
from bpinn_cli.results.page import Listing, Section, write_page
from bpinn_cli.results.result import Result
from bpinn_cli.results.tables import MODELS, Table, mixing, parameter_table


@cores()
def write_report(result: Result) -> None:
    summary, source = result.summary, result.problem_file
    observed = observations(result.inference_data, source.problem.domain.coordinates)
    pictures, omitted = [], list(summary.get("omitted", ()))
    for what, draw in _pictures(result, observed):
        with styled(), dispensable(f"the figure of {what}", omitted):
            pictures.append(draw())
    data = [{"column": o.name, "measures": o.of} | summary["data"][o.name] for o in observed]
    diagnostics = [
        {"quantity": name} | mixing(d, summary) for name, d in summary["diagnostics"].items()
    ]
    sections: list[Section] = [
        Table("omitted", "Left out", [{"what": sentence} for sentence in omitted]),
        Listing("Problem", describe(source.problem)),
        Table("data", "Data", data),
        parameter_table(summary),
        Table(
            "metrics", "Metrics", [{"metric": k, "value": v} for k, v in summary["metrics"].items()]
        ),
        *pictures,
        Table("diagnostics", "Convergence", diagnostics, "The worst over a field's probe points."),
        Table("architectures", "Architectures visited", _architectures(summary)),
        Listing("The problem file", source.text, folded=True),
    ]
    sizes = result.inference_data["posterior"].sizes
    lead = (
        f"This is {MODELS[summary['model']]}. Sampler {summary['sampler']}: "
        f"{sizes['chain']} chains of {sizes['draw']} draws."
    )
    write_page(
        result.folder, summary["problem"], lead, sections, summary["status"], summary["reasons"]
    )


def _architectures(summary: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {key: value for key, value in row.items() if key != "edges"}
        for row in summary.get("architectures", ())
    ]


def _pictures(
    result: Result, observed: list[Observed]
) -> Iterator[tuple[str, Callable[[], Picture]]]:
    """What each figure shows, and a call that draws it."""
    tree, source = result.inference_data, result.problem_file
    posterior = tree["posterior"].to_dataset()
    parameters = {name: posterior[variable_name(name)] for name in result.summary["parameters"]}
    if parameters:
        yield "the marginals", partial(draw_plots.marginals, parameters, source.truth.parameters)
    if len(parameters) > 1:
        yield "the pairs", partial(draw_plots.pairs, parameters, source.truth.parameters)
    for index, name in enumerate(source.problem.fields):
        yield (
            name,
            partial(field_plots.field, name, index, result.predictor, source.truth, observed),
        )
    yield (
        "the residuals",
        partial(field_plots.residuals, observed, source.problem.domain.coordinates),
    )
    yield "the traces", lambda: draw_plots.traces(_chains(tree))


def _chains(tree: DataTree) -> dict[str, np.ndarray]:
    chains = {}
    for name, variable in tree["posterior"].data_vars.items():
        values = variable.to_numpy()
        if values.ndim == 3:
            disagreement = values.mean(1).std(0) / (values.std((0, 1)) + np.finfo(float).tiny)
            values = values[..., disagreement.argmax()]
        chains[str(name)] = values
    if "active_weights" in tree["sample_stats"]:
        chains["active_weights"] = np.asarray(tree["sample_stats/active_weights"])
    return chains
