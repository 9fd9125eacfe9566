"""What the built-in distributions share: validation, guards, and numbers in, numbers out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, public, show
from ppl.distributions.supports import Simplex, every
from ppl.distributions.variates import Draw, Primitive, variates
from ppl.errors import ModelError, TooFewEntries
from ppl.graph import Array, Expr, Shape, as_expr, broadcast, ops, variable, variables
from ppl.graph.data import element, subscript
from ppl.graph.expr import common_shape
from ppl.graph.functions.reductions import plain
from ppl.graph.simplify import may_be_nan

type Relation = tuple[Any, str, str]  # a test, the parameter to blame, and what that must be


@dataclass(frozen=True)
class Rule:
    """What a parameter must be: in words, and as tests."""

    wording: str
    tests: Callable[[Any], Iterable[Any]] = lambda x: ()
    finite: bool = True


FINITE = Rule("finite")
NUMBER = Rule("a number", finite=False)
ABOVE_ZERO = Rule("positive and finite", lambda x: [x > 0])
NOT_NEGATIVE = Rule("finite and not negative", lambda x: [x >= 0])
PROBABILITY = Rule("between 0 and 1", lambda p: [p >= 0, p <= 1])
INSIDE_UNIT = Rule("above 0 and below 1", lambda p: [p > 0, 1 - p > 0])  # exact under expit
WHOLE = Rule("a whole number", lambda n: [n == np.floor(n)])
COUNT = Rule("a whole number, 0 or more", lambda n: [n >= 0, n == np.floor(n)])
WEIGHTS = Rule(
    "non-negative and sum to 1 along the last axis", lambda p: Simplex().conditions(as_expr(p))
)


class derived[T]:
    """A property that gives way to an attribute: a parameter that was given in another form."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        return self if instance is None else self.function(instance)  # type: ignore[return-value]


def guard(value: Expr, tests: Iterable[Expr]) -> Expr:
    """The value where every test passes, and -inf elsewhere."""
    for test in tests:
        value = ops.where(test, value, -np.inf)
    return value


def _numbers(value: Any) -> Any:
    return value.value if isinstance(value, Expr) else np.asarray(value)


def _explaining(init: Callable[..., None]) -> Any:
    """A constructor that answers a call in another library's style with its own signature."""

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **options: Any) -> None:
        try:
            init(self, *args, **options)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # the arguments did fit
                raise
            form = inspect.signature(type(self))
            bare = [p.replace(annotation=p.empty) for p in form.parameters.values()]
            raise TypeError(
                f"{error}. Write {type(self).__name__}{inspect.Signature(bare)}"
                + (", and name the parameters after the *." if "*" in str(form) else ".")
            ) from None

    return checked


