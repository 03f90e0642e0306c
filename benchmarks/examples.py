"""The output and the pictures of the README and the tutorial: python -m benchmarks.examples"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import pages
from benchmarks.common import WRITES_MANUAL, Row, main

FOLDERS = {"heat": "heat", "logger": "tank"}
"""Where the manual's commands put each example."""


def _bpinn(directory: str, *words: str) -> str:
    variables = os.environ | {"COLUMNS": "100", "PYTHONPATH": str(pages.DOCS.parent)}
    command = [sys.executable, "-m", "bpinn_cli", *words]
    printed = subprocess.check_output(command, cwd=directory, env=variables, text=True)
    return "".join(f"{line.rstrip()}\n" for line in printed.splitlines())


def examples() -> Iterator[Row]:
    for name, folder in FOLDERS.items():
        with tempfile.TemporaryDirectory() as own:
            _bpinn(own, "init", "--example", name, folder)
            printed = _bpinn(own, "run", f"problem={folder}/problem.yaml", f"out={folder}/run")
            if os.environ.get(WRITES_MANUAL):
                pages.rewrite(f"{name}_example", f"```text\n{printed}```\n")
                picture = Path(own, folder, "run/figures/fit.png")
                shutil.copyfile(picture, pages.DOCS / f"figures/{name}_example.png")
        yield {"example": name, "ends": printed.splitlines()[-2]}


if __name__ == "__main__":
    main(examples=examples)
