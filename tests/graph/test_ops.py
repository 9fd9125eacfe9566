"""Every elementwise op and every NumPy function on unknowns, against NumPy and SciPy."""

import itertools
import re
from functools import partial

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest
from helpers import assert_like_numpy, inputs_for, native
from scipy import special

import ppl
from ppl.graph import evaluate, gradient, ops, total, variable
from ppl.graph.expr import NUMPY, OPS
from ppl.native import kernel, link

ELEMENTWISE = [
    name for name, op in OPS.items() if NUMPY.get(name) is op and name != "whole_power"
] + ["add", "divide", "log"]
OWN = {  # the ops that NumPy and SciPy lack: their meaning, and their number of arguments
    "times": (lambda a, b: np.where(a == 0, 0, a * b), 2),
    "where": (np.where, 3),
    "fixed": (lambda x: x, 1),
    "position": (lambda i, n: np.clip(np.floor(np.nan_to_num(i)), 0, n - 1), 2),
    "softplus": (lambda x: np.logaddexp(0, x), 1),
}
DERIVED = re.findall(
    r"\w+",
    """greater greater_equal logical_not logical_xor isnan isinf isfinite fabs
remainder floor_divide reciprocal float_power exp2 logit log_expit xlogy xlog1py
loggamma i0 positive trunc heaviside deg2rad""",
)
POSITIVE = re.findall(
    r"\w+", "sqrt power float_power log log2 log10 log1p betaln beta loggamma xlogy xlog1py"
)
RANGES = dict.fromkeys(POSITIVE, (0.2, 4)) | {"arccosh": (1.1, 4)}
RANGES |= dict.fromkeys(["arcsin", "arccos", "arctanh", "ndtri", "logit"], (0.05, 0.95))
EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    800.0,
    -800.0,
    1e-310,
    1e300,
    np.inf,
    -np.inf,
    np.nan,
]


def meaning(name):
    if name in OWN:
        return OWN[name]
    function = getattr(special, name, None) or getattr(np, name)
    return function, function.nin


def arguments(name, shape):
    rng, count = np.random.default_rng(1), meaning(name)[1]
    values = [rng.uniform(*RANGES.get(name, (-3, 3)), shape) for _ in range(count)]
    return [values[0], np.full(shape, 2.0)] if name == "position" else values


@pytest.mark.parametrize("name", ELEMENTWISE + DERIVED)
def test_elementwise_value_and_gradient(name):
    oracle = meaning(name)[0]
    function = NUMPY[name] if name in OWN else oracle
    slopes = name not in ("fixed", "position")
    assert_like_numpy(function, *arguments(name, (5,)), oracle=oracle, slopes=slopes)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_native_scalars_short_vectors_and_long_loops(name):
    cases = [arguments(name, shape) for shape in [(), (3,), (29,), (301,)]]
    values = [value for case in cases for value in case]
    inputs, count = inputs_for(values), len(cases[0])
    outputs = [OPS[name](*inputs[i : i + count]) for i in range(0, len(inputs), count)]
    for found, case in zip(native(inputs, outputs, values), cases, strict=True):
        atol = 2e-14 if name in ("gammaln", "psi", "betaln") else 1e-15  # see native/gamma.py
        np.testing.assert_allclose(found, meaning(name)[0](*case), rtol=1e-14, atol=atol)


@pytest.mark.parametrize("name", ["gammaln", "psi", "betaln", "expm1"])
@pytest.mark.parametrize("decades", [1, 4, 290])
def test_inline_special_functions_against_mpmath(name, decades):
    rng = np.random.default_rng(0)
    x, y = 10 ** rng.uniform(
        -decades, min(decades, {"expm1": 2.8, "betaln": 8}.get(name, 290)), (2, 203)
    )
    x *= rng.choice([-1, 1], x.size) if name == "expm1" else 1
    values = [x, y] if name == "betaln" else [x]
    with mpmath.workdps(30 + 2 * decades):
        f = {"psi": mpmath.digamma, "expm1": mpmath.expm1}.get(name, mpmath.loggamma)
        terms = [[f(mpmath.mpf(a)) for a in x]]
        if name == "betaln":
            terms += [[f(b) for b in y], [-f(mpmath.mpf(a) + b) for a, b in zip(x, y, strict=True)]]
        exact, size = (np.array(v.sum(0), float) for v in (np.array(terms), abs(np.array(terms))))
    [found] = native(inputs := inputs_for(values), [OPS[name](*inputs)], values)
    assert (abs(found - exact) <= 1e-15 * size + 2e-14 * (name != "expm1")).all()


