"""Code gives on unknowns what it gives on numbers, or is refused."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import native
from scipy import special

import ppl
from ppl.graph import as_expr, evaluate, variable
from ppl.graph.expr import NUMPY

RNG = np.random.default_rng(0)
NUMBERS = {
    "v": np.array([1.5, -2.5, 0.5, 3.0, -0.25]),
    "k": np.array([0.0, 1, 3, 9, 12]),
    "p": np.array([0.1, 0.5, 0.9]),
    "s": np.array(2.5),
    "A": RNG.normal(size=(3, 4)),
    "S": RNG.normal(size=(3, 3)),
    "T": RNG.normal(size=(2, 3, 3)),
}
UNKNOWNS = {name: variable(name, x.shape) for name, x in NUMBERS.items()}

SAME = """
(v > 0) * (v > 1); 1 * (v > 0) + (v > 1); sum([v > 0, v > 1]); (v > 0).astype(int) + (v > 1)
np.diff(v > 0); np.diff(v > 0, prepend=0); np.full_like(v > 0, 2.5); (v > 0) ^ (v > 1); ~(v > 0)[1:]
np.mean(v > 0); np.max(v > 0); np.where(v, 1, 2); np.select([v > 1, v > 0], [1, 2], 7); v % -2
v // -2; v % np.inf; v // np.inf; v // -np.inf; v // 0; np.fmod(v, 2); 7 // v; np.round(v)
np.round(v * 100, -1); v.round(1); np.trunc(v); np.sign(v); v.astype(int)
np.heaviside(v * np.nan, 0.5); np.heaviside(k - 1, 0.5); np.maximum(v, np.nan); np.clip(v, 1, -1)
np.hypot(v * 1e200, 1); np.cbrt(v); np.floor(np.cbrt(k**3)); np.log10(s * 400) == 3
np.floor(np.log10(10**k)); np.floor(np.log2(2**k * 2**17))
np.exp2(k) == 2 ** np.array([0, 1, 3, 9, 12]); np.floor(10**k); 3**k % 3; 10**-k; 10**v
np.log10(np.exp(v)); np.log(10**v); 2.5**v; v**0.5; v**0; (v**2) ** 0.5; np.sqrt(v) ** 2
(-abs(v)) ** (1 / 3); np.exp(np.log(v)); np.log(v**2); np.log(v * v[::-1]); v / v; 0 * np.log(v)
0 * (1 / k); np.zeros(5) * (v + np.inf); np.zeros((2, 1)) * v; np.isnan(np.log(v))
np.isfinite(1 / (v - 3)); 1 - (1 - v); np.sqrt(v) > 0; special.beta(-v - 0.3, 2.2)
np.log(special.beta(-v - 0.3, 2.2)); special.loggamma(v); np.log(special.gamma(v + 0.1))
special.gammaln(v); special.xlogy(0, v); special.xlogy(v, 0); special.digamma(v); special.exp2(v)
special.round(v); special.cbrt(v); np.i0(v); special.gammainc(k, 2); special.gammainc(2, v)
special.gammainc(v, k); special.gammaincc(k + 1, k); special.gammainc(2, k * np.inf)
special.betainc(v, 2, 0.3); special.betainc(2, 3, v); special.betaincc(2, 3, k)
np.var(A, ddof=1, axis=(0, 1)); np.var(v, ddof=7); np.sum(v[:0]); np.prod(v[:0]); np.all(v[:0] > 0)
np.cumsum(A); np.cumsum(T, -2); np.cumsum(A.reshape(2, 6), -1); np.cumprod(s)
np.logaddexp.reduce(A, axis=None); A.reshape(4, 3, order="F"); A.ravel("F"); np.roll(A, 1, (0, 1))
np.tril(v); np.diag(v, 1); np.take(v, [True, False, True]); np.take(A, (0, 1))
np.take(A, (0, 1), axis=-1); v[True]; np.insert(A, 1, [7, 8, 9], axis=1); np.delete(v, -1)
np.concatenate([A, A], axis=None); np.hstack([s, v]); np.atleast_1d(s, v)[1]
np.atleast_1d([3.0, 4.0], s)[0]; np.diff(v, 0, prepend=1); np.sort(np.log(v))
np.sort(np.stack([v, -v]) * np.inf, 0); np.argsort(k % 3, kind="stable")
np.linalg.norm(T, axis=(1, 2)); np.trace(T); np.linalg.trace(T); np.linalg.outer(v, v)
np.linalg.vecdot(A, A); np.linalg.solve(T, p); np.linalg.det(S * 0)
np.linalg.cholesky(S @ S.T, upper=True); np.dot(p, T); np.inner(p, T); np.einsum("Ba,aC", S, S)
np.einsum("ij,ij->i", A, A[:, :1]); np.kron(v, A); np.average(A, axis=1, weights=[1, 2, 3, 4])
np.convolve(p[:2], v, "same"); np.polyval(p, v); np.interp(v, [0, 1, 1], [3, 1, 7])
np.interp(v, [0, 0, 2], [3, 1, 7]); np.interp(k, [0, 1, 1, 4], [3, 1, 7, 0]); np.interp(v, [1], [3])
np.interp(np.log(v), [0, 1], [3, 4]); np.interp(v * np.inf, [0, 1], [3, 4])
"""

# What the message must say, for code that works on numbers.
REFUSED = {
    "1 \\* a \\+ b": "(v > 0) + (v > 1); (np.arange(5) > 2) + (v > 0); np.add((v > 0)[0], True)",
    "are logical": "~v.astype(int); k.astype(int) & 1; (k + 1).astype(int) | (v > 0)",
    "no order in memory": 'A.T.ravel("K"); A.T.flatten(order="A"); np.reshape(A.T, 12, order="A")',
    "leave out dtype": 'np.concatenate([v, v], dtype=int, casting="unsafe")',
    "only to real numbers": "v.astype(complex)",
    "xp must increase": "np.interp(v, [2, 1, 0], [3, 1, 7])",
    "only the first argument": "np.take_along_axis(np.arange(5), np.argsort(v), 0)",
    "cannot apply": "np.emath.sqrt(v); np.median(v); np.add.reduce(A); np.fft.fftshift(v)",
    "on an unknown": """np.sum(A, dtype=int); A.sum(0, int); np.max(A, initial=3); np.trace(A, 1)
        np.pad(v, 1, mode="edge"); np.take(v, [7], mode="wrap"); np.linalg.norm(A, 1)
        np.add(v, 1, dtype=np.float32); np.interp(v, [0, 1], [3, 1], left=0); np.einsum(v, [0])""",
}


def split(table):
    return re.split(r"\s*[;\n]\s*", table.strip())


def run(code, values):
    with np.errstate(all="ignore"):
        return eval(code, {"np": np, "special": special, **values})


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize("row", SAME.strip().splitlines())
def test_unknowns_give_what_numbers_give(row):
    outputs = [as_expr(run(code, UNKNOWNS)) for code in split(row)]
    inputs, values = [*UNKNOWNS.values()], [*NUMBERS.values()]
    interpreted = evaluate(outputs, dict(zip(inputs, values, strict=True)))
    for code, *found in zip(split(row), interpreted, native(inputs, outputs, values), strict=True):
        expected = np.asarray(run(code, NUMBERS), float)
        for x in found:
            np.testing.assert_allclose(x, expected, 1e-11, 1e-14, err_msg=code, strict=True)


@pytest.mark.parametrize(
    ("code", "fix"), [(code, fix) for fix, table in REFUSED.items() for code in split(table)]
)
def test_the_rest_is_refused(code, fix):
    run(code, NUMBERS)
    with pytest.raises(ppl.ModelError, match=fix):
        run(code, UNKNOWNS)


def test_a_compiled_function_is_not_taken_for_its_namesake():
    import numba

    @numba.vectorize
    def square(x):
        return x + 1

    with pytest.raises(ppl.ModelError, match=r"ppl\.blackbox"):
        square(UNKNOWNS["v"])


def test_the_manual_lists_exactly_the_functions_that_work():
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
    table = manual.partition("| Kind | Functions |")[2].partition("\n\n")[0]
    listed = set(re.findall(r"[a-z][\w.]+", " ".join(re.findall("`(.*?)`", table))))
    listed = {name for name in listed if not name.startswith(("ppl.", "np.", "scipy."))}
    working = {
        name
        for name in NUMPY
        if any(hasattr(home, name.partition(".")[0]) for home in (np, np.linalg, special))
    }
    operators = """add subtract multiply divide floor_divide remainder negative positive matmul
        less less_equal greater greater_equal equal not_equal
        invert bitwise_and bitwise_or bitwise_xor"""
    spellings = "amax amin around array2string linalg.diagonal linalg.trace"
    assert listed == working - {*operators.split(), *spellings.split()}
