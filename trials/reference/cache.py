"""A reference on disk, valid while the problem and the code that made it stay the same."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np

from trials.problem import Problem
from trials.reference.posterior import Reference, find_reference
from trials.rule import Marginal

FILE = "reference.npz"
UNRELATED = {"__main__.py", "fitting.py", "report.py", "runner.py", "worker.py"}
"""Modules that have no part in a reference."""


def cached_reference(problem: Problem, folder: Path, rng: np.random.Generator) -> Reference:
    path, text = folder / FILE, "".join(problem.files().values())
    fingerprint = hashlib.sha256(_code() + text.encode()).hexdigest()
    if path.exists():
        with np.load(path) as stored:
            if stored["fingerprint"] == fingerprint:
                weights, count = stored["weights"], int(stored["parameters"])
                rows = zip(stored["names"], stored["draws"], stored["slacks"], strict=True)
                items = [
                    (str(name), Marginal(draws, weights, slack)) for name, draws, slack in rows
                ]
                return Reference(dict(items[:count]), dict(items[count:]))
    reference = find_reference(problem, rng)
    marginals = reference.parameters | reference.bands
    partial = path.with_suffix(".partial.npz")
    np.savez(
        partial,
        fingerprint=fingerprint,
        parameters=len(reference.parameters),
        names=list(marginals),
        draws=[marginal.draws for marginal in marginals.values()],
        slacks=[marginal.slack for marginal in marginals.values()],
        weights=next(iter(marginals.values())).weights,
    )
    partial.replace(path)
    return reference


@cache
def _code() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return b"".join(path.read_bytes() for path in sources if path.name not in UNRELATED)
