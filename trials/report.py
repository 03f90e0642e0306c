"""Outcomes as a table, totals and a CSV file."""

import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median

from trials.runner import Outcome

ROW = "{:<20} {:>5}  {:<12} {:<12} {:>5}  {:<16} {:>8}"
HEADER = ROW.format("problem", "rows", "status", "verdict", "worst", "in", "seconds")


def line(outcome: Outcome) -> str:
    """The seconds are the fit's, or without a fit the reference's."""
    answer, found = outcome.answer, outcome.discrepancy
    return ROW.format(
        outcome.trial.name,
        outcome.rows,
        answer.status if answer else "-",
        _verdict(outcome),
        f"{found.score:.1f}" if found else "-",
        found.name if found else "-",
        f"{answer.seconds if answer else outcome.reference_seconds:.1f}",
    )


def totals(outcomes: Sequence[Outcome]) -> str:
    fitted = [outcome for outcome in outcomes if outcome.answer]
    groups = {"no reference": [outcome for outcome in outcomes if outcome.doubt]}
    times = {"references, CPU s": [outcome.reference_seconds for outcome in outcomes]}
    if fitted:
        groups["not ok"] = [outcome for outcome in fitted if not outcome.is_ok]
        groups["wrong and ok"] = [o for o in fitted if o.is_ok and o.is_wrong]
        times["fits, s"] = [outcome.answer.seconds for outcome in fitted if outcome.answer]
    lines = [
        f"{label}: median {median(seconds):.1f}, worst {max(seconds):.1f}, total {sum(seconds):.0f}"
        for label, seconds in times.items()
    ]
    for label, group in groups.items():
        names = ", ".join(outcome.trial.name for outcome in group)
        lines.append(f"{label}: {len(group)} of {len(outcomes)}" + (f" ({names})" if group else ""))
    if covered := [one for o in fitted if o.is_ok and o.answer for one in o.answer.covered]:
        lines.append(f"forecasts, if ok: {mean(covered):.1%} of {len(covered)} measurements held")
    return "\n".join(lines)


def write_csv(outcomes: Sequence[Outcome], path: Path) -> None:
    records = [_record(outcome) for outcome in outcomes]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]))
        writer.writeheader()
        writer.writerows(records)


def _verdict(outcome: Outcome) -> str:
    if outcome.doubt:
        return "no reference"
    if outcome.discrepancy is None:
        return "-"
    if outcome.is_wrong:
        return "WRONG" if outcome.is_ok else "wrong"
    return "right"


def _record(outcome: Outcome) -> dict[str, object]:
    answer, found = outcome.answer, outcome.discrepancy
    return {
        "problem": outcome.trial.name,
        "family": outcome.trial.family,
        "rows": outcome.rows,
        "status": answer and answer.status,
        "verdict": _verdict(outcome).lower(),
        "worst": found and round(found.score, 2),
        "worst_in": found and found.name,
        "seconds": answer and round(answer.seconds, 2),
        "held_out": answer and len(answer.covered),
        "covered": answer and sum(answer.covered),
        "reference_seconds": round(outcome.reference_seconds, 2),
        "reason": answer and answer.reason,
        "reference_doubt": outcome.doubt,
    }
