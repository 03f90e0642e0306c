import re
import runpy
import sys

import pytest

from benchmarks import common, examples, pages

MAKEFILE = pages.DOCS.parent / "make" / "bench.mk"

PAGE = """\
Before.
<!-- bench quick -->
typed by hand
<!-- end -->
<!-- bench quicker -->
kept
<!-- end -->
"""


def test_a_benchmark_fills_its_own_block_and_nothing_else(tmp_path):
    (page := tmp_path / "page.md").write_text(PAGE)
    pages.fill("quick", [], 1.0, tmp_path)
    assert page.read_text() == PAGE

    rows = [{"data": r"a|\1", "seconds": 4.3219, "unused": None}, {"seconds": 11650.2, "ok": True}]
    for _ in range(2):
        pages.fill("quick", rows, 600.0, tmp_path)
    blocks = dict(pages.BLOCK.findall(page.read_text()))
    *table, _, stamp = blocks["quick"].splitlines()
    assert table == [
        "| data | seconds | ok |",
        "| --- | --- | --- |",
        r"| a\|\1 | 4.32 |  |",
        "|  | 11,650 | yes |",
    ]
    assert re.match(r"Measured on \d{4}-\d\d-\d\d in 10 minutes, on \d+ cores", stamp)
    assert blocks["quicker"] == "kept\n" and page.read_text().startswith("Before.\n")


def test_only_make_bench_changes_the_manual(tmp_path, monkeypatch):
    filled = []
    monkeypatch.setattr(common, "OUT", tmp_path)
    monkeypatch.setattr(pages, "fill", lambda name, *_: filled.append(name))
    monkeypatch.delenv(common.WRITES_MANUAL, raising=False)
    common.publish("trial", [{"seconds": 1.0}])
    monkeypatch.setenv(common.WRITES_MANUAL, "1")
    common.publish("whole", [{"seconds": 1.0}])
    assert filled == ["whole"] and (tmp_path / "trial.csv").exists()
    assert f"{common.WRITES_MANUAL}=1" in MAKEFILE.read_text()


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_each_block_of_the_manual_has_a_part_of_make_bench_that_fills_it(monkeypatch):
    parts = {f"{name}_example" for name in examples.FOLDERS}
    monkeypatch.setattr(common, "main", lambda **own: parts.update(own))
    (names,) = re.findall(r"^BENCHMARKS = (.*)", MAKEFILE.read_text(), re.MULTILINE)
    for name in names.split():
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_module(f"benchmarks.{name}", run_name="__main__")
    for page in (*pages.DOCS.glob("*.md"), pages.DOCS.parent / "README.md"):
        assert dict(pages.BLOCK.findall(page.read_text("utf-8"))).keys() <= parts, page.name
