"""The exact solver's benchmarks. All but `scaling` and `studies` read BPINN_REFERENCE_DATA."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from benchmarks import common
from benchmarks.common import Row
from benchmarks.exact import cases, deepxde, scaling, stan, studies
from benchmarks.exact.commands import DATA

NAMES = {
    "cases": cases.NAMES,
    "stan": tuple(stan.STARTS),
    "deepxde": deepxde.NAMES,
    "scaling": scaling.NAMES,
    "studies": tuple(studies.STUDIES),
}
LIMIT = 120
"""Seconds for one run: twice what the hardest case may take."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exact", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=NAMES, help="default: all")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="names, or how they begin")
    parser.add_argument("--seeds", type=int, default=3, help="for cases, stan and studies")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds a run, but in deepxde")
    parser.add_argument("--errors", choices=scaling.ERRORS, default="independent", help="for cases")
    options = parser.parse_args()
    if options.seeds < 1 or options.limit <= 0:
        parser.error("--seeds and --limit must be positive")
    parts, prefixes = options.parts or list(NAMES), tuple(options.only or [""])
    known = [name for part in parts for name in NAMES[part]]
    if unknown := [p for p in prefixes if not any(name.startswith(p) for name in known)]:
        parser.error(f"no name begins with {unknown[0]}. There are: {', '.join(known)}")

    seeds, limit = options.seeds, options.limit
    measures = {
        "cases": partial(cases.cases, seeds=seeds, limit=limit, errors=options.errors),
        "stan": partial(stan.beside_stan, seeds=seeds, limit=limit),
        "deepxde": deepxde.sooner,
        "scaling": partial(scaling.scaling, limit=limit),
        "studies": partial(studies.studies, seeds=seeds, limit=limit),
    }
    sys.argv[1:] = parts  # `common.main` reads the parts from there, and knows of no options.
    common.main(**{part: partial(_tabled, part, measures[part], prefixes) for part in NAMES})


def _tabled(
    part: str, measure: Callable[[Sequence[str]], Iterator[Row]], prefixes: tuple[str, ...]
) -> Iterator[Row]:
    """Pass each row on, and at the end print them all as Markdown."""
    if part not in ("scaling", "studies") and DATA not in os.environ:
        print(f"Skipped {part}: {DATA} is not set.")
        return
    rows = []
    for row in measure([name for name in NAMES[part] if name.startswith(prefixes)]):
        rows.append(row)
        yield row
    if header := list(dict.fromkeys(key for row in rows for key in row)):
        body = [[_shown(row.get(key)) for key in header] for row in rows]
        lines = (f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *body))
        print("", *lines, "", sep="\n", flush=True)


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


if __name__ == "__main__":
    main()
