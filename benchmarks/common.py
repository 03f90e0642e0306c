"""What the benchmarks share: problems, runs in memory, timed commands and tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from benchmarks import pages
from benchmarks.problems import built_in_sections
from bpinn_cli.inference import Inference
from bpinn_cli.problem.reader import ProblemFile, parse_problem
from bpinn_cli.settings import parse_settings

OUT = Path("outputs/bench")
PEERS = Path(os.environ.get("BPINN_PEERS", ".venv-peers")) / "bin" / "python"
WRITES_MANUAL = "BPINN_BENCH_WRITES_MANUAL"
type Row = dict[str, Any]


def built_in(name: str, **changes: Row) -> ProblemFile:
    """A built-in problem, with some entries of its sections replaced."""
    sections = built_in_sections(name)
    for section, entries in changes.items():
        sections[section] |= entries
    return parse_problem(yaml.safe_dump(sections, sort_keys=False), name, Path())


def inference(source: ProblemFile, **settings: Any) -> Inference:
    return Inference.of(source, parse_settings(settings))


def summary(source: ProblemFile, **settings: Any) -> Row:
    return inference(source, **settings).run()[1].summary


def timed(*arguments: str | Path) -> Row:
    """The wall time, peak memory and exit status of one `bpinn` command."""
    command = [sys.executable, "-m", "benchmarks.stopwatch", *map(str, arguments)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def timed_run(*keys: str) -> tuple[Row, Row]:
    """The cost of `bpinn run`, and its summary."""
    with tempfile.TemporaryDirectory() as folder:
        cost = timed("run", *keys, f"out={folder}")
        return cost, json.loads((Path(folder) / "summary.json").read_text("utf-8"))


def peer(script: str, *arguments: str | Path) -> Row:
    """The JSON that a script in peers/ prints last, when run in the peers' environment."""
    command = [str(PEERS), str(Path(__file__).parent / "peers" / script), *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


def publish(name: str, rows: Iterable[Row]) -> pd.DataFrame:
    """Print each row as it comes, then write the table: under `make bench`, in the manual too."""
    started, table = time.perf_counter(), []
    for row in rows:
        table.append(row)
        cells = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in row.items())
        print(f"{name}: {'  '.join(cells)}", flush=True)
    frame = pd.DataFrame(table)
    frame.to_csv(OUT / f"{name}.csv", index=False)
    if os.environ.get(WRITES_MANUAL):
        pages.fill(name, table, time.perf_counter() - started)
    return frame


def main(**parts: Callable[[], Iterable[Row]]) -> None:
    """Run the parts named on the command line, or all of them."""
    OUT.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or parts:
        publish(name, parts[name]())
