"""The user's own proposal, on the natural scale, and the test of its bound."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np

import ppl
from ppl import graph
from ppl.graph import Array, Expr, add_all, as_expr, ops, total
from ppl.target import UNCONSTRAINED, Centred
from ppl_samplers import independent
from ppl_samplers.rejection.envelope import DEPTH, ROUNDING, Compiled, Prober, Worst, prober
from ppl_samplers.rejection.variates import from_uniforms

BLOCK = 256
MARGIN = 1e-3  # added to the log of the least bound found


@dataclass(frozen=True)
class Given:
    """A distribution for each unknown, in an order in which each depends only on earlier ones."""

    target: ppl.Target
    laws: Mapping[str, ppl.Distribution]
    prober: Prober
    log_bound: float
    fixed: bool  # whether the bound is the user's

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Rows of proposals."""
        points = np.zeros((count, self.target.dim))

        def values(parameter: Expr) -> Array:
            compiled = self.target.attach(self.target.kernel([parameter]))
            return compiled.evaluate(0, points).reshape(count, *parameter.shape)

        for name, law in self.laws.items():
            shape = self.target.model.unknowns[name].shape
            draws = law.over_draws(values, shape).sample(rng, (count, *shape))
            points[:, self.target.slices[name]] = draws.reshape(count, -1)
        return points

    def ratio(self, points: Array) -> Array:
        """Density / (bound * proposal) at each row."""
        return self._ratio.evaluate(0, points)[:, 0]

    @cached_property
    def _log_ratio(self) -> Expr:
        model = self.target.model
        proposed = (law.logp(model.unknowns[name].value) for name, law in self.laws.items())
        density = add_all(term.total for term in model.terms)
        ratio = density - add_all(total(as_expr(logp)) for logp in proposed)
        return ops.where(density == -np.inf, -np.inf, ratio)

    @cached_property
    def _ratio(self) -> ppl.Target:
        return self.target.attach(self.target.kernel([ops.exp(self._log_ratio - self.log_bound)]))

    @cached_property
    def compiled(self) -> Compiled | None:
        """Drawing and weighing as one vector loop, for a small model and plain proposals."""
        unknowns = self.target.model.unknowns
        noise: list[Expr] = []
        drawn: dict[Expr, Expr] = {}

        def uniform() -> Expr:
            noise.append(graph.variable(("uniform", len(noise)), value.shape))
            return noise[-1]

        for name, law in self.laws.items():
            value = unknowns[name].value
            if (formula := from_uniforms(law, uniform)) is None:
                return None
            drawn[value] = graph.substitute([formula], drawn)[0]
        outputs = [ops.exp(self._log_ratio - self.log_bound), *(u.value for u in unknowns.values())]
        found = graph.batched(noise, graph.substitute(outputs, drawn), BLOCK)
        if found is None or independent.batch_size(self.target) % BLOCK:
            return None
        kernel = self.target.kernel(found[1], found[0])
        return Compiled(self.target.attach(kernel), kernel.input_size, BLOCK)

    @cached_property
    def _exact(self) -> ppl.Target:
        """The log ratio, but -inf on the edge of a support, where a transform has run out."""
        ratio = self._log_ratio
        for unknown in self.target.model.unknowns.values():
            support, x = unknown.support, unknown.value
            gaps = [x - support.lower] + [as_expr(support.upper) - x] * support.elementwise
            for gap in () if support.discrete else gaps:
                ratio = ops.where((gap < 1e-300).any(), -np.inf, ratio)
        return self.target.attach(self.target.kernel([ratio]))

    def log_ratio(self, free: Array) -> Array:
        """log(density / proposal) at rows of unconstrained values."""
        return self._exact.evaluate(0, independent.natural(self.prober.target, free))[:, 0]

    def covering(self, violation: Array | None = None) -> Self:
        """Search for the least bound. Adopt it, or check the user's against it."""
        free = self.prober.target
        draws = self.draw(self.prober.rng, min(2048, 4 * self.prober.batch))
        points = self.prober.probes(free.unconstrain(draws))
        if violation is not None:
            points = np.vstack([points, free.unconstrain(violation)])
        worst = self.prober.worst(self.log_ratio, points)
        if violation is not None:
            seen = self.log_bound + np.log(self.ratio(violation[None])[0])
            if np.isfinite(seen) and seen > worst.log_ratio:
                worst = Worst(points[-1], seen, worst.unbounded)
        exceeded = violation is not None or worst.log_ratio > self.log_bound + ROUNDING
        if worst.unbounded or (self.fixed and exceeded):
            self._refuse(worst, points)
        return self if self.fixed else replace(self, log_bound=worst.log_ratio + MARGIN)

    def _refuse(self, worst: Worst, points: Array) -> NoReturn:
        outside = worst.log_ratio == np.inf  # of the proposal's support

        def height_if_uncovered(free: Array) -> Array:
            depth, ratio = self.prober.depth(free), self.log_ratio(free)
            uncovered = ratio == np.inf if outside else ratio > self.log_bound + ROUNDING
            uncovered &= depth < DEPTH
            return np.where(uncovered, -depth, -np.inf)

        def place(x: Array) -> str:
            return independent.place(self.prober.target, x)

        if worst.unbounded:
            x, height = self.prober.ascend(height_if_uncovered, np.vstack([points, worst.x]))
            advice = "No bound works. Use a proposal with heavier tails that covers the support"
            if outside:
                share = f"{math.exp(min(height, 0)):.1g} of its peak"
                fault = f"it never proposes {place(x)}, where the density is {share}"
                advice = "Give the prior the same limits, or use a proposal that covers the support"
            elif self.fixed and height > -np.inf:
                fault = f"the density rises above it at {place(x)}"
            else:
                fault = f"the density is far above it at {place(worst.x)}"
        else:
            fault = f"the density is above it at {place(worst.x)}"
            least = worst.log_ratio + MARGIN
            if abs(least) < 600:
                advice = f"Use bound={math.exp(least):.5g}, which works"
            else:
                advice = f"Use log_bound={least:.4f}, which works"
        raise ppl.SamplingError(
            f"The proposal is not an envelope: {fault}. {advice}, or leave out proposal= to have "
            "one built."
        )


