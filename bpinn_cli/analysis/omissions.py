"""Metrics and figures come after the sampling, so a fault in one must not cost the posterior."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from bpinn_cli.errors import InputError


class OmissionWarning(RuntimeWarning):
    """A part of the results could not be made. The tests treat this as an error."""


@contextmanager
def dispensable(what: str, omitted: list[str], writes: bool = False) -> Iterator[None]:
    """On any error, add a sentence to `omitted` and go on.

    Where the block `writes` files, a refusal such as a full disk is still the user's to mend.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, OmissionWarning) or (writes and isinstance(error, InputError)):
            raise
        omitted.append(f"{what} could not be made: {error!r}")
        warnings.warn(omitted[-1], OmissionWarning, stacklevel=3)
