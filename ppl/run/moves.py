"""A user's move: a function of current values, by name, that returns a distribution."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.distributions.variates import Primitive
from ppl.distributions.wrapping import guarded
from ppl.dsl import Model, Target, Unknown
from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    add_all,
    as_expr,
    broadcast,
    evaluate,
    ops,
    substitute,
    variable,
)
from ppl.statements import unpacked


class Move:
    """New values for some unknowns. `functions` has a function, or a distribution, for each.

    A draw has two stages: random `noise`, then `values`, which are expressions of the noise and of
    the current values. `ppl.draw_noise` draws the noise natively if the move is `native`;
    otherwise `sample` draws it in Python, and it is the new values themselves. Errors call the
    move by its `role`.
    """

    def __init__(self, model: Model, functions: Mapping[str, Any], role: str = "move") -> None:
        if extra := [name for name in functions if name not in model.unknowns]:
            raise ModelError(f"{extra[0]!r} is not one of the unknowns, {list(model.unknowns)}.")
        self.model = model
        self.unknowns = [u for name, u in model.unknowns.items() if name in functions]
        self.dists = [_traced(model, u, functions[u.name], role) for u in self.unknowns]
        self._sources: list[Source] = []
        pairs = zip(self.unknowns, self.dists, strict=True)
        values = [_recipe(u, dist, self._sources) for u, dist in pairs]
        self.values = [value for value in values if value is not None]
        self.native = len(self.values) == len(values)
        self.noise = [source.noise for source in self._sources]
        if not self.native:
            self._sources = []
            self.noise = self.values = [variable(("noise", u.name), u.shape) for u in self.unknowns]
        self.noise_size = sum(noise.size for noise in self.noise)

    def log_density(self, end: Sequence[Expr], start: Sequence[Expr]) -> Expr:
        """The log density of a move to `end` from `start`: a value for each of `unknowns`."""
        current = dict(zip((u.value for u in self.unknowns), start, strict=True))
        dists = [d.map(lambda p: substitute([p], current)[0]) for d in self.dists]
        return add_all(as_expr(d.logp(x)).sum() for d, x in zip(dists, end, strict=True))

    def kernel(self, target: Target) -> Any:
        """What `ppl.draw_noise` needs as the first kernel attached to a conditional target."""
        rows = [
            [broadcast(x, s.noise.shape) for x in (s.kind, *s.parameters)] for s in self._sources
        ]
        return target.kernel([x for column in zip(*rows, strict=True) for x in column], inputs=[])

    def sample(self, state: Array, rng: np.random.Generator) -> Array:
        """New values end to end, drawn in Python, given a state as by `model.flatten`."""
        nodes = [unknown.value for unknown in self.model.unknowns.values()]
        values = dict(zip(nodes, unpacked(state, nodes), strict=True))
        draws = {}
        for unknown, dist in zip(self.unknowns, self.dists, strict=True):
            law = dist.map(lambda parameter: evaluate([parameter], values)[0])
            draws[unknown.name] = law.sample(rng, unknown.shape)
        return self.model.join(draws, list(draws))


def _traced(model: Model, unknown: Unknown, function: Any, role: str) -> Distribution:
    """The distribution in terms of the model's unknowns, checked against the one that it moves."""
    subject, dist = f"The {role} for {unknown.name}", function
    if callable(function):
        known = {name: u.value for name, u in model.unknowns.items()}
        offered = known | {name: d.value for name, d in model.deterministics.items()}
        arguments: dict[str, Expr] = {}
        for name, slot in inspect.signature(function).parameters.items():
            if slot.kind is slot.VAR_KEYWORD:
                arguments |= known
            elif name in offered:
                arguments[name] = offered[name]
            elif slot.default is slot.empty:
                raise ModelError(f"{subject} takes {name!r}. It can take any of {list(offered)}.")
        dist = function(**arguments)
    if not isinstance(dist, Distribution) or not dist.proper or dist.mixed:
        raise ModelError(
            f"{subject} gives {dist!r}, not a proper distribution such as ppl.Normal(x, 1)."
        )
    pairs = zip(dist.shape[::-1], unknown.shape[::-1], strict=False)
    if len(dist.shape) > len(unknown.shape) or any(a not in (1, b) for a, b in pairs):
        raise ModelError(f"{subject} has shape {dist.shape}, which does not fit {unknown.shape}.")
    if _kind(dist.support) != _kind(unknown.support):
        raise ModelError(
            f"{subject} is {dist}, which gives {_kind(dist.support)}, but {unknown.name} takes "
            f"{_kind(unknown.support)}. Use a distribution of the same kind as its prior."
        )
    return dist


def _kind(support: Any) -> str:
    """Densities can be compared only between sets of one kind."""
    if support.elementwise or (not support.discrete and support.free_shape((2, 2)) == (2, 2)):
        return "whole numbers" if support.discrete else "real numbers"
    return f"values in a {type(support).__name__}"


@dataclass(frozen=True)
class Source:
    """A part of a move's noise, and the primitive draw that fills it."""

    noise: Expr
    kind: Primitive
    parameters: tuple[Any, ...]  # three, and the first is NaN if the move's own are invalid


def _recipe(unknown: Unknown, dist: Distribution, sources: list[Source]) -> Expr | None:
    """A new value in terms of primitive draws, which are added to `sources`."""

    def draw(kind: Primitive, *parameters: Any, per_row: bool = False) -> Expr:
        shape = unknown.shape[:-1] if per_row else unknown.shape
        first, second, third, *_ = *parameters, 0, 0, 0
        for test in guarded(dist)._valid():
            first = ops.where(test[(..., *[None] * (dist.event_ndim - per_row))], first, np.nan)
        noise = variable(("noise", unknown.name, len(sources)), shape)
        sources.append(Source(noise, kind, (first, second, third)))
        return noise

    return dist.recipe(draw)
