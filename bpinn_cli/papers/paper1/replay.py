"""A function of fixed tensors, recorded once and then repeated without its Python.

On small arrays, most of the time goes to the interpreter, to views and to allocation. A recording
keeps only the arithmetic, and each operation writes where it wrote the first time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

WITH_OUT = {"add", "addcmul", "bmm", "cat", "matmul", "mul", "sub", "sum"}
CONSTANTS = {"eye", "new_full", "new_ones", "new_tensor", "new_zeros", "ones_like", "zeros_like"}
READING = {"__bool__", "__float__", "__int__", "item", "nonzero", "numpy", "tolist"}


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], object]] = []
        self.constants: dict[int, Tensor] = {}

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, call = function.__name__, partial(function, *args, **(kwargs or {}))
        if name in READING:
            raise TypeError(f"{name} would be read only once in a recording")
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            if (constant := self.constants.pop(_memory(args[0]), None)) is not None:
                self.steps.append(partial(constant.copy_, constant.clone()))
            self.steps.append(call)
            return call()
        result = call()
        given = {_memory(arg) for arg in args if isinstance(arg, Tensor)}
        parts = result if isinstance(result, tuple | list) else [result]
        if all(not isinstance(part, Tensor) or _memory(part) in given for part in parts):
            return result
        if name in CONSTANTS:
            self.constants[_memory(result)] = result
        elif name in WITH_OUT:
            self.steps.append(partial(getattr(torch, name), *args, **(kwargs or {}), out=result))
        elif isinstance(result, Tensor):
            self.steps.append(lambda: result.copy_(call()))
        else:
            self.steps.append(lambda: [*map(Tensor.copy_, parts, call(), strict=True)])
        return result


def recorded[Output](function: Callable[[], Output]) -> Callable[[], Output]:
    """Change the function's inputs in place, and each call overwrites its one output."""
    with _Recorder() as recorder:
        output = function()

    def again() -> Output:
        for step in recorder.steps:
            step()
        return output

    return again