def envelope(run: ppl.Run, proposal: Any, bound: Any, log_bound: Any) -> Given:
    """The user's envelope, once probing has found no place where it fails."""
    if bound is not None:
        if log_bound is not None or not (_is_finite(bound) and bound > 0):
            raise ppl.ModelError(
                f"Give a positive, finite bound or a log_bound, not bound={bound!r}."
            )
        log_bound = math.log(bound)
    fixed = log_bound is not None
    if fixed and not _is_finite(log_bound):
        raise ppl.ModelError(f"log_bound must be a finite number, not {log_bound!r}.")
    laws = _laws(run.model, proposal)
    # The probes must reach every unknown, so none is integrated out.
    targets = (run.model.compile(passes=[*first, *UNCONSTRAINED]) for first in ([], [Centred(0.0)]))
    search = independent.on_some_scale(targets, lambda target: prober(run, target))
    return Given(run.target, laws, search, float(log_bound or 0), fixed).covering()


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _laws(model: ppl.Model, proposal: Any) -> dict[str, ppl.Distribution]:
    if not isinstance(proposal, Mapping) or set(proposal) != set(model.unknowns):
        raise ppl.ModelError(
            f"proposal is a dict with a distribution for each of {list(model.unknowns)}, "
            f"not {proposal!r}."
        )
    move = ppl.Move(model, proposal, "proposal")
    traced = dict(zip(model.unknowns, move.dists, strict=True))
    laws: dict[str, ppl.Distribution] = {}
    for name in proposal:
        given = [node.params for node in graph.variables(traced[name].parameters.values())]
        if later := [other for other in given if other not in laws]:
            raise ppl.ModelError(
                f"The proposal for {name} takes {', '.join(later)}. Rejection has no current "
                "values: a proposal may depend only on the unknowns before it in the dict."
            )
        laws[name] = traced[name]
    return laws
