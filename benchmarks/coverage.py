"""Do 95% intervals cover? python -m benchmarks.coverage [heat_50 | yang_1d | yang_2d | darcy]"""

from collections.abc import Iterable, Iterator
from functools import partial
from statistics import fmean

import numpy as np

from benchmarks.common import Row, built_in, main, summary

FIRST_SEED = 1000


def _tally(results: Iterable[Row], field: str = "coverage") -> Row:
    runs = list(results)
    numbers = [own for run in runs for own in run["parameters"].values()]
    row = {"runs": len(runs), "ok": sum(run["status"] == "ok" for run in runs)}
    if numbers:
        row["covered"] = sum(own["q025"] <= own["truth"] <= own["q975"] for own in numbers)
    sd = {"mean sd": fmean(own["sd"] for own in numbers)} if numbers else {}
    return row | sd | {"field covered": fmean(run["metrics"][field] for run in runs)}


def heat(noise: float, n: int) -> Iterator[Row]:
    """Each data set has its own theta, drawn from the prior that inference uses."""
    thetas = np.random.default_rng(n).lognormal(np.log(0.5), 0.5, 200).tolist()
    prior = {"theta": "lognormal(log(0.5), 0.5)"}
    sources = (built_in("heat", parameters=prior, truth={"theta": theta}) for theta in thetas)
    seeded = enumerate(sources, FIRST_SEED + n)
    yield _tally(summary(source, noise=noise, n=n, seed=seed) for seed, source in seeded)


def yang(name: str) -> Iterator[Row]:
    yield _tally(summary(built_in(name), sigma=0.1, seed=FIRST_SEED + i) for i in range(50))


def darcy() -> Iterator[Row]:
    yield _tally((summary(built_in("darcy"), seed=FIRST_SEED + i) for i in range(10)), "coverage_k")


if __name__ == "__main__":
    main(
        heat_50=partial(heat, 0.25, 50),
        yang_1d=partial(yang, "yang_1d"),
        yang_2d=partial(yang, "yang_2d"),
        darcy=darcy,
    )
