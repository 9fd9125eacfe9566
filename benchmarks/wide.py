"""Every public call on ten more models, small and large: `python -m benchmarks.wide [model ...]`.

The data is simulated, and there are no peers. It shows how time and memory grow with size.
"""

import json
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import expit

import ppl
from benchmarks.tasks import peak_megabytes

rng = np.random.default_rng(0)
KEPT = 100  # draws that go on to `predict` and `log_likelihood`


def _coefficients(X: Array) -> Any:
    beta = ppl.prior("beta", ppl.Normal(0, 1), shape=X.shape[1])
    return ppl.prior("alpha", ppl.Normal(0, 2)) + X @ beta


def _effects(name: str, labels: Array) -> Any:
    codes, scale = ppl.index(name, labels), ppl.prior(f"{name}_sd", ppl.HalfNormal(1))
    return ppl.prior(f"{name}_effect", ppl.Normal(0, scale), dims=name)[codes]


def _noise() -> Any:
    return ppl.prior("sigma", ppl.HalfNormal(2))


def _rows(n: int, columns: int = 3) -> tuple[Array, Array]:
    X = rng.normal(size=(n, columns))
    return X, 0.5 + X @ rng.normal(0, 0.5 / np.sqrt(columns), columns)


def _groups(n: int, count: int) -> tuple[Array, Array]:
    labels = rng.integers(count, size=n)
    return labels, rng.normal(0, 0.5, count)[labels]


def poisson_mixed(n: int) -> Callable[[], ppl.Model]:
    (X, eta), (group, effect) = _rows(n), _groups(n, 50)

    @ppl.model
    def model(X: Array, group: Array, y: Array) -> None:
        ppl.observe("y", ppl.Poisson(np.exp(_coefficients(X) + _effects("g", group))), y)

    return _bound(model, X, group, rng.poisson(np.exp(eta + effect)))


def negative_binomial_mixed(n: int) -> Callable[[], ppl.Model]:
    (X, eta), (group, effect) = _rows(n), _groups(n, 50)

    @ppl.model
    def model(X: Array, group: Array, y: Array) -> None:
        mean = np.exp(_coefficients(X) + _effects("g", group))
        phi = ppl.prior("phi", ppl.Gamma(2, rate=0.2))
        ppl.observe("y", ppl.NegativeBinomial(mean=mean, concentration=phi), y)

    return _bound(model, X, group, rng.poisson(rng.gamma(3, np.exp(eta + effect) / 3)))


def robust(n: int) -> Callable[[], ppl.Model]:
    X, eta = _rows(n)

    @ppl.model
    def model(X: Array, y: Array) -> None:
        df = ppl.prior("df", ppl.Gamma(2, rate=0.1))
        ppl.observe("y", ppl.StudentT(df, _coefficients(X), _noise()), y)

    return _bound(model, X, eta + rng.standard_t(4, n))


def ordinal(n: int) -> Callable[[], ppl.Model]:
    X, eta = _rows(n)

    @ppl.model
    def model(X: Array, y: Array) -> None:
        cuts = ppl.prior("cuts", ppl.Normal(0, 3), shape=4, ordered=True)
        ppl.observe(
            "y", ppl.OrderedLogistic(X @ ppl.prior("beta", ppl.Normal(0, 5), shape=3), cuts), y
        )

    return _bound(model, X, np.digitize(eta + rng.logistic(size=n), [-1, 0, 1, 2]))


def crossed(n: int) -> Callable[[], ppl.Model]:
    (X, eta), (subject, a), (item, b) = _rows(n), _groups(n, 100), _groups(n, 40)

    @ppl.model
    def model(X: Array, subject: Array, item: Array, y: Array) -> None:
        mean = _coefficients(X) + _effects("subject", subject) + _effects("item", item)
        ppl.observe("y", ppl.Normal(mean, _noise()), y)

    return _bound(model, X, subject, item, rng.normal(eta + a + b))


def curve(n: int) -> Callable[[], ppl.Model]:
    dose = rng.uniform(0, 10, n)

    @ppl.model
    def model(dose: Array, y: Array) -> None:
        top, half, slope = (
            ppl.prior(name, ppl.LogNormal(1, 1)) for name in ("top", "half", "slope")
        )
        ppl.observe("y", ppl.Normal(top * dose**slope / (half**slope + dose**slope), _noise()), y)

    return _bound(model, dose, rng.normal(5 * dose**2 / (9 + dose**2), 0.5))


