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
from benchmarks.pages import markdown

NAMES = {
    "cases": cases.NAMES,
    "defaults": cases.WITH_DEFAULTS,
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
    parser.add_argument("--seeds", type=int, help="default: 2, and 1 for studies")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds a run, but in deepxde")
    parser.add_argument("--errors", choices=scaling.ERRORS, default="independent", help="for cases")
    options = parser.parse_args()
    if (options.seeds is not None and options.seeds < 1) or options.limit <= 0:
        parser.error("--seeds and --limit must be positive")
    parts, prefixes = options.parts or list(NAMES), tuple(options.only or [""])
    known = [name for part in parts for name in NAMES[part]]
    if unknown := [p for p in prefixes if not any(name.startswith(p) for name in known)]:
        parser.error(f"no name begins with {unknown[0]}. There are: {', '.join(known)}")

    seeds, limit = options.seeds or 2, options.limit
    measures = {
        "cases": partial(cases.cases, seeds=seeds, limit=limit, errors=options.errors),
        "defaults": partial(cases.with_defaults, seeds=seeds, limit=limit),
        "stan": partial(stan.beside_stan, seeds=seeds, limit=limit),
        "deepxde": deepxde.sooner,
        "scaling": partial(scaling.scaling, limit=limit),
        "studies": partial(studies.studies, seeds=options.seeds or 1, limit=limit),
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
    print(f"\n{markdown(rows)}" if rows else "", flush=True)


if __name__ == "__main__":
    main()
