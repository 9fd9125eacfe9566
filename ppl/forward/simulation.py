"""Compute and draw a model's variables, for a chunk of draws at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.distributions.conditioning import Completion
from ppl.distributions.wrapping import guarded
from ppl.dsl import Model, Observed, Term, Unknown
from ppl.dsl.gaps import filled
from ppl.errors import ModelError, SamplingError, say
from ppl.graph import (
    Array,
    Expr,
    add_all,
    as_expr,
    positions,
    total,
    variable,
    variables,
    walk,
)
from ppl.graph.functions.linalg import CHOLESKY
from ppl.native import Kernel
from ppl.ode import failure_advice
from ppl.process import on_threads, one_blas_thread
from ppl.run.job import as_seed
from ppl.run.machine import as_cores, require_memory
from ppl.statements import unpacked

CHUNK_VALUES = 1 << 19
MAX_REJECTIONS = 100_000
SINGULAR = (
    "If a covariance is singular to rounding error, add 1e-6 of its variance to its diagonal."
)
KEPT = variable(("kept",))  # whether a draw stands

type Values = dict[Expr, Array]  # the draws of each variable, along a first axis


@dataclass(frozen=True)
class Fitted:
    """Posterior draws of a variable. Where `new` is set, they only hold a place."""

    draws: Array
    index: Array  # for each element, its flat position in a draw
    new: Array

    def at(self, rows: Any) -> Array:
        return np.take(self.draws[rows], self.index, axis=1).astype(float, copy=False)


def outcome(item: Observed) -> Expr:
    """The variable that stands for a simulated copy of an outcome."""
    return variable(("outcome", item.name), item.shape)


def parameters(dist: Distribution) -> list[Expr]:
    return list(dist.parameters.values())


def factors(model: Model) -> list[Term]:
    """The factors that the user wrote, rather than the priors of gaps in a series."""
    series = [u for u in model.unknowns.values() if u.name in model.gaps and not u.dist.proper]
    implied = {f"{u.name}_prior" for u in series}
    return [term for term in model.factors.values() if term.name not in implied]


def report_factors(terms: Sequence[Term], subject: str) -> None:
    if names := ", ".join(term.name for term in terms):
        say(f"{subject} skip the factor {names}: a factor cannot be drawn from.")


class Function:
    """Native code for some expressions of the variables."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        self.outputs = [node for node in dict.fromkeys(outputs) if node.value is None]
        self.inputs = variables(self.outputs)
        self.computed = [node for node in self.outputs if node.args]
        self.kernel = Kernel(self.inputs, self.computed) if self.computed else None

    def __call__(self, values: Values, count: int) -> Values:
        found = {node: values[node].astype(float, copy=False) for node in self.inputs}
        if self.kernel:
            x = [draws.reshape(count, node.size) for node, draws in found.items()]
            flat = self.kernel(np.concatenate(x, axis=1))[1]
            found.update(zip(self.computed, unpacked(flat, self.computed), strict=True))
        return found


