"""The `bpinn` command and its exit statuses."""

import argparse
import atexit
import errno
import gc
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from bpinn_cli.cli.loading import RARE_COLLECTION
from bpinn_cli.cli.messages import warn
from bpinn_cli.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130
SYSTEM_REFUSALS = (errno.EACCES, errno.ENAMETOOLONG, errno.ENOSPC, errno.EDQUOT, errno.EROFS)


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
    predict.add_argument(
        "--observed", action="store_true", help="add where a new measurement would fall"
    )
    export = commands.add_parser("export", help="write fields in the plane as VTK, for ParaView")
    export.add_argument("folder", type=Path)
    export.add_argument("file", type=Path, help="ends in .vtu or .vtk")
    export.add_argument("--time", type=float, help="by default, the end")
    export.add_argument("--experiment", help="by default, the first")
    compare = commands.add_parser("compare", help="rank runs on the same data, as CSV")
    compare.add_argument("folders", type=Path, nargs="+", metavar="folder")
    check = commands.add_parser("check", help="validate a problem file and print what it means")
    check.add_argument("file", type=Path)
    check.add_argument(
        "--figure",
        type=Path,
        default=Path("outputs/domain.png"),
        metavar="PNG",
        help="where a domain with shapes or a mesh is drawn (default: %(default)s)",
    )
    init = commands.add_parser("init", help="write a problem file and data to start from")
    init.add_argument("folder", type=Path, nargs="?", help="by default, the example's name")
    init.add_argument(
        "--example", nargs="?", const="", metavar="NAME", help="without a name, list the examples"
    )
    return parser


def _dispatch(arguments: list[str]) -> int:
    started = time.time()
    # Hydra's shell completion calls the program without a subcommand.
    if arguments[:1] in (["run"], ["-sc"], ["--shell-completion"]):
        from bpinn_cli.cli.launch import launch

        return launch(arguments[1:] if arguments[0] == "run" else arguments, started)
    options = vars(_parser().parse_args(arguments))
    from bpinn_cli.cli import commands

    getattr(commands, options.pop("command"))(**options)
    return 0


def command(arguments: list[str]) -> int:
    """Do what the words after `bpinn` ask, and return the exit status."""
    try:
        return _dispatch(arguments)
    except InputError as error:
        warn(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        warn("interrupted.")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        sys.stdout = None
        return 0
    except OSError as error:
        if error.errno not in SYSTEM_REFUSALS:
            raise
        warn(f"{error.filename or 'cannot go on'}: {error.strerror}.")
        return BAD_INPUT


def main() -> None:
    gc.set_threshold(RARE_COLLECTION)
    status: int | None = None

    @atexit.register
    def leave() -> None:
        """Last of the exit handlers. Taking the libraries apart afterwards would cost 0.3 s."""
        if status is not None:
            # A stream that cannot be flushed is left for Python to report.
            with suppress(OSError, ValueError):
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(status)

    status = command(sys.argv[1:])
    sys.exit(status)
