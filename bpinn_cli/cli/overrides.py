"""Command-line words, made into what Hydra accepts, and its complaints made into one line."""

import re
from importlib.resources import files

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.settings import keys

CONFIG = "bpinn_cli.conf"
SWEEP_FLAGS = ("-m", "--multirun")
PATH_KEYS = ("problem", "out")
SWEEP_FUNCTIONS = ("range(", "choice(", "glob(", "sort(", "shuffle(")


def for_hydra(arguments: list[str]) -> list[str]:
    """Put the sweep flag first, and quote paths and expressions, which Hydra's grammar refuses."""
    sweep = any(word in SWEEP_FLAGS for word in arguments)
    words = [_quoted(word, sweep) for word in arguments if word not in SWEEP_FLAGS]
    return ["--multirun"] * sweep + words


def _quoted(word: str, sweep: bool) -> str:
    key, equals, value = word.partition("=")
    is_expression = key.lstrip("+").startswith("pde.") and not re.fullmatch(r"[\w.,+-]*", value)
    if not (equals and (key in PATH_KEYS or is_expression)) or value[:1] in ("'", '"'):
        return word
    if is_expression and (
        value.startswith(("[", "{")) or (sweep and value.startswith(SWEEP_FUNCTIONS))
    ):
        return word
    commas = r"," if key == "problem" else r",(?![^()]*\))"
    parts = re.split(commas, value) if sweep and key != "out" else [value]
    texts = (QuotedString(part.replace("${", r"\${"), Quote.single) for part in parts)
    return f"{key}={','.join(text.with_quotes() for text in texts)}"


def explain(error: HydraException) -> InputError:
    text = str(error)
    if isinstance(error, OverrideParseException):
        return InputError(f"cannot read '{error.override}'. Write key=value, as in n=5000.")
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        return InputError(
            f"unknown {group or 'config'} '{name}'.{suggest(name, error.options or ())}"
        )
    if key := re.match(r"Could not override '([^']*)'", text):
        known = [*keys(), *PATH_KEYS, *(p.name for p in files(CONFIG).iterdir() if p.is_dir())]
        hint = "" if key[1].startswith("pde.") else suggest(key[1], known)
        return InputError(f"unknown key '{key[1]}'.{hint}")
    if word := re.match(r"Ambiguous value for argument '(.*)'", text):
        return InputError(f"'{word[1]}' lists several values. For a sweep, add -m.")
    return InputError(text.strip().splitlines()[0])
