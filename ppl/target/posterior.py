"""A posterior as expressions: the value that passes rewrite.

A pass is a function from one `Posterior` to another. It changes what a sampler sees, and records
the way back, so that the trace still shows the user's own variables.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol, Self

from ppl.graph import Array, Expr, add_all, substitute
from ppl.graph.traversal import rebuild
from ppl.statements import Term, Unknown

type Pass = Callable[["Posterior"], "Posterior"]
type Noise = Literal["normal", "uniform"]  # standard normal, or uniform from 0 to 1
type Compile = Callable[[Sequence[Expr], Sequence[Expr]], Callable[[Array], Array]]


class Learner(Protocol):
    """The part of a change of variables that warm-up fits. Any `parameters` leave it exact."""

    @property
    def parameters(self) -> Sequence[Expr]: ...

    def learn(self, points: Array, compile: Compile) -> Array:
        """The parameters end to end, from rows of the variables as they were before the change.

        `compile(outputs, inputs)` gives a native function of rows.
        """


@dataclass(frozen=True, eq=False)
class Change:
    """One step from the user's variables towards the sampler's.

    `back` has what it removed, in terms of the variables `after`. `there()` has what it added, in
    terms of those `before`; it is a function because few runs need it.
    """

    before: Sequence[Expr]
    after: Sequence[Expr]
    back: Mapping[Expr, Expr]
    there: Callable[[], Mapping[Expr, Expr]]
    learner: Learner | None = None

    @cached_property
    def forward(self) -> list[Expr]:
        """The variables `after`, in terms of those `before`."""
        return substitute(self.after, self.there())

    @cached_property
    def backward(self) -> list[Expr]:
        """The variables `before`, in terms of those `after`."""
        return substitute(self.before, self.back)


class _Totals(Mapping[str, Expr]):
    """Each term's sum, reduced only when it is read, since a pass may replace the term first."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self.terms = {term.name: term for term in terms}

    def __getitem__(self, name: str) -> Expr:
        return self.terms[name].total

    def __iter__(self) -> Iterator[str]:
        return iter(self.terms)

    def __len__(self) -> int:
        return len(self.terms)


@dataclass(frozen=True, eq=False)
class Posterior:
    """A log density in the variables `free`, and the way back from those to the `outputs`.

    `unknowns` and `children` are statements as they were written. `free`, `prior` and `likelihood`
    are what passes have made of them, by name: a variable for each unknown, and a sum for each
    term. The way back may use `noise`, which is drawn afresh for each kept draw.
    """

    unknowns: Mapping[str, Unknown]
    children: Sequence[Term]
    free: Mapping[str, Expr]
    prior: Mapping[str, Expr]
    likelihood: Mapping[str, Expr]
    outputs: Sequence[Unknown]
    state: Sequence[Expr] = ()  # the unknowns that a conditional posterior reads
    changes: Sequence[Change] = ()
    noise: Mapping[Expr, Noise] = field(default_factory=dict)
    unbounded: bool = False  # whether every continuous variable ranges over the real line
    standardised: frozenset[str] = frozenset()  # the unknowns that are now nearly standard normal
    nonlinear: bool = False  # whether a row reads those in several ways, which can make modes
    neglected: Expr | None = None  # a bound on the log of the mass that a truncated sum leaves out
    undefined: Expr | None = None  # NaN if a sum took a value with a NaN density as impossible
    plan: Sequence[str] = ()  # what was done, in words

    @classmethod
    def of(
        cls, unknowns: Sequence[Unknown], children: Sequence[Term], state: Sequence[Expr] = ()
    ) -> Self:
        """The posterior as written. Given a `state`, all the children count as likelihood."""
        priors = [] if state else [term for term in children if term.prior]
        children = [term for term in children if state or not term.prior]
        return cls(
            unknowns={u.name: u for u in unknowns},
            children=[*children, *priors],
            free={u.name: u.value for u in unknowns},
            prior=_Totals([*unknowns, *priors]),
            likelihood=_Totals(children),
            outputs=unknowns,
            state=state,
        )

    @cached_property
    def log_prior(self) -> Expr:
        return add_all(self.prior.values())

    @cached_property
    def log_likelihood(self) -> Expr:
        return add_all(self.likelihood.values())

    @cached_property
    def log_density(self) -> Expr:
        return self.log_prior + self.log_likelihood

    @cached_property
    def parameters(self) -> list[Expr]:
        """What the changes learn in warm-up."""
        return [x for change in self.changes if change.learner for x in change.learner.parameters]

    def as_written(self) -> list[Unknown]:
        """The unknowns that no pass has touched."""
        return [u for name, u in self.unknowns.items() if self.free[name] is u.value]

    def express(self, expressions: Sequence[Expr]) -> list[Expr]:
        """Expressions of the user's variables, in terms of `free` and `noise`."""
        for change in self.changes:
            expressions = substitute(expressions, change.back)
        return list(expressions)

    def inverse(self) -> list[Expr]:
        """Each of `free` in terms of the user's variables."""
        found = list(self.free.values())
        for change in reversed(self.changes):
            found = substitute(found, change.there())
        return found

    def changed(
        self,
        free: Mapping[str, Expr | None],
        back: Mapping[Expr, Expr],
        there: Callable[[], Mapping[Expr, Expr]],
        *,
        prior: Mapping[str, Expr] = {},
        noise: Mapping[Expr, Noise] = {},
        learner: Learner | None = None,
        plan: str = "",
    ) -> Self:
        """The posterior after a change of variables.

        `free` has the new variable for some unknowns, or None for one that is no longer sampled.
        `back` and `there` are as in a `Change`, but an entry of `back` may use earlier ones.
        `prior` replaces some priors, to bring in the Jacobian; it may use the old variables too.
        """
        done: dict[Expr, Expr] = {}
        for old, new in back.items():
            done[old] = rebuild([new], done)[0]
        after = {name: x for name, x in {**self.free, **free}.items() if x is not None}
        resolved = {old: done[old] for old in back}
        change = Change([*self.free.values()], [*after.values()], resolved, there, learner)

        def rebuilt(terms: Mapping[str, Expr]) -> dict[str, Expr]:
            return dict(zip(terms, rebuild([*terms.values()], done), strict=True))

        return replace(
            self,
            unknowns={name: self.unknowns[name] for name in after},
            free=after,
            prior=rebuilt({**self.prior, **prior}),
            likelihood=rebuilt(self.likelihood),
            changes=[*self.changes, change],
            noise={**self.noise, **noise},
            plan=[*self.plan, plan] if plan else self.plan,
        )

    def marginal(
        self,
        unknowns: Sequence[Unknown],
        children: Sequence[Term],
        back: Mapping[Expr, Expr],
        noise: Mapping[Expr, Noise],
        plan: str,
    ) -> Self:
        """The posterior of fewer unknowns, from new statements, before any change of variables.

        `back` draws the values of the others, from these unknowns, the `noise` and earlier entries.
        """
        kept = ("outputs", "changes", "noise", "neglected", "undefined", "plan")
        written = self.of(unknowns, children, self.state)
        smaller = replace(written, **{name: getattr(self, name) for name in kept})
        return smaller.changed({}, back, dict, noise=noise, plan=plan)
