"""Run a sampler or a step on known posteriors, and hold it to the plugin contract."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl.run.registry import Entry, registry
from ppl.testing.posteriors import Known, known_posteriors
from ppl.testing.uniformity import ASPECTS, FALSE_ALARM, faults, scores

CHAINS, BATCHES = 4, 16  # standard errors come from the means of this many batches in each chain
MAX_THIN = 100
MULTIMODAL = "two_modes"  # for which a chain needs jumps
EVIDENCE_SLACK = 0.05  # in the log evidence, beyond five of the errors that a sampler states


def check_sampler(
    sampler: str | Callable[..., Any],
    *,
    posteriors: Iterable[str | Known] | None = None,
    ess: int = 4000,
    resumable: bool = False,
    seed: int = 0,
    **options: Any,
) -> dict[str, float]:
    """Check a sampler's answers, its evidence and its seeding, and that batches change no draw.

    By default it runs on each of the `known_posteriors` that its registered needs allow, until
    every quantity has about `ess` effective draws. With `resumable`, a resumed run must equal an
    uninterrupted one. The `options` go to `ppl.sample`. It returns, for each posterior, the
    largest error in standard errors.
    """
    entry = registry().find("sampler", sampler)
    chosen = _chosen(posteriors)
    if posteriors is None:
        chosen = [known for known in chosen if suits(entry, known.model, options)]
    if posteriors is None and entry.markov:
        chosen = [
            k
            for k in chosen
            if k.model.name != MULTIMODAL or "jumps" in entry.needs_for(k.model, options)
        ]
    _require(chosen, f"Sampler {entry} was checked on no posterior.")
    options |= {"chains": CHAINS, "check": False, "progress": False}
    errors = {}
    for known in chosen:
        subject = f"Sampler {entry} on the posterior {known.model.name!r}"
        run = functools.partial(ppl.sample, known.model, **options)
        _check_contract(subject, run, entry, seed, resumable)
        run = functools.partial(run, entry, seed=seed)
        errors[known.model.name] = _check_answer(subject, run, entry, known, ess, len(chosen))
    return errors


def check_step(
    step: str | Callable[..., Any],
    *,
    posteriors: Iterable[str | Known] | None = None,
    **settings: Any,
) -> dict[str, float]:
    """`check_sampler` for a Gibbs step, on each posterior where it accepts some block.

    It gets all the unknowns as one block if it takes that, and then each that it takes alone,
    while the default steps move the others.
    """
    function = registry().find("step", step).function
    errors: dict[str, float] = {}
    for known in _chosen(posteriors):
        if posteriors is None and known.model.name == MULTIMODAL:
            continue
        model, names = known.model, tuple(known.model.unknowns)
        target, rng = model.compile(transform=False), np.random.default_rng(0)
        chain = ppl.Chain(model, target, ppl.find_start(target, rng), rng, tune=0)
        blocks = dict.fromkeys([names, *((name,) for name in names)])
        taken = [b for b in blocks if not isinstance(function(ppl.Block(chain, b)), str)]
        for plan in ([b for b in taken if b == names], [b for b in taken if b != names]):
            if plan:
                # Gibbs tells a step from a conditional by the name of its argument.
                steps = dict.fromkeys(plan, lambda block: function(block))
                error = check_sampler("gibbs", posteriors=[known], steps=steps, **settings)
                errors[model.name] = max(error[model.name], errors.get(model.name, 0))
    _require(errors, f"The step {step!r} declined every block. Give it posteriors= that it suits.")
    return errors


def suits(entry: Entry, model: ppl.Model, options: dict[str, Any]) -> bool:
    """Whether a sampler's needs allow a model, which has a gradient but may be discrete."""
    return "continuous" not in entry.needs_for(model, options) or not model.compile().discrete.any()


def _chosen(posteriors: Iterable[str | Known] | None) -> list[Known]:
    named = known_posteriors()
    wanted = named if posteriors is None else posteriors
    return [named[item] if isinstance(item, str) else item for item in wanted]


