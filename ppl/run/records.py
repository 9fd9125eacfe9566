"""A sampler's draws: checked, and turned into the values that the trace holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.run.job import Job
from ppl.run.pilot import Pilot
from ppl.statements import kind_of
from ppl.trace.snapshots import Snapshot


@dataclass
class Result:
    """The draws that every chain has finished, as arrays of (chain, draw, ...)."""

    values: Array
    stats: dict[str, Array] = field(default_factory=dict)
    warmup: "Result | None" = None
    snapshots: Sequence[Snapshot] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, Any] = field(default_factory=dict)
    nan_count: int = 0
    pilots: Sequence[Pilot] = ()  # if the chains stopped after warm-up
    chosen: dict[str, int] = field(default_factory=dict)  # the settings that warm-up chose


def joined(results: Sequence[Result], axis: int = 0) -> Result:
    """The results of other chains, side by side; or with `axis=1`, of the same ones in turn."""
    warmups = [result.warmup for result in results if result.warmup]
    names = [name for name in results[0].stats if all(name in x.stats for x in results)]
    return Result(
        values=np.concatenate([result.values for result in results], axis),
        stats={name: np.concatenate([x.stats[name] for x in results], axis) for name in names},
        warmup=joined(warmups) if warmups else None,
        snapshots=[snapshot for result in results for snapshot in result.snapshots],
        attrs={key: value for result in results for key, value in result.attrs.items()},
        nan_count=sum(result.nan_count for result in results),
        pilots=[pilot for result in results for pilot in result.pilots],
    )


@dataclass
class Record:
    """A row for each kept draw of one chain.

    The columns of discrete unknowns hold the bits of integers, so that a trace needs no copy.
    """

    job: Job
    values: Array
    rng: np.random.Generator  # for the unknowns that passes have removed
    stats: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def _whole(self) -> list[slice]:
        """Each run of columns that holds integers."""
        items = self.job.recorded
        whole = np.repeat([kind_of(x) is np.int64 for x in items], [x.value.size for x in items])
        ends = np.flatnonzero(np.diff(whole, prepend=False, append=False))
        return list(map(slice, ends[::2], ends[1::2]))

    def write(self, target: Target, rows: slice, points: Array, stats: dict[str, Array]) -> None:
        """Fill some rows."""
        self.job.record(target, points, self.rng, self.values[rows])
        for span in self._whole:
            self.values.view(np.int64)[rows, span] = self.values[rows, span]
        if rows.start and stats.keys() != self.stats.keys():
            raise self.job.malformed(f"the statistics {list(stats)} after {list(self.stats)}")
        for name, value in stats.items():
            if name == "proposal":  # with typical values of what was removed
                kernel = target.kernel([item.value for item in self.job.recorded])
                value = target.attach(kernel).evaluate(0, value)
            held = self.stats.get(name)
            if held is None:
                held = np.zeros((len(self.values), *value.shape[1:]), value.dtype)
            elif held.shape[1:] != value.shape[1:]:
                raise self.job.malformed(f"the statistic {name!r} in several shapes")
            elif held.dtype != value.dtype:
                held = held.astype(np.result_type(held, value), copy=False)
            self.stats[name] = held
            held[rows] = value


def checked(job: Job, dim: int, points: Any, stats: Any) -> tuple[Array, dict[str, Array]]:
    """A batch as arrays, or an error that names the sampler."""
    try:
        points, stats = np.asarray(points, float), {key: np.asarray(stats[key]) for key in stats}
    except (TypeError, ValueError, IndexError) as error:
        raise job.malformed(
            f"something other than points and a dict of statistics ({error})"
        ) from None
    if points.ndim != 2 or points.shape[1] != dim:
        raise job.malformed(f"draws of shape {points.shape[1:]}, where a point has shape ({dim},)")
    flat = points.ravel()  # a sum of squares is the quickest test, short of overflow
    if not (np.isfinite(np.vdot(flat, flat)) or np.isfinite(flat).all()):
        raise job.malformed("a draw that is not finite. The posterior may be improper")
    if "proposal" in stats and stats["proposal"].shape != points.shape:
        raise job.malformed("a statistic 'proposal' that is not a point for each draw")
    for name, value in stats.items():
        if not isinstance(name, str) or name in ("chain", "draw") or "/" in name:
            raise job.malformed(f"a statistic named {name!r}")
        if value.dtype.kind not in "biuf" or value.shape[:1] != points.shape[:1]:
            raise job.malformed(f"the statistic {name!r} without one number or array for each draw")
    return points, stats
