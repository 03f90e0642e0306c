"""The `bpinn` command and its exit statuses."""

import argparse
import sys
import time
from pathlib import Path

from bpinn_cli.errors import InputError

STARTED = time.time()
BAD_INPUT = 2
INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bpinn",
        description="Bayesian physics-informed neural networks: a posterior for an equation's "
        "unknowns, from noisy measurements.",
        epilog="Try: bpinn run pde=heat noise=0.1 n=5000",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="sample a posterior; see 'bpinn run --help' for the keys")
    report = commands.add_parser("report", help="rebuild the report of a run or a sweep")
    report.add_argument("folder", type=Path)
    predict = commands.add_parser("predict", help="print the fields at new points, as CSV")
    predict.add_argument("folder", type=Path)
    predict.add_argument("points", type=Path, help="a table with a column for each coordinate")
    check = commands.add_parser("check", help="validate a problem file and print what it means")
    check.add_argument("file", type=Path)
    init = commands.add_parser("init", help="write a problem file and data to start from")
    init.add_argument("folder", type=Path)
    return parser


def _dispatch(arguments: list[str]) -> int:
    # Hydra's shell completion calls the program without a subcommand.
    if arguments[:1] in (["run"], ["-sc"], ["--shell-completion"]):
        from bpinn_cli.cli.launch import launch

        return launch(arguments[1:] if arguments[0] == "run" else arguments, STARTED)
    options = vars(_parser().parse_args(arguments))
    from bpinn_cli.cli import commands

    getattr(commands, options.pop("command"))(**{k: p.expanduser() for k, p in options.items()})
    return 0


def main() -> None:
    try:
        status = _dispatch(sys.argv[1:])
    except InputError as error:
        print(f"bpinn: {error}", file=sys.stderr)
        status = BAD_INPUT
    except KeyboardInterrupt:
        print("bpinn: interrupted.", file=sys.stderr)
        status = INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        sys.stdout = None
        status = 0
    sys.exit(status)