def many_predictors(n: int) -> Callable[[], ppl.Model]:
    X, eta = _rows(n, 500)

    @ppl.model
    def model(X: Array, y: Array) -> None:
        ppl.observe("y", ppl.Normal(_coefficients(X), _noise()), y)

    return _bound(model, X, rng.normal(eta))


def python_loop(n: int) -> Callable[[], ppl.Model]:
    @ppl.model
    def model(y: Array) -> None:
        mean, scale = ppl.prior("mean", ppl.Normal(0, 5)), _noise()
        effects = [ppl.prior(f"x{i}", ppl.Normal(mean, scale)) for i in range(len(y))]
        ppl.observe("y", ppl.Normal(effects, 1), y)

    return _bound(model, rng.normal(1, 2, n))


def logistic(n: int) -> Callable[[], ppl.Model]:
    X, eta = _rows(n)

    @ppl.model
    def model(X: Array, y: Array) -> None:
        ppl.observe("y", ppl.Bernoulli(logits=_coefficients(X)), y)

    return _bound(model, X, rng.random(n) < expit(eta))


def many_groups(n: int) -> Callable[[], ppl.Model]:
    group = np.repeat(np.arange(n), 4)

    @ppl.model
    def model(group: Array, y: Array) -> None:
        ppl.observe("y", ppl.Normal(_effects("g", group), _noise()), y)

    return _bound(model, group, rng.normal(rng.normal(size=n)[group]))


def _bound(model: Callable[..., ppl.Model], *data: Array) -> Callable[[], ppl.Model]:
    return lambda: model(*data)


LARGE = {  # rows, priors or groups; the small size is a tenth
    poisson_mixed: 20_000,
    negative_binomial_mixed: 20_000,
    robust: 20_000,
    ordinal: 20_000,
    crossed: 20_000,
    curve: 20_000,
    many_predictors: 20_000,
    python_loop: 2_000,
    logistic: 1_000_000,
    many_groups: 100_000,
}


def random_walk(chain: ppl.Chain) -> Iterator[Array]:
    """A sampler plugin in pure Python."""
    x, logp = chain.start, chain.target.logp(chain.start)
    while True:
        y = x + 0.01 * chain.rng.standard_normal(x.size)
        logp_y = chain.target.logp(y)
        if logp_y - logp > -chain.rng.standard_exponential():
            x, logp = y, logp_y
        yield x


def measure(name: str, n: int) -> dict[str, float]:
    """Seconds for each call in turn, in an interpreter that has fitted another model."""
    import arviz as az

    ppl.sample(many_groups(3)(), progress=False)
    build, found = globals()[name](n), {}

    def timed(label: str, call: Callable[[], Any]) -> Any:
        start, result = perf_counter(), call()
        found[label] = perf_counter() - start
        return result

    model = timed("build", build)
    trace = timed("sample", lambda: ppl.sample(model, seed=1, progress=False))
    found["of which chains"] = trace.attrs["sampling_time"]
    some = trace.isel(draw=slice(KEPT // 4), missing_dims="ignore")
    timed("predict", lambda: ppl.predict(model, some, seed=1))
    timed("log_likelihood", lambda: ppl.log_likelihood(model, some))
    timed("sample_prior", lambda: ppl.sample_prior(model, draws=KEPT, seed=1))
    found["peak MB"] = peak_megabytes()
    small = [key for key, value in trace.posterior.items() if value[0, 0].size <= 500][:20]
    found["ESS"] = min(float(x.min()) for x in az.ess(trace, var_names=small).dataset.values())
    found["steps a draw"] = float(trace.sample_stats["n_steps"].mean())
    options = {"draws": 1000, "tune": 0, "chains": 1, "check": False, "progress": False}
    walked = ppl.sample(model, random_walk, seed=1, **options)
    found["plugin, µs a draw"] = 1e6 * walked.attrs["sampling_time"] / options["draws"]
    return found


def main(names: list[str]) -> None:
    header = True
    for function, large in LARGE.items():
        for n in (large // 10, large) if not names or function.__name__ in names else ():
            command = [sys.executable, "-m", "benchmarks.wide", "--one", function.__name__, str(n)]
            found = json.loads(subprocess.check_output(command))
            if header:
                print("| Model | Size |", " | ".join(found), "|\n|" + "---|" * (len(found) + 2))
            cells = (f"{x:,.0f}" if x >= 100 else f"{x:.2g}" for x in found.values())
            print(f"| {function.__name__} | {n:,} |", " | ".join(cells), "|", flush=True)
            header = False


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        warnings.simplefilter("ignore", ppl.ConvergenceWarning)
        print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
