"""Families of problems, as a user would write them, in any dimension."""

from pathlib import Path
from typing import Any

import yaml

from bpinn_cli.api import built_in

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


def front() -> Sections:
    """Burgers' equation with a front a fiftieth of the domain wide, for learned features."""
    sections = built_in_sections("burgers")
    sections["truth"]["nu"] = 0.005
    sections["parameters"]["nu"] = "lognormal(log(0.01), 1)"
    return sections


def saved(sections: Sections, path: Path) -> Path:
    path.write_text(yaml.safe_dump(sections, sort_keys=False), "utf-8")
    return path
