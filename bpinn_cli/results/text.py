"""Users' text, made harmless in each format that shows it."""

import re


def printable(text: str) -> str:
    """One line, with control characters spelt out so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs().splitlines()))


def variable_name(name: str) -> str:
    """A name as posterior.nc can hold it: there a slash would start a group."""
    return re.sub(r"/|^\.$", "_", printable(name))


def for_markdown(text: str) -> str:
    # An underscore inside a word is not emphasis.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def for_spreadsheet(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    is_number = re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+)?", text)
    return "'" * (is_formula and not is_number) + printable(text)
