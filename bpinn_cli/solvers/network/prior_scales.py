"""The amplitude and the input scales of each field's prior, chosen by evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bpinn_cli.numerics.workers import map_in_threads
from bpinn_cli.settings import WeightPrior
from bpinn_cli.solvers.network.mode import Linearisation
from bpinn_cli.solvers.network.model import GaussianPosterior, Model
from bpinn_cli.solvers.network.system import System
from bpinn_cli.solvers.network.weight_prior import FieldModel

LARGEST_AMPLITUDE = 1e4
SCALE_STEP = 2**0.5
LEAST_SCALE = 0.7
"""Below it the features are all but polynomials, and small steps cannot find the way back."""


@dataclass(frozen=True)
class _Trial:
    """What is kept of a linearisation, whose matrices are large. `fields` have new amplitudes."""

    log_evidence: float
    model: Model
    fields: tuple[FieldModel, ...]


@dataclass(frozen=True)
class PriorScales:
    """A scale that the user has `fixed` is left alone."""

    posterior: GaussianPosterior
    fixed: WeightPrior

    def amplified(self, point: Linearisation, model: Model) -> tuple[FieldModel, ...]:
        """The model's fields, under the output scales that this linearisation favours."""
        if self.fixed.output_scale:
            return model.fields
        amplitudes = (min(a, LARGEST_AMPLITUDE) if a > 0 else 1.0 for a in point.amplitudes)
        return tuple(f.with_amplitude(a) for f, a in zip(model.fields, amplitudes, strict=True))

    def tune_inputs(self, model: Model, survey: bool = False) -> Model:
        """Choose each field's input scales by evidence, linearised around the present fields.

        A prior that is far too smooth takes a fast oscillation for noise, and small changes to it
        gain nothing. `survey` tries much larger scales first.
        """
        if self.fixed.input_scale:
            return model
        system = System.of(self.posterior, model)
        around = system.values(model.free[None])

        def trial(fields: tuple[FieldModel, ...]) -> _Trial:
            for _ in range(3):
                point = Linearisation(
                    system.with_fields(fields), 0 * model.free, model.standard, around
                )
                fields, before = self.amplified(point, point.system.model), fields
                if have_like_amplitudes(fields, before, 1.4):
                    break
            return _Trial(point.log_evidence, point.system.model.at(*point.moved()), fields)

        best = trial(model.fields)
        groups = _scale_groups(model.fields)
        if survey:
            octaves = range(1, 1 + 7 // max(len(field.input_scale) for field in model.fields))
            fields = tuple(replace(f, amplitude=min(f.amplitude, 3.0)) for f in model.fields)
            points = map_in_threads(
                trial, [_stretched(fields, groups[0], 2**octave) for octave in octaves]
            )
            best = max([best, *points], key=lambda point: point.log_evidence)
        for group in groups:
            factors = [
                SCALE_STEP**power for power in ((-1, 1, -2, 2) if len(group) > 1 else (-1, 1))
            ]
            for _ in range(12):
                points = map_in_threads(
                    trial, [_stretched(best.fields, group, by) for by in factors]
                )
                winner = max(range(len(points)), key=lambda k: points[k].log_evidence)
                if not points[winner].log_evidence > best.log_evidence + 0.3:
                    break
                best, factors = (
                    points[winner],
                    [SCALE_STEP ** math.copysign(1, factors[winner] - 1)],
                )
        return best.model if math.isfinite(best.log_evidence) else model


def have_like_amplitudes(
    fields: Sequence[FieldModel], others: Sequence[FieldModel], within: float
) -> bool:
    ratios = (a.amplitude / b.amplitude for a, b in zip(fields, others, strict=True))
    return all(1 / within < ratio < within for ratio in ratios)


def _scale_groups(fields: Sequence[FieldModel]) -> list[frozenset[tuple[int, str]]]:
    """The (field, coordinate) scales that move together: all, each field's, each coordinate's."""
    scales = [(index, x) for index, field in enumerate(fields) for x in field.form.arguments]
    groups = [scales, *([s for s in scales if s[0] == index] for index in range(len(fields)))]
    coordinates = dict.fromkeys(x for _, x in scales)
    if len(coordinates) <= 3:
        groups += [[s for s in scales if s[1] == x] for x in coordinates]
    return list(dict.fromkeys(map(frozenset, groups)))


def _stretched(
    fields: tuple[FieldModel, ...], group: frozenset[tuple[int, str]], factor: float
) -> tuple[FieldModel, ...]:
    def scales(index: int, field: FieldModel) -> tuple[float, ...]:
        own = zip(field.form.arguments, field.input_scale, strict=True)
        return tuple(max(s * factor, LEAST_SCALE) if (index, x) in group else s for x, s in own)

    return tuple(replace(f, input_scale=scales(index, f)) for index, f in enumerate(fields))
