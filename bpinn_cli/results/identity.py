"""What must be the same for a run to go on in a folder, however it was spelt.

The digests are of a form that is written out here, so that they outlive changes to the classes.
An entry that is empty or at its default is left out, so a new one changes no earlier digest.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sympy import Expr

from bpinn_cli.errors import InputError
from bpinn_cli.inference import Inference
from bpinn_cli.problem.geometry.domain import Region
from bpinn_cli.problem.interpolation import Input
from bpinn_cli.problem.priors import DependentPrior, Prior
from bpinn_cli.problem.reader import ProblemFile, parse_problem
from bpinn_cli.problem.schema import Observation, Problem, Truth
from bpinn_cli.results.folder import PROBLEM, RunFolder
from bpinn_cli.settings import Settings

if TYPE_CHECKING:
    from bpinn_cli.problem.geometry.plane import Plane

SCHEME = 2
"""The first release, whose run.json names no scheme, hashed the reprs of its classes."""
SIMULATION_KEYS = ("n", "n_boundary", "noise", "sigma")
"""These act through the data alone, so equal data make them equal."""
IMPLIED: list[tuple[dict[str, Any], dict[str, Any]]] = [
    # With these settings, the manual gives these values to keys that are left out.
    ({"prior": "spike_slab"}, {"network.depth": 4, "network.width": 64}),
    ({"prior": "spike_slab", "sampler": "sparse"}, {"sampler.max_draws": 8000}),
    ({"sampler": "sa_sgld"}, {"sampler.max_draws": 200}),
    ({"prior": "adaptive_sparse"}, {"network.depth": 1}),
    (
        {"model": "paper", "prior": "gaussian"},
        {"network.depth": 4, "network.width": 64, "prior.input_scale": 1, "prior.output_scale": 10},
    ),
]


@dataclass(frozen=True)
class Identity:
    """`given` are the settings as the user gave them, before the model's preset."""

    source: ProblemFile
    given: Settings
    inference: Inference

    @cached_property
    def record(self) -> dict[str, Any]:
        """The content of run.json."""
        problem = self.inference.problem
        digests = _digests(problem, self.inference.truth) | {"data": _data_digest(problem)}
        return {"scheme": SCHEME} | flat_settings(self.inference.settings) | digests

    def difference(self, folder: RunFolder, stored: dict[str, Any]) -> str | None:
        """What sets this run apart from the one whose run.json is `stored`."""
        if "scheme" not in stored:
            stored = stored | self._digests_of_first_release(folder, stored)
        settings = flat_settings(self.inference.settings)
        # A key that a later version added is absent, and equal unless the user now sets it.
        given, usual = flat_settings(self.given), flat_settings(Settings())
        absent = {key: settings[key] if given[key] == usual[key] else usual[key] for key in usual}
        then, now = _spelt_out(absent | stored), _spelt_out(settings)
        same_data = stored.get("data") == self.record["data"]
        for key in settings:
            if then[key] != now[key] and not (same_data and key in SIMULATION_KEYS):
                return f"{key} ({then[key]}, now {now[key]})"
        changed = (k for k in ("problem", "data", "truth") if stored.get(k) != self.record[k])
        return next((f"the {key}" for key in changed), None)

    def _digests_of_first_release(
        self, folder: RunFolder, stored: dict[str, Any]
    ) -> dict[str, Any]:
        """Today's digests for such a folder, from its own copy of the problem file."""
        if not (folder / PROBLEM).exists():
            # It was stopped before any work began.
            return {key: self.record[key] for key in ("problem", "data", "truth")}
        try:
            text = (folder / PROBLEM).read_text(encoding="utf-8", errors="replace")
            then = parse_problem(text, PROBLEM, self.source.folder)
        except InputError:
            # The data files that it names are no longer there.
            return {"problem": self.record["problem"]}
        digests = _digests(then.problem, then.truth)
        data = _first_data_digest(self.inference.problem, then.problem)
        return digests | ({"data": self.record["data"]} if data == stored.get("data") else {})


