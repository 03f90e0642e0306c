"""Our whole command beside DeepXDE's point estimate, whose time leaves out its imports."""

from collections.abc import Iterator, Sequence

from benchmarks.common import Row
from benchmarks.reference import BURGERS, beside_deepxde

NAMES = tuple(f"burgers_{kind}" for kind in BURGERS)


def sooner(names: Sequence[str]) -> Iterator[Row]:
    for name in names:
        ours, theirs = beside_deepxde(name.removeprefix("burgers_"))
        yield {"data": name} | ours | {"times sooner": theirs["seconds"] / ours["seconds"]}
        yield {"data": name} | theirs
