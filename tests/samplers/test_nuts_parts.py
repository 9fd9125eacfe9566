"""The metric, the integrator and the tree, each against what it must do exactly."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl_samplers.nuts.integrator import TOLERANCE, evaluate, leapfrog, point, refine
from ppl_samplers.nuts.metric import set_origin, unwhiten, whiten
from ppl_samplers.nuts.state import new_state, system_of, unpack
from ppl_samplers.nuts.tree import DRAW, FORWARD, _row_of
from ppl_samplers.nuts.vectors import dot

COV = np.array([[4.0, 1.5, 0.2], [1.5, 1.0, -0.1], [0.2, -0.1, 0.25]])


@ppl.model
def funnel():
    x = ppl.prior("x", ppl.Flat(), shape=3)
    ppl.factor("f", ppl.Normal(0, 1.5).logp(x[0]) + ppl.Normal(0, np.exp(x[0])).logp(x[1:]).sum())


@ppl.jit(allocate=False)
def _step(target, flat, origin, step, refining, phase, position):
    """Move `phase`, an offset and a momentum. Gives the energies, and if the step is reversible."""
    state = unpack(flat, 3)
    system, start, end = (
        system_of(target, state),
        point(state.points[DRAW]),
        point(state.points[FORWARD]),
    )
    set_origin(system.metric, origin)
    for i in range(3):
        start.offset[i], start.momentum[i] = phase[i], phase[3 + i]
    log_jacobian = unwhiten(system.metric, start.offset, start.position)
    evaluate(target, start)
    whiten(system.metric, start.gradient, start.force)
    start.energy[0] = dot(start.momentum, start.momentum) / 2 - start.logp[0] - log_jacobian
    leapfrog(system, start, end, step)
    reversible = True
    if refining and not abs(end.energy[0] - start.energy[0]) <= TOLERANCE:
        reversible = refine(system, start, end, step)
    for i in range(3):
        phase[i], phase[3 + i], position[i] = end.offset[i], end.momentum[i], end.position[i]
    return start.energy[0], end.energy[0], reversible


ORIGIN = np.array([0.3, -0.2, 0.1])


class Dynamics:
    """A funnel under a dense metric, which may warp its first coordinate."""

    def __init__(self, warped, curvature=1, model=funnel):
        self.target = model().compile()
        self.flat = new_state(self.target, 0, COV)
        state = unpack(self.flat, 3)
        state.header[0].curvature = curvature
        state.header[0].warp_count, warp = warped, state.metric.warps[0]
        warp.slot, warp.shift, warp.width, warp.bend = 0, 0.5, 1.0, 0.6

    def step(self, phase, step, refining=False):
        phase, self.position = np.array(phase, float), np.empty(3)
        found = _step(self.target, self.flat, ORIGIN, step, refining, phase, self.position)
        self.energy, self.error, self.reversible = found[0], found[1] - found[0], found[2]
        return phase

    def position_at(self, offset):
        self.step([*offset, 0, 0, 0], 0.0)
        return self.position


def jacobian(function, x):
    return np.array([function(x + h) - function(x - h) for h in 1e-6 * np.eye(len(x))]).T / 2e-6


PHASE = np.array([0.1, -0.2, 0.3, 0.5, -1.0, 0.4])


def test_the_metric_is_the_given_covariance():
    factor = jacobian(Dynamics(warped=False).position_at, PHASE[:3])
    np.testing.assert_allclose(factor @ factor.T, COV, atol=1e-7)


def test_a_warp_keeps_the_origin_and_counts_its_jacobian():
    dynamics = Dynamics(warped=True)
    np.testing.assert_allclose(dynamics.position_at(np.zeros(3)), ORIGIN)
    leftovers = []
    for offset in np.random.default_rng(0).normal(0, 0.5, (4, 3)):
        log_volume = np.linalg.slogdet(jacobian(dynamics.position_at, offset))[1]
        logp = dynamics.target.logp(dynamics.position_at(offset))
        leftovers.append(dynamics.energy + logp + log_volume)
    assert np.ptp(leftovers) < 1e-7


@ppl.model
def normal():
    x = ppl.prior("x", ppl.Flat(), shape=3)
    ppl.factor("f", ppl.MvNormal([5, -3, 1], cov=COV).logp(x))


@pytest.mark.parametrize("step", [0.3, -1.2, 5.0])
def test_a_normal_law_that_the_metric_fits_has_no_energy_error(step):
    exact, plain = (Dynamics(False, curvature, normal) for curvature in (1, 0))
    exact.step(PHASE, step), plain.step(PHASE, step)
    assert abs(exact.error) < 1e-10 and abs(plain.error) > 1e-2


@pytest.mark.parametrize("curvature", [0, 1])
@pytest.mark.parametrize("warped", [False, True])
def test_leapfrog_is_reversible_keeps_volume_and_has_a_cubic_error(warped, curvature):
    dynamics = Dynamics(warped, curvature)
    np.testing.assert_allclose(dynamics.step(dynamics.step(PHASE, 0.3), -0.3), PHASE)
    assert np.linalg.det(jacobian(lambda z: dynamics.step(z, 0.3), PHASE)) == pytest.approx(1)
    errors = [(dynamics.step(PHASE, step), dynamics.error)[1] for step in (2e-3, 1e-3)]
    assert errors[0] / errors[1] == pytest.approx(8, rel=0.02)


def test_a_refined_step_counts_only_if_it_retraces_itself():
    dynamics, split = Dynamics(warped=True), {True: 0, False: 0}
    for phase in np.random.default_rng(0).normal(size=(400, 6)):
        plain, end = dynamics.step(phase, 1.0), dynamics.step(phase, 1.0, refining=True)
        if not np.array_equal(plain, end, equal_nan=True):
            assert abs(dynamics.error) <= TOLERANCE
            split[reversible := dynamics.reversible] += 1
            assert np.allclose(dynamics.step(end, -1.0, refining=True), phase) == reversible
    assert min(split.values()) > 20


def test_no_leaf_overwrites_one_that_a_u_turn_test_needs():
    held = {}
    for leaf in range(256):
        held[_row_of(leaf)] = leaf
        for half in (size // 2 for size in 2 ** np.arange(1, 9) if (leaf + 1) % size == 0):
            for needed in map(int, (leaf + 1 - 2 * half, leaf - half, leaf + 1 - half)):
                assert held[_row_of(needed)] == needed


@ppl.model
def jump():
    x = ppl.prior("x", ppl.Normal(0, 1), shape=3)
    ppl.factor("f", np.where(x[0] > 0, 0.0, -4.0) + np.where(x[1] > -1, 0.0, -np.inf))


def _exact_funnel(rng, count):
    x = rng.normal(size=(count, 3))
    return np.column_stack([1.5 * x[:, 0], x[:, 1:] * np.exp(1.5 * x[:, :1])])


def _exact_jump(rng, count):
    x = rng.normal(size=(count, 3))
    x[:, 0] = abs(x[:, 0]) * np.where(rng.random(count) < 1 / (1 + np.exp(-4)), 1, -1)
    x[:, 1] = stats.truncnorm(-1, np.inf).rvs(count, rng)
    return x


@pytest.mark.parametrize(
    ("model", "exact", "step_size"), [(funnel, _exact_funnel, 1.5), (jump, _exact_jump, 1.0)]
)
def test_transitions_keep_an_exact_sample_exact(model, exact, step_size):
    """The draws are independent, so this needs no mixing and no autocorrelation time."""
    rng, model, count = np.random.default_rng(0), model(), 20_000
    chain = ppl.Chain(model, model.compile(), np.zeros(3), rng, tune=0, room=8)
    batches = ppl.samplers()["nuts"].function(chain, step_size=step_size, max_treedepth=4)
    starts, ends, refined = exact(rng, count), np.empty((count, 3)), 0
    for start, end in zip(starts, ends, strict=True):
        chain.start[:] = start
        points, found = next(batches)
        end[:], refined = points[-1], refined + (found["n_refined"] > 0).mean()
    assert refined / count > 0.3 and (ends != starts).all(1).mean() > 0.8
    for found, truth in zip(ends.T, exact(rng, 10 * count).T, strict=True):
        assert stats.ks_2samp(found, truth).pvalue > 1e-3
