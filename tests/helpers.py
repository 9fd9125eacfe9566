"""What several test files need."""

import os
import subprocess
import sys
import textwrap

import numpy as np

import ppl
from ppl.graph import evaluate, gradient, total, variable
from ppl.native import Kernel


def inputs_for(values):
    return [variable(f"input{i}", np.shape(value)) for i, value in enumerate(values)]


def flat(values):
    return np.concatenate([np.zeros(0), *(np.ravel(value) for value in values)])


def native(inputs, outputs, values, least_work=0):
    """The outputs by compiled code, each in its own shape."""
    result = Kernel(inputs, outputs, least_work=least_work)(flat(values))[1]
    parts = np.split(result, np.cumsum([output.size for output in outputs])[:-1])
    return [part.reshape(output.shape) for part, output in zip(parts, outputs, strict=True)]


def differences(function, x, step=1e-6):
    """The gradient of a function of a vector, by central differences."""
    moves = step * np.eye(len(x))
    return np.array([(function(x + move) - function(x - move)) / (2 * step) for move in moves])


def assert_like_numpy(function, *values, oracle=None, rtol=1e-11, slopes=True):
    """Traced, the function has the value and the gradient that it has on arrays, on both paths."""
    oracle = oracle or function
    inputs = inputs_for(values)
    output, expected = ppl.graph.as_expr(function(*inputs)), np.asarray(oracle(*values), float)
    assert output.shape == expected.shape
    weights = np.random.default_rng(0).uniform(0.5, 1.5, output.shape)
    outputs = [output, *(gradient(total(output * weights), inputs) if slopes else [])]
    interpreted = evaluate(outputs, dict(zip(inputs, values, strict=True)))

    def weighted(x):
        parts = np.split(x, np.cumsum([node.size for node in inputs])[:-1])
        shaped = (part.reshape(node.shape) for part, node in zip(parts, inputs, strict=True))
        return np.sum(oracle(*shaped) * weights)

    numerical = differences(weighted, flat(values)) if slopes else np.zeros(0)
    for value, *found in (interpreted, native(inputs, outputs, values)):
        np.testing.assert_allclose(value, expected, rtol=rtol, atol=1e-13)
        scale = 1 + np.abs(expected).sum() * slopes
        np.testing.assert_allclose(flat(found), numerical, rtol=1e-5, atol=1e-8 * scale)


def random_walk(chain, *, scale=1.0):
    """The smallest Markov sampler, in plain Python."""
    x, logp = chain.start, chain.target.logp(chain.start)
    while True:
        y = x + scale * chain.rng.standard_normal(x.size)
        logp_y = chain.target.logp(y)
        accepted = np.log(chain.rng.random()) < logp_y - logp
        if accepted:
            x, logp = y, logp_y
        yield x, {"accepted": accepted}


def start_python(code, *args, **environment):
    """Start a script in a new interpreter, with its output captured."""
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, args)],
        env=os.environ | {key: str(value) for key, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    """What a script printed to stdout and stderr. It must succeed."""
    out, err = process.communicate(timeout=180)
    assert process.returncode == 0, err
    return out, err


def native_draws(dist, shape):
    """Draws as a sampler's move makes them in compiled code, from the unknown x at zero."""
    support = dist.support

    class Alike(ppl.Distribution):
        settings = ("event_ndim",)
        shape = dist.shape

        def __init__(self):
            self.support, self.event_ndim = support, dist.event_ndim

        def logp(self, x):
            return 0.0

    model = ppl.model(lambda: ppl.prior("x", Alike(), shape=shape))()
    move, whole = ppl.Move(model, {"x": dist}), model.compile(False)
    target = whole.conditional(["x"], np.zeros(whole.dim), transform=False)
    target = target.attach(move.kernel(target), target.kernel(move.values, inputs=move.noise))
    noise = np.empty(move.noise_size)
    ppl.draw_noise(target, np.random.default_rng(0), noise)
    return target.evaluate(1, noise).reshape(shape)
