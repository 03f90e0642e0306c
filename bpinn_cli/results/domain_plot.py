"""A drawing of a shaped domain: its materials, the named parts of its boundary, and the sensors."""

import numpy as np
import shapely
from matplotlib.collections import LineCollection
from shapely.plotting import patch_from_polygon

from bpinn_cli.problem.schema import Problem
from bpinn_cli.results.figures import INK, NARROW_LEGEND, Picture, label, panels, some

MOST_SENSORS, MOST_NAMES = 600, 20
MARKERS = "o^sDv"
COLOURS = 6
"""Of the figures' cycle, without its grey."""


def domain_picture(problem: Problem) -> Picture:
    """Of one experiment."""
    plane = problem.domain.plane
    assert plane
    figure, (axes,) = panels(1, width=7.4, height=4.2, right=2.1)
    axes.add_patch(patch_from_polygon(plane.area, facecolor="#eeeeee", linewidth=0))
    materials = {
        name: inside
        for name, shape in plane.shapes.items()
        if 1e-6 * shape.figure.area < (inside := shape.figure & plane.area).area
    }
    for index, (name, inside) in enumerate(materials.items()):
        faces = shapely.multipolygons([part for part in shapely.get_parts(inside) if part.area])
        style = {"facecolor": f"C{index % COLOURS}", "alpha": 0.25, "linewidth": 0}
        axes.add_patch(patch_from_polygon(faces, label=label(name, 28), **style))
    parts = dict.fromkeys(relation.region.part for relation in problem.relations)
    named = {part.name: part.segments for part in parts if part}
    for index, (name, segments) in enumerate(named.items()):
        lines = list(plane.segments[sorted(segments)])
        colour = f"C{index % COLOURS}"
        axes.add_collection(
            LineCollection(lines, colors=colour, lw=2.5, capstyle="round", label=label(name, 28))
        )
    if bare := plane.whole.difference(*named.values()):
        lines = list(plane.segments[sorted(bare)])
        axes.add_collection(LineCollection(lines, colors=INK, lw=0.7, label="no condition"))
    names = [problem.domain.coordinates[axis] for axis in plane.axes]
    for index, observation in enumerate(problem.observations):
        if set(names) <= problem.space.varies_along(observation.of):
            places = np.unique(observation.data.points[:, plane.axes].numpy(), axis=0)
            marker, name = MARKERS[index % len(MARKERS)], label(observation.name, 16)
            shown = places[some(len(places), MOST_SENSORS)].T
            axes.plot(*shown, marker, color=INK, markersize=2.5, label=f"sensors of {name}")
    axes.set(xlabel=label(names[0]), ylabel=label(names[1]))
    axes.set_aspect("equal", "datalim")
    axes.autoscale()
    handles = axes.get_legend_handles_labels()[0][:MOST_NAMES]
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), **NARROW_LEGEND)
    note = "Each coloured edge is the place of a condition, and each tint is a shape."
    return Picture.of(figure, "domain", "The domain", note)
