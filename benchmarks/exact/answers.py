"""What each data set's posterior should be, with errors taken as independent."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from benchmarks.common import Row
from benchmarks.exact.commands import reference_folder
from benchmarks.reference import BURGERS, REFERENCES

POSTERIORS = REFERENCES | {
    "pumping_test": {"k": (282.82, 1.14), "Ss": (0.0042081, 0.0000336)},
    "tritium": {"D": (15.54, 3.28), "beta": (0.8203, 0.0245), "omega": (0.906, 0.216)},
    "fitzhugh_nagumo": {"a": (0.1958, 0.0157), "b": (0.186, 0.074), "c": (3.0125, 0.0286)},
    "cholera": {
        "beta": (1.0120, 0.0429),
        "gamma": (0.19979, 0.00864),
        "xi": (10.546, 0.717),
        "delta": (0.35613, 0.0253),
    },
    "bruno": {
        "kb1": (0.016616, 0.00053),
        "kb2": (0.005822, 0.00050),
        "kc1": (0.001679, 0.000124),
        "kc2": (0.006936, 0.000445),
        "kc4": (0.005957, 0.00108),
        "k5": (0.003068, 0.000262),
        "szea": (0.5175, 0.0251),
    },
}
TRUTHS = {f"burgers_{kind}": {"a": 1.0, "nu": nu} for kind, (nu, _, _) in BURGERS.items()} | {
    "kdv": {"a": 1.0, "b": 0.0025},
    "kuramoto": {"a": 1.0, "b": 1.0, "c": 1.0},
    # The published best fit stands in for the truth.
    "boehm": {"epo": 0.02698, "ex_hom": 0.00617, "im_het": 0.01637, "k_phos": 15767.0},
}


@dataclass(frozen=True)
class Answer:
    """`posterior` has means and sds. A name in `truth` may be a field's, as in `u at t = 32`."""

    posterior: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    truth: Mapping[str, float] = field(default_factory=dict)

    def distances(self, estimates: Mapping[str, Row]) -> Row:
        """The worst of each kind that applies."""
        row = {}
        if pairs := [(*_moments(estimates[k]), *law) for k, law in self.posterior.items()]:
            row["shift in sd"] = max(abs(own - mean) / sd for own, _, mean, sd in pairs)
            row["sd ratio"] = max((own / sd for _, own, _, sd in pairs), key=distance_from_one)
        if points := [(*_moments(estimates[k]), value) for k, value in self.truth.items()]:
            row["truth in sd"] = max(abs(m - x) / sd if sd else math.inf for m, sd, x in points)
        return row


def distance_from_one(ratio: float) -> float:
    return abs(ratio - 1)


def _moments(estimate: Row) -> tuple[float, float]:
    """A summary has null for a number that was not finite."""
    mean, sd = estimate["mean"], estimate["sd"]
    return (math.inf, 0.0) if mean is None or sd is None else (mean, sd)


def answer(name: str) -> Answer:
    path = reference_folder(name) / "reference.json"
    if not path.exists():
        return Answer(POSTERIORS.get(name, {}), TRUTHS.get(name, {}))
    entries = json.loads(path.read_text("utf-8"))
    truth = entries.pop("truth", None)
    return Answer(
        {key: (law["mean"], law["sd"]) for key, law in entries.items() if isinstance(law, dict)},
        {key: value for key, value in entries.items() if not isinstance(value, dict)}
        | (truth if isinstance(truth, dict) else {}),
    )
