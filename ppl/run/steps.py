"""Steps: what one is shown, what it returns, and the sweep that runs them in turn.

A step is `step(block) -> Update | str`, where the string says why it declines. It is called once
for each chain, and must not use random numbers until its update runs.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.dsl import Model, Target, Term, Unknown
from ppl.errors import SamplingError
from ppl.graph import Array, evaluate
from ppl.optimise.search import lifted
from ppl.run.contract import Chain

FITS = (0.02, 0.1, 0.35)  # the shares of warm-up at which a block's coordinates are learned
CLIMBS = (0, 0.02, 0.1)  # and at which it climbs, as other blocks may have left it far below
RECENT = 16  # draws to learn them from

type Step = Callable[..., "Update | str"]
type Batches = Iterator[tuple[Array, dict[str, Array]]]


@dataclass(frozen=True, eq=False)
class Block:
    """Some unknowns of one chain, to be moved while the others stay where they are.

    The chain must be on the natural scale: register its sampler with `needs="natural"`. With
    `standardise`, its transformed target is in Gaussian coordinates.
    """

    chain: Chain
    names: tuple[str, ...]
    standardise: bool = False

    @property
    def model(self) -> Model:
        return self.chain.model

    @property
    def unknowns(self) -> list[Unknown]:
        """The block's unknowns, in the order in which its targets lay them out."""
        return [self.model.unknowns[name] for name in self.target(transform=False).names]

    @property
    def state(self) -> Array:
        """The natural value of every unknown, as by `model.flatten`. The chain changes it."""
        return self.chain.start

    @property
    def tune(self) -> int:
        """The number of warm-up sweeps. It is 0 when a run resumes."""
        return self.chain.tune

    @property
    def children(self) -> list[Term]:
        """The terms that depend on the block, apart from its own priors."""
        return self.target(transform=False).children

    def target(self, transform: bool = True) -> Target:
        """The block's conditional density. Each call reads the other unknowns from `state`."""
        return self.chain.target.conditional(self.names, self.state, transform, self.standardise)

    def point(self) -> dict[str, Array]:
        """A copy of the current value of every unknown."""
        slices, unknowns = self.chain.target.slices, self.model.unknowns
        return {
            name: self.state[slices[name]].reshape(u.shape).copy() for name, u in unknowns.items()
        }

    def prior(self, name: str | None = None) -> Distribution:
        """An unknown's prior, by default the first one's, at the current values of its parents."""
        values = {self.model.unknowns[key].value: value for key, value in self.point().items()}
        dist = self.model.unknowns[name or self.names[0]].dist
        return dist.map(lambda parameter: evaluate([parameter], values)[0])

    def once[T](self, key: Any, compute: Callable[[], T]) -> T:
        """A result for this block that one chain computes for all."""
        return self.chain.once((key, self.names), compute)


@dataclass(frozen=True, eq=False)
class Update:
    """A move that leaves `target`, which comes from `block.target`, invariant.

    `function(target, x, state, rng, tuning)` changes the target's point `x` in place, and returns
    nothing. It is plain Python, or a Numba function, which is then called natively. Other blocks
    move between calls, so a density from an earlier call is out of date. It may adapt while
    `tuning` is true.

    `state` is a flat float64 array that holds all that the function remembers; in a resumed run
    it begins with the saved entries. `stats` gives a name and a type (bool, int or float) to each
    of its first entries, which go to the trace after each sweep. `reason` is shown in the plan.
    With `climbs`, a block that is far below its mass is taken uphill early in warm-up.
    """

    function: Callable[[Target, Array, Array, np.random.Generator, bool], None]
    target: Target
    state: Array = field(default_factory=lambda: np.zeros(0))
    reason: str = ""
    stats: Mapping[str, type] = field(default_factory=dict)
    saved: int | None = None  # if only this many entries of `state` matter after warm-up
    climbs: bool = False


