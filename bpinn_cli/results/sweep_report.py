"""metrics.csv and report.html for a sweep. Only the jobs' summaries are read, so it is quick."""

from collections import Counter, defaultdict
from typing import Any

from bpinn_cli.analysis.omissions import dispensable
from bpinn_cli.results.figures import Picture, label, log_log, panels, styled
from bpinn_cli.results.folder import ERROR, METRICS, REPORT, write_text
from bpinn_cli.results.page import Section, write_page
from bpinn_cli.results.rates import Curve
from bpinn_cli.results.sweep import Record, SweepFolder
from bpinn_cli.results.tables import Precise, Table, as_csv

ERRORS = ("rmse", "l2_error", "pinn_loss")
SHOWN = (*ERRORS, "w2", "tvd", "chi2")
WITHIN_A_CURVE = ("n", "seed", "data_seed")
MOST_NAMED = 14
type Curves = dict[str, dict[str, Curve]]
"""By metric, and then by what the jobs of a curve share."""


def write_sweep_report(sweep: SweepFolder) -> Table:
    """Return the table of jobs."""
    records = sweep.records()
    write_text(sweep.path / METRICS, as_csv([_full_row(record) for record in records]))
    links = {
        record.folder.path.name: f"{record.folder.path.name}/{file}"
        for record in records
        for file in (ERROR, REPORT)
        if (record.folder / file).exists()
    }
    unfinished = [
        {"job": record.folder.path.name, "status": record.status, "why": record.note}
        for record in records
        if record.summary is None
    ]
    jobs = Table("jobs", "Jobs", [_short_row(record) for record in records], links=links)
    curves, pictures = _curves(records), []
    omitted: list[str] = []
    if curves:
        with dispensable("the figure of error against n", omitted):
            pictures.append(_picture(curves))
    advice = "Repeat the command, with the same out, to run only these."
    sections: list[Section] = [
        Table("unfinished", "Failed and missing jobs", unfinished, advice, links),
        Table("omitted", "Left out", [{"what": sentence} for sentence in omitted]),
        *pictures,
        _rates(curves),
        jobs,
        Table("parameters", "Parameters", _parameters(records), links=links),
    ]
    counts = Counter(record.status for record in records)
    status = "ok" if set(counts) == {"ok"} else ", ".join(f"{n} {s}" for s, n in counts.items())
    lead = f"A sweep of {len(records)} jobs. metrics.csv has every setting and metric."
    write_page(sweep.path, sweep.path.resolve().name, lead, sections, status)
    return jobs


def _full_row(record: Record) -> dict[str, Any]:
    row = {"job": record.folder.path.name} | record.swept | (record.row or {})
    return row | {"status": record.status, "error": record.note}


def _short_row(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = {"job": record.folder.path.name, "status": record.status}
    if summary := record.summary:
        row |= {"seconds": Precise.of(summary["seconds"], 100)}
        row |= {name: summary["metrics"][name] for name in SHOWN if name in summary["metrics"]}
    return row


def _parameters(records: list[Record]) -> list[dict[str, Any]]:
    return [
        {"job": record.folder.path.name, "status": record.status, "parameter": name}
        | {"mean": Precise.of(p["mean"], p["sd"]), "sd": p["sd"]}
        | ({"truth": Precise.of(p["truth"], p["sd"])} if "truth" in p else {})
        for record in records
        if record.summary
        for name, p in record.summary["parameters"].items()
    ]


def _curves(records: list[Record]) -> Curves:
    points: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        if not (record.summary and record.row):
            continue
        size = record.row["n"] or sum(data["rows"] for data in record.summary["data"].values())
        shared = " ".join(f"{k}={v}" for k, v in record.swept.items() if k not in WITHIN_A_CURVE)
        for metric in ERRORS:
            if error := record.summary["metrics"].get(metric):
                points[metric][shared or "all jobs"].append((float(size), error))
    return {
        metric: {name: Curve.of(*zip(*pairs, strict=True)) for name, pairs in named.items()}
        for metric, named in points.items()
    }


def _rates(curves: Curves) -> Table:
    rows = [
        {"jobs": name, "metric": metric, "slope": slope, "standard error": error}
        for metric, named in curves.items()
        for name, curve in named.items()
        if len(set(curve.sizes)) > 1
        for slope, error in [curve.slope()]
    ]
    return Table("rates", "Rates", rows, "The slope of log error against log n.")


@styled()
def _picture(curves: Curves) -> Picture:
    names = list(dict.fromkeys(name for named in curves.values() for name in named))
    with_legend = 1 < len(names) <= MOST_NAMED
    figure, grid = panels(len(curves) + with_legend, 4, width=3.6, height=3.2)
    lines = {}
    for axes, (metric, named) in zip(grid, curves.items(), strict=False):
        for name, curve in named.items():
            index = names.index(name)
            colour, style = f"C{index % 7}", "o-" if index % 14 < 7 else "s--"
            axes.plot(curve.sizes, curve.errors, ".", color=colour, alpha=0.4)
            (lines[label(name)],) = axes.plot(*curve.averaged(), style, color=colour, markersize=4)
        axes.set(title=metric, xlabel="n")
        log_log(axes)
    if with_legend:
        grid[-1].axis("off")
        grid[-1].legend(lines.values(), lines, loc="center left", bbox_to_anchor=(-0.25, 0.5))
    note = "Each dot is a job, whatever its status. Lines join geometric means over seeds."
    return Picture.of(figure, "error_against_n", "Error against n", note)
