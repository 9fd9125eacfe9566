"""Run a job's chains, and choose the length of warm-up and the thinning where those are left open.

Warm-up goes on, twice as long each time, until its second half shows how fast the chains mix. The
thinning follows from that, and is fixed before the first kept draw. Chains that mix slowly first
try costlier Gaussian coordinates. Every choice depends only on draws and counted work, so it is the
same on any threads or executor.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import compress, cycle
from typing import Any

import numpy as np

from ppl.errors import SamplingError, say
from ppl.graph import Array
from ppl.run import remote
from ppl.run.job import Job
from ppl.run.pilot import Mixing, mixing
from ppl.run.placing import strayed
from ppl.run.progress import Progress
from ppl.run.records import Result, joined
from ppl.run.threads import Chains
from ppl.trace.snapshots import Snapshot

DRAWS = 1000  # a chain, that should pass the check, however many this run keeps
MOST_WARM_UPS, MOST_THIN = 4, 64  # so a default NUTS chain makes at most 70,000 transitions
HOPELESS = 4 * MOST_THIN  # an autocorrelation time that no thinning allowed would make pass
LEAST_STRETCH = 4  # any run may grow to this many times its plain length
WORK = 1e12  # and a cheap one to this many operations, about 40 s of one core
STEP_OVERHEAD = 1000  # operations that a sampler spends around each evaluation
EXCHANGE_STEPS = 8  # the most that exchanges add to a draw
WARM_UP_SHARE = 1 / 3  # of that allowance, so that most is left for the draws
CAUTION, UNNOTICED = 3, 0.005  # thin this much more, for long tails, within this share of WORK
SLOW, SLOW_CAUTION = 10, 1.5  # a longer time was 2 to 4 times too low, as slower ones hid under it
SUSPICION = 0.25  # the share of WORK that may go on thinning for a hint alone
SHORTEST_WARM_UP = 200  # from which a thinning can be judged
EASY_STEPS = 7  # times the fourth root of the dimension, for an effective draw in good coordinates
MOST_BUDGET = WORK / 80_000  # for one gradient, as a plain run takes about that many
MANY_STEPS = 50  # in one draw, which show as much as slow mixing does that they do not
UNSEEN = 10  # times as long as the pilot shows, that chains which are still apart may take
LONG = 3  # a run that grows by this factor says so

type Trial = tuple[Job, Result, Mixing]


def left_open(job: Job, given: Mapping[str, Any]) -> list[str]:
    """The settings that warm-up will choose."""
    able = "stages" in job.needs and job.tune >= SHORTEST_WARM_UP
    return [name for name in ("tune", "thin") if able and given[name] is None]


@dataclass
class Stages:
    """`save` is called now and then, with a function that gives the result so far."""

    cores: int
    executor: Executor | None
    bar: Progress
    save: Callable[[Callable[[], Result]], None]
    chains: Chains | None = None  # of the latest stage, if it is on threads
    warmups: list[Result] = field(default_factory=list)  # of the stages before that one
    chosen: dict[str, int] = field(default_factory=dict)
    spent: int = 0  # their draws, by all chains

    def run(self, job: Job, resume: Sequence[Snapshot]) -> Result:
        """On threads, Ctrl-C returns what all chains have finished."""
        try:
            return self._whole(self._in_stages(job) if job.automatic else self._stage(job, resume))
        except KeyboardInterrupt:
            if self.chains is None:
                raise
            kept = self.chains.reached[0]
            say(f"Interrupted with {kept} of {job.draws} draws a chain. resume= goes on.")
            return self._whole(self.chains.result())
        finally:
            self.bar.close(self.spent + self.chains.done if self.chains else self.bar.total)

    def _in_stages(self, job: Job) -> Result:
        plain, tuned, thin = job.tune + DRAWS * job.thin, 0, job.thin
        starts: list[Snapshot] = []
        for attempt in range(MOST_WARM_UPS):
            result = self._stage(job, starts)
            found, tuned = _judged(job, result), tuned + job.tune
            if not attempt and (rival := _fuller(job, found, self.cores)):
                job, result, found = self._better((job, result, found), rival)
            found = replace(found, switching=bool(job.survey and job.survey.exchanges))
            if found.quick and not attempt:
                break
            affordable = _affordable(job, found)
            allowed = max(LEAST_STRETCH * plain, affordable)
            if "thin" in job.automatic:
                thin = _thinning(found, allowed - tuned, UNNOTICED * affordable)
            last = attempt + 1 == MOST_WARM_UPS or tuned + 2 * job.tune > WARM_UP_SHARE * allowed
            if found.measured or last or "tune" not in job.automatic:
                break
            lost = found.stuck | strayed(job, result.snapshots)
            if attempt and found.separate and not lost.any():  # a longer warm-up would not help
                break
            self._leave(job, result)
            job, starts = replace(job, tune=2 * job.tune), _restarts(result.snapshots, lost)
        self.chosen = {"tune": tuned, "thin": thin, "budget": job.budget}
        if tuned + DRAWS * thin >= LONG * plain:
            why = "Local scales switch seldom" if found.switching else "The chains mix slowly"
            say(
                f"{why}, so this run takes {tuned:,} warm-up draws and "
                f"thin={thin}. Give tune= and thin= to choose for yourself."
            )
        job = replace(job, thin=thin, automatic=())
        if self.chains:
            self.chains.go_on(job)
            return self._on_threads(self.chains)
        self._leave(job, result)
        return self._stage(replace(job, tune=0), result.snapshots)

    def _better(self, first: Trial, rival: Job) -> Trial:
        """Warm a rival up from the start, and go on with whichever needs less work."""
        chains, self.chains = self.chains, None
        self.spent += rival.chains * rival.tune
        result = self._stage(rival, [])
        second = rival, result, _judged(rival, result)
        if _work(rival, second[2]) < _work(first[0], first[2]):
            return second
        self.chains = chains
        return first

    def _leave(self, job: Job, result: Result) -> None:
        self.spent += job.chains * job.tune
        self.warmups += [result.warmup] if result.warmup else []

    def _stage(self, job: Job, resume: Sequence[Snapshot]) -> Result:
        if self.executor is not None:
            self._announce(job)
            return remote.run_on(self.executor, job, resume, self._show)
        shared = self.chains.shared if self.chains else None
        self.chains = Chains(job, range(job.chains), resume, shared)
        return self._on_threads(self.chains)

    def _on_threads(self, chains: Chains) -> Result:
        def watch(done: int) -> None:
            self._show(done)
            self.save(lambda: self._whole(chains.result()))

        self._announce(chains.job)
        watch(chains.done)
        chains.run(self.cores, watch)
        return chains.finished()

    def _announce(self, job: Job) -> None:
        self.bar.total = self.spent + job.chains * (job.tune + job.draws * job.thin)

    def _show(self, done: int) -> None:
        self.bar.update(self.spent + done)

    def _whole(self, result: Result) -> Result:
        """With the warm-up of every stage, and what was chosen."""
        parts = [*self.warmups, result.warmup] if result.warmup else self.warmups
        parts = [part for part in parts if part.values.shape[1]]
        warmup = joined(parts, axis=1) if parts else None
        return replace(result, warmup=warmup, chosen=self.chosen)


def _judged(job: Job, result: Result) -> Mixing:
    """How the chains mix. Refined steps only hint at slow tails, so a costly run ignores them."""
    found = mixing(result.pilots)
    costly = DRAWS * found.time > SUSPICION * _affordable(job, found)
    return replace(found, refined=0) if costly else found


def _fuller(job: Job, found: Mixing, cores: int) -> Job | None:
    """The job in the fullest Gaussian coordinates that could pay, if those are other ones."""
    if found.quick and found.steps < MANY_STEPS:
        return None
    paying = _work(job, found) / (EASY_STEPS * job.target().dim ** 0.25)
    rival = replace(job, budget=int(min(paying, MOST_BUDGET)), survey=None)
    if rival.target().posterior.plan == job.target().posterior.plan:
        return None
    try:
        rival.prepare()
        return rival.surveyed(cores)
    except SamplingError:  # a fuller Q may have no factor at any start, where the first had one
        return None


def _work(job: Job, found: Mixing) -> float:
    """The operations for an effective draw."""
    time = found.time * (UNSEEN if found.apart else 1)
    return time * found.steps * (job.target().cost + STEP_OVERHEAD)


def _affordable(job: Job, found: Mixing) -> float:
    """How many draws a chain can make for WORK. That in a black box cannot be counted."""
    steps = job.chains * (found.steps + EXCHANGE_STEPS * found.switching)  # for a draw of each
    return 0 if job.calls_python else WORK / (steps * (job.target().cost + STEP_OVERHEAD))


def _thinning(found: Mixing, allowed: float, unnoticed: float) -> int:
    """A whole autocorrelation time: more than a check needs, as a pilot misses rare excursions.

    None will bring together chains that each keep to their own region, or stop ones that run away.
    """
    if found.quick or found.separate or found.time > HOPELESS:
        return 1
    least = found.time * (SLOW_CAUTION if found.time > SLOW else 1)
    wanted = np.clip(unnoticed / DRAWS, least, CAUTION * found.time)
    return int(min(math.ceil(wanted), MOST_THIN, allowed // DRAWS))


def _restarts(ends: Sequence[Snapshot], lost: Array) -> list[Snapshot]:
    """A chain that is lost takes another's place and tuning, and keeps its own random numbers."""
    starts, moving = list(ends), compress(ends, ~lost)
    for i, other in zip(np.flatnonzero(lost).tolist(), cycle(moving), strict=False):
        starts[i] = replace(other, rng=ends[i].rng, recovery_rng=ends[i].recovery_rng)
    return starts
