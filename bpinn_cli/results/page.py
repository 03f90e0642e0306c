"""One offline HTML page, with its tables and figures also saved as files beside it."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bpinn_cli.results.figures import Picture
from bpinn_cli.results.folder import REPORT, write_bytes, write_text
from bpinn_cli.results.tables import Table
from bpinn_cli.results.text import printable_lines

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"base64": lambda png: b64encode(png).decode(), "printable": printable_lines}


@dataclass(frozen=True)
class Listing:
    """Text in a fixed width. A `folded` one opens on a click."""

    title: str
    text: str
    folded: bool = False


Section = Table | Picture | Listing


def write_page(
    folder: Path,
    title: str,
    lead: str,
    sections: Sequence[Section],
    status: str = "",
    reasons: Sequence[str] = (),
    words: Sequence[str] = (),
) -> None:
    """A table without rows is left out, and so are its files from an earlier report.

    `words` are paragraphs that explain the status.
    """
    kept = []
    for section in sections:
        if isinstance(section, Table):
            if not section.rows:
                for stale in folder.glob(f"tables/{section.name}.*"):
                    stale.unlink()
                continue
            section.save(folder / "tables")
        elif isinstance(section, Picture):
            write_bytes(folder / "figures" / f"{section.name}.png", section.png)
        kept.append((type(section).__name__, section))
    page = TEMPLATES.get_template("page.html").render(
        title=title, lead=lead, status=status, reasons=reasons, words=words, sections=kept
    )
    write_text(folder / REPORT, page)
