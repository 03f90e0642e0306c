"""Command-line words, made into what Hydra accepts, and its complaints made into one line."""

import re
from importlib.resources import files

from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException

from bpinn_cli.errors import InputError, suggest
from bpinn_cli.settings import keys

CONFIG = "bpinn_cli.conf"
PATH_KEYS = ("problem", "out")
ALIASES = {"hydra.run.dir": "out", "hydra.sweep.dir": "out", "+experiment": "experiment"}
"""What users of other Hydra programs type."""
SWEEP_FUNCTIONS = ("range(", "choice(", "glob(", "sort(", "shuffle(")


def literal(text: str) -> str:
    """A config value that means this text, with no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    return QuotedString(literal(text), Quote.single).with_quotes()


def for_hydra(word: str, sweep: bool) -> str:
    """Quote paths and expressions, which Hydra's grammar refuses."""
    key, equals, value = word.partition("=")
    if key in ALIASES:
        return for_hydra(f"{ALIASES[key]}={value}", sweep)
    is_expression = key.lstrip("+").startswith("pde.") and not re.fullmatch(r"[\w.,+-]*", value)
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    if not (equals and (key in PATH_KEYS or is_expression)) or is_quoted:
        return word
    if is_expression and (
        value.startswith(("[", "{")) or (sweep and value.startswith(SWEEP_FUNCTIONS))
    ):
        return word
    commas = r"," if key == "problem" else r",(?![^()]*\))"
    parts = re.split(commas, value) if sweep and key != "out" else [value]
    return f"{key}={','.join(map(quoted, parts))}"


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
        hint = "" if key[1].startswith(("pde.", "hydra")) else suggest(key[1], known)
        return InputError(f"unknown key '{key[1]}'.{hint}")
    if word := re.match(r"Ambiguous value for argument '(.*)'", text):
        return InputError(f"'{word[1]}' lists several values. For a sweep, add -m.")
    return InputError((text.strip() or str(error.__cause__)).splitlines()[0])