class Family(Distribution):
    """A built-in distribution.

    A subclass lists the `rules` for its parameters and writes, for valid parameters and values
    inside the support: `_logp(x)`; `_tail(x, upper)`, the log probability above x or up to it; and
    `_draw(draw)`, a recipe in NumPy functions that serves arrays and expressions alike, or failing
    that `_sample(rng, shape)`. `_mean()` and `_quantile(p)` are numerical unless it has formulas.
    """

    rules: ClassVar[Mapping[str, Rule]] = {}

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = _explaining(cls.__init__)  # type: ignore[method-assign]

    def logp(self, x: Any) -> Any:
        self, value = self._symbolic(), as_expr(x, "x")
        event = self.shape[len(self.shape) - self.event_ndim :] if self.event_ndim else ()
        if self.any_length and event == (1,):
            event = value.shape[-1:] or event
        if value.shape[value.ndim - len(event) :] != event:
            raise ModelError(f"{self} needs values whose shape ends in {event}, not {value.shape}.")
        valid = self._valid()
        tests = [*self._conditions(value), *valid]
        if value.value is not None and np.isinf(value.value).any():
            tests.append((abs(value) < np.inf).all(self._event_axes))
        return plain(self._unless_nan(guard(self._logp(value), tests), valid), x)

    def logcdf(self, x: Any) -> Any:
        return plain(self._symbolic()._whole_tail(as_expr(x, "x"), upper=False), x)

    def logsf(self, x: Any) -> Any:
        return plain(self._symbolic()._whole_tail(as_expr(x, "x"), upper=True), x)

    def sample(self, rng: np.random.Generator, shape: Any = None) -> Any:
        if not self.proper:
            raise ModelError(f"{self} is improper, so it has no draws. Use a proper distribution.")
        own = self.shape
        shape = own if shape is None else np.broadcast_shapes(shape)
        if not self.fits(shape):
            raise ModelError(f"{self} has shape {own}, which does not broadcast to {shape}.")
        known = self._rebuild(self._known)
        known._validate()  # `map` does not, and a negative scale would pass unseen
        try:
            with np.errstate(all="ignore"):
                draws = np.asarray(known._sample(rng, shape))
        except ModelError:
            raise
        except ValueError as error:
            raise ModelError(f"Cannot draw from {self}: {error}. Check its parameters.") from None
        whole = self.support.discrete and abs(draws).max(initial=0) <= 2**53
        return (draws.astype(np.int64, copy=False) if whole else draws)[()]

    def recipe(self, draw: Draw) -> Expr | None:
        value = self._symbolic()._draw(draw)
        return None if value is None else as_expr(value)

    @property
    def shape(self) -> Shape:
        shapes = [(np.shape(value), rank) for _, value, rank in self._slots()]
        batch = common_shape(*(shape[: max(len(shape) - rank, 0)] for shape, rank in shapes))
        return batch + self._event_shape()

    def _set(self, **parameters: Any) -> None:
        """Store the parameters that were given, and refuse known ones that break a rule."""
        family = type(self).__name__
        for stored, given in parameters.items():
            name = public(stored)
            if isinstance(given, Distribution):
                raise ModelError(
                    f"{family}'s {name} is the distribution {given}. To make it an unknown, "
                    f"pass ppl.prior('{name}', {given})."
                )
            value = vars(self)[stored] = as_expr(given, f"{family}'s {name}")
            if value.ndim < self._rank(name) or 0 in value.shape[value.ndim - self._rank(name) :]:
                kind = "vector" if self._rank(name) == 1 else "matrix"
                raise ModelError(f"{family}'s {name} must be a {kind}, not of shape {value.shape}.")
        _ = self.shape  # raises if the parameters do not broadcast
        self._validate()

    def _validate(self) -> None:
        """Refuse known parameters, be they expressions or arrays, that break a rule."""
        for name, rule in self.rules.items():
            if name in vars(self) and (value := _numbers(vars(self)[name])) is not None:
                drawn = rule is NOT_NEGATIVE and type(vars(self)[name]) is not Expr  # may overflow
                real = np.isfinite(value) if rule.finite and not drawn else ~np.isnan(value)
                for test in (real, *rule.tests(value)):
                    self._require(test, name, rule.wording)
        for relation in self._relations():
            self._require(*relation)

    def _relations(self) -> list[Relation]:
        """What parameters must be together. Like a rule, each refuses or guards."""
        return []

    def _require(self, test: Any, name: str, wording: str) -> None:
        """Raise if a test of a parameter is known to fail."""
        passed, value = _numbers(test), _numbers(getattr(self, name))
        if passed is not None and not passed.all():
            name, at = public(name), element(passed == 0)
            if value.shape[: passed.ndim] != passed.shape:
                value = np.broadcast_to(value, passed.shape)
            raise ModelError(
                f"{type(self).__name__}'s {name} must be {wording}, but {subscript(name, at)} is "
                f"{show(value[at])}."
            )

    def _require_length(self, length: int, least: int) -> None:
        if length < least:
            raise TooFewEntries(
                f"{self} needs at least {least} values along its last axis, and has {length}. In "
                "ppl.prior, give its length with shape= or dims=."
            )

    def _along_last_axis(self, **parameters: Any) -> dict[str, Any]:
        """The parameters, with each scalar as a vector of one."""
        for name, given in parameters.items():
            if not isinstance(given, Distribution):  # which `_set` explains
                value = as_expr(given, f"{type(self).__name__}'s {name}")
                parameters[name] = broadcast(value, value.shape or (1,))
        return parameters

    def _either(self, **forms: Any) -> dict[str, Any]:
        """The one form in which a parameter was given."""
        given = {name: value for name, value in forms.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{type(self).__name__} needs exactly one of {' and '.join(forms)}.")
        return given

    def _known(self, name: str, value: Any, rank: int) -> Any:
        if _numbers(value) is None:
            raise ModelError(
                f"Cannot draw from {self}: its {name} depends on an unknown. Inside a model, "
                "use ppl.prior."
            )
        return value.value if isinstance(value, Expr) else value

    def _keep(self, old: Any, new: Any) -> Any:
        return new  # arrays stay arrays, since drawing needs no graph

    def _symbolic(self) -> Any:
        return self if all(type(v) is Expr for v in vars(self).values()) else self.map(as_expr)

    def _valid(self) -> list[Expr]:
        """The tests that the parameters must pass, for each element of the batch."""
        tests = []
        for name in (name for name in self.rules if name in vars(self)):
            batch = np.ndim(value := vars(self)[name]) - self._rank(name)
            for test in self.rules[name].tests(value):
                while np.ndim(test) > batch:
                    test = every(test)
                tests.append(test)
        return tests + [test for test, _, _ in self._relations()]

    def _unless_nan(self, guarded: Expr, valid: list[Expr]) -> Expr:
        """NaN, not -inf, where a parameter fails its tests by being NaN, so that runs report it.

        The check drops out wherever the tests do, as they do for a parameter that is an `exp`.
        """
        doubtful = {
            name: (variable(("tested", name), value.shape), value, rank)
            for name, value, rank in self._slots()
            if isinstance(value, Expr) and may_be_nan(value)
        }
        if not doubtful or all(test.value is not None for test in valid):
            return guarded
        probe = self._rebuild(lambda name, value, _: doubtful.get(name, [value])[0])
        tested, passed = set(variables(probe._valid())), functools.reduce(ops.logical_and, valid)
        for stand_in, value, rank in doubtful.values():
            if stand_in in tested:
                axes = tuple(range(-min(rank, value.ndim), 0))
                defined = (value == value).all(axes) if axes else value == value
                guarded = ops.where(ops.logical_or(passed, defined), guarded, np.nan)
        return guarded

    def _conditions(self, x: Expr) -> list[Expr]:
        support = self.support
        tests = support.conditions(x)
        if support.elementwise and self.event_ndim:
            return [test.all(self._event_axes) for test in tests]
        return tests

    def _whole_tail(self, x: Expr, upper: bool) -> Expr:
        self._require_univariate("distribution function")
        support = self.support
        x = ops.floor(x) if support.discrete else x
        before = x < support.lower if support.discrete or self.mixed else x <= support.lower
        value = ops.where(before | (x == -np.inf), 0 if upper else -np.inf, self._tail(x, upper))
        value = ops.where(x >= support.upper, -np.inf if upper else 0, value)
        valid = self._valid()
        value = self._unless_nan(guard(value, [*valid, x == x]), valid)
        return broadcast(value, common_shape(value.shape, self.shape))

    def _event_shape(self) -> Shape:
        return ()

    def _logp(self, x: Expr) -> Expr:
        raise NotImplementedError

    def _tail(self, x: Expr, upper: bool) -> Expr:
        raise NotImplementedError

    def _draw(self, draw: Draw) -> Any:
        return None

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        def draw(kind: Primitive, *parameters: Any, per_row: bool = False) -> Any:
            return variates(rng, shape[:-1] if per_row else shape, kind, *parameters)

        return np.asarray(self._draw(draw))

    def __repr__(self) -> str:
        shown: list[str] = []
        stored = {public(name): value for name, value in vars(self).items()}
        for i, (name, slot) in enumerate(inspect.signature(type(self)).parameters.items()):
            if (value := stored.get(name)) is not None:
                text = str(as_expr(value) if isinstance(value, np.ndarray) else value)
                bare = slot.kind is not slot.KEYWORD_ONLY and i == len(shown)
                shown.append(text if bare else f"{name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"
