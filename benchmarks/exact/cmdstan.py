"""Compile and run the Stan programs in peers/. BPINN_STAN names conda-forge's environment."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from numpy import ndarray

STAN = Path(os.environ.get("BPINN_STAN", ".stan")).resolve()
CMDSTAN = STAN / "bin" / "cmdstan"
PROGRAMS = Path(__file__).parents[1] / "peers"
FIRST_STEP = 0.01
"""Small, so that the first leaps of warm-up do not throw a chain into a false mode."""


def compiled(name: str) -> Path:
    """The binary, which is kept until its program changes."""
    source, binary = PROGRAMS / f"{name}.stan", STAN / "models" / name
    copy = binary.with_suffix(".stan")
    if not (binary.exists() and copy.exists() and copy.read_bytes() == source.read_bytes()):
        binary.parent.mkdir(exist_ok=True)
        binary.unlink(missing_ok=True)
        shutil.copyfile(source, copy)
        started = time.perf_counter()
        make = ["make", "-C", str(CMDSTAN), "STANCFLAGS=--O1", str(binary)]
        subprocess.run(["micromamba", "run", "-p", STAN, *make], check=True, stdout=subprocess.PIPE)
        print(f"Stan compiled {name} in {time.perf_counter() - started:.0f} s", flush=True)
    return binary


def sample(
    binary: Path,
    data: pd.DataFrame,
    starts: Sequence[Mapping[str, float]],
    seed: int,
    cores: int,
    limit: float,
    folder: Path,
) -> float:
    """Seconds for a chain from each start, with Stan's default warm-up and draws."""
    (folder / "data.json").write_text(json.dumps({"N": len(data), **data.to_dict("list")}))

    def chain(number: int, start: Mapping[str, float]) -> None:
        (folder / f"start{number}.json").write_text(json.dumps(start))
        method = f"sample algorithm=hmc stepsize={FIRST_STEP} id={number} random seed={seed}"
        files = f"init=start{number}.json data file=data.json output file={number}.csv"
        command = [str(binary), *method.split(), *files.split()]
        subprocess.run(command, check=True, cwd=folder, capture_output=True, timeout=limit)

    started = time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(chain, range(1, len(starts) + 1), starts))
    return time.perf_counter() - started


def summarise(folder: Path) -> float:
    """Seconds for Stan's own table of estimates and diagnostics."""
    started = time.perf_counter()
    command = [CMDSTAN / "bin" / "stansummary", *sorted(folder.glob("*.csv"))]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def draws(folder: Path) -> dict[str, ndarray]:
    """Of shape (chains, draws)."""
    chains = [pd.read_csv(path, comment="#") for path in sorted(folder.glob("*.csv"))]
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0].columns}
