"""What a user would write by hand: the method of lines in diffrax, under NumPyro's NUTS.

Space has central differences, time has Tsit5, and gradients are taken forward,
which is quickest for so few parameters. Each of two cores has a chain, which starts at the answer.
It moves in units of the priors, with a dense mass matrix and a short warm-up of shallow trees.

    method_of_lines.py grid PROBLEM DATA.csv START.json
    method_of_lines.py sample PROBLEM DATA.csv START.json CELLS SEED
"""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

os.environ.update(JAX_NUM_CPU_DEVICES="2", JAX_ENABLE_X64="1")
import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr, ndtri
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

CHAINS = jax.device_count()
WARM_UP, BLOCK, ESS = 300, 50, 1000
TOLERANCE = 1e-7
"""Stability sets the steps, so it costs little. At 1e-4 the gradients are too rough for NUTS."""
CELLS = sorted(first * 2**doublings for first in (8, 12) for doublings in range(8))
TOLERATED_SHIFT = 0.2
"""In posterior sd: what bpinn's own benchmarks count as the same posterior."""

type Values = dict[str, Array]


@dataclass(frozen=True)
class Equation:
    """`rates(u, h, **parameters)` is u_t at the nodes, and `start(x, **parameters)` is u at 0."""

    ends: tuple[float, float]
    priors: dict[str, dist.Distribution]
    start: Callable[..., Array]
    rates: Callable[..., Array]
    size: float = 1.0


def _consolidation(p: Array, h: float, cv: Array, load: Array) -> Array:
    return jnp.pad(cv * jnp.diff(jnp.append(p, p[-2]), 2) / h**2, (1, 0))


def _fisher(u: Array, h: float, D: Array, r: Array) -> Array:
    return D * jnp.diff(jnp.pad(u, 1, "reflect"), 2) / h**2 + r * u * (1 - u)


def _burgers(u: Array, h: float, a: Array, nu: Array) -> Array:
    return jnp.pad(nu * jnp.diff(u, 2) / h**2 - a * (u[2:] ** 2 - u[:-2] ** 2) / (4 * h), 1)


EQUATIONS = {
    "consolidation": Equation(
        (0, 6),
        {"cv": dist.LogUniform(0.05, 100), "load": dist.Normal(100, 50)},
        lambda z, cv, load: load * (z > 0),
        _consolidation,
        size=100,
    ),
    "fisher": Equation(
        (0, 15),
        {"D": dist.LogNormal(0, 1), "r": dist.LogNormal(0, 1)},
        lambda x, **_: 0.5 * jnp.exp(-(x**2)),
        _fisher,
    ),
    "burgers": Equation(
        (-1, 1),
        {"a": dist.Normal(0, 2), "nu": dist.LogNormal(np.log(0.05), 2)},
        lambda x, **_: -jnp.sin(np.pi * x),
        _burgers,
    ),
}


def forward(equation: Equation, data: np.ndarray, cells: int) -> Callable[[Values], Array]:
    """The solution at each row's time and place, by cubics through the four nearest nodes."""
    x, h = np.linspace(*equation.ends, cells + 1, retstep=True)
    times, moment = np.unique(data[:, 0], return_inverse=True)
    first = np.clip((data[:, 1] - x[0]) // h - 1, 0, cells - 3).astype(int)
    nodes, offsets = first[:, None] + np.arange(4), (data[:, 1] - x[first]) / h
    weights = np.vander(offsets, 4) @ np.linalg.inv(np.vander(np.arange(4), 4))

    def predict(values: Values) -> Array:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, u, values: equation.rates(u, h, **values)),
            diffrax.Tsit5(),
            *(0.0, times[-1], None, equation.start(jnp.asarray(x), **values), values),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(
                TOLERANCE, TOLERANCE * equation.size, pcoeff=0.4, icoeff=0.3
            ),
            adjoint=diffrax.ForwardMode(),
            max_steps=20_000,
            throw=False,
        )
        return (solution.ys[moment[:, None], nodes] * weights).sum(1)

    return predict


