"""A sampler's state, saved so that the same command can go on from it."""

from zipfile import ZipFile

from bpinn_cli.errors import InputError
from bpinn_cli.results.folder import CHECKPOINT, RunFolder, atomic
from bpinn_cli.results.trees import OutdatedTree, load_tree, save_tree
from bpinn_cli.samplers.base import State


def save_checkpoint(folder: RunFolder, state: State) -> None:
    with atomic(folder / CHECKPOINT) as partial, partial.open("wb") as file:
        save_tree(file, state)


def load_checkpoint(folder: RunFolder, device: str) -> State | None:
    """None if the run must start from the beginning."""
    path = folder / CHECKPOINT
    if not path.exists():
        return None
    try:
        with ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError("a checksum is wrong")
        state: State = load_tree(path, device)
    except OutdatedTree:
        folder.log("the checkpoint is from another version, so the sampling starts again")
        return None
    except Exception:  # Damage can surface as nearly any error, from zipfile, numpy or json.
        raise InputError(f"{path} is damaged. Delete it to start the run again.") from None
    return state
