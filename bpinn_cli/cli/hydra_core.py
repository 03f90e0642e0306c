"""All that is used of Hydra below its top-level API. An upgrade of Hydra is checked here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, cast

from hydra import initialize_config_module
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

__all__ = ["Override"]

CONFIG = "bpinn_cli.conf"


class UsersConfigs(SearchPathPlugin):
    """`--config-dir`. Unlike `hydra.searchpath`, a plugin can also supply the primary config."""

    folder: ClassVar[Path | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder:
            search_path.append("command-line", f"file://{self.folder.absolute()}")


@contextmanager
def initialised(config_dir: Path | None = None) -> Iterator[None]:
    Plugins.instance().register(UsersConfigs)
    UsersConfigs.folder = config_dir
    try:
        with initialize_config_module(CONFIG, job_name="bpinn"):
            # Hydra's own ${hydra:...} works only once a launcher has started the job.
            OmegaConf.register_resolver("hydra", _hydra_value, replace=True)
            yield
    finally:
        UsersConfigs.folder = None


def _hydra_value(path: str, *, _root_: DictConfig) -> object:
    return OmegaConf.select(_root_, f"hydra.{path}", throw_on_missing=True)


class Grammar:
    """Reads each word once, since the jobs of a sweep share most of theirs."""

    def __init__(self) -> None:
        loader = GlobalHydra.instance().config_loader()
        parser = OverridesParser.create(config_loader=loader)
        self.parse = cache(lambda word: parser.parse_overrides([word])[0])
        self.is_group = cache(lambda key: bool(loader.get_group_options(key)))


def in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@cache
def empty_choice(group: str) -> str:
    """The override that leaves a group without content."""
    ConfigStore.instance().store("_none", {}, group)
    return f"{group}=_none"


def launch(
    config: DictConfig, function: Callable[[DictConfig], None], jobs: Sequence[Sequence[str]]
) -> None:
    """Have the config's launcher call `function` on the config that each job's overrides make."""
    # A launcher puts these before each job's overrides, which hold them already.
    config.hydra.overrides.hydra = []
    context = HydraContext(GlobalHydra.instance().config_loader(), cast(Any, Callback()))
    Plugins.instance().instantiate_launcher(context, function, config).launch(jobs, 0)