def grid(equation: Equation, data: np.ndarray, start: dict[str, float]) -> dict[str, float]:
    """The fewest cells that shift the mode by at most `TOLERATED_SHIFT`, by Richardson's rule."""
    names = list(equation.priors)
    point = np.array([start[name] for name in names])

    @cache
    def step(cells: int) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Newton's from the start, and the sds."""
        predict = forward(equation, data, cells)
        both = jax.jacfwd(lambda p: (predict(dict(zip(names, p, strict=True))),) * 2, has_aux=True)
        slopes, fitted = map(np.asarray, jax.jit(both)(point))
        inverse = np.linalg.inv(slopes.T @ slopes)
        return inverse @ slopes.T @ (data[:, 2] - fitted), start[
            "sigma"
        ] * inverse.diagonal() ** 0.5

    def shift(cells: int) -> float:
        (coarse, _), (fine, sds) = step(cells), step(2 * cells)
        return float(np.max(4 / 3 * abs(coarse - fine) / sds))

    cells = next(cells for cells in CELLS if shift(cells) <= TOLERATED_SHIFT)
    return {"cells": cells, "shift": shift(cells)}


def sample(
    equation: Equation, data: np.ndarray, start: dict[str, float], cells: int, seed: int
) -> dict[str, object]:
    """Until the least ESS is enough. `seconds` has the warm-up, and no compiling."""
    predict, spread = forward(equation, data, cells), data[:, 2].std()
    priors = equation.priors | {"sigma": dist.LogUniform(1e-4 * spread, 10 * spread)}

    def values_at(standard: Array) -> Values:
        return {name: priors[name].icdf(ndtr(z)) for name, z in zip(priors, standard, strict=True)}

    def energy(standard: Array) -> Array:
        values = values_at(standard)
        sigma = values.pop("sigma")
        errors = (data[:, 2] - predict(values)) / sigma
        return (standard @ standard + errors @ errors) / 2 + len(data) * jnp.log(sigma)

    kernel = numpyro.infer.NUTS(
        potential_fn=energy,
        step_size=1e-3,
        dense_mass=True,
        regularize_mass_matrix=False,
        max_tree_depth=(5, 10),
        forward_mode_differentiation=True,
    )
    keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
    point = ndtri(jnp.array([prior.cdf(start[name]) for name, prior in priors.items()]))
    first = jax.jit(lambda: kernel.init(keys[0], WARM_UP, point))()
    states = jax.tree.map(lambda x: np.stack([x] * CHAINS), first)._replace(rng_key=keys)

    def transition(state: numpyro.infer.hmc.HMCState, _: None) -> tuple:
        state = kernel.sample(state, (), {})
        return state, (values_at(state.z), state.num_steps)

    block = jax.pmap(lambda state: jax.lax.scan(transition, state, length=BLOCK))
    block = block.lower(states).compile()
    started, blocks, ess = time.perf_counter(), [], {"": 0.0}
    while min(ess.values()) < ESS:
        states, kept = block(states)
        blocks.append(jax.device_get(kept))
        if len(blocks) * BLOCK > WARM_UP:
            draws = {n: np.hstack([own[n] for own, _ in blocks])[:, WARM_UP:] for n in start}
            ess = {name: float(effective_sample_size(own)) for name, own in draws.items()}
    return {
        "seconds": time.perf_counter() - started,
        "gradients": int(sum(steps.sum() for _, steps in blocks)),
        "rhat": max(float(split_gelman_rubin(own)) for own in draws.values()),
        "parameters": {
            name: {"mean": own.mean(), "sd": own.std(), "ess": ess[name]}
            for name, own in draws.items()
        },
    }


if __name__ == "__main__":
    task, name, file, start, *numbers = sys.argv[1:]
    data = np.loadtxt(file, delimiter=",", skiprows=1)
    work = {"grid": grid, "sample": sample}[task]
    print(json.dumps(work(EQUATIONS[name], data, json.loads(start), *map(int, numbers))))
