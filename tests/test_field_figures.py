"""The figures of an exact run, read back from their axes."""

import numpy as np
import pandas as pd
import pytest

from bpinn_cli.api import fit
from bpinn_cli.results.figures import Picture


def test_each_experiment_shows_its_field_and_its_inferred_condition(tmp_path, monkeypatch):
    t, x = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 0.2, 4), np.linspace(0.1, 0.9, 8)))
    shape = np.sin(np.pi * x) * np.exp(-(np.pi**2) * t)
    table = pd.DataFrame({"run": ["low"] * 32 + ["high"] * 32, "t": [*t, *t], "x": [*x, *x]})
    table["u"] = np.append(shape, 3 * shape) + np.random.default_rng(0).normal(0, 0.02, 64)
    problem = {
        "domain": {"t": [0, 0.2], "x": [0, 1]},
        "experiments": "run",
        "fields": {"u": ["t", "x"]},
        "equations": ["u_t = u_xx"],
        "conditions": [{"at": "boundary", "holds": "u = 0"}],
        "observations": [{"file": table, "column": "u", "sigma": 0.02}],
    }
    drawn, image = {}, Picture.of

    def keep(figure, name, *words):
        drawn[name] = figure
        return image(figure, name, *words)

    monkeypatch.setattr(Picture, "of", keep)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    fit(problem, out=tmp_path / "run", errors="independent")
    assert {"field_1", "field_1_2"} <= drawn.keys()
    starts = {axes.get_title(): axes.lines[0].get_ydata() for axes in drawn["conditions"].axes}
    peaks = {title: start.max() for title, start in starts.items()}
    assert peaks == pytest.approx({"u at t = 0 in low": 1, "u at t = 0 in high": 3}, abs=0.06)