def _require(condition: Any, message: str) -> None:
    if not condition:  # not an assert statement, which python -O would remove
        raise AssertionError(message)


def _check_contract(subject: str, run: Any, entry: Entry, seed: int, resumable: bool) -> None:
    def same(other: Any) -> bool:
        return bool(first.equals(other.posterior))

    run = functools.partial(run, tune=150) if entry.markov else run
    first = run(entry, draws=40, seed=seed, cores=2).posterior
    _require(
        same(run(entry, draws=40, seed=seed, cores=1)),
        f"{subject} gave other draws for the same seed. Take all randomness from the `rng` that "
        "it is given, share nothing between chains, and let no draw depend on chain.room.",
    )
    _require(not same(run(entry, draws=40, seed=seed + 1)), f"{subject} ignores the seed.")
    if entry.markov:
        _require(
            same(run(_cramped(entry), draws=40, seed=seed)),
            f"{subject} gave other draws in smaller batches. They must not depend on chain.room.",
        )
    if resumable:
        _require(
            same(run(entry, draws=23, resume=run(entry, draws=17, seed=seed))),
            f"{subject} gave other draws when resumed. Keep all that it remembers in chain.state.",
        )


def _cramped(entry: Entry) -> Entry:
    """The same sampler, with room for no more than three draws at a time."""

    @functools.wraps(entry.function)
    def sampler(chain: ppl.Chain, **options: Any) -> Iterator[Any]:
        draws = entry.function(chain, **options)
        while True:
            chain.room = min(chain.room, 3)
            yield next(draws)

    return dataclasses.replace(entry, function=sampler)


def _check_answer(subject: str, run: Any, entry: Entry, known: Known, ess: int, runs: int) -> float:
    """A sampler that mixes slowly is thinned, so that wide error bars cannot hide a bias."""
    from scipy import stats

    thin, length = 1, BATCHES * math.ceil(2 * ess / CHAINS / BATCHES)
    while True:
        trace = run(draws=length, thin=thin)
        posterior = trace.posterior
        laws = known.laws(**{name: posterior[name].values for name in known.model.unknowns})
        uniforms = {label: _uniform(*pair) for label, pair in laws.items()}
        batches = [u.reshape(CHAINS * BATCHES, -1) for u in uniforms.values()]
        means = np.array([scores(batch).mean(1) for batch in batches])
        error = means.std(1, ddof=1) / math.sqrt(CHAINS * BATCHES)
        with np.errstate(divide="ignore", invalid="ignore"):
            z, reached = means.mean(1) / error, 1 / error.max() ** 2
        if not reached < ess / 2 or thin == MAX_THIN or not entry.markov:
            break
        thin = min(math.ceil(thin * ess / reached), MAX_THIN)
    tests = runs * len(laws) * len(ASPECTS)
    limit = stats.t(CHAINS * BATCHES - 1).isf(FALSE_ALARM / 2 / tests)
    lines = faults(uniforms, dict(zip(laws, z, strict=True)), limit)
    _require(not lines, "\n".join([f"{subject} is biased.", *lines, str(known.model)]))
    _require(
        reached >= ess / 2,
        f"{subject} mixes too slowly to be checked: {reached:.0f} effective draws in "
        f"{CHAINS * length * thin:,}. Its chains may be stuck apart.\n{known.model}",
    )
    if known.log_evidence is not None and "log_evidence" in trace.attrs:
        found, stated = trace.attrs["log_evidence"], trace.attrs.get("log_evidence_error", 0)
        _require(
            abs(found - known.log_evidence) <= 5 * stated + EVIDENCE_SLACK,
            f"{subject} gave a log evidence of {found:.3f} ± {stated:.3f}, where the true one is "
            f"{known.log_evidence:.3f}.",
        )
    return float(np.abs(z).max())


def _uniform(values: Array, law: Any) -> Array:
    """The law's distribution function at the values, spread over each step of a discrete one."""
    mass = law.pmf(values) if hasattr(law, "pmf") else 0.0
    return np.asarray(law.cdf(values) - mass * np.random.default_rng(0).random(values.shape))
