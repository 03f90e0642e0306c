"""The jobs that a command line means: every combination of its lists and of `sweep`'s grids."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, product
from typing import Any, cast

from hydra import compose
from omegaconf import DictConfig, OmegaConf

from bpinn_cli.cli.hydra_core import Grammar, Override
from bpinn_cli.cli.overrides import for_hydra, for_problem_file, is_change, unescaped
from bpinn_cli.errors import InputError

type Choices = dict[str, str]
"""An override for each key."""


@dataclass(frozen=True)
class Combination:
    """`values` has what each override sets, as text, and `content` the job's config, resolved.

    Jobs share a `config` where they can, so only its `hydra` part describes this one.
    """

    overrides: list[str]
    values: dict[str, str]
    content: dict[str, Any]
    environment: dict[str, str]
    config: DictConfig

    @property
    def grids(self) -> list[list[str]]:
        """The words of each grid that the config itself asks for."""
        lines = self.content.get("sweep") or []
        if not isinstance(lines, list):
            raise InputError("'sweep' must be a list of lines such as 'noise=0.1 n=50,500'.")
        shared = [f"{k}={v}" for k, v in (self.config.hydra.sweeper.get("params") or {}).items()]
        try:
            return [shared + shlex.split(str(line)) for line in lines] or [shared] * bool(shared)
        except ValueError as error:
            raise InputError(f"cannot read 'sweep': {error}.") from None


class _Composer:
    """Composing takes Hydra some 50 ms, so jobs that differ only in plain values share a config."""

    def __init__(self, config_name: str, grammar: Grammar) -> None:
        self.config_name, self.grammar = config_name, grammar
        self.configs: dict[tuple[str, ...], DictConfig] = {}

    def _is_plain(self, override: Override) -> bool:
        return not (
            override.is_delete()
            or override.is_hydra_override()
            or self.grammar.is_group(override.key_or_group)
            or isinstance(override.value(), dict | list)
        )

    def config(self, words: list[str]) -> DictConfig:
        """It holds these values until the next call."""
        overrides = {word: self.grammar.parse(word) for word in words}
        plain = {word: o for word, o in overrides.items() if self._is_plain(o)}
        shape = tuple(plain[word].get_key_element() if word in plain else word for word in words)
        if shape not in self.configs:
            config = self.configs[shape] = compose(self.config_name, words, True)
            if "out" not in config:
                raise InputError(
                    f"the config '{self.config_name}' must begin with 'defaults: [config, _self_]'."
                )
            # One command has one ${now:...}.
            OmegaConf.copy_cache(next(iter(self.configs.values())), config)
        else:
            for override in plain.values():
                OmegaConf.update(self.configs[shape], override.key_or_group, override.value())
        return self.configs[shape]

    def combination(self, choices: Choices, number: int) -> Combination:
        words = list(choices.values())
        values = {unescaped(k): str(self.grammar.parse(w).value()) for k, w in choices.items()}
        names_file = any(word.startswith("problem=") for word in words)
        if names_file or self.config([w for w in words if not is_change(w)]).get("problem"):
            words = for_problem_file(words)
        config = self.config(words)
        config.hydra.job.num = number
        content = {str(key): _resolved(config[key]) for key in config if key != "hydra"}
        variables = {name: str(value) for name, value in config.hydra.job.env_set.items()}
        return Combination(words, values, content, variables, config)


def _resolved(value: object) -> object:
    is_nested = OmegaConf.is_config(value)
    return OmegaConf.to_container(cast(DictConfig, value), resolve=True) if is_nested else value


def plan(config_name: str, words: list[str], multirun: bool) -> list[Combination]:
    """Inside an initialised Hydra. The command line wins over a grid's value for the same key."""
    grammar = Grammar()
    composer = _Composer(config_name, grammar)

    def grid(words: list[str], lists: bool = True) -> Iterator[Choices]:
        axes = {}
        for word in words:
            override = grammar.parse(for_hydra(word, lists))
            key, options = override.get_key_element(), [str(override.input_line)]
            if override.is_sweep_override():
                if not lists:
                    raise InputError(f"'{word}' lists several values. For a sweep, add -m.")
                if not override.is_discrete_sweep() or override.is_hydra_override():
                    raise InputError(f"cannot sweep over '{word}'. List values, as in n=50,500.")
                options = [f"{key}={value}" for value in override.sweep_string_iterator()]
                if not options:
                    raise InputError(f"'{word}' lists no values.")
            axes[override.key_or_group] = options
        return (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values()))

    combinations: list[Combination] = []
    for given in grid(words, multirun):
        whole = composer.combination(given, len(combinations))
        listed = [choices | given for line in whole.grids for choices in grid(line)]
        combinations += [*map(composer.combination, listed, count(len(combinations)))] or [whole]
    return combinations
