"""A benchmark's rows as a Markdown table, in its marked block of the manual.

A block runs from a line `<!-- bench NAME -->` to the next line `<!-- end -->`.
"""

import math
import os
import platform
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"^<!-- bench (\w+) -->\n(.*?)^<!-- end -->$", re.DOTALL | re.MULTILINE)


def markdown(rows: Sequence[Mapping[str, object]]) -> str:
    """A column that is empty in every row is left out."""
    header = list(dict.fromkeys(key for row in rows for key in row))
    header = [key for key in header if any(_shown(row.get(key)) for row in rows)]
    body = [[_shown(row.get(key)) for key in header] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *body))


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float) and abs(value) < 1000:
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    if isinstance(value, int | float):
        return "" if math.isnan(value) else f"{value:,.0f}"
    return "" if value is None else str(value).replace("|", r"\|")


def fill(
    name: str, rows: Sequence[Mapping[str, object]], seconds: float, docs: Path = DOCS
) -> None:
    """A benchmark that was skipped leaves its block as it is."""
    if not rows:
        return
    taken = f"{seconds / 60:.0f} minutes" if seconds > 90 else f"{seconds:.0f} s"
    stamp = f"Measured on {date.today()} in {taken}, on {_machine()}."
    rewrite(name, f"{markdown(rows)}\n{stamp}\n", docs)


def rewrite(name: str, text: str, docs: Path = DOCS) -> None:
    block = f"<!-- bench {name} -->\n{text}<!-- end -->"
    for page in (*docs.glob("*.md"), *docs.parent.glob("README.md")):
        old = page.read_text("utf-8")
        if (new := BLOCK.sub(lambda one: block if one[1] == name else one[0], old)) != old:
            page.write_text(new, "utf-8")


def _machine() -> str:
    about = Path("/proc/cpuinfo")
    named = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    return f"{os.process_cpu_count()} cores of {named[1] if named else platform.machine()}"
