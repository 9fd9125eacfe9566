"""What is compared with what. The tables and the chart are both drawn from these."""

from dataclasses import dataclass

from benchmarks.data import POSTERIORDB
from benchmarks.job import Record
from benchmarks.results import RATES, Figure, best, rows
from benchmarks.suites import GRADIENT_MODELS, NUTS_MODELS
from benchmarks.tasks.independent import GRID_SIZE, PEAK_DRAWS

type Column = tuple[str, str | None]  # an engine, and one method or (None) its best

NUTPIE = ("nutpie", "diag"), ("nutpie", "low_rank")
LIBRARIES = ("nutpie", None), ("numpyro", None), ("cmdstan", None)
OUR_NUTS, OURS = ("ppl", "nuts"), ("ppl", None)


@dataclass(frozen=True)
class Comparison:
    title: str
    task: str
    measure: str
    models: tuple[str, ...]
    columns: tuple[Column, ...]  # ours first
    scale: float = 1

    def runs(self, records: list[Record], model: str, column: Column) -> list[Record]:
        runs = rows(records, self.task, model, *column)
        fits = rows(records, "fit", model, column[0])
        if self.task == "gradient" and fits and not any(fit["ok"] for fit in fits):
            return [run | {"ok": False} for run in runs]
        return runs

    def figures(self, records: list[Record], model: str) -> list[Figure | None]:
        return [best(self.runs(records, model, column), self.measure) for column in self.columns]

    def ratios(self, records: list[Record]) -> dict[str, float]:
        """How many times better we are than each model's best peer."""
        ratios = {}
        for model in self.models:
            ours, *peers = self.figures(records, model)
            if ours and (values := [peer.value for peer in peers if peer]):
                more_is_better = self.measure in RATES
                ratio = ours.value / max(values) if more_is_better else min(values) / ours.value
                ratios[model] = ratio
        return ratios


HEADLINES = (
    Comparison(
        "Smallest bulk ESS per second",
        "fit",
        "ess_per_second",
        NUTS_MODELS,
        (OUR_NUTS, *NUTPIE, *LIBRARIES[1:]),
    ),
    Comparison("Unseen model to trace (s)", "fit", "to_trace", NUTS_MODELS, (OUR_NUTS, *LIBRARIES)),
    Comparison("Whole script (s)", "script", "seconds", NUTS_MODELS, (OURS, *LIBRARIES)),
)

COMPARISONS = {
    "nuts": (
        *HEADLINES,
        Comparison("Its peak memory (MB)", "script", "megabytes", NUTS_MODELS, (OURS, *LIBRARIES)),
    ),
    "accuracy": (
        Comparison(
            "ESS per 1,000 gradients, warm-up included",
            "fit",
            "ess_per_1000_gradients",
            tuple(POSTERIORDB),
            (OUR_NUTS, *NUTPIE),
        ),
    ),
    "gradient": (
        Comparison(
            "One value and gradient (µs)",
            "gradient",
            "seconds",
            GRADIENT_MODELS,
            (OURS, *LIBRARIES),
            scale=1e6,
        ),
        Comparison("Model to first gradient (s)", "gradient", "compile", GRADIENT_MODELS, (OURS,)),
    ),
    "classic": (
        Comparison(
            "Gibbs: ESS per second on one core, compiling included",
            "classic",
            "ess_per_total_second",
            ("radon_gibbs", "mixture_gibbs"),
            (("ppl", "gibbs"), ("jags", None)),
        ),
        Comparison(
            "Metropolis: ESS per second on one core",
            "classic",
            "ess_per_second",
            ("sunspots",),
            (("ppl", "mh"), ("emcee", "pointwise")),
        ),
        Comparison(
            "The same, with emcee given sufficient statistics by hand",
            "classic",
            "ess_per_second",
            ("sunspots",),
            (("ppl", "mh"), ("emcee", "reduced")),
        ),
        *(
            Comparison(f"{title}, one core (s)", task, "seconds", (model,), (OURS, ("numpy", None)))
            for title, task, model in [
                (f"Rejection: {PEAK_DRAWS:,} draws", "rejection", "peak"),
                (f"Grid: {GRID_SIZE:,} x {GRID_SIZE:,} points, 3,020 rows", "grid", "logistic"),
            ]
        ),
    ),
    "workflow": (
        *(
            Comparison(
                f"{call}: 4,000 draws x 12,573 rows, compiling included (s)",
                "pointwise",
                "seconds",
                ("radon",),
                (("ppl", call), ("pymc", call)),
            )
            for call in ("predict", "log_likelihood")
        ),
        *(
            Comparison(title, "small_fits", measure, ("regression",), (OURS,))
            for title, measure in [
                ("1,000 small fits (s)", "seconds"),
                ("Peak memory after 100 fits (MB)", "early_megabytes"),
                ("Peak memory after 1,000 fits (MB)", "megabytes"),
            ]
        ),
    ),
}
