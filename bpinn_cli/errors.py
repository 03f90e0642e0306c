"""The one error that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message names the cause, and the command exits with status 2."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or the choices."""
    options = sorted(known)
    for spell in (str, str.casefold):
        spellings = {spell(option): option for option in options}
        if nearest := get_close_matches(spell(name), spellings, n=1):
            return f" Did you mean '{spellings[nearest[0]]}'?"
    return f" Known: {', '.join(options[:12])}." if options else ""
