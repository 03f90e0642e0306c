import re
from pathlib import Path

from benchmarks import common, pages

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
    assert f"{common.WRITES_MANUAL}=1" in Path(pages.DOCS, "../make/bench.mk").read_text()
