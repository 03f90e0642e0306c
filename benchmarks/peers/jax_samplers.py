"""NumPyro and BlackJAX on the posterior that benchmarks/samplers.py exports.

They sample the weights in units of their prior sd, with derivatives in closed form, one chain on
each of two cores, and they start from a mode.
"""

import json
import os
import sys
import time
from collections.abc import Callable

os.environ.update(JAX_NUM_CPU_DEVICES="2", JAX_ENABLE_X64="1")
import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

CHAINS = jax.device_count()


class Posterior:
    def __init__(self, path: str) -> None:
        self.arrays = dict(np.load(path))
        self.half = np.array([0.5, np.pi / 2])
        assert abs(self.energy(self.arrays["point"]) - self.arrays["energy"]) < 1e-6

    def _layers(self, x: Array, points: str) -> tuple[Array, Array, Array, Array]:
        weights = x[:-1] * self.arrays["sd"]
        width = (len(weights) - 1) // 4
        first, last = weights[: 3 * width].reshape(width, 3), weights[3 * width :]
        hidden = jnp.tanh((self.arrays[points] / self.half - 1) @ first[:, :2].T + first[:, 2])
        return hidden, first[:, :2] / self.half, last[:-1], last[-1]

    def field(self, x: Array, points: str) -> Array:
        hidden, _, output, bias = self._layers(x, points)
        return hidden @ output + bias

    def energy(self, x: Array) -> Array:
        arrays = self.arrays
        hidden, slopes, output, _ = self._layers(x, "inside")
        heat = (1 - hidden**2) * (slopes[:, 0] + 2 * x[-1] * hidden * slopes[:, 1] ** 2) @ output
        rows = (
            x,
            heat * arrays["inside_weights"],
            self.field(x, "edges") * arrays["edge_weights"] - arrays["edge_target"],
            self.field(x, "nodes") @ arrays["mixing"] - arrays["target"],
        )
        return jnp.sum(jnp.concatenate(rows) ** 2) / 2

    def record(self, x: Array) -> Array:
        return jnp.concatenate([x[-1:], self.field(x, "probes")])


def nuts(posterior: Posterior, dense: bool) -> Array:
    kernel = numpyro.infer.NUTS(potential_fn=posterior.energy, dense_mass=dense)
    chains = numpyro.infer.MCMC(
        kernel, num_warmup=200, num_samples=200, num_chains=CHAINS, progress_bar=False
    )
    chains.run(jax.random.PRNGKey(0), init_params=jnp.tile(posterior.arrays["point"], (CHAINS, 1)))
    return jax.vmap(jax.vmap(posterior.record))(chains.get_samples(group_by_chain=True))


def mclmc(posterior: Posterior) -> Array:
    steps, thinning = 100_000, 100

    def log_density(x: Array) -> Array:
        return -posterior.energy(x)

    def chain(key: Array) -> Array:
        first, second, third = jax.random.split(key, 3)
        state = blackjax.mcmc.mclmc.init(jnp.asarray(posterior.arrays["point"]), log_density, first)
        state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
            mclmc_kernel=blackjax.mcmc.mclmc.build_kernel(),
            logdensity_fn=log_density,
            num_steps=steps,
            state=state,
            rng_key=second,
        )
        sampler = blackjax.mclmc(
            log_density, tuned.L, tuned.step_size, inverse_mass_matrix=tuned.inverse_mass_matrix
        )

        def block(state: blackjax.mcmc.integrators.IntegratorState, key: Array) -> tuple:
            keys = jax.random.split(key, thinning)
            state, _ = jax.lax.scan(lambda s, k: (sampler.step(k, s)[0], None), state, keys)
            return state, posterior.record(state.position)

        return jax.lax.scan(block, state, jax.random.split(third, steps // thinning))[1]

    return jax.pmap(chain)(jax.random.split(jax.random.PRNGKey(0), CHAINS))


SAMPLERS: dict[str, Callable[[Posterior], Array]] = {
    "nuts": lambda posterior: nuts(posterior, dense=False),
    "nuts_dense": lambda posterior: nuts(posterior, dense=True),
    "mclmc": mclmc,
}

if __name__ == "__main__":
    name, source, destination = sys.argv[1:]
    posterior = Posterior(source)
    started = time.perf_counter()
    np.save(destination, np.asarray(SAMPLERS[name](posterior)))
    print(json.dumps({"seconds": time.perf_counter() - started}))
