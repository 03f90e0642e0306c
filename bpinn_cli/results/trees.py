"""Nested dataclasses, containers and tensors in one .npz file, without pickles."""

import json
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

PACKAGE = __name__.partition(".")[0]


class OutdatedTree(Exception):
    """The file is sound, but its classes have since been moved or changed."""


def save_tree(file: BinaryIO, tree: object) -> None:
    arrays: dict[str, Any] = {}

    def encode(node: object) -> object:
        if isinstance(node, Tensor):
            # The layout in memory can change a product's last bits, so it is kept too.
            axes = sorted(range(node.dim()), key=node.stride, reverse=True)
            arrays[key := f"array{len(arrays)}"] = node.permute(axes).contiguous().cpu().numpy()
            return {"tensor": key, "axes": np.argsort(axes).tolist()}
        if isinstance(node, np.ndarray):
            return {"array": encode(torch.from_numpy(node.copy("K")))}
        if isinstance(node, np.generic):
            return node.item()
        if is_dataclass(node):
            values = {field.name: encode(getattr(node, field.name)) for field in fields(node)}
            return {"class": [type(node).__module__, type(node).__name__], "values": values}
        if isinstance(node, dict):
            return {"dict": [[encode(key), encode(value)] for key, value in node.items()]}
        if isinstance(node, tuple):
            return {"tuple": [encode(item) for item in node]}
        return [encode(item) for item in node] if isinstance(node, list) else node

    outline = json.dumps(encode(tree))
    np.savez(file, outline=np.frombuffer(outline.encode(), dtype=np.uint8), **arrays)


def load_tree(path: Path, device: str = "cpu") -> Any:
    """Only this package's own dataclasses, from modules already imported, are ever built."""
    with np.load(path) as arrays:

        def decode(node: Any) -> Any:
            match node:
                case {"tensor": key, "axes": axes}:
                    return torch.tensor(arrays[key], device=device).permute(axes)
                case {"array": tensor}:
                    return decode(tensor).cpu().numpy()
                case {"class": [module, name], "values": values}:
                    kind = _dataclass(module, name, set(values))
                    return kind(**{field: decode(value) for field, value in values.items()})
                case {"dict": pairs}:
                    return {decode(key): decode(value) for key, value in pairs}
                case {"tuple": items}:
                    return tuple(map(decode, items))
                case list():
                    return [decode(item) for item in node]
            return node

        return decode(json.loads(arrays["outline"].tobytes()))


def _dataclass(module: str, name: str, names: set[str]) -> Any:
    if not module.startswith(f"{PACKAGE}."):
        raise ValueError(f"{name} is not part of a sampler's state")
    kind: Any = getattr(sys.modules.get(module), name, None)
    is_there = is_dataclass(kind) and kind.__module__ == module
    if not (is_there and names == {field.name for field in fields(kind)}):
        raise OutdatedTree(f"{module}.{name}")
    return kind
