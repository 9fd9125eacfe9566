"""What a sampler is given, and what an independent sampler returns."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.dsl import Model, Target
from ppl.graph import Array
from ppl.process import on_threads

TASK = 10**7  # operations that are worth handing to a thread
PIECES, LONGEST = 64, 4 * 10**9  # no more pieces than this, unless each would have more operations


@dataclass
class Shared:
    """What the chains of one run have in common."""

    attrs: dict[str, Any] = field(default_factory=dict)
    results: dict[Any, Any] = field(default_factory=dict)
    lock: Any = field(default_factory=threading.RLock)


@dataclass
class Chain:
    """What a Markov sampler is given. It yields `x`, or `(x, stats)`, without end.

    `x` is one point of `target`, or a batch of at most `room` rows; `stats` is a dict with a value
    for each. The first `tune` draws are warm-up, and no batch reaches past it. A statistic named
    "proposal" is a point too, and goes to the trace's `proposals` group. `state` is a dict of
    arrays that is saved with the trace, and is filled when a run resumes. `widths` is a first guess
    at each slot's standard deviation, given the others.
    """

    model: Model
    target: Target
    start: Array
    rng: np.random.Generator
    tune: int
    index: int = 0
    room: int = 1
    state: dict[str, Array] = field(default_factory=dict)
    shared: Shared = field(default_factory=Shared, repr=False)
    save_warmup: bool = False
    widths: Array | float = 1.0

    @property
    def attrs(self) -> dict[str, Any]:
        """Numbers and text to add to the trace's `attrs`."""
        return self.shared.attrs

    def once[T](self, key: Any, compute: Callable[[], T]) -> T:
        """A result that one chain computes for all. It must not use the chain's own randomness."""
        with self.shared.lock:
            if key not in self.shared.results:
                self.shared.results[key] = compute()
            return self.shared.results[key]  # type: ignore[no-any-return]


@dataclass
class Run:
    """What a sampler of independent draws is given. It returns `Draws` with `draws` rows.

    `progress` takes the share of the work that is done, from 0 to 1, from any thread.
    """

    model: Model
    target: Target
    rng: np.random.Generator
    draws: int
    cores: int = 1
    init: Mapping[str, Any] | None = None
    progress: Callable[[float], None] = lambda share: None

    def map[T, U](self, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Apply a function on the run's threads. Give each item its own `rng.spawn` child."""
        return on_threads(function, items, self.cores)

    def map_rows(self, function: Callable[[Array], Array], points: Array) -> Array:
        """A function of rows, such as `target.logp`, in pieces short enough to heed Ctrl-C."""
        work = len(points) * self.target.cost
        pieces = max(min(work // TASK, max(PIECES, work // LONGEST), len(points)), 1)
        return np.concatenate(self.map(function, np.array_split(points, pieces)))


@dataclass
class Draws:
    """Independent points of `run.target` in random order, with a statistic's value for each.

    `groups` are xarray datasets, and `attrs` numbers or text, to add to the trace. With
    `log_weights` there may be any number of points: the core resamples them, records their
    `pareto_k` and `weights_ess`, and warns if those are poor. It also warns of any `problems`.
    """

    points: Array
    stats: Mapping[str, Any] = field(default_factory=dict)
    groups: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    log_weights: Array | None = None
    problems: Sequence[str] = ()