@pytest.mark.parametrize("least_work", [0, np.inf], ids=["optimised", "unoptimised"])
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_edge_values(name, least_work):
    oracle, count = meaning(name)
    values = list(np.array(list(itertools.product(EDGES, repeat=count))).T)
    if name == "position":
        values[1] = np.full_like(values[0], 3)
    with np.errstate(all="ignore"):
        expected = oracle(*values)
    inputs, scalars = inputs_for(values), inputs_for([0.0] * count)
    scalar = kernel.Kernel(scalars, [OPS[name](*scalars)], least_work=least_work)
    one_by_one = scalar(np.transpose(values))[1][:, 0]
    for found in (native(inputs, [OPS[name](*inputs)], values, least_work)[0], one_by_one):
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-320)


@pytest.mark.parametrize("shape", [(64,), (3999,), (8001,), (100_003,), (3001, 9)])
def test_long_sums_of_softplus_neither_overflow_nor_lose_nan(shape):
    """They are computed as the log of a product, which grows fastest near zero."""
    x, offset = np.random.default_rng(0).normal(0, 0.01, shape), np.zeros(shape[-1])
    inputs = inputs_for([x, offset])
    compiled = kernel.Kernel(inputs, [np.logaddexp(0, inputs[0] + inputs[1]).sum()])
    for x.flat[-1] in (0, 900, -np.inf, np.inf, np.nan):
        with np.errstate(invalid="ignore"):
            expected = np.logaddexp(0, x).sum()
        np.testing.assert_allclose(compiled(np.append(x, offset))[1], expected, rtol=1e-13)


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize("shape", [(64,), (100_003,), (3, 70), (2, 20_001)])
def test_long_sums_of_logs_keep_every_edge(shape, lanes, monkeypatch):
    monkeypatch.setattr(kernel, "host_lanes", lambda: lanes)
    x = np.ldexp(1.99, np.random.default_rng(0).integers(-900, 1000, shape))
    inputs = inputs_for([x])
    compiled = kernel.Kernel(inputs, [np.log(inputs[0]).sum(-1)])
    for x.flat[-1] in (1, 0, -0.0, 5e-324, 1.7e308, -1, -np.inf, np.inf, np.nan):
        with np.errstate(all="ignore"):
            expected = np.log(x).sum(-1)
        np.testing.assert_allclose(compiled(x.ravel())[1], expected, rtol=1e-13)


def test_nothing_flows_back_through_fixed():
    x = variable("x")
    assert evaluate(gradient(x * ops.fixed(x), [x]), {x: 3.0})[0] == 3


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("exp", [(-1, 1), (-40, 40), (-745, -700), (700, 709.78)]),
        ("log", [(0.5, 2), (0.999, 1.001), (0, 1e-310), (0, 1e-200), (1, 1e308)]),
        ("log1p", [(-1, 1), (-1e-8, 1e-8), (-1e-17, 1e-17), (1, 100), (1, 1e300)]),
    ],
)
@pytest.mark.parametrize("lanes", [4, 8])
def test_inline_functions_are_good_to_a_few_ulp(name, ranges, lanes, monkeypatch):
    monkeypatch.setattr(kernel, "host_lanes", lambda: lanes)
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.uniform(low, high, 400) for low, high in ranges])
    x = variable("x", points.shape)
    found = native([x], [OPS[name](x)], [points])[0]
    with mpmath.workdps(40):
        exact = np.array([float(getattr(mpmath, name)(point)) for point in points])
    assert (np.abs(found - exact) / np.spacing(np.abs(exact))).max() <= 3


