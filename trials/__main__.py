"""Fit random problems, and exit with 1 if any ends `ok` and is wrong."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import yaml

from trials import report
from trials.families import FAMILIES
from trials.runner import plan, run_trial
from trials.worker import Worker

COUNT = 70
LIMIT = 120
"""Seconds for one problem: twice what the hardest benchmark may take."""


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m trials", description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--only", choices=FAMILIES, action="append", metavar="FAMILY")
    parser.add_argument("--count", type=int, help=f"default: {COUNT}, or --only's share of them")
    parser.add_argument("--references-only", action="store_true", help="do not run bpinn")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds for each fit")
    parser.add_argument("--out", type=Path, default=Path("outputs/trials"))
    parser.add_argument("keys", nargs="*", metavar="key=value", help="passed to bpinn")
    options = parser.parse_intermixed_args(words)
    if options.seed < 0 or options.limit <= 0 or (options.count is not None and options.count < 1):
        parser.error("--seed cannot be negative, and --count and --limit must be positive")
    if any("=" not in word for word in options.keys):
        parser.error("keys for bpinn have the form key=value")

    families = list(dict.fromkeys(options.only or FAMILIES))
    if options.count:
        trials = plan(options.seed, options.count, families)
    else:
        trials = [trial for trial in plan(options.seed, COUNT) if trial.family in families]
    root, keys, outcomes = options.out / str(options.seed), _nested(options.keys), []
    results = root / ("references.csv" if options.references_only else "results.csv")
    print(report.HEADER, flush=True)
    with closing(Worker(options.limit)) as worker:
        fit = None if options.references_only else worker.fit
        for trial in trials:
            outcomes.append(run_trial(trial, root, keys, fit))
            print(report.line(outcomes[-1]), flush=True)
            report.write_csv(outcomes, results)
    print(f"\n{report.totals(outcomes)}\nresults: {results}")
    return int(any(outcome.is_ok and outcome.is_wrong for outcome in outcomes))


def _nested(words: Sequence[str]) -> dict[str, Any]:
    """The command's `sampler=laplace sampler.ess=800` as the API's keywords."""
    keys: dict[str, Any] = {}
    for word in sorted(words, key=lambda word: "." in word.partition("=")[0]):
        path, _, text = word.partition("=")
        value = yaml.safe_load(text)
        if isinstance(value, str):
            with suppress(ValueError):  # YAML takes 1e4 for text.
                value = float(value)
        group, _, key = path.partition(".")
        if key and not isinstance(keys.get(group), dict):
            keys[group] = {"name": keys[group]} if group in keys else {}
        keys[group] = keys[group] | {key: value} if key else value
    return keys


if __name__ == "__main__":
    sys.exit(main())
