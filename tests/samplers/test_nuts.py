"""NUTS on posteriors that defeat a fixed metric or centring, against independent answers."""

import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import ppl
from models.eight_schools import EFFECTS, ERRORS, eight_schools
from ppl_samplers.nuts import nuts

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


def assert_mean(draws, truth, least_ess=400):
    """Within 4.5 Monte Carlo errors, from draws of shape (chain, draw)."""
    draws = np.asarray(draws, float)
    ess = array_stats.ess(draws, method="mean")
    assert ess > least_ess
    assert abs(draws.mean() - truth) < 4.5 * draws.std() / np.sqrt(ess)


def assert_law(draws, law):
    for share in (0.01, 0.1, 0.5, 0.9, 0.99):
        below = np.asarray(draws) < law.ppf(share)
        ess = array_stats.ess(below.astype(float), method="mean")
        assert ess > 400
        assert abs(below.mean() - share) < 4.5 * np.sqrt(share * (1 - share) / ess)


def one_way_truth(means, errors, log_prior, taus):
    """Posterior means of log tau and mu in a normal hierarchy, by quadrature over tau."""
    variance = taus[:, None] ** 2 + np.square(errors)
    precision = (1 / variance).sum(1) + log_prior["mu_precision"]
    mu = (means / variance).sum(1) / precision
    spread = (np.square(means - mu[:, None]) / variance).sum(1) + log_prior["mu_precision"] * mu**2
    log_mass = log_prior["tau"](taus) - 0.5 * (np.log(variance).sum(1) + np.log(precision) + spread)
    mass = np.exp(log_mass - log_mass.max()) * taus
    return np.average(np.log(taus), weights=mass), np.average(mu, weights=mass)


@ppl.model
def funnel(scale=1.0):
    v = ppl.prior("v", ppl.Normal(0, 3))
    ppl.prior("x", ppl.Normal(0, scale * np.exp(v / 2)), shape=9)


@ppl.model
def gaussian(cov):
    ppl.prior("x", ppl.MvNormal(np.zeros(len(cov)), cov=cov))


@pytest.mark.parametrize("seed", range(3))
def test_funnel_with_its_tails(seed):
    trace = ppl.sample(funnel(), seed=seed)
    assert trace.attrs["sampler"] == "nuts"
    assert list(trace.posterior) == ["v", "x"]
    assert not trace.sample_stats["diverging"].any()
    assert_law(trace.posterior["v"], stats.norm(0, 3))
    assert_law(trace.posterior["x"][..., 0] / np.exp(trace.posterior["v"] / 2), stats.norm())


@pytest.mark.parametrize("seed", range(3))
def test_eight_schools_as_first_written(seed):
    trace = ppl.sample(eight_schools(EFFECTS, ERRORS), seed=seed)
    priors = {"mu_precision": 1 / 25, "tau": stats.halfcauchy(scale=5).logpdf}
    log_tau, mu = one_way_truth(np.array(EFFECTS), ERRORS, priors, np.geomspace(1e-7, 1e3, 4000))
    assert_mean(np.log(trace.posterior["tau"]), log_tau)
    assert_mean(trace.posterior["mu"], mu)
    assert trace.sample_stats["diverging"].mean() < 0.01


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e5])
def test_groups_with_much_and_little_data_in_any_units(unit):
    rng = np.random.default_rng(0)
    errors = unit * np.repeat([0.02, 5.0], 30)
    means = rng.normal(unit * rng.normal(30, 1, 60), errors)

    @ppl.model
    def groups():
        mu, tau = ppl.prior("mu", ppl.Flat()), ppl.prior("tau", ppl.HalfFlat())
        ppl.observe("y", ppl.Normal(ppl.prior("a", ppl.Normal(mu, tau), shape=60), errors), means)

    trace = ppl.sample(groups(), seed=0)
    priors = {"mu_precision": 0, "tau": np.zeros_like}
    log_tau, mu = one_way_truth(means, errors, priors, unit * np.geomspace(0.1, 10, 4000))
    assert_mean(np.log(trace.posterior["tau"]), log_tau, least_ess=2000)
    assert_mean(trace.posterior["mu"], mu, least_ess=2000)
    assert trace.sample_stats["n_steps"].mean() < 20


def test_lognormal_and_multivariate_funnels():
    @ppl.model
    def funnels():
        s = ppl.prior("s", ppl.LogNormal(-1, 1), shape=2)
        ppl.prior("a", ppl.LogNormal(1, s[0]), shape=6)
        factor = ppl.prior("factor", ppl.LKJCholesky(2, 2))
        ppl.prior("b", ppl.MvNormal(s, chol=s[:, None] * factor), shape=(8, 2))

    trace = ppl.sample(funnels(), seed=0)
    assert trace.sample_stats["diverging"].mean() < 0.002
    s, b = trace.posterior["s"].values, trace.posterior["b"].values
    assert_law(s[..., 0], stats.lognorm(1, scale=np.exp(-1)))
    assert_law(trace.posterior["factor"][..., 1, 0], stats.beta(2, 2, -1, 2))
    assert_law(b[..., 3, 1] / s[..., 1] - 1, stats.norm())