V, M, T, SQUARE = (7,), (3, 4), (2, 3, 4), (3, 3)
GROUPS, KNOTS = np.array([2, 0, 0, 4, 2, 2, 1]), np.linspace(-1, 1, 7)


def definite(x):
    return x @ x.T + np.eye(3)


# For each entry of NUMPY that is not elementwise: (function, shapes of its arguments).
CASES = {
    "reshape": [(lambda x: np.reshape(x, (4, -1)), T), (lambda x: x.reshape(2, 6), M)],
    "ravel": [(lambda x: np.ravel(x, order="F"), T), (lambda x: x.flatten(), M)],
    "transpose": [(lambda x: x.transpose(1, 2, 0), T), (lambda x: x.T, T)],
    "swapaxes": [(lambda x: np.swapaxes(x, 0, 2), T)],
    "moveaxis": [(lambda x: np.moveaxis(x, 0, -1), T)],
    "matrix_transpose": [(np.matrix_transpose, T)],
    "squeeze": [(np.squeeze, (1, 3, 1))],
    "expand_dims": [(lambda x: np.expand_dims(x, 1), M)],
    "atleast_1d": [(np.atleast_1d, ())],
    "atleast_2d": [(np.atleast_2d, V), (lambda a, b: np.atleast_2d(a, KNOTS, b)[2], (), V)],
    "atleast_3d": [(np.atleast_3d, M)],
    "block": [
        (lambda a, b: np.block([[a, np.ones((3, 1))], [KNOTS[:4], b]]), M, ()),
        (lambda a: np.block([a, 1]), V),
    ],
    "sort": [
        (np.sort, (67,)),
        (np.sort, T),
        (lambda x: np.sort(x, -3), T),
        (lambda x: np.sort(x, None), M),
    ],
    "argsort": [(lambda x: np.argsort(np.round(x), 1, stable=True), T), (np.argsort, (1,))],
    "matrix_power": [
        (lambda x, n=n: np.linalg.matrix_power(x + np.eye(3) * 2, n), shape)
        for n, shape in [(0, (2, 3, 3)), (1, SQUARE), (5, (2, 3, 3)), (-2, SQUARE)]
    ],
    "astype": [
        (lambda x: (3 * x).astype(int), V),
        (lambda x: (x > 0).astype(float) + (x > 0.5), V),
    ],
    "gammainc": [
        (lambda a, x: special.gammainc(np.exp(2 * a), np.exp(2 * x)), V, V),
        (lambda a: special.gammainc(2 + a, GROUPS * (1 + a**2)), ()),
    ],
    "gammaincc": [(lambda a, x: special.gammaincc(30 + a, 30 + 20 * x), (), V)],
    "betainc": [
        (lambda a, b, x: special.betainc(np.exp(a), np.exp(b), special.expit(3 * x)), V, V, V),
        (lambda a: special.betainc(2 + a, 3, np.linspace(0, 1, 5)), ()),
    ],
    "betaincc": [(lambda a, x: special.betaincc(20 + a, 3, 0.5 + 0.4 * x), (), V)],
    "whole_power": [(lambda x: 10**x, M), (lambda x: 1 / (1 + 2 ** (x + GROUPS)), ())],
    "around": [(lambda x: np.around(100 * x, -1), V)],
    "bitwise_xor": [(lambda x: (GROUPS > 1) ^ (x > 0), V)],
    "flip": [(lambda x: np.flip(x, 1), T)],
    "roll": [(lambda x: np.roll(x, 2), V)],
    "repeat": [(lambda x: np.repeat(x, [1, 0, 3], axis=0), M), (lambda x: x.repeat(3), ())],
    "tile": [(lambda x: np.tile(x, (2, 3)), V)],
    "delete": [(lambda x: np.delete(x, 1, 1), M)],
    "diag": [(np.diag, V), (lambda x: np.diag(x, 1), M)],
    "diagonal": [(np.diagonal, T)],
    "linalg.diagonal": [(np.linalg.diagonal, T)],
    "trace": [(np.trace, T)],
    "linalg.trace": [(np.linalg.trace, T)],
    "tril": [(lambda x: np.tril(x, -1), M)],
    "triu": [(np.triu, T)],
    "take": [(lambda x: np.take(x, [5, 0]), M), (lambda x: np.take(x, [2, 2], axis=-1), T)],
    "take_along_axis": [(lambda x: np.take_along_axis(x, np.array([[3], [0], [3]]), 1), M)],
    "concatenate": [(lambda a, b: np.concatenate([a, np.ones(M), b], axis=1), M, (3, 0))],
    "stack": [(lambda a, b: np.stack([a, b, a], -1), M, M), (lambda a: np.stack([a, 2]), ())],
    "hstack": [(lambda a, b: np.hstack([a, 1, b]), V, ())],
    "vstack": [(lambda a, b: np.vstack([a, b]), M, (4,))],
    "column_stack": [(lambda a, b: np.column_stack([a, b]), M, (3,))],
    "append": [(np.append, M, ()), (lambda a, b: np.append(a, b, 0), M, M)],
    "split": [(lambda x: np.split(x, 2, axis=1)[1], M)],
    "broadcast_to": [(lambda x: np.broadcast_to(x, T), (3, 1))],
    "copy": [(np.copy, M), (lambda x: x.copy(), V)],
    "shape": [(lambda x: x * np.shape(x)[1], M)],
    "ndim": [(lambda x: x * np.ndim(x), M)],
    "size": [(lambda x: x * np.size(x), M)],
    "zeros_like": [(np.zeros_like, M)],
    "ones_like": [(np.ones_like, M)],
    "full_like": [(np.full_like, M, ())],
    "getitem": [
        (lambda x: x[-1], V),
        (lambda x: x[::-2, None, 1:], M),
        (lambda x: x[..., [0, 0, -1]], T),
        (lambda x: x[[0, 1], :, [3, 1]], T),
        (lambda x: x[GROUPS > 1], V),
        (lambda x: x[[]], V),
    ],
    "add.outer": [(np.add.outer, V, M)],
    "subtract.outer": [(lambda x: np.subtract.outer(KNOTS, x), M)],
    "multiply.outer": [(np.multiply.outer, M, ())],
    "logaddexp.reduce": [(np.logaddexp.reduce, T), (np.logaddexp.reduce, V)],
    "cumsum": [(np.cumsum, M), (lambda x: x.cumsum(-1), T), (lambda x: x.cumsum(1), T)],
    "cumprod": [(lambda x: x.cumprod(0), M)],
    "diff": [
        (lambda x: np.diff(x, 2), V),
        (lambda x: np.diff(x, axis=0), T),
        (lambda x, a: np.diff(x, 2, 0, prepend=a, append=np.ones((2, 4))), M, ()),
        (lambda a: np.diff(KNOTS, prepend=a), ()),
    ],
    "norm": [(np.linalg.norm, M), (lambda x: np.linalg.norm(x, axis=1), T)],
    "any": [(lambda x: np.any(x > 0.8, axis=1), T)],
    "all": [(lambda x: np.all(x > -0.8, axis=1), T)],
    "invert": [(lambda x: np.invert(x > 0), V), (lambda x: ~(x > 0), V)],
    "bitwise_and": [(lambda x: (GROUPS > 1) & (x > 0), V)],
    "bitwise_or": [(lambda x: (GROUPS > 1) | (x > 0), V)],
    "clip": [(lambda x, a: np.clip(x, a, 0.9), M, ()), (lambda x: x.clip(max=0), V)],
    "round": [(np.round, V), (lambda x: x.round(2), V)],
    "select": [(lambda a, b: np.select([a > 0.5, a > 0], [b, 2 * a], -1), V, V)],
    "matmul": [(np.matmul, T, (4, 2)), (lambda x: KNOTS @ x, V)],
    "dot": [(np.dot, M, (4,)), (np.dot, (), M), (np.dot, T, (4, 2)), (np.dot, (3,), T)],
    "inner": [(np.inner, T, (5, 4)), (np.inner, V, V), (np.inner, (), M)],
    "insert": [(lambda x: np.insert(x, 0, 0), V), (lambda x, a: np.insert(x, 1, a, 1), M, ())],
    "pad": [(lambda x: np.pad(x, (1, 2)), M)],
    "outer": [(np.outer, M, V)],
    "vecdot": [(np.vecdot, T, (4,))],
    "matvec": [(np.matvec, T, (2, 4))],
    "kron": [(np.kron, (2, 2), M), (lambda x: np.kron(np.eye(2), x), V)],
    "einsum": [
        (lambda a, b: np.einsum("ijk,jk->ki", a, b), T, M),
        (lambda a, b: np.einsum("...k,jk", a, b), T, M),
        (lambda a: np.einsum("ii", a), SQUARE),
        (lambda a: np.einsum("i, j -> ji", a, KNOTS), (3,)),
    ],
    "average": [
        (np.average, M),
        (lambda x, w: np.average(x, 0, np.exp(w)), M, (3,)),
        (lambda w: np.average(KNOTS, weights=np.exp(w)), V),
    ],
    "bincount": [(lambda x: np.bincount(GROUPS, x, minlength=6), V)],
    "convolve": [
        (lambda a, b, mode=mode: np.convolve(a, b, mode), *shapes)
        for mode in ("full", "same", "valid")
        for shapes in [(V, (4,)), ((3,), V)]
    ],
    "interp": [
        (lambda x, f: np.interp(2 * x, KNOTS, f), M, V),
        (lambda f: np.interp([-3, 0.1, 1, 2], KNOTS, f), V),
    ],
    "polyval": [(np.polyval, (3,), M), (lambda p: np.polyval(p, KNOTS), (3,))],
    "cholesky": [(lambda x: np.linalg.cholesky(definite(x)), SQUARE)],
    "solve": [(lambda x, b: np.linalg.solve(definite(x), b), SQUARE, M)],
    "inv": [(lambda x: np.linalg.inv(definite(x)), SQUARE)],
    "slogdet": [(lambda x: np.linalg.slogdet(x)[1], SQUARE)],
    "eigh": [(lambda x: np.linalg.eigh(definite(x))[1] ** 2, SQUARE)],  # signs are arbitrary
    "eigvalsh": [(lambda x: np.linalg.eigvalsh(definite(x)), SQUARE)],
    "det": [(np.linalg.det, SQUARE)],
}
for _name in ("sum", "mean", "max", "amax", "min", "amin", "prod", "var", "std"):
    CASES[_name] = [
        (partial(getattr(np, _name), axis=axis, keepdims=keep), shape)
        for shape, axis, keep in [(T, None, False), (T, (0, 2), True), ((17, 3), -1, False)]
    ]
