"""YAML as text with line numbers. No value is converted, so `1e-3`, `no` and `on` are safe."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import yaml

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.language.syntax import MAX_CHARACTERS, normalise

MAPPING, SEQUENCE, MERGE = (f"tag:yaml.org,2002:{kind}" for kind in ("map", "seq", "merge"))
MAX_BYTES = 200_000
MAX_ENTRIES = 1_000
MAX_MERGE_DEPTH = 50
MAX_EXPANDED = 400_000


class LocatedError(InputError):
    """An error whose message already says where it is."""


@dataclass(frozen=True)
class Entry:
    """One node of a YAML document. Asking it for the wrong shape is an error that locates it."""

    node: yaml.Node
    origin: str
    path: str = ""

    @classmethod
    def parse(cls, text: str, origin: str) -> Entry:
        try:
            # Text copied from a web page has no-break spaces, which YAML takes for letters.
            node = yaml.compose(text.replace("\u00a0", " "), Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            raise InputError(f"{origin}, {_explain(error, text)}") from None
        except RecursionError:
            raise InputError(f"{origin} is nested too deeply.") from None
        except yaml.YAMLError, ValueError, OverflowError:
            raise InputError(f"{origin}: not YAML text. Save it as UTF-8.") from None
        if node is None:
            raise InputError(f"{origin} is empty.")
        if _is_explosive(node):
            raise InputError(f"{origin} is too large once its YAML aliases are expanded.")
        return cls(node, origin)

    def error(self, message: str) -> LocatedError:
        if self.node.start_mark is None:
            # The entry is not from the file, but from the command line.
            return LocatedError(f"{'.'.join(filter(None, ['pde', self.path]))}: {message}")
        key = f" ({self.path})" if self.path else ""
        return LocatedError(f"{self.origin}, line {self.node.start_mark.line + 1}{key}: {message}")

    @property
    def place(self) -> str:
        """For a message about another entry."""
        mark = self.node.start_mark
        return f"line {mark.line + 1}" if mark else "the command line"

    @contextmanager
    def located(self) -> Iterator[None]:
        """Attach this place to any input error raised inside."""
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            raise self.error(str(error)) from None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    @property
    def _is_empty(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode) and self.node.tag.endswith(":null")

    def _children(self) -> list[Any]:
        if len(self.node.value) > MAX_ENTRIES:
            raise self.error(f"there are more than {MAX_ENTRIES:,} entries.")
        return list(self.node.value)

    def _written_pairs(self) -> list[tuple[yaml.Node, yaml.Node]]:
        pairs: list[tuple[yaml.Node, yaml.Node]] = []
        for key, value in self._children() if self.is_mapping else ():
            if pairs and value.value == "" and (whole := _rejoin(self.node, pairs[-1][1], key)):
                pairs[-1] = (pairs[-1][0], whole)
            else:
                pairs.append((key, value))
        return pairs

    def pairs(self, depth: int = 0) -> list[tuple[yaml.Node, yaml.Node]]:
        """With what `<<` merges in, in its place. Own keys win, and then the earlier source's."""
        if depth > MAX_MERGE_DEPTH:
            raise self.error("the merges with '<<' are nested too deeply.")
        written, pairs = self._written_pairs(), []
        taken = {str(key.value) for key, _ in written}
        for key, value in written:
            if key.tag != MERGE:
                pairs.append((key, value))
                continue
            for source in Entry(value, self.origin, self.path).items():
                if not source.is_mapping:
                    raise source.error("'<<' merges a mapping, as in '<<: *defaults'.")
                merged = [p for p in source.pairs(depth + 1) if str(p[0].value) not in taken]
                taken |= {str(name.value) for name, _ in merged}
                pairs += merged
        if len(pairs) > MAX_ENTRIES:
            raise self.error(f"there are more than {MAX_ENTRIES:,} entries.")
        return pairs

    def mapping(
        self, allowed: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, Entry]:
        if not (self.is_mapping or self._is_empty):
            keys = f", with the names {', '.join(allowed)}" if allowed else ""
            raise self.error(f"expected lines of the form 'name: value'{keys}.")
        entries: dict[str, Entry] = {}
        for key_node, value in self.pairs():
            key = Entry(key_node, self.origin, self.path)
            name = normalise(key.text())
            if name in entries:
                raise key.error(f"'{name}' is given twice.")
            if allowed is not None and name not in allowed:
                raise key.error(f"unknown key '{name}'.{suggest(name, allowed)}")
            entries[name] = Entry(value, self.origin, f"{self.path}.{name}".lstrip("."))
        for name in required:
            if name not in entries:
                raise self.error(f"'{name}' is missing.")
        return entries

    def items(self) -> list[Entry]:
        """The entries of a list. A single entry may stand without its dash or brackets."""
        if not self.is_list:
            return [] if self._is_empty else [self]
        nodes: list[yaml.Node] = []
        for node in self._children():
            if nodes and (whole := _rejoin(self.node, nodes[-1], node)):
                nodes[-1] = whole
            else:
                nodes.append(node)
        return [Entry(node, self.origin, self.path) for node in nodes]

    def text(self, depth: int = 0) -> str:
        """A value as written. A list is put together again, as the text of a matrix."""
        if self.is_mapping or depth > 2:
            raise self.error("expected a number, a name or an expression.")
        if self._is_empty:
            raise self.error("a value is missing.")
        if isinstance(self.node, yaml.ScalarNode):
            return str(self.node.value)
        return f"[{', '.join(item.text(depth + 1) for item in self.items())}]"

    def choice(self, *options: str) -> str:
        text = self.text().casefold()
        if text not in options:
            raise self.error(f"'{self.text()}' must be one of: {', '.join(options)}.")
        return text

    def flag(self) -> bool:
        return self.choice("true", "false", "yes", "no") in ("true", "yes")


def _is_explosive(root: yaml.Node) -> bool:
    """Aliases let a small file stand for a huge one, or for an endless one."""
    size, waiting = 0, [root]
    while waiting and size <= MAX_EXPANDED:
        node = waiting.pop()
        size += len(node.value)
        if isinstance(node, yaml.CollectionNode):
            waiting += chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
    return size > MAX_EXPANDED


def _rejoin(parent: Any, first: yaml.Node, second: yaml.Node) -> yaml.Node | None:
    """Between braces or square brackets, YAML cuts `normal(0, 1)` in two at its comma."""
    scalars = isinstance(first, yaml.ScalarNode) and isinstance(second, yaml.ScalarNode)
    if not (parent.flow_style and scalars and first.value.count("(") > first.value.count(")")):
        return None
    text = f"{first.value}, {second.value}"[: MAX_CHARACTERS + 1]
    return yaml.ScalarNode(first.tag, text, first.start_mark, second.end_mark)


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    """The line at fault, and the usual cure."""
    is_open = "flow" in (error.context or "") or "scanning" in (error.context or "")
    mark = (is_open and error.context_mark) or error.problem_mark
    number = mark.line if mark else 0
    line = "".join(text.split("\n")[number : number + 1])
    if "\t" in line:
        cure = "Use spaces, not tabs."
    elif re.search(r"[-:]\s+[\[*|].*=", line):
        cure = "Put an equation that starts with [ in quotes."
    elif is_open:
        cure = "Check the brackets, quotes and colons on this line."
    else:
        cure = "Check the indentation, and the space after each colon and dash, here and above."
    return f"line {number + 1}: not valid YAML: {error.problem}. {cure}"
