"""One job of a sweep, with all that another process or machine needs to run it."""

import gc
import os
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bpinn_cli.cli.loading import RARE_COLLECTION
from bpinn_cli.cli.messages import warn
from bpinn_cli.cli.request import Request
from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import ERROR, RunFolder, write_text

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
"""Where it sees a GPU, autograd starts threads even for the CPU, and the chains cannot fork."""


@dataclass(frozen=True)
class Task:
    """Relative paths start from `directory`."""

    request: Request
    folder: RunFolder
    directory: Path
    variables: Mapping[str, str]

    def __call__(self) -> None:
        started = time.time()
        # As in `main`, which a worker process does not pass through.
        gc.set_threshold(RARE_COLLECTION)
        with chdir(self.directory), environment(self.variables):
            try:
                self.folder.path.mkdir(exist_ok=True)
                from bpinn_cli.run import run

                summary = run(self.request.job(self.folder.path, started)).summary
            except Exception as error:
                record_failure(self.folder, error)
            else:
                warn(f"{self.folder.path.name}: {summary['status']} ({summary['seconds']:.1f} s)")


def record_failure(folder: RunFolder, error: Exception) -> None:
    cause = str(error) if isinstance(error, InputError) else repr(error)
    warn(f"{folder.path.name}: failed: {cause}")
    # On a full disk the line above is all that can be left.
    with suppress(OSError, InputError):
        write_text(folder / ERROR, f"{cause}\n\n{''.join(traceback.format_exception(error))}")


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
