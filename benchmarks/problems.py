"""Families of problems, as a user would write them, in any dimension or number of parameters."""

from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from bpinn_cli.api import built_in
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.problem.simulate import Experiment, simulate

type Sections = dict[str, Any]
INSIDE = {"at": "interior", "layout": "random"}


def built_in_sections(name: str) -> Sections:
    return yaml.safe_load(built_in(name).read_text("utf-8"))


def cooling(dimensions: int) -> Sections:
    """A cube that loses heat through its faces and its bulk. Time is one of the dimensions."""
    space = [f"x{axis}" for axis in range(1, dimensions)]
    shape = "*".join(["2", *(f"sin({x})" for x in space)])
    faces = [{"at": "boundary", "holds": "u = 0"}] if space else []
    return {
        "domain": {"t": [0, 1]} | {x: [0, "pi"] for x in space},
        "fields": {"u": ["t", *space]},
        "parameters": {"k": "normal(0, 1)"},
        "equations": ["u_t = k*(laplacian(u) - u)" if space else "u_t = -k*u"],
        "conditions": [{"at": "t = 0", "holds": f"u = {shape}"}, *faces],
        "observations": [{"column": "u", "sigma": 0.05, "simulate": INSIDE}],
        "truth": {"k": 0.3, "u": f"{shape}*exp(-{dimensions}*k*t)"},
    }


def screened(dimensions: int) -> Sections:
    """Paper 2's setting in a cube: noisy values of a source, and of the field on the boundary."""
    space = [f"x{axis}" for axis in range(1, dimensions + 1)]
    on_faces = {"at": "boundary", "layout": "random"}
    return {
        "domain": {x: [-1, 1] for x in space},
        "fields": {"u": space},
        "observations": [
            {"column": "f", "of": "2*u - laplacian(u)", "sigma": 1, "simulate": INSIDE},
            {"column": "g", "of": "u", "sigma": 1, "simulate": on_faces},
        ],
        "truth": {"u": f"cos(({' + '.join(space)})/sqrt({dimensions}) + 0.5)"},
    }


def heated(parameters: int) -> Sections:
    """A bar with an unknown diffusivity, and an unknown strength for each mode of its source."""
    modes = range(1, parameters)
    source = "".join(f" + a{j}*sin({j}*x)" for j in modes)
    response = "".join(f" + a{j}*(1 - exp(-D*{j}^2*t))*sin({j}*x)/(D*{j}^2)" for j in modes)
    return {
        "domain": {"t": [0, 1], "x": [0, "pi"]},
        "fields": {"u": ["t", "x"]},
        "parameters": {"D": "normal(0.2, 0.2)"} | {f"a{j}": "normal(0, 2)" for j in modes},
        "equations": [f"u_t = D*u_xx{source}"],
        "conditions": [
            {"at": "t = 0", "holds": "u = sin(2*x)"},
            {"at": "boundary", "holds": "u = 0"},
        ],
        "observations": [{"column": "u", "sigma": 0.03, "simulate": INSIDE}],
        "truth": {"D": 0.1, "u": f"exp(-4*D*t)*sin(2*x){response}"}
        | {f"a{j}": (-1) ** j / j**0.5 for j in modes},
    }


def front() -> Sections:
    """Burgers' equation with a front a fiftieth of the domain wide, for learned features."""
    sections = built_in_sections("burgers")
    sections["truth"]["nu"] = 0.005
    sections["parameters"]["nu"] = "lognormal(log(0.01), 1)"
    return sections


def saved(sections: Sections, path: Path) -> Path:
    path.write_text(yaml.safe_dump(sections, sort_keys=False), "utf-8")
    return path


def measured(sections: Sections, count: int, path: Path) -> Path:
    """The problem as a scientist would have it: a CSV file, an unknown noise level, no truth."""
    source = parse_problem(yaml.safe_dump(sections, sort_keys=False), path.name, Path())
    (observation,) = simulate(source.problem, source.truth, Experiment(count)).observations
    table = pd.DataFrame(observation.data.points, columns=source.problem.domain.coordinates)
    table[observation.column] = observation.data.values
    table.to_csv(path.with_suffix(".csv"), index=False, float_format="%.7g")
    own = {key: part for key, part in sections.items() if key != "truth"}
    own["observations"] = [{"file": path.with_suffix(".csv").name, "column": observation.column}]
    return saved(own, path)
