"""Measure how often default intervals hold the truth, and exit with 1 if a target is missed."""

import argparse
import csv
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from trials.coverage import report
from trials.coverage.fitting import COLUMNS, measure, warm_up
from trials.coverage.sets import CELLS, Cell

KINDS = list(dict.fromkeys(cell.kind for cell in CELLS))


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m trials.coverage", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sets", type=int, default=200, help="data sets in each cell")
    parser.add_argument("--only", choices=KINDS, action="append")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--summary", action="store_true", help="fit nothing more")
    parser.add_argument("--out", type=Path, default=Path("outputs/coverage"))
    options = parser.parse_args(words)
    if options.seed < 0 or options.sets < 1 or options.workers < 1:
        parser.error("--seed cannot be negative, and --sets and --workers must be positive")

    path, kinds = options.out / f"{options.seed}.csv", options.only or KINDS
    if not options.summary:
        done = set(_read(path)[["kind", "rows", "number"]].itertuples(index=False, name=None))
        # The cells take turns, so that an interrupted study has some of each.
        work = [
            (cell, number)
            for number in range(options.sets)
            for cell in CELLS
            if cell.kind in kinds and (cell.kind, cell.rows, number) not in done
        ]
        _extend(path, work, options.seed, options.workers)
    results = _read(path)
    results = results[results["kind"].isin(kinds) & (results["number"] < options.sets)]
    if results.empty:
        parser.error(f"{path} has no such results")
    text, missed = report.table(results)
    errors = int((results["status"] == "error").sum())
    print(f"{text}\n\ntargets missed: {missed}\nfits that raised: {errors}\nresults: {path}")
    return int(bool(missed or errors))


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=list(COLUMNS))


def _extend(path: Path, work: Sequence[tuple[Cell, int]], seed: int, workers: int) -> None:
    """Append each result as it comes."""
    os.environ["OMP_NUM_THREADS"] = "1"
    path.parent.mkdir(parents=True, exist_ok=True)
    pool = ProcessPoolExecutor(workers, get_context("spawn"), warm_up)
    with path.open("a", buffering=1, encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        if not file.tell():
            writer.writeheader()
        try:
            futures = [pool.submit(measure, cell, seed, number) for cell, number in work]
            for count, future in enumerate(as_completed(futures), 1):
                writer.writerow(future.result())
                if count % 100 == 0:
                    print(f"{count} of {len(work)} data sets", file=sys.stderr)
        finally:
            pool.kill_workers()


if __name__ == "__main__":
    sys.exit(main())