def flat_settings(settings: Settings) -> dict[str, Any]:
    """By dotted key, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in settings.model_dump().items():
        parts = value.items() if isinstance(value, dict) else [("name", value)]
        flat |= {key if name == "name" else f"{key}.{name}": part for name, part in parts}
    return flat


def _spelt_out(settings: dict[str, Any]) -> dict[str, Any]:
    implied = {"data_seed": settings["seed"]}
    for case, values in IMPLIED:
        if case.items() <= settings.items():
            implied |= values
    return settings | {key: value for key, value in implied.items() if settings[key] is None}


def _digests(problem: Problem, truth: Truth) -> dict[str, str]:
    return {"problem": _digest(_problem(problem)), "truth": _digest(_truth(truth))}


def _truth(truth: Truth) -> dict[str, object]:
    return _entries(
        parameters={name: _number(value) for name, value in truth.parameters.items()},
        fields={name: _expression(value) for name, value in truth.fields.items()},
        experiments={name: _truth(own) for name, own in truth.experiments.items()},
    )


def _digest(form: object) -> str:
    return hashlib.sha256(json.dumps(form, sort_keys=True).encode()).hexdigest()


def _entries(**entries: object) -> dict[str, object]:
    return {name: value for name, value in entries.items() if value}


def _problem(problem: Problem) -> dict[str, object]:
    """Lists keep the order of the file, on which the draws depend."""
    domain = problem.domain
    return _entries(
        coordinates=domain.coordinates,
        lower=[*map(_number, domain.lower)],
        upper=[*map(_number, domain.upper)],
        ball=domain.ball,
        plane=domain.plane and _plane(domain.plane),
        fields=[*problem.space.arguments.items()],
        positive=sorted(problem.positive),
        parameters=[(name, _prior(prior)) for name, prior in problem.parameters.items()],
        relations=[
            _entries(
                residual=_expression(r.residual),
                at=_region(r.region),
                twin=_region(r.twin),
                fluxes=[*map(_expression, r.fluxes)],
            )
            for r in problem.relations
        ],
        observations=[
            _entries(
                name=o.name,
                of=_expression(o.of),
                noise=o.noise != "normal" and o.noise,
                shape=_stated(o.shape),
            )
            for o in problem.observations
        ],
        functions={
            name: _entries(mean=_stated(p.mean), sd=_stated(p.sd), length=_stated(p.length))
            for name, p in problem.functions.items()
        },
        inputs={name: _input(known) for name, known in problem.inputs.items()},
        events=[(_expression(e.time), e.jet, _expression(e.value)) for e in problem.events],
        derived=[(name, _expression(value)) for name, value in problem.derived.items()],
        clock=problem.clock and (problem.clock.start.isoformat(), problem.clock.unit),
        experiments=[(name, _problem(part)) for name, part in problem.experiments.items()],
        split_by=problem.split_by,
    )


def _plane(plane: Plane) -> dict[str, object]:
    mesh = plane.mesh
    return _entries(
        shapes={
            name: _hash([shape.figure.wkb]) if mesh else shape.text
            for name, shape in plane.shapes.items()
        },
        holes=sorted(plane.holes),
        mesh=mesh and _hash(a.tobytes() for a in (mesh.points, mesh.triangles, mesh.middles)),
    )


def _input(known: Input) -> dict[str, object]:
    arrays = (*known.knots.values(), known.values)
    return _entries(
        arguments=known.arguments, hold=known.hold, table=_hash(a.tobytes() for a in arrays)
    )


def _stated(value: float | Prior | Expr | None) -> object:
    if isinstance(value, Prior):
        return _prior(value)
    if isinstance(value, Expr):
        return _expression(value)
    return None if value is None else _number(value)


def _region(region: Region | None) -> dict[str, object] | None:
    if region is None:
        return None
    return _entries(
        fixed=sorted((axis, _number(value)) for axis, value in region.fixed),
        sphere=region.on_sphere,
        part=region.part and region.part.name,
    )


def _prior(prior: Prior | DependentPrior) -> dict[str, object]:
    if isinstance(prior, DependentPrior):
        return _entries(
            family=prior.family,
            arguments=[*map(_expression, prior.arguments)],
            limits={end: _expression(limit) for end, limit in prior.limits},
        )
    return _entries(
        base=prior.base,
        location=_number(prior.location),
        scale=_number(prior.scale),
        lower=math.isfinite(prior.lower) and _number(prior.lower),
        upper=math.isfinite(prior.upper) and _number(prior.upper),
        logarithmic=prior.logarithmic,
        shape=[*map(_number, prior.shape)],
    )


def _number(value: float) -> str:
    """Without the last digits, which depend on how it was computed, or the sign of a zero."""
    return f"{value + 0.0:.14g}"


def _expression(expression: Expr) -> object:
    """A tree in which 20 is 20.0, and x/2 is 0.5*x."""
    if expression.is_number:
        return _number(float(expression))
    if expression.is_Symbol:
        return expression.name
    if not (expression.is_Add or expression.is_Mul):
        return [type(expression).__name__, *map(_expression, expression.args)]
    numbers = [float(part) for part in expression.args if part.is_number]
    parts = [_expression(part) for part in expression.args if not part.is_number]
    constant = _number(math.fsum(numbers) if expression.is_Add else math.prod(numbers))
    if constant != ("0" if expression.is_Add else "1"):
        parts.append(constant)
    parts.sort(key=json.dumps)
    return parts[0] if len(parts) == 1 else [type(expression).__name__, *parts]


def _data_digest(problem: Problem) -> str:
    def form(observation: Observation) -> dict[str, object]:
        data = observation.data
        return _entries(
            sigma=_stated(observation.sigma),
            measurements=_hash([_measurements(observation)]),
            columns={name: _hash([x.numpy().tobytes()]) for name, x in data.columns.items()},
            censored=data.censored is not None and _hash([data.censored.numpy().tobytes()]),
        )

    if problem.experiments:
        return _digest([_data_digest(part) for part in problem.parts])
    return _digest([form(observation) for observation in problem.observations])


def _measurements(observation: Observation) -> bytes:
    return observation.data.points.numpy().tobytes() + observation.data.values.numpy().tobytes()


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _first_data_digest(now: Problem, then: Problem) -> str:
    """The first release's digest of the present data. A prior keeps the spelling it had `then`."""
    parts = []
    for observation, earlier in zip(now.observations, then.observations, strict=False):
        sigma, text = observation.sigma, repr(observation.sigma)
        if isinstance(sigma, Prior) and isinstance(earlier.sigma, Prior):
            text = (
                f"Prior(text={earlier.sigma.text!r}, base={sigma.base!r}, "
                f"location={sigma.location!r}, scale={sigma.scale!r}, lower={sigma.lower!r}, "
                f"upper={sigma.upper!r}, logarithmic={sigma.logarithmic!r})"
            )
        parts += [text.encode(), _measurements(observation)]
    return _hash(parts)
