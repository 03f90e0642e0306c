"""What a run ends with: its draws, its fields, and the doubts that only its answer can raise."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray

from bpinn_cli.posteriors.exact.answer import Answer
from bpinn_cli.posteriors.exact.density import Density
from bpinn_cli.posteriors.exact.emulator import FIRST_DEGREE, Emulator, has_few_unknowns, solves_for
from bpinn_cli.posteriors.exact.fitting import MOST_TERMS
from bpinn_cli.posteriors.exact.targets import Targets
from bpinn_cli.problem.language.calculus import show
from bpinn_cli.samplers.base import Draws, Outcome
from bpinn_cli.samplers.bends import Proposal
from bpinn_cli.solvers.base import PROBES
from bpinn_cli.solvers.exact.draws import SolvedDraws
from bpinn_cli.solvers.exact.model import finer_in_space, finer_in_time
from bpinn_cli.solvers.resolution import unresolved

SHOWN = 4
FIELD_SECONDS = 0.5
FEWEST_FIELDS, MOST_FIELDS = 400, 2000
IMPLAUSIBLE = 4.0
"""In sds, of a prior that was not the user's or of a surplus condition's allowance."""
APART = 4.0


def estimate_in_words(density: Density, w: ndarray, laws: Proposal | None = None) -> str:
    """The first few unknown numbers, with their sds if a law of the outer unknowns is given."""
    unknowns, points = density.unknowns, w[None].repeat(1 if laws is None else 200, 0)
    if laws:
        points[:, unknowns.outer] = laws.draw(len(points), np.random.default_rng(0))
    values, words = unknowns.values(points), []
    for name in [
        name
        for name in unknowns.stated
        if name not in density.problem.each
        and (unknowns.index[name] not in density.levels or not laws)
    ][:SHOWN]:
        low, middle, high = np.quantile(values[name], [0.16, 0.5, 0.84])
        words.append(f"{name} = {middle:.4g}" + f" ± {(high - low) / 2:.2g}" * bool(laws))
    return ", ".join(words) or "no numbers"


def as_draws(targets: Targets, answer: Answer, chains: int) -> Draws:
    """The draws are independent, and are cut into chains only for the tools that expect some."""
    density = targets.density

    def chained(values: ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).unflatten(0, (chains, -1))

    z, reported = answer.z, chained(answer.reported)
    outputs = density.outputs
    probes = {
        name: reported[..., own.start - outputs.measured :][..., :PROBES]
        for name, own in outputs.fields.items()
    }
    derived = {
        name: reported[..., own.start - outputs.measured] for name, own in outputs.derived.items()
    }
    return Draws(
        chained(z[:, : len(density.unknowns.stated)]), probes, derived=derived, ess=answer.ess
    )


def conclude(
    targets: Targets,
    answer: Answer,
    emulator: Emulator | None,
    draws: Draws,
    doubts: list[tuple[str, str]],
    details: dict[str, Any],
) -> Outcome:
    density, peaks = targets.density, targets.peaks
    unknowns, resolution = density.unknowns, density.resolution
    fields, count = _fields(targets, answer, emulator)
    doubts = [
        *doubts,
        *unresolved(
            details["shift_on_refining"],
            "a finer solution",
            "The solution may be singular, or too sharp or sensitive for the solver.",
        ),
        *_unmet(density, peaks.points[:1]),
        *_strained_priors(density, answer.z),
        *_hidden_modes(targets),
        *_bent_track(density, answer),
    ]
    values = unknowns.values(answer.z)
    details = details | {
        "solver": "exact",
        "sampler": "importance",
        "log_evidence": answer.log_evidence,
        "time_steps": resolution.steps if density.equations.structures[0].time else 0,
        "elements": max(
            len(own[1:] if isinstance(own, tuple) else own) for own in resolution.edges
        ),
        "inferred": {
            name: {"mean": float(values[name].mean()), "sd": float(values[name].std())}
            for name in unknowns.own
        },
    }
    return Outcome(draws, [fields], draws.standard.flatten(0, 1)[:count], doubts, details)


def _fields(targets: Targets, answer: Answer, emulator: Emulator | None) -> tuple[SolvedDraws, int]:
    """The cheapest form of the fields that the draws have shown to be close, and their count."""
    density, mode = targets.density, targets.peaks.points[:1]
    model, resolution, active = density.model, density.resolution, density.active
    w = density.unknowns.centred(answer.z[:MOST_FIELDS])
    # A forecast can be far from linear where the data and the checked points are not.
    is_affordable = answer.ess and FEWEST_FIELDS * model.seconds()[0] < 3 * FIELD_SECONDS
    if answer.is_linear and len(density.unknowns.inner) and not is_affordable:
        weights = np.vstack([np.ones(len(w)), (w - mode)[:, active].T])
        return SolvedDraws.mixed(model, mode, active, weights[:, None]), len(w)
    if (
        answer.is_linear
        and has_few_unknowns(density)
        and (count := solves_for(len(active), FIRST_DEGREE)) <= len(w)
    ):
        # A field that is at a turning point in the unknowns has no spread at first order.
        emulator = Emulator.planned(density, targets.peaks.laws, mode + 1.5 * (w[:count] - mode))
    if not emulator:
        w = w[: max(FEWEST_FIELDS, int(FIELD_SECONDS / model.seconds()[0]))]
    # A band can be far narrower somewhere than at any checked point, so be finer where that is
    # cheap.
    finer = model.at(finer_in_space(finer_in_time(resolution)))
    is_cheap = len(emulator.w if emulator else w) * finer.seconds()[0] < 2 * FIELD_SECONDS
    model = finer if is_cheap or not any(resolution.edges) else model
    if emulator:
        return SolvedDraws.mixed(model, emulator.w, active, emulator.mixing(w)), len(w)
    return SolvedDraws.direct(model, w), len(w)


def _unmet(density: Density, mode: ndarray) -> list[tuple[str, str]]:
    predicted = density.predict(mode)[:, 0] if density.outputs.surplus else np.zeros(0)
    return [
        (
            "unresolved",
            f"{show(one.relation.residual)} = 0 at {one.relation.region} does not hold in the "
            "answer. The other "
            "conditions already determine the solution, and no values of the unknowns meet this "
            "one too.",
        )
        for one in density.outputs.surplus
        if not np.linalg.norm(predicted[one.rows]) < IMPLAUSIBLE * one.sd
    ]


def _strained_priors(density: Density, z: ndarray) -> list[tuple[str, str]]:
    """Priors that the user did not state must not decide the answer."""
    unknowns = density.unknowns
    doubts = [
        (
            "misfit",
            f"the data put {name} far outside the prior that it was given. State it, or a prior "
            "for it.",
        )
        for name in unknowns.own
        if abs(z[:, unknowns.index[name]].mean()) > IMPLAUSIBLE + 2 * name.startswith("length of ")
    ]
    rough = [name for name, terms in unknowns.terms.items() if terms > MOST_TERMS]
    return doubts + [
        (
            "unresolved",
            f"{name} needs more than {MOST_TERMS} terms. Give it as an input, or shorten the "
            "record.",
        )
        for name in rough
    ]


def _hidden_modes(targets: Targets) -> list[tuple[str, str]]:
    """Inner unknowns are drawn around the mode whose outer ones are nearest, which must differ."""
    laws = targets.peaks.laws.take(np.arange(len(targets.peaks.weighty)))
    distances = np.linalg.norm(laws.whitened(laws.centres), axis=2) + APART * np.eye(
        len(laws.shares)
    )
    if not len(targets.unknowns.inner) or distances.min() >= APART:
        return []
    return [
        (
            "unconverged",
            "quite different unknown functions, or experiments' parameters, fit equally well. "
            "Rule some out with a prior or with 'positive'.",
        )
    ]


def _bent_track(density: Density, answer: Answer) -> list[tuple[str, str]]:
    """Far from a track its solves settle slowly, and no check shows a tail that draws then miss."""
    doubt = (
        "the record is chaotic, and its posterior is too wide to be nearly normal, so the "
        "intervals may be too narrow, most of all for the initial state."
    )
    return [("unconverged", doubt)] if density.resolution.track and not answer.is_linear else []