class Simulation:
    """The draws that some outputs need, in order. What is not `fitted` comes from the model."""

    def __init__(
        self,
        model: Model,
        outputs: Sequence[Expr],
        fitted: Mapping[Expr, Fitted],
        extra: Sequence[Unknown] = (),
    ) -> None:
        sources: dict[Expr, Unknown | Observed] = {u.value: u for u in model.unknowns.values()}
        sources |= {x: o for o in model.observed.values() for x in (outcome(o), o.gaps)}
        sources |= {x.value: x for x in extra}
        conditioned: set[Expr] = set()
        self.outputs, self.function, self.fitted = outputs, Function(outputs), {}
        self.steps: dict[Unknown | Observed, Function] = {}
        self.valid: dict[Unknown | Observed, Expr] = {}
        started: dict[Unknown | Observed, Function] = {}
        waiting = [(node, False) for node in self.function.inputs[::-1]]
        while waiting:
            node, ready = waiting.pop()
            if node not in conditioned:
                conditioned.add(node)
                sources[node] = _given_the_rest(sources[node], node, fitted.get(node))
            item = sources[node]
            if ready:
                self.steps[item] = started[item]
            elif node in fitted and not fitted[node].new.any():
                self.fitted[node] = fitted[node]
            elif item not in started:
                self.valid[item] = _validity(item.dist)
                started[item] = Function([self.valid[item], *parameters(item.dist)])
                own = item.value if isinstance(item, Unknown) else item.gaps
                self.fitted |= {own: fitted[own]} if own in fitted else {}
                waiting += [(node, True), *((x, False) for x in started[item].inputs[::-1])]
        # An order that is likelier under some hyperparameters favours them in the joint prior,
        # so there a draw that is out of order is rejected together with its hyperparameters.
        self.tilting = [
            item
            for item, function in self.steps.items()
            if isinstance(item, Unknown) and item.ordered and not item.normalised
            if function.inputs and not fitted
        ]
        nodes = {*outputs, *self.fitted, *(x for f in self.steps.values() for x in f.outputs)}
        width = sum(x.size for x in nodes) + sum(math.prod(item.shape) for item in self.steps)
        self.chunk = max(1, min(CHUNK_VALUES // max(width, 1), 1 << 14))

    def run(self, count: int, kinds: Sequence[type], seed: Any, cores: int | None) -> list[Array]:
        """`count` draws of each output. Chunks have their own streams, so cores do not matter."""
        size = 8 * count * sum(node.size for node in self.outputs)
        require_memory(size, "The result", "Use fewer draws, or fewer rows at a time")
        results = [np.empty((count, *x.shape)) for x in self.outputs]
        entropy = as_seed(seed)

        def fill(start: int) -> None:
            rows = slice(start, min(start + self.chunk, count))
            key = (2**31 + bool(self.fitted), start)  # apart from the chains of the same seed
            stream = np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=key))
            rng = np.random.Generator(stream)
            done, tries = start, 0
            while done < rows.stop:
                found, kept = self._simulate(slice(0, self.chunk) if self.tilting else rows, rng)
                which = np.flatnonzero(kept)[: rows.stop - done]
                for node, result in zip(self.outputs, results, strict=True):
                    draws = node.value
                    if draws is None:
                        draws = found[node][which] if self.tilting else found[node]
                    result[done : done + which.size] = draws
                done, tries = done + which.size, tries + kept.size
                if tries > MAX_REJECTIONS * (done - start + 1):
                    raise _out_of_order(self.tilting[0])

        with one_blas_thread():
            on_threads(fill, range(0, count, self.chunk), as_cores(cores))
        return [x if kind is float else _whole(x) for x, kind in zip(results, kinds, strict=True)]

    def _simulate(self, rows: slice, rng: np.random.Generator) -> tuple[Values, Array]:
        count = rows.stop - rows.start
        values = {node: fitted.at(rows) for node, fitted in self.fitted.items()}
        values[KEPT] = np.ones(count, bool)
        for item, function in self.steps.items():
            try:
                self._draw(item, function, values, count, rng)
            except ModelError as error:
                raise ModelError(f"Cannot draw {item.name}. {error}") from error
        return self.function(values, count), values[KEPT]

    def _draw(
        self, item: Unknown | Observed, function: Function, values: Values, count: int, rng: Any
    ) -> None:
        def law(check: bool = True) -> Distribution:
            found = function(values, count)
            if check and not np.all(found.get(self.valid[item], True)):
                singular = any(x.op is CHOLESKY for x in walk(parameters(item.dist)))
                raise ModelError(
                    f"Some draws give {item.dist} a parameter that is NaN or out of range. "
                    + (
                        SINGULAR
                        if singular
                        else "Keep each in range, with a bounded prior or a link such as np.exp."
                    )
                    + failure_advice(parameters(item.dist))
                )
            return item.dist.over_draws(found.__getitem__, shape[1:])

        shape = (count, *(item.dist if isinstance(item.dist, Completion) else item).shape)
        own = item.value if isinstance(item, Unknown) else item.gaps
        new = self.fitted[own].new if own in self.fitted else np.ones(own.shape, bool)
        if isinstance(item.dist, Completion):
            values.setdefault(own, np.empty((count, *own.shape)))[:, new] = _sample(
                law(), shape, rng
            )
            return
        if isinstance(item, Observed) and item.partial:  # its gaps have a step of their own
            values[outcome(item)] = _sample(law(), shape, rng)
            return
        if isinstance(item, Unknown):
            if item in self.tilting:
                draws = _sample(law(), shape, rng)
                values[KEPT] &= (np.diff(draws) > 0).reshape(count, -1).all(1)
                draws.sort()
            elif item.ordered:
                draws = _ordered(item, law(), shape, rng)
            else:
                draws = _sample(law(), shape, rng)
            values[own] = np.where(new, draws, values[own]) if own in self.fitted else draws
            return
        absent = ~item.present
        if own in set(function.inputs) and new.any():
            values.setdefault(own, np.ones((count, *own.shape)))
            _continue(item, lambda: law(check=False), values[own], new, rng)
            new = np.zeros(own.shape, bool)
        draws = values[outcome(item)] = _sample(law(), shape, rng)
        if not new.all():  # a gap that was inferred is filled with its own draws
            draws[:, absent] = np.where(new, draws[:, absent], values[own])
        values[own] = draws[:, absent] if absent.any() else np.zeros((count, *own.shape))


