import re
from pathlib import Path

import bpinn_cli

ROOT = Path(bpinn_cli.__file__).parent
STAGES = [
    *("errors", "settings", "numerics", "problem", "noise", "solvers", "samplers", "posteriors"),
    *("analysis", "papers", "methods", "inference", "results", "run", "api", "cli"),
    *("__main__", "__init__"),
]


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for imported in re.findall(r"(?:from|import) bpinn_cli\.([\w.]+)", path.read_text("utf-8")):
            yield path.relative_to(ROOT), imported


def test_each_stage_imports_only_those_before_it():
    for path, imported in imports("."):
        stage = STAGES.index(path.parts[0].removesuffix(".py"))
        assert STAGES.index(imported.split(".")[0]) <= stage, f"{path} imports {imported}"


def test_only_methods_imports_the_papers_and_they_do_not_know_each_other():
    for path, imported in imports("."):
        if imported.startswith("papers") and path != Path("methods.py"):
            assert path.parts[0] == "papers", f"{path} imports {imported}"
            assert imported.split(".")[1] in (path.parts[1], "common"), f"{path}: {imported}"


def test_samplers_know_no_equations_and_no_solvers_insides():
    for path, imported in imports("samplers"):
        is_foreign = imported.startswith(("problem", "noise", "solvers"))
        assert not is_foreign or imported == "solvers.base", f"{path} imports {imported}"


def test_inference_never_sees_the_truth():
    for folder in ("noise", "solvers", "samplers", "posteriors", "papers"):
        for path in (ROOT / folder).rglob("*.py"):
            # The papers' losses are metrics, which are taken once the sampling is over.
            if path.name != "losses.py":
                assert not re.search(r"\bTruth\b|\.truth\b", path.read_text("utf-8")), path.name
