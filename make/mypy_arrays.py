"""A mypy plugin that keeps only the general signatures of NumPy's most overloaded operations.

NumPy's stubs give indexing, each operator and each ufunc some sixty overloads, by type of number
and count of axes. For a plain `ndarray` nearly all of them match, so mypy tries them all, again at
each level of nesting, and then concludes `Any`. The general ones take no time, and their result
is still checked as an array.
"""

from collections.abc import Callable

from mypy.nodes import OverloadedFuncDef, TypeInfo
from mypy.plugin import FunctionContext, Plugin
from mypy.types import CallableType, Overloaded, Type
from mypy.typevars import fill_typevars_with_any

OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
UFUNCS = "numpy._core.umath"


class ArrayOperators(Plugin):
    is_done = False

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        """No hook is returned. mypy asks for one only once it has read what the code imports."""
        found = None if self.is_done else self.lookup_fully_qualified("numpy.ndarray")
        if found and isinstance(array := found.node, TypeInfo) and self._modules:
            self.is_done = True
            plain = fill_typevars_with_any(array)
            for name in (f"__{side}{name}__" for name in OPERATORS for side in ("", "r")):
                _keep(array, name, lambda own: [own[-1].copy_modified(ret_type=plain)])
            _keep(array, "__getitem__", lambda own: [one for one in own if _takes_any_array(one)])
            # Of a ufunc's overloads, the last three are those for `out=` and for any arrays.
            for name, entry in self._modules[UFUNCS].names.items():
                if name.startswith("_ufunc_21") and isinstance(entry.node, TypeInfo):
                    _keep(entry.node, "__call__", lambda own: own[-3:])
        return None


def _takes_any_array(method: CallableType) -> bool:
    return not method.variables and "void" not in str(method.arg_types[0])


def _keep(
    owner: TypeInfo, name: str, chosen: Callable[[list[CallableType]], list[CallableType]]
) -> None:
    method = owner.names[name].node if name in owner.names else None
    if isinstance(method, OverloadedFuncDef) and isinstance(method.type, Overloaded):
        method.type = Overloaded(chosen(method.type.items))


def plugin(version: str) -> type[Plugin]:
    return ArrayOperators
