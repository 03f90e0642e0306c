"""Text that pdflatex compiles with no package, whatever its characters."""

import re
import unicodedata

SYMBOLS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # A row that began with one of these would be read as an argument of the \\ before it.
    "[": "{[}",
    "*": "{*}",
    "°": r"$^\circ$",
    "²": "$^2$",
    "³": "$^3$",
    "±": r"$\pm$",
    "·": r"$\cdot$",
    "\N{MULTIPLICATION SIGN}": r"$\times$",
    "\N{MINUS SIGN}": "$-$",
    "\N{EN DASH}": "--",
    "\N{GREEK SMALL LETTER FINAL SIGMA}": r"$\varsigma$",
    "\N{GREEK SMALL LETTER OMICRON}": "$o$",
    "ß": r"\ss{}",
    "æ": r"\ae{}",
    "ø": r"\o{}",
    "Æ": r"\AE{}",
    "Ø": r"\O{}",
} | {character: f"\\{character}" for character in "&%$#_{}"}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
LATIN_LOOKING = {
    **{"Alpha": "A", "Beta": "B", "Epsilon": "E", "Zeta": "Z", "Eta": "H", "Iota": "I"},
    **{"Kappa": "K", "Mu": "M", "Nu": "N", "Omicron": "O", "Rho": "P", "Tau": "T", "Chi": "X"},
}
"""The Greek capitals for which LaTeX has no command."""


def for_latex(text: str) -> str:
    return "".join(map(_character, text))


def _character(character: str) -> str:
    """What LaTeX has no glyph for is shown by its code point."""
    if character in SYMBOLS or character.isascii():
        return SYMBOLS.get(character, character)
    if re.fullmatch("[\u0391-\u03a9\u03b1-\u03c9]", character):
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        name = name.capitalize() if character.isupper() else name.lower()
        return LATIN_LOOKING.get(name, f"$\\{name}$")
    plain = unicodedata.normalize("NFKD", character)
    if len(plain) == 2 and plain[0].isascii() and plain[0].isalpha() and plain[1] in ACCENTS:
        return f"\\{ACCENTS[plain[1]]}{{{plain[0]}}}"
    return f"{{[}}U+{ord(character):04X}]" if plain == character else for_latex(plain)