@pytest.mark.parametrize("seed", range(3))
def test_calendar_years_and_wild_scales_with_flat_priors(seed):
    rng = np.random.default_rng(seed)
    year = np.arange(1980.0, 2020)
    X = np.column_stack([np.ones(40), year, rng.normal(0, 1e4, 40)])
    y = X @ [1e5, 50, 1e-3] + rng.normal(size=40)

    @ppl.model
    def trend():
        beta = ppl.prior("beta", ppl.Flat(), shape=3)
        ppl.observe("y", ppl.Normal(X @ beta, ppl.prior("sigma", ppl.HalfFlat())), y)

    trace = ppl.sample(trend(), seed=seed)
    best, [squares], *_ = np.linalg.lstsq(X, y)
    scales = np.linalg.norm(np.linalg.pinv(X), axis=1) * np.sqrt(squares / 36)
    for i in range(3):
        assert_law(trace.posterior["beta"][..., i], stats.t(36, best[i], scales[i]))
    assert_law(trace.posterior["sigma"] ** 2, stats.invgamma(18, scale=squares / 2))
    assert trace.sample_stats["n_steps"].mean() < 8


@pytest.mark.parametrize("metric", ["diagonal", "dense"])
def test_skewed_unknowns_mix_about_as_well_as_normal_ones(metric):
    @ppl.model
    def skewed():
        ppl.prior("left", ppl.Gamma(0.7, rate=1e4))
        ppl.prior("right", ppl.InverseGamma(1, scale=3))
        ppl.prior("x", ppl.MvNormal(np.zeros(2), cov=COV))

    trace = ppl.sample(skewed(), metric=metric, draws=10_000, seed=0)
    assert not trace.sample_stats["diverging"].any()
    for name, law in ("left", stats.gamma(0.7, scale=1e-4)), ("right", stats.invgamma(1, scale=3)):
        assert_law(trace.posterior[name], law)
        assert array_stats.ess(trace.posterior[name].values, method="bulk") > 24_000


def test_a_gibbs_block_reaches_coefficients_of_any_size():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(40), np.arange(1980.0, 2020), rng.normal(0, 1e4, 40)])
    y = X @ [1e5, 50, 1e-3] + rng.normal(size=40)

    @ppl.model
    def trend():
        ppl.prior("k", ppl.Poisson(3))  # so that no search for the mass comes first
        beta = ppl.prior("beta", ppl.Flat(), shape=3)
        ppl.observe("y", ppl.Normal(X @ beta, ppl.prior("sigma", ppl.HalfFlat())), y)

    trace = ppl.sample(trend(), "gibbs", steps={("beta", "sigma"): "nuts"}, seed=0)
    assert_mean(trace.posterior["beta"][..., 0], np.linalg.lstsq(X, y)[0][0])


def test_a_chain_that_cannot_move_keeps_a_step_size_above_zero():
    @ppl.model
    def spike():
        ppl.factor("f", np.where(ppl.prior("x", ppl.Normal(0, 1)) == 0, 0.0, -np.inf))

    model = spike()
    chain = ppl.Chain(
        model, model.compile(), np.zeros(1), np.random.default_rng(0), 3000, room=3000
    )
    batches = nuts(chain)
    next(batches)
    assert next(batches)[1]["step_size"].min() > 1e-13


def test_long_trees_leave_the_law_alone():
    trace = ppl.sample(gaussian(np.eye(2)), step_size=0.05, draws=10_000, seed=0)
    assert trace.sample_stats["tree_depth"].mean() > 5
    assert_law(np.square(trace.posterior["x"]).sum("x_dim_0"), stats.chi2(2))


@pytest.mark.parametrize("step_size", [0.196, 0.199, 0.202])
def test_a_tree_does_not_loop_when_32_steps_make_an_orbit(step_size):
    """The usual tests of a U-turn alone let these trees grow to 100 steps or more."""
    sd = np.repeat([2.0, 1.0], [200, 2800])
    model = ppl.model(lambda: ppl.prior("x", ppl.Normal(0, sd)))()
    trace = ppl.sample(model, step_size=step_size, metric=np.ones(3000), tune=50, draws=250, seed=0)
    assert trace.sample_stats["n_steps"].mean() < 33
    squares = np.square(trace.posterior["x"].values / sd)
    for part in squares[..., :200], squares[..., 200:]:
        assert_mean(part.mean(2), 1, least_ess=100)


def test_nor_does_it_loop_on_the_spread_of_frequencies_that_a_map_has():
    waves = np.cos(np.linspace(0, np.pi, 70))
    precision = (1.1 - (waves + waves[:, None]) / 2).ravel()
    model = ppl.model(lambda: ppl.prior("x", ppl.Normal(0, precision**-0.5)))()
    options = {"metric": np.ones(precision.size), "tune": 20, "draws": 100, "chains": 2}
    trace = ppl.sample(model, step_size=0.185, seed=0, **options)
    assert trace.sample_stats["n_steps"].mean() < 40


