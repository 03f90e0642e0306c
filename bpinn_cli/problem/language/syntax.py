"""Text to Python's syntax tree, with advice on notation that is not ours."""

import ast
import re
import unicodedata
import warnings

from bpinn_cli.errors import InputError

MAX_CHARACTERS = 10_000
DERIVATIVES = "Write derivatives as u_t, u_xx, diff(u, x, 2), grad(u) or laplacian(u)."
TOO_LONG = "the expression has too many parts. Name some of them as definitions."

# Every name gets this prefix before Python parses the text, so `lambda` is a name like any other.
_PREFIX = "_"
_NAME = re.compile(r"(?<![\w.])(?=[^\W\d])")
_DATE = re.compile(r"(?<![\w.])(?:19|20)\d\d-[01]\d-[0-3]\d(?![\d.])")
_DATED_ARGUMENT = re.compile(rf"(?<=[=,])\s*({_DATE.pattern}(?:[T ]\s*\d[\w:.+\- ]*?)?)\s*(?=[,)])")
_SUPERSCRIPT = re.compile("⁻?[⁰¹²³⁴-⁹]+")
_TYPESET = str.maketrans(
    dict.fromkeys("\u2212\u2013", "-")
    | dict.fromkeys("\u00d7\u00b7\u22c5\u2217", "*")
    | {"\n": " ", "\u200b": ""}
)
_ADVICE = {
    r"[∂∇∆'\u2032]|_\{|\bd\^?\(?\d\)?[^\W\d]": DERIVATIVES,
    r"\|": "Write an absolute value as abs(x).",
    r"[\\{}$]": "Write plain text with round brackets, not LaTeX.",
}


def normalise(text: str) -> str:
    """One spelling for text that was pasted from a paper."""
    if text.isascii():
        return text.replace("\n", " ").strip()
    powers = _SUPERSCRIPT.sub(lambda match: f"^({match[0]})", text)
    return unicodedata.normalize("NFKC", powers).translate(_TYPESET).strip()


def misplaced_date(date: str) -> InputError:
    return InputError(
        f"{date} is a date, and a number is needed here. With a 'time_unit' and two dates as its "
        "interval, t counts from the first, and a date may be a whole place in at() or integral()."
    )


def syntax_tree(text: str) -> ast.expr:
    """An argument that is a date becomes a string."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the expression is longer than {MAX_CHARACTERS:,} characters.")
    text = normalise(text)
    if found := _DATE.search(_DATED_ARGUMENT.sub("", text)):
        raise misplaced_date(found[0])
    quoted = _DATED_ARGUMENT.sub(r'"\1"', text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(_NAME.sub(_PREFIX, quoted.replace("^", "**")), mode="eval").body
    except RecursionError, MemoryError:
        raise InputError(TOO_LONG) from None
    except SyntaxError, ValueError:
        usual = "Check its brackets, write products with *, as in 2*x, and leave out units."
        advice = next((tip for form, tip in _ADVICE.items() if re.search(form, text)), usual)
        raise InputError(f"cannot read '{text[:80]}'. {advice}") from None


def name_of(identifier: str) -> str:
    return identifier.removeprefix(_PREFIX)


def as_written(node: ast.expr) -> str:
    """A string's content, or else the text without spaces, since 15/6/2026 may be a date too."""
    match node:
        case ast.Constant(value=str(text)):
            return text.replace(_PREFIX, "")
    return ast.unparse(node).replace(" ", "")


def names_in(text: str) -> set[str]:
    """The names that an expression uses, other than those of functions and shapes."""
    nodes = list(ast.walk(syntax_tree(text)))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = {call.func for call in calls}
    called |= {a for c in calls if getattr(c.func, "id", "") == f"{_PREFIX}inside" for a in c.args}
    return {name_of(node.id) for node in nodes if isinstance(node, ast.Name) and node not in called}
