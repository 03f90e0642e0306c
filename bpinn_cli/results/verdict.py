"""The words that a report opens with."""

from collections.abc import Mapping
from typing import Any

from bpinn_cli.results.tables import findings

MEANINGS = {
    "ok": "Every check passed, so the intervals can be relied on.",
    "unconverged": "Do not rely on these intervals: the sampler may not have explored the whole "
    "posterior.",
    "unresolved": "Do not rely on these intervals: the solution may not be accurate enough.",
    "misfit": "Do not rely on these intervals: the model and the data disagree.",
}
ADVICE = {
    "unconverged": "Raise sampler.max_draws, or give priors that rule out what cannot happen.",
    "unresolved": "Try a smaller domain or smoother conditions, and check that the conditions "
    "agree with each other.",
    "misfit": "Look below for where the fit leaves the data. Then check the units, the conditions, "
    "the priors' bounds and the noise, and whether the equation lacks a term.",
}
PAPER = "Every check passed, so these are draws from the paper's posterior."


def plain_words(summary: Mapping[str, Any]) -> list[str]:
    """Paragraphs on the status, on what to try, and on what else a reader must not miss."""
    status = summary["status"]
    words = [PAPER if status == "ok" and summary["model"] == "paper" else MEANINGS[status]]
    if status in ADVICE:
        words.append(f"What to try: {ADVICE[status]}")
    if loose := [name for name, p in summary["parameters"].items() if not p["identified"]]:
        more = f" and {len(loose) - 5} more" * (len(loose) > 5)
        words.append(f"The data say little about {', '.join(loose[:5])}{more}: the prior matters.")
    return words + findings(summary)
