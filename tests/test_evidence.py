"""`log_evidence` against quadratures of closed forms, in two unknowns with lognormal priors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import summary, with_data

LOGS = np.linspace(-4, 4, 401)
FIRST, SECOND = np.exp(LOGS)[:, None, None], np.exp(LOGS)[:, None]
PRIOR = "'lognormal(0, 1)'"


def rain(folder, generator):
    """A held input, with lognormal errors of an unknown size."""
    days, t = np.arange(8), np.linspace(0.5, 8, 12)
    falls = generator.uniform(0.1, 4, 8).round(2)
    pd.DataFrame({"t": days, "rain": falls}).to_csv(folder / "rain.csv", index=False)
    text = f"""
    domain: {{t: [0, 8]}}
    fields: {{Q: [t]}}
    parameters: {{K: {PRIOR}}}
    inputs: {{rain: {{file: rain.csv, between: hold}}}}
    equations: [K*Q_t = rain - Q]
    conditions: [{{at: t = 0, holds: Q = 0}}]
    observations: [{{file: data.csv, column: Q, noise: lognormal, sigma: {PRIOR}}}]
    """

    def flow(K):
        return -np.expm1(-(t[:, None] - days).clip(0) / K[..., None]) @ np.diff(falls, prepend=0)

    y = flow(np.array([2.0])) * generator.lognormal(0, 0.2, len(t))
    return with_data(folder, text, t=t, Q=y), stats.lognorm.logpdf(y, SECOND, scale=flow(FIRST))


def doses(folder, generator):
    """Counts after a dose of unknown size, in two experiments."""
    who, t = np.repeat(["a", "b"], 6), np.tile(np.linspace(1.2, 4, 6), 2)
    pd.DataFrame({"who": ["a", "b"], "t": [0.5, 1], "dose": [20, 50]}).to_csv(
        folder / "doses.csv", index=False
    )
    text = f"""
    domain: {{t: [0, 4]}}
    experiments: who
    fields: {{n: [t]}}
    parameters: {{k: {PRIOR}, F: {PRIOR}}}
    equations: [n_t = -k*n]
    conditions: [{{at: t = 0, holds: n = 0}}]
    events: [{{file: doses.csv, set: n = n + F*dose}}]
    observations: [{{file: data.csv, column: n, noise: poisson}}]
    """

    def mean(k, F):
        return F * np.repeat([20, 50], 6) * np.exp(-k * (t - np.repeat([0.5, 1], 6)))

    y = generator.poisson(mean(0.7, 0.9))
    return with_data(folder, text, who=who, t=t, n=y), stats.poisson.logpmf(y, mean(FIRST, SECOND))


def bar(folder, generator):
    """Diffusion from a start of unknown height."""
    t, x = generator.uniform(0, 0.3, 15), generator.uniform(0.1, 0.9, 15)
    text = f"""
    domain: {{t: [0, 0.3], x: [0, 1]}}
    fields: {{u: [t, x]}}
    parameters: {{D: {PRIOR}, A: {PRIOR}}}
    equations: [u_t = D*u_xx]
    conditions: [{{at: t = 0, holds: u = A*sin(pi*x)}}, {{at: boundary, holds: u = 0}}]
    observations: [{{file: data.csv, column: u, sigma: 0.1}}]
    """

    def mean(D, A):
        return A * np.sin(np.pi * x) * np.exp(-D * np.pi**2 * t)

    y = generator.normal(mean(0.6, 2), 0.1)
    return with_data(folder, text, t=t, x=x, u=y), stats.norm.logpdf(y, mean(FIRST, SECOND), 0.1)


def evidence_error(case, folder, seed):
    source, rows = case(folder, np.random.default_rng(seed))
    prior = stats.norm.logpdf(LOGS) + np.log(LOGS[1] - LOGS[0])
    result = summary(source, errors="independent", seed=seed)
    assert result["status"] == "ok"
    return result["log_evidence"] - special.logsumexp(rows.sum(2) + prior + prior[:, None])


@pytest.mark.parametrize("case", [rain, doses, bar])
def test_the_evidence_matches_a_quadrature(tmp_path, case):
    assert abs(evidence_error(case, tmp_path, seed=0)) < 0.1