CASES["var"].append((lambda x: x.var(0, ddof=1), M))


@ppl.model
def in_a_model(function, shapes):
    unknowns = [ppl.prior(f"x{i}", ppl.Flat(), shape=shape) for i, shape in enumerate(shapes)]
    ppl.factor("f", function(*unknowns))


def test_every_function_has_a_case():
    assert set(NUMPY) - {*ELEMENTWISE, *DERIVED, *CASES} == {"array2string"}


@pytest.mark.parametrize("name", CASES)
def test_numpy_function(name):
    rng = np.random.default_rng(2)
    for function, *shapes in CASES[name]:
        assert_like_numpy(function, *(rng.uniform(-1, 1, shape) for shape in shapes))
        assert in_a_model(function, shapes).factors  # no check takes it for a mistake


@pytest.mark.parametrize("shape", [(), (1,), (4,), (5, 4), (0,)])
@pytest.mark.parametrize(
    "key",
    [
        lambda z: z,
        lambda z: (slice(None), z),
        lambda z: (..., z),
        lambda z: (z, slice(1, None), z),
        lambda z: (None, 1, z, slice(None, None, -2)),
        lambda z: (z, ..., np.array([[[0]], [[3]]])),
        lambda z: (np.array([False, True]), z),
    ],
)
def test_unknown_indices(key, shape):
    rng = np.random.default_rng(4)
    assert_like_numpy(
        lambda x, u: x[key(np.floor(u).astype(int))], rng.normal(size=T), rng.uniform(-2, 2, shape)
    )


