"""Put a chain where the search found the mass, and take it from mode to mode."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.optimise.curvature import density_of
from ppl.optimise.starts import find_start
from ppl.process import one_blas_thread
from ppl.run.contract import Chain
from ppl.run.job import SEARCH_STREAM, Job
from ppl.trace.snapshots import Snapshot

# Between rounds of exchanges: enough draws to hide the cost of a round, which runs in Python.
# Short and frequent rounds do most, as the other unknowns have to follow each exchange.
ROUND_WORK, ROUND_DRAWS = 10**6, (2, 32)
HOP_DRAWS = 2  # between hops, so that an effect's mode mixes about as fast as the rest


def start_of(job: Job, index: int, target: Target, rng: np.random.Generator) -> Array:
    """A new chain's first point. Chains take the basins in turn, so that R-hat can compare them."""
    survey, init = job.survey, job.inits[index]
    if survey and target.adaptive:
        target.parameters[:] = survey.target.parameters
    if survey and not init:
        x = survey.start(survey.basins[index % len(survey.basins)], rng)
        if not target.transform:
            x = _translated(x, survey.target, target)
        if target.transform or np.isfinite(target.logp(x)):  # it may have been rounded to a bound
            return x
    return find_start(target, rng, init, "gradient" in job.needs)


def widths_of(job: Job, index: int, target: Target) -> Array:
    """What is known of each slot's width where a chain starts."""
    if job.survey and target.transform:
        return job.survey.basins[index % len(job.survey.basins)].widths.copy()
    return np.ones(target.dim)


def strayed(job: Job, ends: Sequence[Snapshot]) -> Array:
    """For each chain, whether it is in a basin that has no mass beside another chain's."""
    if not job.survey:
        return np.zeros(len(ends), bool)
    target, points = job.target(), []
    for end in ends:
        target.parameters[:] = end.parameters
        points.append(_translated(end.position, target, job.survey.target))
    with one_blas_thread():
        return job.survey.lack_mass(points, job.rng(SEARCH_STREAM))


def with_jumps(job: Job, chain: Chain, draws: Iterator[Any], new: bool) -> Iterator[Any]:
    """A sampler's draws, with `chain.start` moved between them, if it allows that."""
    survey, x, target = job.survey, chain.start, chain.target
    if not survey or "jumps" not in job.needs:
        yield from draws
        return
    # Only a jump before every draw repays a kernel for the density alone.
    by_gradient = "gradient" in job.needs and not (survey.jumps and survey.jumps.interval == 1)
    logp, surveyed = density_of(target, by_gradient), density_of(survey.target, by_gradient)

    def place(y: Array | None) -> None:
        if y is not None and np.isfinite(y := _translated(y, survey.target, target)).all():
            x[:] = y if np.isfinite(logp(y)) else x

    if new and chain.tune > 1 and job.inits[chain.index]:  # an init far from the mass lasts a draw
        chain.room = 1
        yield next(draws)
        here = _translated(x, target, survey.target)
        if not survey.holds(basin := survey.nearest(here), here):
            place(survey.start(basin, chain.rng))
    if jumps := survey.jumps:

        @np.errstate(all="ignore")
        def jump() -> None:
            place(jumps.move(surveyed, _translated(x, target, survey.target), chain.rng))

        chain.attrs["modes"] = len(jumps.centres)
        draws = _with_move(chain, draws, jump, jumps.interval)
    yield from draws


def with_exchanges(job: Job, chain: Chain, draws: Iterator[Any]) -> Iterator[Any]:
    """The same, with a round of exchanges every few draws, if the model has any."""
    target, found = chain.target, job.survey.exchanges if job.survey else ()
    found = [x for x in found if any(x.chances) and x.scales.keys() <= target.slices.keys()]
    if not found:
        return draws

    def exchange() -> None:
        for each in found:
            each.move(target, chain.start, chain.rng)

    interval = int(np.clip(ROUND_WORK // target.cost, *ROUND_DRAWS))
    return _with_move(chain, draws, exchange, interval)


def with_hops(job: Job, chain: Chain, draws: Iterator[Any]) -> Iterator[Any]:
    """The same, with hops of the effects that have modes of their own."""
    if not (found := job.survey.hops if job.survey else ()):
        return draws
    target, plain = chain.target, found[0].conditionals.plain

    def hop() -> None:
        natural = target.recover(chain.start[None], chain.rng)[0]
        y = plain.unconstrain(natural)
        if sum(each.move(y, chain.rng) for each in found):
            plain.constrain(y, natural)
            if np.isfinite(target.logp(x := target.unconstrain(natural))):
                chain.start[:] = x

    return _with_move(chain, draws, hop, HOP_DRAWS)


def _with_move(
    chain: Chain, draws: Iterator[Any], move: Callable[[], None], interval: int
) -> Iterator[Any]:
    """The draws, with a move after every so many. The chain's state keeps count, for `resume=`."""
    key = f"draws until {move.__name__}"
    wait = chain.state.get(key, np.ones(1, int))
    while True:
        if not wait[0]:
            move()
            wait[0] = interval
        chain.room = min(chain.room, int(wait[0]))
        draw = next(draws)
        wait -= len(np.atleast_2d(draw[0] if isinstance(draw, tuple) else draw))
        chain.state[key] = wait
        yield draw


def _translated(x: Array, source: Target, destination: Target) -> Array:
    """The same point in another target's coordinates."""
    if source.transform == destination.transform and not source.adaptive:
        return x
    natural = np.empty(source.natural_size)
    source.constrain(x, natural)
    return destination.unconstrain(natural) if destination.posterior.changes else natural
