"""A problem file with some entries replaced, as by `pde.constants.air=25`."""

import re
from collections.abc import Mapping
from typing import Any

import yaml
from yaml.representer import SafeRepresenter

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.problem.document import MAPPING, MAX_BYTES, SEQUENCE, Entry
from bpinn_cli.problem.language.syntax import normalise

type Changes = Mapping[str, Any]
"""Nested like the file. The entries of a list go by their numbers, from 0."""
NAMING = ("constants", "parameters", "definitions")


def changed(root: Entry, changes: Changes) -> Entry:
    """A new name that nothing uses is refused, since it would silently change nothing."""
    whole = Entry(_merged(root, changes), root.origin)
    before = root.mapping()
    for section in NAMING:
        if isinstance(given := changes.get(section), Mapping):
            known = before[section].mapping() if section in before else {}
            for name in map(normalise, given):
                if name not in known and not _uses(whole.node, name):
                    raise InputError(
                        f"pde.{section}.{name}: {root.origin} has no '{name}' under "
                        f"'{section}', and does not use one.{suggest(name, known)}"
                    )
    return whole


def _merged(entry: Entry, change: object) -> yaml.Node:
    if not (isinstance(change, Mapping) and (entry.is_mapping or entry.is_list)):
        return _node(change)
    marks = entry.node.start_mark, entry.node.end_mark
    given = {normalise(str(key)): value for key, value in change.items()}
    if entry.is_list:
        items = {str(index): item for index, item in enumerate(entry.items())}
        if unknown := given.keys() - items.keys():
            raise InputError(
                f"pde.{entry.path}.{min(unknown)}: name an entry of this list by its number, "
                f"from 0 to {len(items) - 1}."
            )
        nodes = [_merged(v, given[k]) if k in given else v.node for k, v in items.items()]
        return yaml.SequenceNode(SEQUENCE, nodes, *marks)
    pairs = []
    for (key, _), (name, value) in zip(entry.pairs(), entry.mapping().items(), strict=True):
        pairs.append((key, _merged(value, given.pop(name)) if name in given else value.node))
    pairs += [(_node(name), _node(value)) for name, value in given.items()]
    return yaml.MappingNode(MAPPING, pairs, *marks)


def _node(value: object) -> yaml.Node:
    return SafeRepresenter(sort_keys=False).represent_data(value)


def _uses(node: yaml.Node, name: str) -> bool:
    if isinstance(node, yaml.ScalarNode):
        return bool(re.search(rf"\b{re.escape(name)}(\b|_)", normalise(node.value)))
    is_mapping = isinstance(node, yaml.MappingNode)
    return any(_uses(part[1] if is_mapping else part, name) for part in node.value)


def as_text(root: Entry) -> str:
    """A file that reads as this document does, without its comments."""

    def copy(node: yaml.Node) -> yaml.Node:
        entry = Entry(node, root.origin)
        if entry.is_mapping:
            return yaml.MappingNode(MAPPING, [(copy(k), copy(v)) for k, v in entry.pairs()])
        if entry.is_list:
            items = [copy(item.node) for item in entry.items()]
            is_short = all(isinstance(i, yaml.ScalarNode) and i.value.isalnum() for i in items)
            return yaml.SequenceNode(SEQUENCE, items, flow_style=is_short)
        return yaml.ScalarNode(node.tag, node.value)

    return yaml.serialize(copy(root.node), allow_unicode=True, width=MAX_BYTES)
