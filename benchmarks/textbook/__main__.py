"""Fit each textbook problem with the defaults, and compare with its truth and its information."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from benchmarks.textbook import ordinary, partial
from benchmarks.textbook.cases import Case
from bpinn_cli.api import fit

CASES = {case.solve.__name__: case for case in ordinary.CASES + partial.CASES}
NARROW = 0.1
"""Where every relative sd is below this, the posterior should have Fisher's widths."""


def measure(name: str, case: Case, seed: int, folder: Path) -> list[str]:
    (folder / "problem.yaml").write_text(
        (Path(__file__).parent / f"problems/{name}.yaml").read_text()
    )
    case.table(np.random.default_rng(seed)).to_csv(folder / "data.csv", index=False)
    start = time.perf_counter()
    result = fit(folder / "problem.yaml", folder / "run", seed=seed)
    seconds, sds, scores, widths = time.perf_counter() - start, case.relative_sds(), [], []
    for key, value in case.truth.items():
        draws = np.asarray(result.inference_data["posterior"][key]).ravel()
        scores.append(abs(ndtri(((draws < value).sum() + 0.5) / (len(draws) + 1))))
        widths.append(np.ptp(np.quantile(draws, [0.025, 0.975])) / (3.92 * value * sds[key]))
    width = f"{min(widths):.2f} to {max(widths):.2f}" if max(sds.values()) < NARROW else ""
    return [result.status, f"{seconds:.1f}", f"{max(scores):.1f}", width]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.textbook", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_args()
    print("| Problem | Seed | Status | Seconds | Truth's score | Width over Fisher's |")
    print("|---" * 6 + "|")
    for name in options.only:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                row = measure(name, CASES[name], seed, Path(folder))
            print(f"| {' | '.join([f'`{name}`', str(seed), *row])} |", flush=True)


if __name__ == "__main__":
    main()
