"""Paper 1's Figures 1 to 3, the measured rates, and paper 2's contraction plot."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import StrMethodFormatter
from scipy.stats import norm

from bpinn_cli.results.figures import BLUE, GREEN, GREY, ORANGE, RED, Picture, log_log, panels
from bpinn_cli.results.rates import Curve
from reproduce.runs import CALIBRATED, DEFAULT, contraction_exponent, published
from reproduce.tables import UNCONVERGED, methods

NOISE = 0.1
"""The level at which the paper draws its Figures 1 and 3."""
NOT_OK = "not ok"
ARMS = ((True, "with the PDE", BLUE), (False, "without the PDE", ORANGE))


def _first_seed(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[runs["noise"] == NOISE].drop_duplicates(["method", "n", "pde"]).sort_values("n")


def figure_1(runs: pd.DataFrame) -> Iterator[Picture]:
    if (runs := _first_seed(runs)).empty:
        return
    sizes = sorted(set(runs["n"]))
    figure, grid = panels(len(methods(runs)), width=3.6, height=3.0)
    for axes, method in zip(grid, methods(runs), strict=True):
        for pde, _, colour in ARMS:
            if len(own := runs[(runs["method"] == method) & (runs["pde"] == pde)]):
                boxes = axes.boxplot(
                    list(own["draws"]),
                    positions=[sizes.index(n) + (-0.18 if pde else 0.18) for n in own["n"]],
                    widths=0.3,
                    showfliers=False,
                    patch_artist=True,
                    boxprops={"facecolor": colour},
                    medianprops={"color": "black"},
                )["boxes"]
                for box, is_ok in zip(boxes, own["ok"], strict=True):
                    box.set(hatch=None if is_ok else "////", alpha=1.0 if is_ok else 0.5)
        axes.axhline(runs["truth"].iloc[0], color=GREY, linestyle=":")
        axes.set_xticks(range(len(sizes)), map(str, sizes))
        title = "calibrated model" if method == CALIBRATED else f"paper's model: {method}"
        axes.set(title=title, xlabel="n", ylabel="θ")
    limits = [axes.get_ylim() for axes in grid]
    for axes in grid:
        axes.set_ylim(np.min(limits), np.max(limits))
    keys = [Patch(color=colour, label=name) for _, name, colour in ARMS]
    if not runs["ok"].all():
        keys.append(Patch(fill=False, hatch="////", label=NOT_OK))
    grid[0].legend(handles=keys, loc="lower right")
    note = f"Draws of θ at {NOISE:.0%} noise. The dotted line is the truth."
    yield Picture.of(figure, "figure_1", "Figure 1: θ with and without the PDE", note)


def figure_2(runs: pd.DataFrame) -> Picture:
    paper = published().assign(ok=True)
    ours = runs[runs["method"] == DEFAULT].assign(w2_squared=lambda own: own["paper_w2_squared"])
    scale = LogNorm(paper["w2_squared"].min(), paper["w2_squared"].max())
    noises, sizes = sorted(set(paper["noise"])), sorted(set(paper["n"]))
    figure, grid = panels(4, 2, width=4.8, height=2.5, right=0.8)
    cases = [(s, table, arm) for s, table in (("published", paper), ("ours", ours)) for arm in ARMS]
    for axes, (source, table, (pde, name, _)) in zip(grid, cases, strict=True):
        rmse, w2, is_ok = (
            table[table["pde"] == pde]
            .pivot_table(metric, "noise", "n")
            .reindex(index=noises, columns=sizes)
            .to_numpy(float)
            for metric in ("rmse", "w2_squared", "ok")
        )
        image = axes.imshow(w2, "YlOrBr", scale, aspect="auto", alpha=0.75)
        for row, column in np.argwhere(np.isfinite(rmse)).tolist():
            mark = "" if is_ok[row, column] else UNCONVERGED
            axes.text(column, row, f"{rmse[row, column]:.3f}{mark}", ha="center", va="center")
        axes.set_xticks(range(len(sizes)), map(str, sizes))
        axes.set_yticks(range(len(noises)), [f"{noise:.0%}" for noise in noises])
        axes.set(title=f"{source}, {name}", xlabel="n", ylabel="noise")
        bar = axes.inset_axes((1.03, 0, 0.04, 1))
        figure.colorbar(image, bar, format=StrMethodFormatter("{x:g}"))
    note = "Numbers are rMSE, and colours squared W2 to the paper's law. Ours: the default sampler."
    note += f" {UNCONVERGED}: {NOT_OK}."
    return Picture.of(figure, "figure_2", "Figure 2: rMSE and W2", note)


def figure_3(runs: pd.DataFrame) -> Iterator[Picture]:
    if (runs := _first_seed(runs[runs["pde"] & (runs["method"] != CALIBRATED)])).empty:
        return
    chosen = pd.concat([runs[runs["method"] == method] for method in methods(runs)])
    figure, grid = panels(len(chosen), 4, width=3.0)
    for axes, run in zip(grid, chosen.to_dict("records"), strict=True):
        draws, truth = run["draws"], run["truth"]
        reach = 3 * run["limit_sd"]
        places = np.linspace(min(draws.min(), truth - reach), max(draws.max(), truth + reach), 200)
        axes.hist(draws, 30, density=True, color=BLUE, alpha=0.45, label="draws")
        axes.plot(places, norm.pdf(places, draws.mean(), draws.std()), color=RED, label="fitted")
        for sd, colour, name in (
            (run["paper_limit_sd"], ORANGE, "paper's law"),
            (run["limit_sd"], GREEN, "consistent law"),
        ):
            axes.plot(places, norm.pdf(places, truth, sd), color=colour, label=name)
        title = f"{run['method'].partition(',')[0]}, n = {run['n']}"
        axes.set(title=title if run["ok"] else f"{title} ({NOT_OK})", xlabel="θ", yticks=[])
    grid[0].legend(loc="upper left", bbox_to_anchor=(-0.35, 1), fontsize=7.5, handlelength=1)
    note = f"At {NOISE:.0%} noise with the PDE: the draws, their Gaussian fit, and both limit laws."
    yield Picture.of(figure, "figure_3", "Figure 3: θ beside its limit law", note)


def _draw(axes: Axes, runs: pd.DataFrame, column: str, name: str, colour: str) -> Curve:
    """A point is hollow where its runs are not ok."""
    curve = Curve.of(list(runs["n"]), list(runs[column]))
    sizes, errors = curve.averaged()
    axes.plot(sizes, errors, color=colour, label=name)
    is_ok = np.isin(sizes, runs["n"][runs["ok"]])
    for chosen, face in ((is_ok, colour), (~is_ok, "white")):
        axes.plot(sizes[chosen], errors[chosen], "o", color=colour, markerfacecolor=face, zorder=3)
    return curve


def _guide(axes: Axes, curve: Curve, slope: float, colour: str) -> None:
    """A line of this slope through the middle of the curve."""
    sizes, errors = curve.averaged()
    if len(sizes) > 1:
        level = np.exp(np.log(errors / sizes**slope).mean())
        axes.plot(sizes, level * sizes**slope, ":", color=colour)


def _keys(axes: Axes, runs: pd.DataFrame) -> list[Artist]:
    """For the legend, which explains hollow points if there are any."""
    hollow = Line2D([], [], color=GREY, marker="o", fillstyle="none", linestyle="", label=NOT_OK)
    return [*axes.get_legend_handles_labels()[0], *([] if runs["ok"].all() else [hollow])]


def rates(runs: pd.DataFrame) -> Iterator[Picture]:
    if (runs := runs[runs["pde"] & (runs["noise"] == NOISE)]).empty:
        return
    paper = published().query("pde and noise == @NOISE")
    figure, (*grid, spare) = panels(3, width=3.8, height=3.4)
    spare.axis("off")
    for axes, column, title in zip(
        grid, ("rmse", "l2_error"), ("rMSE of θ", "L2 error of u"), strict=True
    ):
        for method, colour in zip(methods(runs), (BLUE, ORANGE, GREEN), strict=False):
            curve = _draw(axes, runs[runs["method"] == method], column, method, colour)
            _guide(axes, curve, -0.5, colour)
        if column in paper:
            axes.plot(paper["n"], paper[column], "x", color="black", label="published")
        axes.set(title=title, xlabel="n")
        log_log(axes)
    grid[1].legend(handles=_keys(grid[0], runs), loc="upper left", bbox_to_anchor=(1, 1))
    note = f"At {NOISE:.0%} noise with the PDE. Dotted lines have the parametric slope, -1/2."
    yield Picture.of(figure, "rates", "Errors against n", note)


def contraction(runs: pd.DataFrame) -> Picture:
    figure, grid = panels(runs["d"].nunique(), width=5.2, height=3.6)
    for axes, dimension in zip(grid, sorted(set(runs["d"])), strict=True):
        for index, beta in enumerate(sorted(set(runs["beta"]))):
            if len(own := runs[(runs["d"] == dimension) & (runs["beta"] == beta)]):
                curve = _draw(axes, own, "pinn_loss", f"β = {beta:g}", f"C{index}")
                _guide(axes, curve, contraction_exponent(dimension, beta), f"C{index}")
        axes.set(title=f"d = {dimension}", xlabel="n", ylabel="PINN loss")
        axes.legend(handles=_keys(axes, runs[runs["d"] == dimension]), loc="lower left")
        log_log(axes)
    note = "The posterior's mean loss for truths of smoothness β. Dotted: the theorem's slope."
    return Picture.of(figure, "contraction", "Paper 2: contraction", note)
