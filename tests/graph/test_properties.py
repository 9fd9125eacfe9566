"""Random graphs and models. Plain NumPy and SciPy, which rewrite nothing, give the truth."""

import pickle
from unittest import mock

import numpy as np
from helpers import differences, flat, inputs_for, native
from hypothesis import assume, given, note
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import special, stats

import ppl
from ppl.graph import Expr, as_expr, evaluate, gradient, total
from ppl.graph.rewrites.data_reduction import reduced_sum
from ppl.native import kernel

LENGTHS = st.sampled_from([2, 3, 1, 5, 9, 17, 0, 4, 8, 33, 70, 261])
SEEDS = st.integers(0, 2**16)


def scan(step, carry, xs):
    if isinstance(carry, Expr) or isinstance(xs, Expr):
        return ppl.scan(step, carry, xs)
    ys = np.zeros(xs.shape)
    for t, x in enumerate(xs):
        carry, ys[t] = step(carry, x)
    return carry, ys


def logsumexp(x, axis):
    return (ppl.logsumexp if isinstance(x, Expr) else np.logaddexp.reduce)(x, axis)


def look_up(x, z, axis):
    """Index by a function of the unknowns. Arguments that are exactly 0 stay off its steps."""
    index = np.floor(special.expit(z + 0.123) * 1.99 * x.shape[axis]) - x.shape[axis]
    if isinstance(index, Expr):
        return as_expr(x)[(*[slice(None)] * axis, index)]
    return x[(*[slice(None)] * axis, index.astype(int))]


NAMES = {"np": np, "special": special, "scan": scan, "logsumexp": logsumexp, "look_up": look_up}

# Smooth, and defined everywhere. Between them they set off every simplification.
UNARY = """-A; A**2; A**3; A * 1 + 0; 0 - A; A * 0; A / 1; np.tanh(A); np.sin(A); np.exp(np.sin(A))
special.expit(A); 1 - special.expit(A); np.log(special.expit(A)); np.log1p(-special.expit(A / 9))
np.log(1 + np.exp(A)); 1 / (1 + np.exp(-A)); np.log(np.exp(A) / 3); np.sqrt(1 + A**2)
np.sqrt(np.exp(A)) ** 2; np.log(np.sqrt(2 + A**2)); (1 + A**2) ** -2; (1 + A**2) ** 0.3
special.gammaln(1 + A**2); np.log(special.ndtr(np.sin(A))); np.log(np.exp(D) * np.exp(A))
A * D; A + D; (D - A) ** 2; np.where(D > 0, A, -A); A * (D > 0); np.logaddexp(0, A * D)
np.where(A > 0.123, np.log(np.where(A > 0, A, 1)), A); np.maximum(A, 0.123); abs(A - 0.123)
A.T; np.ravel(A); A[..., None]; A[None]; np.flip(A); np.broadcast_to(A, (3, *A.shape))
np.sum(A); np.cumsum(A); np.stack([A, D, -A], -1); np.repeat(A, 2); np.squeeze(A)"""
BINARY = """A + B; A - B; A * B; A - -B; A / (1 + B**2); np.logaddexp(A, B); np.exp(A) ** np.sin(B)
np.where(A > 0.123, A, B); np.minimum(A, B + 0.123); ((A > 0.123) & (B < 0.123)) * A"""
ALONG = """np.sum(A, K); np.sum(A, K, keepdims=True); np.cumsum(A, K); np.prod(np.cos(A), K)
np.concatenate([A, D, A], K); np.roll(A, 1, K); np.moveaxis(A, K, -1); np.diff(A, axis=K)
np.tile(A, 2); A @ np.swapaxes(np.atleast_2d(D), -1, -2)
scan(lambda c, x: (np.sin(c) * x + np.sum(B) / 9, c - x), np.sum(A, 0), A)[1]
scan(lambda c, x: (np.tanh(c + x), c), np.sum(D, 0), A)[0]"""
NOT_EMPTY = """np.max(A, K); np.min(A); np.mean(A, K); np.var(A, K); logsumexp(A, K)
np.take(A, I, K); np.take(A, np.sort(I), K); look_up(A, B, K); look_up(D, B, K)"""


def forms(text):
    return st.sampled_from(text.replace("\n", "; ").split("; "))


