"""The jobs that a command line means: every combination of its lists and of `sweep`'s grids."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, ListConfig

from bpinn_cli.cli.overrides import for_hydra
from bpinn_cli.errors import InputError

type Choices = dict[str, str]
"""An override for each key."""


@dataclass(frozen=True)
class Combination:
    """`values` has what each override sets, as text."""

    overrides: list[str]
    values: dict[str, str]
    config: DictConfig


def plan(config_name: str, words: list[str], multirun: bool) -> list[Combination]:
    """Inside an initialised Hydra. The command line wins over a grid's value for the same key."""
    parser = OverridesParser.create(config_loader=GlobalHydra.instance().config_loader())

    def grid(words: list[str], lists: bool = True) -> Iterator[Choices]:
        axes = {}
        for word in words:
            (override,) = parser.parse_overrides([for_hydra(word, lists)])
            key, options = override.get_key_element(), [str(override.input_line)]
            if override.is_sweep_override():
                if not lists:
                    raise InputError(f"'{word}' lists several values. For a sweep, add -m.")
                if not override.is_discrete_sweep() or key.startswith("hydra"):
                    raise InputError(f"cannot sweep over '{word}'. List values, as in n=50,500.")
                options = [f"{key}={value}" for value in override.sweep_string_iterator()]
                if not options:
                    raise InputError(f"'{word}' lists no values.")
            axes[override.key_or_group] = options
        return (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values()))

    def combination(choices: Choices) -> Combination:
        overrides = list(choices.values())
        values = {o.key_or_group: str(o.value()) for o in parser.parse_overrides(overrides)}
        return Combination(overrides, values, compose(config_name, overrides, True))

    combinations = []
    for given in grid(words, multirun):
        whole = combination(given)
        listed = [choices for line in grids(whole.config) for choices in grid(line)]
        combinations += [combination(choices | given) for choices in listed] or [whole]
    return combinations


def grids(config: DictConfig) -> list[list[str]]:
    """The words of each grid that the config itself asks for."""
    lines = config.get("sweep") or []
    if not isinstance(lines, list | ListConfig):
        raise InputError("'sweep' must be a list of lines such as 'noise=0.1 n=50,500'.")
    shared = [f"{k}={v}" for k, v in (config.hydra.sweeper.get("params") or {}).items()]
    try:
        return [shared + shlex.split(str(line)) for line in lines] or [shared] * bool(shared)
    except ValueError as error:
        raise InputError(f"cannot read 'sweep': {error}.") from None
