"""report.html for one run."""

from html import escape

import pandas as pd

from bpinn_cli.results.folder import write_text
from bpinn_cli.results.result import Result


def write_report(result: Result) -> None:
    summary = result.summary
    reasons = "".join(f"<li>{escape(reason)}</li>" for reason in summary["reasons"])
    page = f"""<!doctype html><meta charset="utf-8"><title>bpinn</title>
<h1>{escape(summary["problem"])}: {summary["status"]}</h1><ul>{reasons}</ul>
{pd.DataFrame(summary["parameters"]).T.to_html()}
{pd.DataFrame([summary["metrics"]]).to_html(index=False)}
<pre>{escape(result.problem_file.text)}</pre>
"""
    write_text(result.folder / "report.html", page)