def test_a_warped_chain_resumes_exactly():
    model = eight_schools(EFFECTS, ERRORS)
    parts = ppl.sample(model, resume=ppl.sample(model, draws=7, seed=0, cores=1), draws=43)
    assert parts.posterior.equals(ppl.sample(model, draws=50, seed=0).posterior)


def test_a_state_with_another_layout_is_refused():
    model, rng = gaussian(COV), np.random.default_rng(0)
    chain = ppl.Chain(model, model.compile(), np.zeros(2), rng, 0, state={"nuts": np.zeros(56)})
    with pytest.raises(ppl.ModelError, match="another version"):
        next(nuts(chain))


def test_rank_follows_the_evidence():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(60, 2))
    full = rng.normal(size=(12, 12))
    for cov, least, most in (
        (np.diag(np.geomspace(1e-6, 1e6, 60)), 0, 0),
        (np.eye(60) + loadings @ loadings.T, 2, 8),
        (full @ full.T, 6, 12),
    ):
        stats_ = ppl.sample(gaussian(cov), seed=0, draws=100).sample_stats
        assert least <= stats_["metric_rank"].min() <= stats_["metric_rank"].max() <= most
        assert stats_["n_steps"].mean() < 12


COV = np.array([[4.0, 5.7], [5.7, 9.0]])


@pytest.mark.parametrize(
    ("metric", "rank"), [("diagonal", 0), ("dense", 2), (1, 1), (np.diag(COV), 0), (COV, 2)]
)
def test_metric_by_hand(metric, rank):
    trace = ppl.sample(gaussian(COV), metric=metric, seed=0, draws=2000)
    assert (trace.sample_stats["metric_rank"] == rank).all()
    assert_mean(trace.posterior["x"].prod("x_dim_0"), 5.7)


def test_everything_is_frozen_after_warmup_and_the_target_is_met():
    @ppl.model
    def skewed():  # on a normal law every step would be accepted
        ppl.prior("x", ppl.Gamma(2, rate=1), shape=10)

    trace = ppl.sample(skewed(), target_accept=0.95, seed=0, save_warmup=True)
    steps = trace.sample_stats["step_size"]
    assert (steps == steps[:, 0]).all()
    assert trace.warmup_sample_stats["step_size"].std("draw").min() > 0
    assert abs(trace.sample_stats["acceptance_rate"].mean() - 0.95) < 0.02
    assert trace.posterior.equals(ppl.sample(skewed(), target_accept=0.95, seed=0).posterior)


def test_a_centred_funnel_by_hand_is_reported_with_its_variable():
    with pytest.warns(ppl.ConvergenceWarning, match=r"(?s)for v\b.*Leave out centring="):
        ppl.sample(funnel(), centring={"x": 1}, tune=400, thin=1, seed=0)


def test_refined_steps_reach_the_neck_of_a_centred_funnel():
    trace = ppl.sample(funnel(), centring={"x": 1}, seed=0)
    # Eight halvings of a step of about 1 in x resolve a neck as narrow as exp(v / 2) at v = -11.
    assert not (trace.sample_stats["diverging"] & (trace.posterior["v"] > -10)).any()
    assert_mean(trace.posterior["v"] < -6, stats.norm.cdf(-2))


@pytest.mark.parametrize("centring", [1, 0.5, {"theta": [1, 0] * 4}])
def test_chains_start_outside_the_neck_of_a_hierarchy_centred_by_hand(centring):
    model = eight_schools(EFFECTS, ERRORS)
    for seed in range(4):
        first = ppl.sample(model, centring=centring, tune=0, thin=1, draws=1, seed=seed)
        assert first.posterior["tau"].min() > 1e-4  # below that lies 0.002% of the posterior


def test_a_saturated_tree_is_reported():
    with pytest.warns(ppl.ConvergenceWarning, match=r"maximum tree depth.*x\["):
        ppl.sample(gaussian(np.eye(2) + 1e4), metric="diagonal", max_treedepth=3, seed=0)


def test_an_ordinary_model_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ppl.sample(gaussian(COV), seed=0)


@pytest.mark.parametrize("tune", [0, 1, 2, 7, 30])
def test_any_length_of_warmup(tune):
    assert_mean(
        ppl.sample(gaussian(np.eye(2)), tune=tune, seed=0).posterior["x"][..., 0] ** 2, 1, 100
    )


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "full"},
        {"metric": np.ones(3)},
        {"centring": 2},
        {"centring": {"v": 0}},
        {"target_accept": 1},
        {"max_treedepth": 0},
        {"step_size": -1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ppl.ModelError, match=next(iter(options))):
        ppl.sample(funnel(), **options)
