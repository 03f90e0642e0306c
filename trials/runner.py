"""One trial: draw a problem, find its reference, fit it and compare."""

import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trials.draft import Draft
from trials.families import FAMILIES
from trials.fitting import Answer, fit_folder
from trials.problem import Problem
from trials.reference.accuracy import NoReference
from trials.reference.cache import cached_reference
from trials.rule import Discrepancy, worst_discrepancy

type Fit = Callable[[Path, Mapping[str, Any]], Answer]


@dataclass(frozen=True)
class Trial:
    """These three alone decide the problem, so a new family changes no other family's problems."""

    family: str
    seed: int
    number: int = 1

    @property
    def name(self) -> str:
        return f"{self.family}_{self.number}"

    def generator(self, purpose: str) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(f"{self.name} {purpose}".encode())])

    def problem(self) -> Problem:
        return FAMILIES[self.family](Draft(self.generator("problem")))


@dataclass(frozen=True)
class Outcome:
    """`doubt` says why there is no reference. `discrepancy` needs a reference and estimates."""

    trial: Trial
    rows: int
    reference_seconds: float
    doubt: str | None
    answer: Answer | None
    discrepancy: Discrepancy | None

    @property
    def is_ok(self) -> bool:
        return self.answer is not None and self.answer.status == "ok"

    @property
    def is_wrong(self) -> bool:
        return self.discrepancy is not None and self.discrepancy.is_wrong

    @property
    def is_ok_and_right(self) -> bool:
        return self.is_ok and self.discrepancy is not None and not self.is_wrong


def plan(seed: int, count: int, families: Sequence[str] = tuple(FAMILIES)) -> list[Trial]:
    """The families in turn."""
    size = len(families)
    return [Trial(families[index % size], seed, index // size + 1) for index in range(count)]


def run_trial(
    trial: Trial, root: Path, keys: Mapping[str, Any] | None = None, fit: Fit | None = fit_folder
) -> Outcome:
    """In a folder under `root`: by default in this process, and without `fit` only the reference.

    >>> assert run_trial(Trial("logistic", seed=1), tmp_path).is_ok_and_right
    """
    problem, folder = trial.problem(), root / trial.name
    problem.write(folder)
    start, reference, doubt, discrepancy = time.process_time(), None, None, None
    try:
        reference = cached_reference(problem, folder, trial.generator("reference"))
    except NoReference as failure:
        doubt = str(failure)
    seconds = time.process_time() - start
    answer = fit(folder, keys or {}) if fit else None
    if reference and answer and (answer.estimates or answer.status == "ok"):
        discrepancy = worst_discrepancy(reference.parameters | reference.bands, answer.estimates)
    return Outcome(trial, problem.rows, seconds, doubt, answer, discrepancy)