def run(lines, values, data):
    names = NAMES | data | {f"v{i}": value for i, value in enumerate(values)}
    with np.errstate(all="ignore"):
        exec("\n".join(lines), names)
    return [names[f"v{i}"] for i in range(len(values) + len(lines))]


@st.composite
def programs(draw):
    """Lines of NumPy code, the inputs that they start from, and the data that they name."""
    rng = np.random.default_rng(draw(SEEDS))
    full = draw(st.lists(LENGTHS, max_size=3).filter(lambda shape: np.prod(shape) <= 700))
    shapes = [full] + [
        [draw(st.sampled_from([n, 1])) for n in full[draw(st.integers(0, len(full))) :]]
        for _ in range(draw(st.integers(0, 2)))
    ]
    values = [rng.normal(size=shape) for shape in shapes]
    lines, data, pool = [], {}, list(values)
    for _ in range(draw(st.integers(1, 9))):
        i, j = (len(pool) - 1 - draw(st.integers(0, len(pool) - 1)) for _ in "ij")
        shape, new = np.shape(pool[i]), len(pool)
        axis = draw(st.integers(0, max(len(shape) - 1, 0)))
        kinds = [UNARY, BINARY, "key"] + [ALONG] * bool(shape) + [NOT_EMPTY] * (0 not in shape)
        kind = draw(st.sampled_from(kinds if shape else kinds[:2]))
        data[f"d{new}"] = rng.choice(rng.normal(size=draw(st.sampled_from([999, 3]))), shape)
        if kind == "key":
            form = f"A[{draw(hnp.basic_indices(shape, allow_newaxis=True))!r}]"
        else:
            form = draw(forms(kind))
        if "I" in form:
            data[f"i{new}"] = rng.integers(shape[axis], size=draw(LENGTHS))
        words = {"A": f"v{i}", "B": f"v{j}", "D": f"d{new}", "I": f"i{new}", "K": str(axis)}
        line = f"v{new} = {form.translate(str.maketrans(words))}"
        try:
            result = np.asarray(run([line], pool, data)[-1])
        except ValueError:  # shapes that do not broadcast
            continue
        if result.size <= 3000 and result.ndim <= 4 and np.all(np.abs(result) < 30):
            lines.append(line)
            pool.append(result)
    note("\n".join([f"shapes {shapes}", *lines]))
    return lines, values, data


@given(programs(), st.sampled_from([4, 8]))
def test_random_graphs(program, lanes):
    lines, values, data = program
    inputs, rng = inputs_for(values), np.random.default_rng(0)
    picks = slice(-1, None, -3)  # the others are free to be fused away
    expected = run(lines, values, data)[picks]
    outputs = [as_expr(x) for x in run(lines, inputs, data)[picks]]
    weights = [rng.normal(size=x.shape) for x in outputs]
    score = sum(total(x * w) for x, w in zip(outputs, weights, strict=True))
    reduced = reduced_sum(outputs[0])
    groups = [outputs, gradient(score, inputs), [reduced], gradient(reduced, inputs)]
    roots = [x for group in groups for x in group]

    point = dict(zip(inputs, values, strict=True))
    interpreted = evaluate(roots, point)
    with mock.patch.object(kernel, "host_lanes", lambda: lanes):
        compiled = native(inputs, roots, values)
    assert [x.shape for x in outputs] == [np.shape(x) for x in expected]
    close = {"rtol": 1e-7, "atol": 1e-7, "equal_nan": False}
    np.testing.assert_allclose(flat(interpreted[: len(outputs)]), flat(expected), **close)
    np.testing.assert_allclose(flat(compiled), flat(interpreted), **close)
    whole = evaluate([total(outputs[0]), *gradient(outputs[0], inputs)], point)
    np.testing.assert_allclose(flat(compiled[-len(whole) :]), flat(whole), **close)

    direction = [rng.normal(size=np.shape(x)) for x in values]

    def along(t):
        moved = [np.asarray(x + t[0] * d) for x, d in zip(values, direction, strict=True)]
        return flat(run(lines, moved, data)[picks]) @ flat(weights)

    coarse, fine = (differences(along, np.zeros(1), step)[0] for step in (1e-6, 1e-7))
    assume(np.isclose(coarse, fine, rtol=1e-5, atol=1e-5))  # otherwise a kink lies between
    slope = flat(compiled[len(outputs) :][: len(inputs)]) @ flat(direction)
    np.testing.assert_allclose(slope, coarse, rtol=1e-4, atol=1e-4)


