"""A stand-in for a GPU. It computes on the CPU, and refuses what a GPU would refuse."""

from functools import partial

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree

CUDA = torch.device("cuda")
tree_leaves = _pytree.tree_leaves
tree_map = partial(_pytree.tree_map, is_leaf=lambda node: isinstance(node, torch.Size))


class OnGpu(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def moved(result, to_gpu, inputs):
    def move(leaf):
        if not isinstance(leaf, Tensor) or isinstance(leaf, OnGpu) == to_gpu:
            return leaf
        if any(leaf is given for given in inputs):
            leaf = leaf.clone()
        leaf.__class__ = OnGpu if to_gpu else Tensor
        return leaf

    return tree_map(move, result)


def is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class SimulatedGpu(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        leaves = tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        there = any(isinstance(tensor, OnGpu) for tensor in tensors)
        if name == "__get__" and function.__self__.__name__ == "device" and there:
            return CUDA
        if there and name in ("numpy", "__array__"):
            raise TypeError("a GPU's tensor cannot become an array")
        if name in ("to", "cpu"):
            targets = tree_leaves((args[1:], kwargs))
            if name == "cpu" or not all(isinstance(target, torch.dtype) for target in targets):
                there = any(is_cuda(target) or isinstance(target, OnGpu) for target in targets)
        elif there:
            self.check(name, args, tensors)
        if "device" in kwargs and name != "to":
            there = is_cuda(kwargs["device"])
        args, kwargs = tree_map(lambda leaf: "cpu" if is_cuda(leaf) else leaf, (args, kwargs))
        return moved(function(*args, **kwargs), there, tensors)

    @staticmethod
    def check(name, args, tensors):
        """Indices may come from the CPU, and so may single numbers."""
        if name in ("__getitem__", "__setitem__"):
            is_plain = not any(isinstance(leaf, Tensor) for leaf in tree_leaves(args[1]))
            if is_plain:
                return
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, Tensor))]
        left = [tensor for tensor in tensors if tensor.dim() and not isinstance(tensor, OnGpu)]
        if left and name not in ("copy_", "expand_as", "view_as"):
            raise RuntimeError(f"{name} got tensors on two devices")
