"""A problem given as a dict, with DataFrames in place of file names."""

import os
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from bpinn_cli.errors import InputError
from bpinn_cli.problem.document import MAX_BYTES
from bpinn_cli.problem.reader import ProblemFile, parse_problem

ORIGIN = "the problem"


def problem_from(sections: Mapping[str, Any]) -> ProblemFile:
    """It is written out as a problem file would be. File names are from the working folder."""
    frames: dict[int, tuple[str, pd.DataFrame]] = {}

    def plain(value: object, key: str) -> object:
        match value:
            case pd.DataFrame() if key == "file":
                return frames.setdefault(id(value), (f"DataFrame {len(frames) + 1}", value))[0]
            case Mapping():
                return {str(name): plain(part, str(name)) for name, part in value.items()}
            case np.datetime64() | date():
                return pd.Timestamp(value).isoformat()
            case np.generic():
                return value.item()
            case np.ndarray() if not value.ndim:
                return plain(value[()], key)
            case list() | tuple() | range() | np.ndarray() | pd.Index() | pd.Series():
                return [plain(item, key) for item in value]
            case os.PathLike():
                return os.fspath(value)
            case None | str() | int() | float():
                return value
        raise InputError(f"{ORIGIN}: '{key}' cannot be a {type(value).__name__}.")

    text = yaml.safe_dump(plain(sections, ""), sort_keys=False, allow_unicode=True, width=MAX_BYTES)
    if len(text.encode()) > MAX_BYTES:
        raise InputError(f"{ORIGIN} is larger than the limit of {MAX_BYTES / 1e6:g} MB.")
    return parse_problem(text, ORIGIN, Path.cwd(), frames=dict(frames.values()))
