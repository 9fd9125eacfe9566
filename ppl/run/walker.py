"""One chain in progress: pull draws from a sampler's generator, check them and record them."""

import time
from typing import Any

import numpy as np

from ppl.graph import Array
from ppl.graph.blackbox import raise_pending
from ppl.run.contract import Chain, Shared
from ppl.run.job import Job
from ppl.run.pilot import Pilot
from ppl.run.placing import start_of, widths_of, with_exchanges, with_hops, with_jumps
from ppl.run.records import Record, checked
from ppl.target.summing import require_wide_enough
from ppl.trace.snapshots import Snapshot

TURN = 0.05  # seconds that a chain runs before it reports back
BATCH_VALUES = 1 << 20


class Walker:
    """Chain `index` of a job, new or from a snapshot. It begins on the thread of its first turn."""

    def __init__(
        self,
        job: Job,
        index: int,
        shared: Shared,
        record: Record,
        warmup: Record,
        resume: Snapshot | None,
    ) -> None:
        self.job, self.index, self.shared, self.resume = job, index, shared, resume
        self.record, self.warmup = record, warmup
        self.target = job.target()
        self.done = 0  # draws made, kept or not
        self.room = 1  # about as many draws as take one turn
        self.warmup_nans = 0
        self.chain: Chain | None = None
        self.pilot = Pilot()

    def _begin(self) -> Chain:
        job, target, rng = self.job, self.target, self.job.rng(self.index)
        state: dict[str, Array] = {}
        if self.resume is None:
            start = start_of(job, self.index, target, rng)
        else:
            start, state = self.resume.position.copy(), _copied(self.resume.state)
            rng.bit_generator.state = self.resume.rng
            target.parameters[:] = self.resume.parameters
            self.record.rng.bit_generator.state = self.resume.recovery_rng
        self.position = start
        self.warmup_nans = target.nan_count
        self.chain = Chain(
            job.model,
            target,
            start,
            rng,
            job.tune,
            self.index,
            state=state,
            shared=self.shared,
            save_warmup=job.save_warmup,
            widths=widths_of(job, self.index, target),
        )
        draws = job.sampler.function(self.chain, **job.options)
        draws = with_jumps(job, self.chain, draws, new=self.resume is None)
        self.generator = with_hops(job, self.chain, with_exchanges(job, self.chain, draws))
        return self.chain

    def advance(self, goal: int) -> None:
        """Run for one turn, or until `goal` draws have been made."""
        chain = self.chain or self._begin()
        clock = time.perf_counter
        began, before = clock(), self.done
        most = max(1, BATCH_VALUES // max(self.target.dim, self.job.width))
        x: Any = None
        singles: list[tuple[Array, dict[str, Any]]] = []  # recorded together, which is quicker
        hold = 1 if self.target.adaptive else most  # each draw has its moment's coordinates
        while (left := goal - self.done - len(singles)) and (now := clock()) < began + TURN:
            chain.room = min(left, self.room, most)
            x, stats = self._next()
            if x.ndim == 2:
                self._keep_singles(singles)
                if not 0 < len(x) <= chain.room:
                    raise self.job.malformed(
                        f"a batch of {len(x)} draws, with room for {chain.room}"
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
            raise self.job.malformed("too few draws. It should yield without end") from None
        except Exception as error:
            raise_pending()  # the cause, if it came from under native code
            error.add_note(f"Raised in chain {self.index} of sampler {self.job.sampler}.")
            raise
        raise_pending()
        draw = draw if isinstance(draw, tuple) else (draw, {})
        if len(draw) != 2 or not isinstance(draw[1], dict):
            raise self.job.malformed("a tuple that is not (x, dict of statistics)")
        try:
            x = np.asarray(draw[0])
            return x, draw[1] if x.ndim == 2 else _copied(draw[1])
        except ValueError:
            raise self.job.malformed("a draw or a statistic that is not rectangular") from None

    def _keep_singles(self, singles: list[tuple[Array, dict[str, Any]]]) -> None:
        if singles:
            names = singles[0][1].keys()
            if any(stats.keys() != names for _, stats in singles):
                raise self.job.malformed("different statistics from draw to draw")
            columns = {name: [stats[name] for _, stats in singles] for name in names}
            self._keep([x for x, _ in singles], columns)
            singles.clear()

    def _keep(self, points: Any, stats: Any) -> None:
        job = self.job
        points, stats = checked(job, self.target.dim, points, stats)
        before, after = self.done, self.done + len(points)
        rows = slice((before - job.tune) // job.thin, (after - job.tune) // job.thin)
        if before < job.tune:
            self.warmup_nans = self.target.nan_count
            if job.automatic and after > job.tune // 2:
                late = slice(max(job.tune // 2 - before, 0), None)
                counts = {name: values[late] for name, values in stats.items()}
                self.pilot.add(job, self.index, self.target, points[late], counts)
            if job.save_warmup:
                self.warmup.write(self.target, slice(before, after), points, stats)
        elif rows.stop > rows.start:
            kept = slice((job.tune - before - 1) % job.thin, None, job.thin)
            stats = {name: values[kept] for name, values in stats.items()}
            require_wide_enough(self.target, points[kept], rows.start)
            self.record.write(self.target, rows, points[kept], stats)
        self.done, self.position = after, points[-1].copy()

    def snapshot(self) -> Snapshot:
        assert self.chain is not None
        state = _copied(self.chain.state)
        if bad := [key for key, value in state.items() if value.dtype.kind not in "biuf"]:
            raise self.job.malformed(f"a chain.state whose {bad[0]!r} is not an array of numbers")
        rng = dict(self.chain.rng.bit_generator.state)
        recovery = dict(self.record.rng.bit_generator.state)
        return Snapshot(self.position, rng, self.target.parameters.copy(), state, recovery)

    @property
    def nan_count(self) -> int:
        return self.target.nan_count - self.warmup_nans


def _copied(state: dict[str, Any]) -> dict[str, Array]:
    return {key: np.array(value) for key, value in state.items()}
