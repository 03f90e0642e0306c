"""Every path through the command, on small and large inputs: python -m benchmarks.paths"""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import problems
from benchmarks.common import Row, main, timed, timed_run

SEED = 41
"""Nothing was tuned on this seed's data."""
SIZES = (50, 5000, 100_000, 1_000_000)
MODERATE = 2000
POINTS = 100_000
WORK = tempfile.TemporaryDirectory()
FOLDER = Path(WORK.name)


def run(*keys: str, seed: int = SEED) -> Row:
    cost, summary = timed_run(*keys, f"seed={seed}")
    return cost | {key: summary.get(key) for key in ("status", "sampler", "features")}


def problem(sections: problems.Sections) -> str:
    return f"problem={problems.saved(sections, FOLDER / 'problem.yaml')}"


def measured(count: int) -> Path:
    sections = problems.built_in_sections("fisher_kpp")
    return problems.measured(sections, count, FOLDER / f"measured_{count}.yaml")


def commands() -> Iterator[Row]:
    """Those that sample nothing, as the median of three."""
    cases: dict[str, tuple[str | Path, ...]] = {
        "--help": ("--help",),
        "run --help": ("run", "--help"),
        "a bad key": ("run", "nosie=0.1"),
        "a bad value": ("run", "n=-5"),
    }
    cases |= {f"check, {count} rows": ("check", measured(count)) for count in SIZES}
    for name, words in cases.items():
        costs = sorted((timed(*words) for _ in range(3)), key=lambda cost: cost["seconds"])
        yield {"command": name} | costs[1]
    yield {"command": "init"} | timed("init", FOLDER / "starter")


def sizes() -> Iterator[Row]:
    paths = {
        "paper 1, sparse": ("pde=heat",),
        "paper 1, gaussian": ("pde=heat", "prior=gaussian"),
        "paper 2": ("pde=elliptic",),
        "calibrated, collapsed": ("pde=heat", "model=calibrated", "sampler=collapsed"),
        "calibrated, laplace": ("pde=heat", "model=calibrated", "sampler=laplace"),
        "calibrated, exact": ("pde=heat", "model=calibrated"),
        "calibrated, a thin front": (problem(problems.front()), "solver=network"),
    }
    for name, keys in paths.items():
        yield from ({"path": name, "n": n} | run(*keys, f"n={n}") for n in SIZES)
    for n in SIZES:
        yield {"path": "calibrated, nonlinear CSV", "n": n} | run(f"problem={measured(n)}")
    for n in (SIZES[0], SIZES[-1]):
        yield {"path": "paper 1, sa_sgld", "n": n} | run("pde=heat", "sampler=sa_sgld", f"n={n}")


def tenfold() -> Iterator[Row]:
    """Heat at two sizes. The paper's searches vary much between seeds, so this takes a median."""
    for model in ("calibrated", "paper"):
        for n in (50_000, 500_000):
            runs = [run("pde=heat", f"model={model}", f"n={n}", seed=SEED + k) for k in range(3)]
            seconds = [own["seconds"] for own in runs]
            yield {"model": model, "n": n, "seconds": statistics.median(seconds)} | {
                "each": " ".join(f"{own:.1f}" for own in seconds),
                "statuses": " ".join(own["status"] for own in runs),
            }


def coordinates() -> Iterator[Row]:
    for count in range(1, 6):
        for name, sections, model in (
            ("calibrated", problems.cooling(count), "calibrated"),
            ("paper 1", problems.cooling(count), "paper"),
            ("paper 2", problems.screened(count), "paper"),
        ):
            keys = (problem(sections), f"model={model}", f"n={MODERATE}")
            yield {"path": name, "dimensions": count, "n": MODERATE} | run(*keys)
    for name, sections, model in (
        ("calibrated", problems.cooling(5), "calibrated"),
        ("paper 2", problems.screened(5), "paper"),
    ):
        keys = (problem(sections), f"model={model}", f"n={SIZES[-1]}")
        yield {"path": name, "dimensions": 5, "n": SIZES[-1]} | run(*keys)


def parameters() -> Iterator[Row]:
    for count in (1, 2, 5, 10):
        for model in ("calibrated", "paper"):
            keys = (problem(problems.heated(count)), f"model={model}", f"n={MODERATE}")
            yield {"model": model, "parameters": count} | run(*keys)


def results() -> Iterator[Row]:
    """`predict` and `report` on each kind of run. The points lie in all of the domains."""
    inside = np.random.default_rng(SEED).uniform(0, 0.7, (POINTS, 3))
    pd.DataFrame(inside, columns=["t", "x", "y"]).to_csv(FOLDER / "points.csv", index=False)
    runs = {
        "paper 1": ("pde=heat",),
        "paper 2": ("pde=elliptic",),
        "exact": ("pde=heat", "model=calibrated"),
        "random features": ("pde=heat", "model=calibrated", "solver=network"),
        "learned features": (problem(problems.front()), "solver=network"),
    }
    for name, keys in runs.items():
        out = FOLDER / name
        timed("run", *keys, f"seed={SEED}", f"out={out}")
        yield {"command": "predict", "run": name} | timed("predict", out, FOLDER / "points.csv")
        yield {"command": "report", "run": name} | timed("report", out)
        yield {"command": "run again", "run": name} | timed(
            "run", *keys, f"seed={SEED}", f"out={out}"
        )


def sweep() -> Iterator[Row]:
    """Two hundred small jobs on every core."""
    out = FOLDER / "sweep"
    grid = (problem(problems.cooling(1)), "n=50,100,200,400", "seed=range(50)", f"out={out}")
    words = ("run", "-m", *grid, "hydra/launcher=joblib")
    yield {"command": "run"} | timed(*words)
    yield {"command": "run again"} | timed(*words)
    yield {"command": "report"} | timed("report", out)


if __name__ == "__main__":
    main(
        commands=commands,
        sizes=sizes,
        tenfold=tenfold,
        coordinates=coordinates,
        parameters=parameters,
        results=results,
        sweep=sweep,
    )
