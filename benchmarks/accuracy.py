"""Are the answers right? python -m benchmarks.accuracy [paper | seeds | exact | exact_more]"""

from collections.abc import Iterator

from benchmarks.common import Row, built_in, inference, main, summary
from bpinn_cli.analysis.references import exact_posterior

TABLE_1 = (
    *((0.01, n) for n in (50, 500, 1000, 5000)),
    *((0.1, n) for n in (500, 1000, 5000, 10000)),
    *((0.25, 1000), (0.25, 5000), (0.5, 5000)),
)
SEEDS = (101, 102, 103, 104, 105)


def paper() -> Iterator[Row]:
    """Paper 1's posterior at its headline setting."""
    for seed in SEEDS:
        result = summary(built_in("heat"), model="paper", noise=0.1, n=5000, seed=seed)
        yield {"seed": seed, "status": result["status"], "rmse": result["metrics"]["rmse"]}


def seeds() -> Iterator[Row]:
    """Two sampler seeds on the same data."""
    for noise, n in ((0.1, 5000), (0.25, 1000), (0.5, 5000)):
        settings = {"model": "paper", "noise": noise, "n": n, "data_seed": SEEDS[0]}
        results = [summary(built_in("heat"), seed=seed, **settings) for seed in SEEDS[1:3]]
        one, other = (result["parameters"]["theta"] for result in results)
        yield {
            "noise": noise,
            "n": n,
            "statuses": " ".join(result["status"] for result in results),
            "gap in sd": abs(one["mean"] - other["mean"]) / one["sd"],
        }


def _against_exact(name: str, noise: float, n: int) -> Row:
    run = inference(built_in(name), noise=noise, n=n, seed=SEEDS[0], sampler={"ess": 2000})
    outcome, assessment = run.run()
    law = exact_posterior(run.problem, run.truth, outcome.draws.standard.mean((0, 1)))
    assert law is not None
    ours, sds = assessment.summary["parameters"].values(), law.covariance.diagonal().sqrt().tolist()
    triples = list(zip(ours, law.mean.tolist(), sds, strict=True))
    return {
        "problem": name,
        "noise": noise,
        "n": n,
        "status": assessment.summary["status"],
        "shift in sd": max(abs(own["mean"] - mean) / sd for own, mean, sd in triples),
        "sd error": max(abs(own["sd"] / sd - 1) for own, _, sd in triples),
        "ess": min(own["ess"] for own in ours),
        "rmse": assessment.summary["metrics"]["rmse"],
    }


def exact() -> Iterator[Row]:
    """The calibrated model against the closed form's posterior, at each setting of Table 1."""
    return (_against_exact("heat", noise, n) for noise, n in TABLE_1)


def exact_more() -> Iterator[Row]:
    for name in ("advection_diffusion", "heat_2d", "burgers"):
        yield _against_exact(name, 0.1, 5000)
        yield _against_exact(name, 0.25, 200)


if __name__ == "__main__":
    main(paper=paper, seeds=seeds, exact=exact, exact_more=exact_more)
