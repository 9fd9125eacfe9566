"""Rejection and grid approximation: ppl against the same job in cache-sized NumPy chunks."""

import numpy as np
from numpy.typing import NDArray as Array
from scipy.integrate import quad
from scipy.special import log_expit, logsumexp

from benchmarks.cases import OURS
from benchmarks.job import Job, Record
from benchmarks.tasks import stopwatch

PEAK_DRAWS, PEAK_BOUND = 100_000_000, 12.5
GRID_RANGES, GRID_SIZE = {"a": (0.1, 1.1), "b": (-1.4, 0.2)}, 2600


def _peak(d: Array) -> Array:
    """The unnormalised density, at x = d + 1."""
    right = d >= 0
    square = d * d
    return np.exp(d * np.where(right, -1 / 2, 1 / 3)) + np.exp(square * np.where(right, -1, d))


def _numpy_rejection(n: int, seed: int) -> Array:
    rng, chunk = np.random.default_rng(seed), 2**14
    kept, count = np.empty(n + chunk), 0
    while count < n:
        distance = rng.standard_exponential(chunk)
        u = rng.uniform(-1, 1, chunk)  # its sign picks the side, its size the height
        d = np.copysign(3 * distance, u)  # Laplace(0, 3)
        accepted = d.compress(np.abs(u) * (PEAK_BOUND / 6) * np.exp(-distance) < _peak(d))
        kept[count : count + len(accepted)] = accepted + 1
        count += len(accepted)
    return kept[:n]


def _ppl_rejection(n: int, seed: int) -> Array:
    import ppl
    from benchmarks.ports.classic import peak

    envelope = {"proposal": {"x": ppl.Laplace(1, 3)}, "bound": PEAK_BOUND}
    options = {"draws": n // 4, "chains": 4, "seed": seed, "progress": False, "check": False}
    return ppl.sample(peak(), "rejection", **options, **envelope)["posterior"]["x"].values


def rejection(job: Job) -> Record:
    if job.library == OURS:
        _ppl_warm_up("rejection")
    np.ones(PEAK_DRAWS + 2**23)  # a virtual machine can take seconds to get this from its host
    with stopwatch(job) as record:
        x = (_ppl_rejection if job.library == OURS else _numpy_rejection)(PEAK_DRAWS, job.seed)

    def integral(power: int) -> float:
        halves = (-np.inf, 0), (0, np.inf)
        return sum(quad(lambda d: (d + 1) ** power * _peak(d), *half)[0] for half in halves)

    mean, square, fourth = (integral(power) / integral(0) for power in (1, 2, 4))
    errors = np.sqrt(np.array([square - mean**2, fourth - square**2]) / PEAK_DRAWS)
    z = np.abs([x.mean() - mean, np.vdot(x, x) / x.size - square]) / errors
    return record | {"ok": bool(x.size == PEAK_DRAWS and z.max() < 4)}


def _axes(size: int) -> dict[str, Array]:
    return {name: np.linspace(*span, size) for name, span in GRID_RANGES.items()}


def _log_evidence(log_likelihood: Array, a: Array, b: Array) -> float:
    log_prior = -(a[:, None] ** 2 + b**2) / 200 - np.log(200 * np.pi)
    return float(logsumexp(log_likelihood + log_prior) + np.log((a[1] - a[0]) * (b[1] - b[0])))


def _numpy_grid(x: Array, y: Array) -> float:
    a, b = _axes(GRID_SIZE).values()
    log_likelihood = a[:, None] * y.sum() + b * (x @ y)
    block = np.empty((20, len(x)))
    for j in range(0, GRID_SIZE, len(block)):
        slopes = b[j : j + len(block), None] * x
        for i in range(GRID_SIZE):
            np.log1p(np.exp(np.add(slopes, a[i], out=block), out=block), out=block)
            log_likelihood[i, j : j + len(block)] -= block.sum(axis=1)
    return _log_evidence(log_likelihood, a, b)


def _ppl_grid(x: Array, y: Array) -> float:
    import ppl
    from benchmarks.ports.classic import logistic

    options = {"axes": _axes(GRID_SIZE), "seed": 1, "progress": False, "check": False}
    return float(ppl.sample(logistic(x, y), "grid", **options).attrs["log_evidence"])


def grid(job: Job) -> Record:
    """Switching wells against distance: a likelihood with no sufficient statistics."""
    data = job.inputs().data
    x, y = data["dist"] / 100, data["switched"]
    if job.library == OURS:
        _ppl_warm_up("grid")
    with stopwatch(job) as record:
        log_evidence = (_ppl_grid if job.library == OURS else _numpy_grid)(x, y)

    a, b = _axes(60).values()  # ample: on a smooth peak the error falls exponentially
    terms = log_expit((2 * y - 1) * (a[:, None, None] + b[:, None] * x))
    exact = _log_evidence(terms.sum(axis=-1), a, b)
    return record | {"ok": abs(log_evidence - exact) < 1e-4}


def _ppl_warm_up(sampler: str) -> None:
    import ppl
    from benchmarks.ports.classic import line

    options = {
        "rejection": {"proposal": {"slope": ppl.Cauchy(0, 1)}},
        "grid": {"axes": {"slope": np.linspace(-6, 6, 200)}},
    }[sampler]
    ppl.sample(line(np.ones(1), np.ones(1)), sampler, seed=0, progress=False, **options)
