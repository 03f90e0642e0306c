"""One-line messages on standard error."""

import shlex
import sys
from pathlib import Path

from bpinn_cli.results.text import printable


def warn(message: str) -> None:
    print(f"bpinn: {printable(message)}", file=sys.stderr, flush=True)


def say_how_to_resume(out: Path) -> None:
    warn(f"to go on, repeat the command with out={shlex.quote(str(out))}")
