"""What the tests of the command share: a problem that runs in a moment, and ways to call it."""

import csv
import io
import json
import math
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import xarray

from bpinn_cli.cli.main import command

DECAY = """\
domain:
  t: [0, 2]
fields:
  u: [t]
parameters:
  k: normal(0, 1)
equations:
  - u_t = -k*u
conditions:
  - at: t = 0
    holds: u = 1
observations:
  - file: data.csv
    column: u
    sigma: 0.02
"""
QUICK = (
    *("model=paper", "sampler=sa_sgld", "network.depth=1", "network.width=3", "chains=2"),
    *("draws=8", "sampler.fit_steps=10", "sampler.burn_in=2", "sampler.thinning=1"),
)
"""Far too short to converge, so a run exits with status 3."""


@dataclass(frozen=True)
class Call:
    status: int
    out: str
    err: str

    def refused(self, *phrases: str) -> None:
        assert self.status == 2, self.err
        assert len(self.err.splitlines()) == 1, self.err
        for phrase in phrases:
            assert phrase in self.err


def bpinn(*words: object) -> Call:
    """The command, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = command([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
    return Call(status, out.getvalue(), err.getvalue())


def write_decay(folder: Path, name: str = "decay.yaml") -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [f"{i / 10},{math.exp(-0.07 * i) + 0.02 * math.sin(i * i):.4f}\n" for i in range(1, 21)]
    (folder / "data.csv").write_text("".join(["t,u\n", *rows]))
    (folder / name).write_text(DECAY)
    return folder / name


def summary(folder: Path) -> dict:
    return json.loads((folder / "summary.json").read_text())


def rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def snapshot(folder: Path) -> dict[Path, tuple[bytes, int]]:
    """Equal snapshots mean that no file was written, even with the same content."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def assert_same_results(one: Path, other: Path) -> None:
    """To the last bit, in every draw, network and figure of the summary."""
    draws, other_draws = (xarray.load_datatree(f / "posterior.nc") for f in (one, other))
    xarray.testing.assert_identical(draws, other_draws)
    assert (one / "networks.npz").read_bytes() == (other / "networks.npz").read_bytes()
    varying = {"seconds": 0, "resumed_from_step": 0}
    assert summary(one) | varying == summary(other) | varying
