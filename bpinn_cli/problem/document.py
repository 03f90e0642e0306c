"""YAML as text with line numbers. No value is converted, so `1e-3`, `no` and `on` are safe."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import yaml

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.expressions import MAX_CHARACTERS, normalise


class LocatedError(InputError):
    """An error whose message already says where it is."""


@dataclass(frozen=True)
class Entry:
    """One node of a YAML document. Asking it for the wrong shape is an error that locates it."""

    node: yaml.Node
    origin: str
    path: str = ""

    @classmethod
    def parse(cls, text: str, origin: str) -> "Entry":
        try:
            node = yaml.compose(text, Loader=yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise InputError(f"{origin}, line {line}: not valid YAML: {error.problem}.") from None
        except (yaml.YAMLError, RecursionError):
            raise InputError(f"{origin}: not YAML text. Save it as UTF-8.") from None
        if node is None:
            raise InputError(f"{origin} is empty.")
        return cls(node, origin)

    def error(self, message: str) -> LocatedError:
        key = f" ({self.path})" if self.path else ""
        return LocatedError(f"{self.origin}, line {self.node.start_mark.line + 1}{key}: {message}")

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
    def _is_empty(self) -> bool:
        return self.node.tag.endswith(":null")

    def mapping(
        self, allowed: Collection[str] | None = None, required: Collection[str] = ()
    ) -> dict[str, "Entry"]:
        if not (self.is_mapping or self._is_empty):
            raise self.error("expected lines of the form 'name: value'.")
        entries: dict[str, Entry] = {}
        for key_node, value in self.node.value if self.is_mapping else ():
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

    def items(self) -> list["Entry"]:
        """The entries of a list. A single entry may stand without its dash or brackets."""
        if isinstance(self.node, yaml.SequenceNode):
            return [Entry(node, self.origin, self.path) for node in self.node.value]
        return [] if self._is_empty else [self]

    def text(self, depth: int = 0) -> str:
        """A value as written. A list is put together again, as the text of a matrix."""
        if self.is_mapping or depth > 2:
            raise self.error("expected a number, a name or an expression.")
        if self._is_empty:
            raise self.error("a value is missing.")
        if isinstance(self.node, yaml.ScalarNode):
            return str(self.node.value)
        text = ""
        for item in self.items():
            text += f", {item.text(depth + 1)}"
            if len(text) > MAX_CHARACTERS:
                raise self.error(f"the list is longer than {MAX_CHARACTERS:,} characters.")
        return f"[{text[2:]}]"

    def choice(self, *options: str) -> str:
        text = self.text().casefold()
        if text not in options:
            raise self.error(f"'{self.text()}' must be one of: {', '.join(options)}.")
        return text