def completion(value: Expr, dist: Distribution, x: Expr, known: Array) -> Unknown:
    """A variable whose new entries are those of x that are not known, given those that are."""
    law = Completion(dist, x, known)
    return Unknown(str(value.params), as_expr(0.0), law, value, (), law.support)


def _given_the_rest(item: Any, node: Expr, fitted: Fitted | None) -> Any:
    """The source of a variable, conditioned on the data or draws that its vectors partly have."""
    if fitted is not None and not fitted.new.any():
        return item
    if isinstance(item, Observed) and item.partial and node is item.gaps:
        known = ~item.absent
        if fitted is None:
            return completion(node, item.dist, as_expr(np.nan_to_num(item.data)), known)
        known[item.absent] = ~fitted.new
        return completion(node, item.dist, filled(item.data, node), known)
    if isinstance(item, Unknown) and fitted is not None and item.dist.event_ndim == 1:
        partly = (fitted.new.any(-1) != fitted.new.all(-1)).any()
        if not partly:
            return item
        # Joined rows may repeat a fitted label. Its value must not count as a second witness.
        places, keep = (
            fitted.index.reshape(-1, node.shape[-1])[0],
            fitted.new.all(tuple(range(node.ndim - 1))),
        )
        keep[np.unique(np.where(keep, -1, places), return_index=True)[1]] = True
        law = item.dist if keep.all() else item.dist.marginal(keep)
        assert law is not None
        return completion(node, law, node[..., keep], ~fitted.new[..., keep])
    return item


def _whole(counts: Array) -> Array:
    """As integers, in the same memory, unless some are too large to be exact."""
    if not max(counts.max(initial=0), -counts.min(initial=0)) <= 2**53:
        return counts
    counts.view(np.int64).ravel()[:] = counts.ravel()
    return counts.view(np.int64)


def _sample(dist: Distribution, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    draws: Array = np.require(dist.sample(rng, shape), requirements="W")
    if draws.shape != shape:
        raise ModelError(f"{type(dist).__name__}.sample gave shape {draws.shape}, not {shape}.")
    return draws


def _validity(dist: Distribution) -> Expr:
    """Whether the parameters are in range. NumPy would draw with a negative scale."""
    tests = [*guarded(dist)._valid(), *(x == x for x in parameters(dist))]
    return add_all([total(as_expr(test) == 0) for test in tests]) == 0


def _ordered(item: Unknown, dist: Distribution, shape: tuple[int, ...], rng: Any) -> Array:
    """Sorted draws if the elements are alike; otherwise the first that come out in order."""
    draws = _sample(dist, shape, rng)
    if item.normalised:
        return np.sort(draws)
    flat, places = draws.reshape(-1, shape[-1]), positions(shape).reshape(-1, shape[-1])
    tries = 0
    while (wrong := np.flatnonzero((np.diff(flat) <= 0).any(-1))).size:
        copies = max(1, CHUNK_VALUES // 32 // wrong.size // shape[-1])
        if (tries := tries + copies) > MAX_REJECTIONS:
            raise _out_of_order(item)
        again = _sample(dist.select(shape, places[wrong]), (copies, wrong.size, shape[-1]), rng)
        flat[wrong] = again[(np.diff(again) > 0).all(-1).argmax(0), np.arange(wrong.size)]
    return flat.reshape(shape)


def _out_of_order(item: Unknown) -> SamplingError:
    return SamplingError(
        f"Draws of {item.name} from {item.dist} are hardly ever in order. Give its elements one "
        "prior, or priors that increase."
    )


def _continue(
    item: Observed, law: Callable[[], Distribution], gaps: Array, new: Array, rng: Any
) -> None:
    """Draw the new gaps of a series that depends on its own past, one row after another."""
    batch = (len(gaps), *item.present.shape)
    places = positions(batch)[:, ~item.present]
    rows = np.nonzero(~item.present)[0]
    rows = np.where(new.reshape(len(rows), -1).any(1), rows, -1)
    past, last = positions(batch)[:, : rows.max() + 1], rows.max()
    for row in np.unique(rows[rows >= 0]):
        which = np.flatnonzero(rows == row)
        dist = law()
        before = parameters(dist.select(batch, past)) if row == last else []
        gaps[:, which] = _sample(dist.select(batch, places[:, which]), gaps[:, which].shape, rng)
    after = parameters(law().select(batch, past))
    if any(a is not b for a, b in zip(before, after, strict=True)):
        raise ModelError("A row depends on itself or a later row. Use only the rows before it.")