@pytest.mark.parametrize("shape", [(2,), (9,), (40, 3), (3, 40)])
def test_logsumexp_and_softmax(shape):
    x = np.random.default_rng(3).normal(size=shape)
    assert_like_numpy(ppl.logsumexp, x, oracle=lambda x: special.logsumexp(x, -1))
    assert_like_numpy(ppl.softmax, x, oracle=lambda x: special.softmax(x, -1))
    x = 1000 * x
    x[..., 0] = -np.inf
    assert_like_numpy(ppl.logsumexp, x, oracle=lambda x: special.logsumexp(x, -1), slopes=False)
    assert np.all(ppl.logsumexp(np.full(shape, -np.inf)) == -np.inf)


@pytest.mark.parametrize(
    ("function", "x", "value", "slope"),
    [
        (lambda x: np.log(special.expit(x)), -800.0, -800, 1),
        (lambda x: np.log(1 - special.expit(x)), 800.0, -800, -1),
        (lambda x: np.log(1 / (1 + np.exp(-x))), -800.0, -800, 1),
        (lambda x: np.log(1 + np.exp(x)), 800.0, 800, 1),
        (lambda x: np.log(np.exp(x) * 2), 800.0, 800 + np.log(2), 1),
        (lambda x: np.log(special.ndtr(x)), -40.0, -804.6084420, 40.02496885),
        (lambda x: np.where(x > 0, np.log(x), x), -1.0, -1, 1),
        (lambda x: np.where(x > 0, np.sqrt(x), 2 * x), -1.0, -2, 2),
    ],
)
def test_stable_forms_and_unused_branches(function, x, value, slope):
    (node,) = inputs_for([x])
    found = native([node], [function(node), *gradient(function(node), [node])], [x])
    np.testing.assert_allclose(found, [value, slope], rtol=1e-9)


