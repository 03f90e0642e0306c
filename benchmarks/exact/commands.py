"""bpinn in a process of its own, under a time limit."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.common import Row

DATA = "BPINN_REFERENCE_DATA"


def reference_folder(name: str) -> Path:
    return Path(os.environ[DATA]) / name


def _printed(module: str, words: list[str], limit: float) -> Row:
    """The JSON that a module prints last, or else a `status` that says why there is none."""
    command = [sys.executable, "-m", module, *words]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as process:
        try:
            output, _ = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return {"status": "timeout", "seconds": limit}
        finally:
            with suppress(ProcessLookupError):  # Its group holds bpinn and its forks.
                os.killpg(process.pid, signal.SIGKILL)
    return {"status": "crash"} if process.returncode else json.loads(output.splitlines()[-1])


def whole_command(problem: Path, out: Path, limit: float, **keys: str | int) -> Row:
    """The `status`, `seconds` and `peak MB` of `bpinn run`, and its `summary` if it has one."""
    words = [f"{key}={value}" for key, value in {"problem": problem, "out": out, **keys}.items()]
    cost = _printed("benchmarks.stopwatch", ["run", *words], limit)
    if "status" in cost:
        return cost
    if not (out / "summary.json").exists():
        return cost | {"status": f"exit {cost['exit']}"}
    summary = json.loads((out / "summary.json").read_text("utf-8"))
    return cost | {"status": summary["status"], "summary": summary}


def fit_alone(problem: Path, limit: float, **keys: str | int) -> Row:
    """The `status`, `seconds` and `parameters` of a first fit, without imports or a run folder."""
    return _printed("benchmarks.exact.fit", [str(problem), json.dumps(keys)], limit)
