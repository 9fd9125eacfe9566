"""Everything that can be timed, and who can run it."""

from dataclasses import dataclass, replace

OURS, BASELINE = "ppl", "baseline"  # this interpreter's ppl, and another's
PEERS = ("stanli", "numpyro", "nutpie", "rustmc", "pymc", "jags", "emcee", "numpy")


@dataclass(frozen=True)
class Case:
    name: str
    task: str = "fits.fit"  # the function under `benchmarks.tasks` that measures it
    peers: tuple[str, ...] = ("stanli",)
    source: str = ""  # the posterior's name in posteriordb, or data that `inputs` makes
    variables: tuple[str, ...] = ()  # what every engine is judged on
    sampler: str = "auto"
    dense: bool = False  # the peers do better with a dense or low-rank metric
    identified: bool = True
    one_core: bool = False
    alone: bool = False  # it gets a process of its own, for its memory's sake
    title: str = ""

    @property
    def model(self) -> str:
        return self.name.removesuffix("_yearly").removesuffix("_mh")

    @property
    def is_fit(self) -> bool:
        return self.task == Case.task


def _fit(name: str, source: str, variables: str, **fields: object) -> Case:
    return Case(name, source=source, variables=tuple(variables.split()), **fields)


def _easy(name: str, source: str, variables: str, dense: bool = False) -> Case:
    return _fit(name, source, variables, dense=dense, peers=("stanli", "numpyro", "nutpie"))


def _classic(name: str, source: str, variables: str, sampler: str, peer: str) -> Case:
    return _fit(name, source, variables, sampler=sampler, peers=(peer,), one_core=True)


def _job(name: str, task: str, title: str, *peers: str, **fields: object) -> Case:
    return Case(name, task, peers, title=title, **fields)


def _with_yearly(case: Case) -> list[Case]:
    """The monthly sunspots are not in posteriordb. The yearly ones are in this repository."""
    return [case, replace(case, name=f"{case.name}_yearly", source="yearly")]


SCHOOLS = "eight_schools-eight_schools_noncentered"
RADON = "radon_all-radon_variable_intercept_centered"
WELLS = "wells_data-wells_dae_model"
MIXTURE = "low_dim_gauss_mix-low_dim_gauss_mix"

EASY = [
    _easy("eight_schools", SCHOOLS, "mu tau theta"),
    *_with_yearly(_easy("sunspots", "monthly", "a b", dense=True)),
    _easy("wells", WELLS, "alpha beta", dense=True),
    _easy("radon", RADON, "alpha beta mu_alpha sigma_alpha sigma_y"),
    _easy("irt", "irt_2pl-irt_2pl", "theta a b mu_b sigma_theta sigma_a sigma_b"),
    _easy("mixture", MIXTURE, "mu sigma theta", dense=True),
    _easy("diamonds", "diamonds-diamonds", "b Intercept sigma", dense=True),
]

HARD = [
    _fit("dugongs", "dugongs_data-dugongs_model", "alpha beta lambda tau"),
    _fit(
        "rats", "rats_data-rats_model", "alpha beta mu_alpha mu_beta sigma_alpha sigma_beta sigma_y"
    ),
    _fit("pilots", "pilots-pilots", "a b mu_a mu_b sigma_a sigma_b sigma_y"),
    _fit(
        "election88",
        "election88-election88_full",
        "a b c d e beta sigma_a sigma_b sigma_c sigma_d sigma_e",
    ),
    _fit("hier_2pl", "sat-hier_2pl", "theta xi mu tau L_Omega"),
    _fit("ovarian", "ovarian-logistic_regression_rhs", "beta0 beta tau lambda caux"),
    _fit("bym2", "traffic_accident_nyc-bym2_offset_only", "beta0 sigma rho theta phi"),
    _fit("gp_pois_regr", "gp_pois_regr-gp_pois_regr", "rho alpha f_tilde f"),
    _fit(
        "accel_gp",
        "mcycle_gp-accel_gp",
        "Intercept sdgp_1 lscale_1 gp_1 Intercept_sigma sdgp_sigma_1 lscale_sigma_1 gp_sigma_1",
    ),
    _fit(
        "hierarchical_gp",
        "state_wide_presidential_votes-hierarchical_gp",
        "mu tot_var prop_var year_re region_re state_re GP_region GP_state length_GP_region_long "
        "length_GP_region_short length_GP_state_long length_GP_state_short",
    ),
    _fit("kronecker_gp", "synthetic_grid_RBF_kernels-kronecker_gp", "var1 bw1 sigma1 L"),
    _fit("prophet", "rstan_downloads-prophet", "k m delta beta sigma_obs"),
    _fit(
        "uk_drivers",
        "uk_drivers-state_space_stochastic_level_stochastic_seasonal",
        "mu seasonal beta lambda sigma",
    ),
    _fit("lotka_volterra", "hudson_lynx_hare-lotka_volterra", "theta z_init sigma"),
    _fit("sir", "sir-sir", "beta gamma xi delta"),
    _fit("soil_incubation", "soil_carbon-soil_incubation", "k1 k2 alpha21 alpha12 gamma sigma"),
    _fit(
        "covid19imperial", "ecdc0401-covid19imperial_v2", "mu alpha_hier kappa y phi tau ifr_noise"
    ),
    _fit("hmm_drive_1", "bball_drive_event_1-hmm_drive_1", "theta1 theta2 phi lambda"),
    _fit("mh", "Mh_data-Mh_model", "omega mean_p sigma eps N"),
    _fit("survey", "Survey_data-Survey_model", "theta n"),
    _fit("occupancy", "butterfly-multi_occupancy", "alpha beta Omega rho_uv sigma_uv uv E_N_2"),
    _fit("normal_mixture", "normal_2-normal_mixture", "theta mu", identified=False),
]

CLASSIC = [
    _classic("radon_gibbs", RADON, "mu_alpha beta tau_alpha tau_y", "gibbs", "jags"),
    _classic("mixture_gibbs", MIXTURE, "mu tau weight", "gibbs", "jags"),
    *_with_yearly(_classic("sunspots_mh", "monthly", "a b", "mh", "emcee")),
    _job(
        "rejection", "independent.rejection", "Rejection, 100 million draws", "numpy", one_core=True
    ),
    _job(
        "grid",
        "independent.grid",
        "Grid, 2,600 x 2,600 points on 3,020 rows",
        "numpy",
        source=WELLS,
        one_core=True,
    ),
]

WORKFLOW = [
    _job("predict", "workflow.pointwise", "`predict` on radon", "pymc", source=RADON),
    _job("log_likelihood", "workflow.pointwise", "`log_likelihood` on radon", "pymc", source=RADON),
    _job("small_fits", "workflow.small_fits", "200 small fits, with their checks", "rustmc"),
    _job(
        "script",
        "startup.script",
        "A whole script, eight schools to `az.summary`",
        "stanli",
        "numpyro",
        source=SCHOOLS,
    ),
    _job(
        "first_compile", "startup.first_compile", "The first fit after installing", source=SCHOOLS
    ),
]

SCALE = [
    _job("groups_10000", "scale.groups", "A mixed model, 10,000 groups", alone=True),
    _job("groups_100000", "scale.groups", "A mixed model, 100,000 groups", alone=True),
    _job("million_rows", "scale.million_rows", "One chain on a million rows", alone=True),
]

SUITES = {"easy": EASY, "hard": HARD, "classic": CLASSIC, "workflow": WORKFLOW, "scale": SCALE}
CASES = {case.name: case for suite in SUITES.values() for case in suite}
