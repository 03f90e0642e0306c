"""What was found of sibling columns' errors, in numbers and in a scientist's words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from bpinn_cli.noise.covariances import ErrorForm
from bpinn_cli.noise.rows import APART, Rows
from bpinn_cli.noise.selection import LONGEST, Selection
from bpinn_cli.problem.schema import Observation, Problem

FOUND = 0.5
"""The posterior probability from which on a trait is reported."""
NOTABLE = 1.15
MOST_LISTED = 100
SEVERAL_SENSORS = 3


@dataclass(frozen=True)
class Findings:
    """`shares` are the posterior probabilities of the selection's forms."""

    problem: Problem
    observations: Sequence[Observation]
    rows: Rows
    selection: Selection
    shares: ndarray
    watched: Sequence[str]

    def chance(self, has: Callable[[ErrorForm], object]) -> float:
        return float(self.shares @ [bool(has(form)) for form in self.selection.forms])

    def usual(self, has: Callable[[ErrorForm], object]) -> ErrorForm:
        return self.selection.forms[
            int(np.argmax(self.shares * [bool(has(f)) for f in self.selection.forms]))
        ]

    @property
    def is_smooth(self) -> bool:
        """Whether the errors are mostly a few independent ones, as a wrong equation's would be."""
        # One sensor's offset is one error. It is harmless only if no parameter feels it.
        is_felt = (self.selection.widening > NOTABLE).any() or (self.selection.moves > 0.5).any()
        is_lone = self.rows.sensor_count < SEVERAL_SENSORS and is_felt
        return (
            self.chance(lambda f: f.pieces or f.length > LONGEST * 1.5 or (f.size and is_lone))
            > FOUND
        )

    def _range(self, form: ErrorForm) -> dict[str, float]:
        names = self.problem.domain.coordinates
        return {
            names[i]: form.length * float(self.rows.spans[i])
            for i, m in enumerate(form.metric)
            if m == 1
        }

    def _in_words(self, name: str, length: float) -> str:
        clock = self.problem.clock
        return (
            f"{length:.2g} {clock.unit}s"
            if clock and name == "t"
            else f"{float(f'{length:.2g}'):g} in {name}"
        )

    def summaries(self) -> dict[str, dict[str, Any]]:
        """For each column. They differ only in their wild rows."""
        pairs = zip(self.observations, self.rows.parts, strict=True)
        return {o.name: self._summary(o, part) for o, part in pairs}

    def _summary(self, observation: Observation, part: slice) -> dict[str, Any]:
        def wild_rows(form: ErrorForm) -> list[int]:
            return [row - part.start for row in form.wild if part.start <= row < part.stop]

        traits: dict[str, Callable[[ErrorForm], object]] = {
            "correlated": lambda form: form.share,
            "offsets": lambda form: form.size and not (form.pieces or form.lags),
            "lags": lambda form: form.lags,
            "smooth": lambda form: form.pieces,
            "growing": lambda form: form.floor < 1,
            "wild": wild_rows,
        }
        chances = {name: self.chance(has) for name, has in traits.items()}
        found = {
            name: self.usual(traits[name]) for name, chance in chances.items() if chance > FOUND
        }
        numbers: dict[str, Any] = {"probabilities": chances}
        phrases = []
        if form := found.get("correlated"):
            numbers["correlation_length"] = lengths = self._range(form)
            reach = " and ".join(self._in_words(*item) for item in lengths.items())
            phrases.append(
                f"are correlated over about {reach}"
                + " within each series" * (APART in form.metric)
            )
        if "offsets" in found:
            phrases.append("have an offset for each sensor")
        if "lags" in found:
            phrases.append("run early or late for each sensor")
        if "smooth" in found:
            phrases.append("vary smoothly across the whole record")
        if "growing" in found:
            phrases.append("grow with the signal")
        if form := found.get("wild"):
            lines, wild = observation.data.lines, np.sort(wild_rows(form))
            numbers["wild_rows"] = (wild + 1 if lines is None else lines[wild])[
                :MOST_LISTED
            ].tolist()
            phrases.append(f"include {len(wild)} wild {'value' if len(wild) == 1 else 'values'}")
        sentence = (
            f"errors {' and '.join(phrases)}" if phrases else "errors show no clear structure"
        )
        widening = dict(zip(self.watched, self.selection.widening.tolist(), strict=True))
        if widening and widening[name := max(widening, key=lambda name: widening[name])] > NOTABLE:
            cause = ", which widens" if phrases else ", and allowing for some widens"
            sentence += f"{cause} {name}'s interval {widening[name]:.2g} times"
        return numbers | {"widening": widening, "sentence": sentence}

    def doubts(self) -> list[tuple[str, str]]:
        names = ", ".join(o.name for o in self.observations)
        reason = (
            f"the errors of {names} are so smooth that the record holds only a "
            "few independent ones, so they "
            "cannot be told from a wrong equation. The intervals allow for them. Look at the "
            "residuals in the report: a term "
            "or a condition may be missing, or an instrument may drift."
        )
        return [("misfit", reason)] * self.is_smooth
