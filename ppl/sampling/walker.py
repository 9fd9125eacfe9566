"""One chain in progress: pull draws from a sampler's generator, check them and record them."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.errors import SamplingError
from ppl.graph import Array
from ppl.graph.blackbox import raise_pending
from ppl.sampling.contract import Chain, Shared
from ppl.sampling.job import Job
from ppl.sampling.start import find_start

TURN = 0.05  # seconds that a chain runs before it reports back
BATCH_VALUES = 1 << 20


@dataclass
class Snapshot:
    """What a chain needs in order to go on."""

    position: Array
    rng: dict[str, Any]
    centring: Array
    state: dict[str, Array]


@dataclass
class Record:
    """A row for each kept draw."""

    values: Array
    stats: dict[str, Array] = field(default_factory=dict)

    def write(
        self, job: Job, recorder: Target, rows: slice, points: Array, stats: dict[str, Array]
    ) -> None:
        recorder.evaluate(0, points, self.values[rows])
        if rows.start and stats.keys() != self.stats.keys():
            raise malformed(job, f"the statistics {list(stats)} after {list(self.stats)}")
        for name, value in stats.items():
            value = recorder.evaluate(0, value) if name == "proposal" else value
            held = self.stats.get(name)
            if held is None:
                held = np.zeros((len(self.values), *value.shape[1:]), value.dtype)
            elif held.shape[1:] != value.shape[1:]:
                raise malformed(job, f"the statistic {name!r} in several shapes")
            elif held.dtype != value.dtype:
                held = held.astype(np.result_type(held, value), copy=False)
            self.stats[name] = held
            held[rows] = value


def malformed(job: Job, what: str) -> SamplingError:
    return SamplingError(f"Sampler {job.sampler} gave {what}.")


def checked(job: Job, dim: int, points: Any, stats: Any) -> tuple[Array, dict[str, Array]]:
    """A batch as arrays, or an error that names the sampler."""
    try:
        points, stats = np.asarray(points, float), {key: np.asarray(stats[key]) for key in stats}
    except (TypeError, ValueError, IndexError) as error:
        raise malformed(
            job, f"something other than points and a dict of statistics ({error})"
        ) from None
    if points.ndim != 2 or points.shape[1] != dim:
        raise malformed(job, f"draws of shape {points.shape[1:]}, where a point has shape ({dim},)")
    flat = points.ravel()  # a sum of squares is the quickest test, short of overflow
    if not (np.isfinite(np.vdot(flat, flat)) or np.isfinite(flat).all()):
        raise malformed(job, "a draw that is not finite. The posterior may be improper")
    if "proposal" in stats and stats["proposal"].shape != points.shape:
        raise malformed(job, "a statistic 'proposal' that is not a point for each draw")
    for name, value in stats.items():
        if not isinstance(name, str) or name in ("chain", "draw") or "/" in name:
            raise malformed(job, f"a statistic named {name!r}")
        if value.dtype.kind not in "biuf" or value.shape[:1] != points.shape[:1]:
            raise malformed(
                job, f"the statistic {name!r} without one number or array for each draw"
            )
    return points, stats


class Walker:
    def __init__(
        self,
        job: Job,
        index: int,
        shared: Shared,
        values: Array,
        warmup: Array,
        resume: Snapshot | None,
    ) -> None:
        self.job, self.index, self.shared, self.resume = job, index, shared, resume
        self.record, self.warmup = Record(values), Record(warmup)
        self.target = job.target()
        self.done, self.room, self.warmup_nans = 0, 1, 0
        self.chain: Chain | None = None

    def _begin(self) -> Chain:
        job, target, rng = self.job, self.target, self.job.rng(self.index)
        if self.resume is None:
            start, state = (
                find_start(target, rng, job.init_of(self.index), "gradient" in job.needs),
                {},
            )
        else:
            start, state = self.resume.position.copy(), _copied(self.resume.state)
            rng.bit_generator.state, target.centring[:] = self.resume.rng, self.resume.centring
        self.position, self.recorder, self.warmup_nans = (
            start,
            job.recorder(target),
            target.nan_count,
        )
        self.chain = Chain(
            job.model,
            target,
            start,
            rng,
            job.tune,
            self.index,
            1,
            state,
            self.shared,
            job.save_warmup,
        )
        self.generator = job.sampler.function(self.chain, **job.options)
        return self.chain

    def advance(self, goal: int) -> None:
        """Run for one turn, or until `goal` draws have been made."""
        chain = self.chain or self._begin()
        clock = time.perf_counter
        began, before, most = (
            clock(),
            self.done,
            max(1, BATCH_VALUES // max(self.target.dim, self.job.width)),
        )
        x: Any = None
        singles: list[tuple[Array, dict[str, Any]]] = []  # recorded together, which is quicker
        hold = 1 if self.target.centred_slots.size else most  # each draw has its moment's centring
        while (left := goal - self.done - len(singles)) and (now := clock()) < began + TURN:
            chain.room = min(left, self.room, most)
            x, stats = self._next()
            if x.ndim == 2:
                self._keep_singles(singles)
                if not 0 < len(x) <= chain.room:
                    raise malformed(
                        self.job, f"a batch of {len(x)} draws, with room for {chain.room}"
                    )
                self._keep(x, stats)
                self._fit_room(len(x), clock() - now)
            else:
                singles.append((x.copy(), stats))
                if len(singles) >= hold:
                    self._keep_singles(singles)
        if np.ndim(x) != 2:
            self._keep_singles(singles)
            self._fit_room(self.done - before, clock() - began)

    def _fit_room(self, draws: int, seconds: float) -> None:
        """As many draws as take one turn, growing with care: a sampler can slow down."""
        self.room = max(1, int(min(TURN * draws / (seconds + 1e-9), 64 * self.room)))

    def _next(self) -> tuple[Any, dict[str, Any]]:
        try:
            draw = next(self.generator)
        except StopIteration:
            raise malformed(self.job, "too few draws. It should yield without end") from None
        except Exception as error:
            raise_pending()  # the cause, if it came from under native code
            error.add_note(f"Raised in chain {self.index} of sampler {self.job.sampler}.")
            raise
        raise_pending()
        draw = draw if isinstance(draw, tuple) else (draw, {})
        if len(draw) != 2 or not isinstance(draw[1], dict):
            raise malformed(self.job, "a tuple that is not (x, dict of statistics)")
        try:
            x = np.asarray(draw[0])
            return x, draw[1] if x.ndim == 2 else _copied(draw[1])
        except ValueError:
            raise malformed(self.job, "a draw or a statistic that is not rectangular") from None

    def _keep_singles(self, singles: list[tuple[Array, dict[str, Any]]]) -> None:
        if singles:
            names = singles[0][1].keys()
            if any(stats.keys() != names for _, stats in singles):
                raise malformed(self.job, "different statistics from draw to draw")
            self._keep(
                [x for x, _ in singles], {key: [row[key] for _, row in singles] for key in names}
            )
            singles.clear()

    def _keep(self, points: Any, stats: Any) -> None:
        job = self.job
        points, stats = checked(job, self.target.dim, points, stats)
        before, after = self.done, self.done + len(points)
        rows = slice((before - job.tune) // job.thin, (after - job.tune) // job.thin)
        if before < job.tune:
            self.warmup_nans = self.target.nan_count
            if job.save_warmup:
                self.warmup.write(job, self.recorder, slice(before, after), points, stats)
        elif rows.stop > rows.start:
            kept = slice((job.tune - before - 1) % job.thin, None, job.thin)
            self.record.write(
                job, self.recorder, rows, points[kept], {k: v[kept] for k, v in stats.items()}
            )
        self.done, self.position = after, points[-1].copy()

    def snapshot(self) -> Snapshot:
        assert self.chain is not None
        state = _copied(self.chain.state)
        if bad := [key for key, value in state.items() if value.dtype.kind not in "biuf"]:
            raise malformed(self.job, f"a chain.state whose {bad[0]!r} is not an array of numbers")
        return Snapshot(
            self.position,
            dict(self.chain.rng.bit_generator.state),
            self.target.centring.copy(),
            state,
        )

    @property
    def nan_count(self) -> int:
        return self.target.nan_count - self.warmup_nans


def _copied(state: dict[str, Any]) -> dict[str, Array]:
    return {key: np.array(value) for key, value in state.items()}