def sweep(chain: Chain, updates: Sequence[Update]) -> Batches:
    """Run the updates in turn, without end. A sampler ends with `yield from` this."""
    from ppl.native.updates import Sweep

    runner, learning, climbing = Sweep(chain.start), [], []
    for i, update in enumerate(updates):
        target = update.target
        places = [chain.target.slices[name] for name in target.names]
        slots = np.concatenate([np.arange(place.start, place.stop) for place in places])
        x = chain.state.setdefault(f"x_{i}", np.full(target.dim, np.nan))
        state = np.require(update.state, float, ["C", "W"])
        saved = chain.state.get(f"state_{i}")
        if saved is not None and not chain.tune:  # a further warm-up starts afresh
            state = np.concatenate([saved, state[saved.size :]])
        if state.ndim != 1 or state.size < len(update.stats):
            raise SamplingError(
                f"The update of {', '.join(target.names)} has a state of shape {state.shape}. It "
                "must be flat, with an entry for each of its stats."
            )
        chain.state[f"state_{i}"] = state[: update.saved]
        runner.add(update.function, target, slots, x, state, len(update.stats))
        if target.adaptive:
            target.parameters[:] = chain.state.get(f"parameters_{i}", target.parameters)
            chain.state[f"parameters_{i}"] = target.parameters
            learning.append((target, slots))
        if update.climbs and chain.tune:
            climbing.append((target, slots))
    climbs = [round(share * chain.tune) for share in CLIMBS if climbing]
    fits = [round(share * chain.tune) for share in FITS if learning]
    done, recent = 0, np.zeros((0, chain.start.size))
    while True:
        for target, slots in learning if done and done in fits else ():
            target.adapt(target.unconstrain(recent[:, slots]))
        for target, slots in climbing if done in climbs else ():
            higher = lifted(target, target.unconstrain(chain.start[slots]), chain.rng)
            if higher is not None:
                natural = np.empty(slots.size)
                target.constrain(higher, natural)
                chain.start[slots] = natural
        room = min([chain.room, *(stop - done for stop in fits + climbs if stop > done)])
        points, table = runner.run(room, chain.rng, done < chain.tune)
        done += len(points)
        recent = np.vstack([recent, points])[-RECENT:] if done <= max(fits, default=0) else recent
        yield points, _statistics(updates, table)


def _statistics(updates: Sequence[Update], table: Array) -> dict[str, Array]:
    """Flags that share a name are joined by `or`; other statistics then add their block's name."""
    columns = [(update, *item) for update in updates for item in update.stats.items()]
    names = [name for _, name, _ in columns]
    stats: dict[str, Array] = {}
    for (update, name, kind), values in zip(columns, table.T, strict=True):
        if kind is bool:
            stats[name] = (values != 0) | stats.get(name, False)
        else:
            key = name if names.count(name) == 1 else f"{name}_{update.target.names[0]}"
            while key != name and (key in names or key in stats):
                key += "_"
            stats[key] = values.astype(kind)
    return stats


def as_sampler(step: Step) -> Callable[..., Batches]:
    """A sampler that applies a step to all the unknowns or, if it declines that, to each in turn.

    The step's keyword arguments become the sampler's options.
    """

    def sampler(chain: Chain, **options: Any) -> Batches:
        names = tuple(chain.model.unknowns)
        found = [step(Block(chain, names), **options)]
        if isinstance(found[0], str) and len(names) > 1:
            found = [step(Block(chain, (name,)), **options) for name in names]
        for name, update in zip(names, found, strict=False):
            if not isinstance(update, Update):
                raise SamplingError(f"This sampler cannot move {name}: {update}. Use 'gibbs'.")
        yield from sweep(chain, [update for update in found if isinstance(update, Update)])

    functools.update_wrapper(sampler, step, ("__name__", "__doc__", "__module__"), ())
    vars(sampler)["needs"] = ("natural",)
    return sampler
