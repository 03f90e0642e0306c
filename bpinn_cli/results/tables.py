"""Tables as CSV, Markdown and LaTeX."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_json

from bpinn_cli.results.folder import write_text
from bpinn_cli.results.latex import for_latex
from bpinn_cli.results.text import for_markdown, for_spreadsheet, printable

if TYPE_CHECKING:
    import pandas as pd

type Row = Mapping[str, Any]
ROWS_AT_ONCE = 20_000
MOST_ANSWERS = 24
MODELS = {
    "paper": "the paper's posterior, not a calibrated interval",
    "calibrated": "the calibrated posterior",
}


class Precise(float):
    """A number that is shown with as many digits as its uncertainty warrants."""

    digits = 3

    @classmethod
    def of(cls, value: float | None, sd: float | None) -> Precise:
        number = cls(math.nan if value is None else value)
        if value and sd and math.isfinite(value / sd):
            number.digits = min(3 + max(0, int(math.log10(abs(value / sd)))), 12)
        return number


def shown(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.{getattr(value, 'digits', 3)}g}"
    return printable(str(value))


@dataclass(frozen=True)
class Table:
    """`name` is the stem of its files. `links` gives the page's addresses for first cells.

    A `folded` one opens on a click.
    """

    name: str
    title: str
    rows: Sequence[Row]
    note: str = ""
    links: Mapping[str, str] = field(default_factory=dict)
    folded: bool = False

    @property
    def columns(self) -> list[str]:
        return _columns(self.rows)

    @property
    def cells(self) -> list[list[str]]:
        columns = self.columns
        return [[shown(row.get(column)) for column in columns] for row in self.rows]

    def markdown(self) -> str:
        lines = [[*map(for_markdown, line)] for line in (self.columns, *self.cells)]
        lines.insert(1, ["---"] * len(self.columns))
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        head, *body = (
            " & ".join(for_latex(printable(cell)) for cell in line) + r" \\"
            for line in (self.columns, *self.cells)
        )
        begin = rf"\begin{{tabular}}{{{'l' * len(self.columns)}}}"
        return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", "\\end{tabular}\n"])

    def save(self, folder: Path) -> None:
        write_text(folder / f"{self.name}.csv", as_csv(self.rows))
        write_text(folder / f"{self.name}.md", self.markdown())
        write_text(folder / f"{self.name}.tex", self.latex())


def estimates(summary: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The statistics of the parameters, and then of the derived values."""
    return dict(summary["parameters"]) | summary.get("derived", {})


def parameter_table(summary: Mapping[str, Any]) -> Table:
    return Table("parameters", "Parameters", _statistics(summary, "parameters", "parameter"))


def derived_table(summary: Mapping[str, Any]) -> Table:
    return Table("derived", "Derived values", _statistics(summary, "derived", "derived"))


def _statistics(summary: Mapping[str, Any], key: str, heading: str) -> list[Row]:
    return [
        {heading: name, "mean": Precise.of(p["mean"], p["sd"]), "sd": p["sd"]}
        | {"2.5%": Precise.of(p["q025"], p["sd"]), "97.5%": Precise.of(p["q975"], p["sd"])}
        | ({"truth": Precise.of(p["truth"], p["sd"])} if "truth" in p else {})
        | mixing(p, summary)
        | ({"identified": p["identified"]} if "identified" in p else {})
        for name, p in summary.get(key, {}).items()
    ]


def answer_table(summary: Mapping[str, Any]) -> Table:
    """Parameters and derived values together, in few columns. Of many, the shared come first."""
    rows = [*parameter_table(summary).rows, *derived_table(summary).rows]
    named = {str(row.get("parameter", row.get("derived"))): row for row in rows}
    names = list(named)
    if len(names) > MOST_ANSWERS:
        names = ([name for name in names if not name.endswith("]")] or names)[:MOST_ANSWERS]
    answers = [
        {
            "parameter": name
            + " (derived)" * ("derived" in row)
            + " (not identified)" * (not row.get("identified", True)),
            "mean": row["mean"],
            "sd": row["sd"],
            "95% interval": f"[{shown(row['2.5%'])}, {shown(row['97.5%'])}]",
        }
        | {key: row[key] for key in ("truth", "ESS", "R-hat") if key in row}
        for name in names
        for row in [named[name]]
    ]
    left = [row for name, row in named.items() if name not in names]
    loose = sum(not row.get("identified", True) for row in left)
    note = f"{len(left)} more are in the full tables" + f", {loose} not identified" * bool(loose)
    return Table("answer", "The answer", answers, f"{note}." if left else "")


def findings(summary: Mapping[str, Any]) -> list[str]:
    """What was found of the errors, once for all the columns of which it is true."""
    columns: dict[str, list[str]] = {}
    for name, found in summary.get("errors", {}).items():
        lines = ", ".join(map(str, found.get("wild_rows", ())))
        where = f". Look at {'lines' if ',' in lines else 'line'} {lines}" if lines else ""
        columns.setdefault(found["sentence"] + where, []).append(name)
    return [f"{', '.join(names)}: {sentence}." for sentence, names in columns.items()]


def mixing(statistics: Mapping[str, Any], summary: Mapping[str, Any]) -> dict[str, Any]:
    """Importance sampling runs no chains, and so has no R-hat."""
    ess, rhat = statistics["ess"], statistics["rhat"]
    chains = {"R-hat": "undefined" if rhat is None else f"{rhat:.3f}"}
    return {"ESS": ess and round(ess)} | ({} if summary["sampler"] == "importance" else chains)


def _columns(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _csv_lines(lines: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [for_spreadsheet(v) if isinstance(v, str) else v if v == v else None for v in line]
        for line in lines
    )
    return text.getvalue()


def as_csv(rows: Sequence[Row]) -> str:
    """With every digit of each number."""
    columns = _columns(rows)
    return _csv_lines([columns, *(map(row.get, columns) for row in rows)])


def frame_as_csv(frame: pd.DataFrame) -> Iterator[str]:
    """Numbers, dates and names, piece by piece."""
    others = [name for name in frame if frame[name].dtype.kind != "f"]
    if not others:
        yield from numbers_as_csv(list(frame.columns), frame.to_numpy())
        return
    yield _csv_lines([frame.columns])
    frame = frame.astype(dict.fromkeys(others, str))
    for start in range(0, len(frame), ROWS_AT_ONCE):
        yield _csv_lines(frame[start : start + ROWS_AT_ONCE].itertuples(index=False))


def numbers_as_csv(columns: Sequence[str], numbers: np.ndarray) -> Iterator[str]:
    """A large (rows, columns) array, piece by piece. NaN is an empty cell."""
    yield _csv_lines([columns])
    for start in range(0, len(numbers), ROWS_AT_ONCE):
        # This JSON writer prints a float's shortest exact digits ten times faster than pandas.
        text = to_json(numbers[start : start + ROWS_AT_ONCE].tolist()).decode()
        yield text[2:-2].replace("],[", "\n").replace("NaN", "") + "\n"
