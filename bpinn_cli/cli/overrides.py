"""Command-line words, made into what Hydra accepts, and its complaints made into one line."""

import re
from importlib.resources import files

from hydra.errors import HydraException, MissingConfigException, OverrideParseException

from bpinn_cli.cli.hydra_core import CONFIG, empty_choice, in_quotes
from bpinn_cli.errors import InputError, suggest
from bpinn_cli.settings import keys

PATH_KEYS = ("problem", "out")
ALIASES = {"hydra.run.dir": "out", "hydra.sweep.dir": "out", "+experiment": "experiment"}
"""What users of other Hydra programs type."""
SWEEP_FUNCTIONS = ("range(", "choice(", "glob(", "sort(", "shuffle(")
INTERPOLATION = re.compile(
    r"(now|hydra|oc\.\w+):|(hydra|pde)\.|(" + "|".join(map(re.escape, keys())) + r")\}"
)
"""What follows ${ in an interpolation. Anything else there is part of a name."""


def literal(text: str) -> str:
    """A config value that means this text, with no interpolation in it."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(text: str) -> str:
    """A value that means this text, except for interpolations such as ${now:%Y} and ${seed}."""

    def escape(match: re.Match[str]) -> str:
        return 2 * match[1] + "${" if INTERPOLATION.match(text, match.end()) else literal(match[0])

    return in_quotes(re.sub(r"(\\*)\$\{", escape, text))


def _escaped(key: str) -> str:
    """Hydra's keys are ASCII, and a problem's names need not be."""
    return re.sub(r"[^\0-\x7f]", lambda match: f"__u{ord(match[0]):x}__", key)


def unescaped(text: str) -> str:
    return re.sub(
        r"__u([89a-f][0-9a-f]|[1-9a-f][0-9a-f]{2,4})__", lambda match: chr(int(match[1], 16)), text
    )


def is_change(word: str) -> bool:
    """Whether it overrides an entry of the problem."""
    return word.lstrip("+~").startswith("pde.")


def for_problem_file(words: list[str]) -> list[str]:
    """With a problem file, `pde` starts empty, and gathers the changes to that file."""
    if any(word.lstrip("+").startswith("pde=") for word in words):
        raise InputError("give 'pde' or 'problem', not both.")
    added = [f"++{w.lstrip('+')}" if is_change(w) and w[0] != "~" else w for w in words]
    # Hydra's command line wants its overrides side by side.
    added.insert(
        next((i for i, w in enumerate(words) if w.startswith("problem=")), 0), empty_choice("pde")
    )
    return added


def for_hydra(word: str, sweep: bool) -> str:
    """Quote paths and expressions, which Hydra's grammar refuses."""
    key, equals, value = word.partition("=")
    if key in ALIASES:
        return for_hydra(f"{ALIASES[key]}={value}", sweep)
    if is_change(key):
        # Hydra refuses a single + before an entry that exists.
        key = re.sub(r"^\++", "++", _escaped(key))
        word = key + equals + value
    is_expression = is_change(key) and not re.fullmatch(r"[\w.,+-]*", value, re.ASCII)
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