def test_roots_of_exact_zeros_have_a_gradient():
    dose = np.array([0.0, 1.0, 2.0])
    assert_like_numpy(lambda half, hill: 1 / (1 + (dose / half) ** hill), 1.5, 0.7)
    gaps = np.subtract.outer(dose, dose)[..., None] * [1, 2]
    assert_like_numpy(lambda scale: np.sqrt(((gaps / scale) ** 2).sum(-1)), np.array([0.5, 2.0]))


@pytest.mark.parametrize(
    "function",
    [
        np.median,
        np.where,
        lambda x: np.sum(x, where=GROUPS > 0),
        lambda x: np.linalg.norm(x, 1),
        lambda x: np.bincount(x),
        lambda x: x[x > 0],
        lambda x: x[ppl.constant(GROUPS) > 1],
        lambda x: x[7],
        lambda x: x[[0.5]],
        lambda x: x + np.ones(3),
    ],
)
def test_what_is_not_supported_is_refused(function):
    with pytest.raises(ppl.ModelError):
        function(variable("x", V))


@pytest.mark.parametrize(
    ("triple", "cpu", "packed", "scalar"),
    [
        ("x86_64-unknown-linux-gnu", "haswell", r"vfn?m\w+pd\s.*ymm", r"vfn?m\w+sd\s"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", r"fml[as]\s+v\d+\.2d", r"fn?m(add|sub)\s+d"),
    ],
)
def test_kernels_vectorise_on_other_processors(triple, cpu, packed, scalar):
    x = np.random.default_rng(0).normal(size=1000)
    a, b = variable("a"), variable("b")
    density = total(ppl.Bernoulli(logits=a + b * x).logp(x > 0) + np.log(1.5 + np.exp(b * x)))
    text, _ = kernel.write([a, b], gradient(density, [a, b]), density, [], lanes=4)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, opt=1)
    assembly = machine.emit_assembly(link.prepared(text, machine))
    assert len(re.findall(packed, assembly)) > max(20, 5 * len(re.findall(scalar, assembly)))
    assert not re.search(r"\b(callq?|bl)\s+(exp|log)", assembly)
