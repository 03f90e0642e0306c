"""Problems and runs for the numerical tests."""

from importlib.resources import files

import pandas as pd
import torch
import yaml

from bpinn_cli.analysis.diagnostics import Convergence
from bpinn_cli.inference import Inference
from bpinn_cli.problem.reader import parse_problem
from bpinn_cli.settings import parse_settings


def built_in(name, **changes):
    sections = yaml.safe_load((files("bpinn_cli.conf") / "pde" / f"{name}.yaml").read_text("utf-8"))
    return parse_problem(
        yaml.safe_dump(sections | changes, sort_keys=False), name, files("bpinn_cli")
    )


def with_data(folder, text, **columns):
    """A problem whose observations read data.csv."""
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False)
    return parse_problem(text, "problem.yaml", folder)


def inference(source, **settings):
    return Inference.of(source, parse_settings(settings))


def summary(source, **settings):
    return inference(source, **settings).run()[1].summary


def assert_mean(chains, expected, errors=4.0, slack=0.0):
    """That (chains, draws) values average to `expected`, within Monte Carlo standard errors."""
    chains = torch.as_tensor(chains, dtype=torch.float64)
    error = float(chains.std()) / Convergence.of(chains).ess ** 0.5
    assert abs(float(chains.mean()) - expected) <= errors * error + slack


def assert_moments(result, mean, sd, slack=0.0):
    """That a parameter's summary has this mean and sd. `slack` is in sd."""
    error = 4 / result["ess"] ** 0.5
    assert abs(result["mean"] - mean) <= (error + slack) * sd
    assert abs(result["sd"] / sd - 1) <= error + slack