# Each as (ours, SciPy's), given a linear predictor and a positive number.
FAMILIES = {
    "normal": (ppl.Normal, stats.norm),
    "student": (lambda m, s: ppl.StudentT(4, m, s), lambda m, s: stats.t(4, m, s)),
    "laplace": (ppl.Laplace, stats.laplace),
    "lognormal": (ppl.LogNormal, lambda m, s: stats.lognorm(s, scale=np.exp(m))),
    "gamma": (
        lambda m, s: ppl.Gamma(s, rate=np.exp(-m)),
        lambda m, s: stats.gamma(s, scale=np.exp(m)),
    ),
    "poisson": (lambda m, s: ppl.Poisson(s * np.exp(m)), lambda m, s: stats.poisson(s * np.exp(m))),
    "logit": (
        lambda m, s: ppl.Bernoulli(special.expit(m)),
        lambda m, s: stats.bernoulli(special.expit(m)),
    ),
    "binomial": (
        lambda m, s: ppl.Binomial(5, logits=m * s),
        lambda m, s: stats.binom(5, special.expit(m * s)),
    ),
    "counts": (
        lambda m, s: ppl.NegativeBinomial(mean=np.exp(m), concentration=s),
        lambda m, s: stats.nbinom(s, s / (s + np.exp(m))),
    ),
}
EFFECTS = (
    "a[g]; b[0] * x; X @ b; a[g] * x; a[z] * x; a[g] * s; np.sin(b[1] * x); x; a.mean(); -b[0]"
)
SCALES = "s; s * np.exp(x / 4); np.exp(a / 4)[g]; 1.5; np.sqrt(s + x**2)"


@given(
    st.sampled_from(list(FAMILIES)),
    st.lists(forms(EFFECTS), min_size=1, max_size=4),
    forms(SCALES),
    st.sampled_from([(40,), (300,), (1,), (0,), (7,), (30, 4), (1, 50), (2100,)]),
    st.sampled_from([3, 1, 12]),
    st.sampled_from([0, 0.2, 1]),
    SEEDS,
)
def test_random_models(family, effects, scale, shape, groups, missing, seed):
    rng, (ours, theirs) = np.random.default_rng(seed), FAMILIES[family]
    levels = rng.uniform(-1, 1, rng.choice([2, 10_000]))
    data = {"x": rng.choice(levels, shape), "X": rng.choice(levels, (*shape, 2)), "np": np}
    data["g"] = rng.integers(groups, size=shape)
    if rng.random() < 0.5:
        data["g"].sort()

    def parameters(point):
        return eval(" + ".join(effects), data | point), eval(scale, data | point)

    def random_point():
        point = {"s": rng.uniform(0.5, 2), "z": rng.integers(groups)}
        return point | {"a": rng.normal(0, 0.5, groups), "b": rng.normal(0, 0.5, 2)}

    y = np.array(theirs(*parameters(random_point())).rvs(shape, rng), float)
    y[rng.random(shape) < missing] = np.nan

    @ppl.model
    def regression():
        s = ppl.prior("s", ppl.HalfNormal(2))
        z = ppl.prior("z", ppl.DiscreteUniform(0, groups - 1))
        a = ppl.prior("a", ppl.Normal(0, s), shape=groups)
        b = ppl.prior("b", ppl.Normal(1, 3), shape=2)
        ppl.observe("y", ours(*parameters({"s": s, "z": z, "a": a, "b": b})), y)

    model, point = regression(), random_point()
    law = theirs(*parameters(point))
    pointwise = law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)
    expected = pointwise[~np.isnan(y)].sum() + stats.halfnorm(0, 2).logpdf(point["s"])
    expected += stats.norm(0, point["s"]).logpdf(point["a"]).sum() - np.log(groups)
    expected += stats.norm(1, 3).logpdf(point["b"]).sum()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).logp(point), expected, rtol=1e-9)

    target = model.compile()
    x = target.unconstrain(point)
    value, slope = target.logp_and_grad(x)
    np.testing.assert_allclose(value, expected + np.log(point["s"]), rtol=1e-9)
    coarse, fine = (differences(target.logp, x, step) for step in (1e-5, 1e-6))
    close = {"rtol": 1e-5, "atol": 1e-8 * abs(expected)}
    assume(np.allclose(coarse, fine, **close))
    np.testing.assert_allclose(slope, fine, **close)
