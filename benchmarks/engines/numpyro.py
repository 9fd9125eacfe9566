"""NumPyro in float64, with one device per chain."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from time import perf_counter

import jax
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model

from benchmarks.data import Data, model_of
from benchmarks.engines import CHAINS, DRAWS, Fit, points
from benchmarks.peer_models import DENSE, in_numpyro

numpyro.enable_x64()
numpyro.enable_validation(False)
numpyro.set_host_device_count(CHAINS)


def _keys(seed: int) -> jax.Array:
    return jax.random.split(jax.random.PRNGKey(seed), CHAINS)


class Prepared:
    def __init__(self, name: str, data: Data) -> None:
        self.model = partial(getattr(in_numpyro, model_of(name)), **data)
        self.dense = name in DENSE

    @cached_property
    def chains(self) -> Callable:
        """A whole run as one program, compiled ahead so that sampling is timed alone."""

        def chain(key: jax.Array) -> tuple[dict, jax.Array]:
            kernel = NUTS(self.model, dense_mass=self.dense)
            mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, progress_bar=False)
            mcmc.run(key)
            return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

        return jax.pmap(chain).lower(_keys(0)).compile()


prepare = Prepared


def sample(prepared: Prepared, method: str, seed: int) -> Fit:
    chains, keys = prepared.chains, _keys(seed)
    start = perf_counter()
    draws, diverging = jax.block_until_ready(chains(keys))
    seconds = perf_counter() - start
    return Fit(jax.tree.map(np.asarray, draws), seconds, int(np.asarray(diverging).sum()))


@cache
def _gradient_loop(prepared: Prepared) -> Callable[[int], jax.Array]:
    info = initialize_model(jax.random.PRNGKey(0), prepared.model, validate_grad=False)
    flat, unravel = ravel_pytree(info.param_info.z)
    value_and_grad = jax.value_and_grad(lambda x: info.potential_fn(unravel(x)))

    def step(_: int, x: jax.Array) -> jax.Array:
        # Feeding both results back keeps XLA from hoisting or dropping either.
        value, gradient = value_and_grad(x)
        return x + 1e-15 * (value + gradient)

    return jax.jit(lambda n: jax.lax.fori_loop(0, n, step, points(1, flat.size)[0]))


def time_gradients(prepared: Prepared, n: int) -> float:
    loop = _gradient_loop(prepared)
    start = perf_counter()
    if not np.isfinite(np.asarray(loop(n))).all():
        raise FloatingPointError("a gradient was not finite")
    return perf_counter() - start
