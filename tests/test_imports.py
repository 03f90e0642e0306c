import re
from pathlib import Path

import bpinn_cli

STAGES = [
    *("errors", "forks", "workers", "settings", "problem", "model", "samplers", "analysis"),
    *("methods", "inference", "results", "run", "api", "cli", "__main__", "__init__"),
]


def test_each_stage_imports_only_those_before_it():
    root = Path(bpinn_cli.__file__).parent
    for path in root.rglob("*.py"):
        stage = STAGES.index(path.relative_to(root).parts[0].removesuffix(".py"))
        for imported in re.findall(r"(?:from|import) bpinn_cli\.(\w+)", path.read_text("utf-8")):
            assert STAGES.index(imported) <= stage, f"{path.name} imports {imported}"


def test_inference_never_sees_the_truth():
    root = Path(bpinn_cli.__file__).parent
    for path in [*(root / "model").rglob("*.py"), *(root / "samplers").rglob("*.py")]:
        assert not re.search(r"\bTruth\b|\.truth\b", path.read_text("utf-8")), path.name
