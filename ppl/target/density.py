"""The graphs behind a Target, and their kernels, each compiled when it is first needed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    add_all,
    as_expr,
    gradient,
    ops,
    substitute,
    total,
    variable,
    walk,
)
from ppl.graph.loops.scan import SCAN
from ppl.graph.rewrites.roll import rolled
from ppl.graph.traversal import rebuild
from ppl.native import Kernel
from ppl.process import no_collection
from ppl.statements import Term, Unknown
from ppl.target import centring

# "exact" is the natural scale without the rounding of discrete slots.
# "map" is unconstrained without the Jacobian, and "mle" is without the priors too.
type BlockForm = Literal["block", "natural block", "standard block"]
type Form = Literal["unconstrained", "centred", "natural", "exact", "map", "mle"] | BlockForm


class Density:
    """The log posterior as a function of some of the unknowns, on one scale."""

    def __init__(self, model: Any, names: tuple[str, ...], form: Form) -> None:
        transform, centred = form not in ("natural", "exact", "natural block"), form == "centred"
        self.form = form
        self.unknowns = [model.unknowns[name] for name in names]
        self.transform, self.rounding = transform, form != "exact"
        whole = "block" not in form
        found = {u.name: centring.site_of(u) for u in self.unknowns} if centred else {}
        if form == "standard block":
            found = {u.name: centring.standard_site(u) for u in self.unknowns}
        self.sites = {name: site for name, site in found.items() if site}
        # What a kernel reads besides its argument: a state of the model, or the centring.
        self.given = [] if whole else [u.value for u in model.unknowns.values()]
        if centred:
            self.given = [site.weight for site in self.sites.values()]
            self.given += [site.log_reference for site in self.sites.values()]
        self.free = [
            variable(("free", u.name), u.support.free_shape(u.shape) if transform else u.shape)
            for u in self.unknowns
        ]
        own: set[Term] = set(self.unknowns)
        self.children = [term for term in model.terms if term not in own]
        if not whole:
            values = set(self.values)
            self.children = [term for term in self.children if not values.isdisjoint(term.inputs)]
        self.compiled: dict[str, Kernel] = {}
        self._custom: dict[tuple[int, ...], tuple[Kernel, object]] = {}
        self._lock = threading.RLock()

    @property
    def values(self) -> list[Expr]:
        return [unknown.value for unknown in self.unknowns]

    def slots(self, test: Callable[[Unknown], bool]) -> Array:
        """A mask of the free vector."""
        return np.array(list(map(test, self.unknowns)), bool).repeat([x.size for x in self.free])

    @cached_property
    def _transformed(self) -> tuple[dict[Expr, Expr], list[Expr]]:
        """Each unknown in terms of the free vector, and its prior there, with the Jacobian."""
        done: dict[Expr, Expr] = {}
        priors = []
        for unknown, free in zip(self.unknowns, self.free, strict=True):
            value, log_density = self._transform(unknown, free)
            done[unknown.value] = rebuild([value], done)[0]
            priors += rebuild([log_density], done)
        return {value: done[value] for value in self.values}, priors

    def _transform(self, unknown: Unknown, free: Expr) -> tuple[Expr, Expr]:
        if unknown.name in self.sites:
            return centring.constrain(self.sites[unknown.name], free)
        if unknown.support.discrete:
            return ops.rint(free) if self.rounding else free, unknown.total
        if not self.transform:
            return free, unknown.total
        value, log_jacobian = unknown.support.constrain(free, unknown.shape)
        if self.form in ("map", "mle"):
            return as_expr(value), unknown.total if self.form == "map" else as_expr(0.0)
        return as_expr(value), unknown.total + total(as_expr(log_jacobian))

    def of_free(self, exprs: Sequence[Expr]) -> list[Expr]:
        return substitute(exprs, self._transformed[0])

    @cached_property
    def log_prior(self) -> Expr:
        return add_all(self._transformed[1])

    @cached_property
    def log_likelihood(self) -> Expr:
        return add_all(self.of_free([term.total for term in self.children]))

    @cached_property
    @no_collection()
    def differentiated(self) -> tuple[Expr, Sequence[Expr], Sequence[Expr], Sequence[Expr]] | str:
        """The log density, its slopes, and the inputs and givens of both; or why there are none."""
        logp = self.log_prior + self.log_likelihood
        [logp], _, free, given = rolled([logp], [], self.free, self.given)
        try:
            return logp, gradient(logp, free), free, given
        except ModelError as error:
            return str(error)

    @cached_property
    def cost(self) -> int:
        found = self.differentiated
        if isinstance(found, str):
            return _operations([self.log_prior, self.log_likelihood])
        return _operations([found[0], *found[1]])

    @cached_property
    def home(self) -> tuple[Array, Array]:
        """Where to look for a start: about 0, or a known prior location, and how widely."""
        rows = [np.zeros((2, 0))]
        for unknown, free in zip(self.unknowns, self.free, strict=True):
            form = None if unknown.ordered else unknown.dist.location_scale()
            loc, scale = (form.loc.value, form.scale.value) if form else (None, None)
            pair = (0, 1) if loc is None or scale is None else (loc, np.minimum(scale, 1))
            rows.append(np.array([np.broadcast_to(x, free.shape).ravel() for x in pair]))
        centre, spread = np.hstack(rows)
        return centre, spread

    def kernel(self, slot: str) -> Kernel:
        with self._lock:
            if slot not in self.compiled:
                with no_collection():
                    self.compiled[slot] = self._compile(slot)
            return self.compiled[slot]

    def custom_kernel(
        self, outputs: Sequence[Expr], inputs: Sequence[Expr] | None, check: Expr | None = None
    ) -> Kernel:
        """Each chain asks for the same kernels, so they are kept, with the nodes that key them."""
        check = None if check is None or check.value is not None else check
        nodes = (*outputs, check, inputs is None, *(inputs or ()))
        with self._lock:
            if (key := tuple(map(id, nodes))) not in self._custom:
                with no_collection():
                    if inputs is None:
                        inputs, outputs = self.free, self.of_free(outputs)
                        check = None if check is None else self.of_free([check])[0]
                    kernel = Kernel(inputs, outputs, log_density=check, given=self.given)
                self._custom[key] = kernel, nodes
            return self._custom[key][0]

    def _compile(self, slot: str) -> Kernel:
        if slot == "unconstrain":
            inverses = [self._inverse(unknown) for unknown in self.unknowns]
            natural = {
                value: variable(("natural", i), value.shape) for i, value in enumerate(self.values)
            }
            return Kernel(list(natural.values()), substitute(inverses, natural), given=self.given)
        if slot == "constrain":
            return self.custom_kernel(self.values, None)
        if slot == "sites":
            parts = [
                centring.description(self.sites[u.name], u.value)
                for u in self.unknowns
                if u.name in self.sites
            ]
            return self.custom_kernel([x for row in zip(*parts, strict=True) for x in row], None)
        if slot in ("log_prior", "log_likelihood"):
            return Kernel(self.free, log_density=getattr(self, slot), given=self.given)
        if slot == "logp":
            logp = self.log_prior + self.log_likelihood
            return Kernel(self.free, log_density=logp, given=self.given)
        if isinstance(self.differentiated, str):
            raise ModelError(self.differentiated)
        logp, slopes, free, given = self.differentiated
        return Kernel(free, slopes, log_density=logp, given=given)

    def _inverse(self, unknown: Unknown) -> Expr:
        if unknown.name in self.sites:
            return centring.unconstrain(self.sites[unknown.name], unknown.value)
        if not self.transform:
            return unknown.value
        return as_expr(unknown.support.unconstrain(unknown.value))


def _operations(roots: Sequence[Expr]) -> int:
    nodes = walk(roots)
    bodies = [node.params for node in nodes if node.op is SCAN]
    looped = sum(body.steps * _operations(body.outputs) for body in bodies)
    return sum(node.size for node in nodes if node.args) + 4 * len(nodes) + looped
