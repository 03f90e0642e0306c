"""What an observation measures and how, which is known without its file."""

from collections.abc import Mapping
from dataclasses import dataclass

from bpinn_cli.problem.schema import Observation


@dataclass(frozen=True)
class Instrument:
    """`observation` has no data. `columns` are the others of its file that its expressions use,
    and `fixed` the coordinates that its entry gives numbers for, such as a sensor's depth.
    """

    observation: Observation
    columns: tuple[str, ...]
    fixed: Mapping[str, float]
