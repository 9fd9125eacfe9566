"""Degrees, affine and quadratic forms, and costs."""

import numpy as np
import pytest
from scipy.special import expit

import ppl
from ppl.graph import affine_form, cost, degree, evaluate, quadratic_form, variable

RNG = np.random.default_rng(0)
U, V, T = variable("u", (6,)), variable("v"), variable("t", (6,))
X, GROUP = RNG.normal(size=(40, 6)), RNG.integers(6, size=40)

AFFINE = {
    "regression": lambda: X @ U + V,
    "scaled groups": lambda: (np.exp(T) * U)[GROUP] * T[0] + X[:, 0] * V + np.sin(T)[GROUP],
    "differences": lambda: np.diff(U, 2) / T[1] - 3,
    "a choice": lambda: np.where(T > 0, U, 2 * U[::-1] + V),
    "joined": lambda: np.concatenate([U - U.mean(), T[:2], [V]]),
    "a factor": lambda: np.linalg.cholesky(np.outer(T, T) + np.eye(6)) @ U,
    "a product": lambda: (X * T) @ np.outer(U, np.arange(5.0)),
    "cumsum": lambda: np.cumsum(U * T) + V,
    "a scan": lambda: ppl.scan(lambda c, x: (T[0] * c + x,) * 2, V, U)[1],
    "a solve": lambda: np.linalg.solve(np.outer(T, T) + np.eye(6), U),
    "free": lambda: np.exp(T),
}


@pytest.mark.parametrize("name", AFFINE)
def test_an_affine_form_gives_the_expression(name):
    expression = AFFINE[name]()
    assert degree(expression, [U, V]) == (name != "free")
    form, (u, t) = affine_form(expression, [U, V]), RNG.normal(size=(2, 6))
    offset, matrix = evaluate([form.offset, form.dense()], {T: t})
    [expected] = evaluate([expression], {U: u, V: 0.7, T: t})
    np.testing.assert_allclose(offset + matrix @ np.append(u, 0.7), expected.ravel(), atol=1e-12)


def test_a_design_matrix_comes_back_as_numbers():
    form = affine_form(X @ U + 1, [U])
    np.testing.assert_array_equal(np.asarray(form.dense()), X)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda: (X @ U - 1) ** 2, 2),
        (lambda: U @ (X.T @ X) @ U, 2),
        (lambda: U**2 * V, 3),
        (lambda: expit(U), np.inf),
        (lambda: T / U, np.inf),
        (lambda: np.where(U > 0, U, 0), np.inf),
        (lambda: np.cumprod(U), np.inf),
        (lambda: ppl.scan(lambda c, x: (V * c + x,) * 2, 0.0, U)[1], np.inf),
    ],
)
def test_higher_degrees(expression, expected):
    assert degree(expression(), [U, V]) == expected
    with pytest.raises(ppl.ModelError, match="not affine"):
        affine_form(expression(), [U, V])


def test_a_quadratic_form_adds_up_to_the_density():
    density = ppl.Normal(U[GROUP], np.exp(T[0])).logp(X[:, 0]).sum() + T @ U
    density += T[1] * (U[0] * U[1] - np.exp(U).sum())
    form = quadratic_form(density, [U])
    assert len(form.products) == 2 and not form.guarded
    parts = form.linear + form.rest + sum((w * a * b).sum() for w, a, b in form.products)
    t = RNG.normal(size=6)
    first, second = (evaluate([density - parts], {U: u, T: t})[0] for u in RNG.normal(size=(2, 6)))
    assert first == pytest.approx(second)
    assert quadratic_form(density + ppl.Uniform(-9, 9).logp(U[0]), [U]).guarded


def test_cost_follows_the_work():
    def series(n):
        return ppl.scan(lambda c, x: (np.tanh(c + x),) * 2, np.zeros(20), variable("x", (n, 20)))[1]

    x = variable("x", (1000,))
    assert cost([x + 1]) < cost([np.exp(x)]) < cost([np.sin(x)])
    assert 9 < cost([series(1000)]) / cost([series(100)]) < 11
