"""ppl, with default settings and its convergence check."""

import warnings

import ppl
from benchmarks import ports
from benchmarks.cases import Case
from benchmarks.engines import GIBBS_TUNE, Fit
from benchmarks.inputs import Inputs

MH_DRAWS = 25_000  # about as many draws as emcee makes


def fit(case: Case, inputs: Inputs, seed: int) -> Fit:
    options = {  # the classic samplers do the job that their peers are given
        "auto": {},
        "mh": {"check": False, "draws": MH_DRAWS},
        "gibbs": {"check": False, "tune": GIBBS_TUNE, "var_names": case.variables or None},
    }[case.sampler]
    model = ports.find(case.model)(inputs.data)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ppl.ConvergenceWarning)
        trace = ppl.sample(model, case.sampler, seed=seed, progress=False, **options)
    diverging = trace.get("sample_stats", {}).get("diverging")
    return Fit(
        lambda name: trace["posterior"][name].values,
        0 if diverging is None else int(diverging.values.sum()),
        float(trace.attrs["sampling_time"]),
        "\n".join(str(w.message) for w in caught if w.category is ppl.ConvergenceWarning),
    )
