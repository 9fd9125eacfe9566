"""A model: its statements, its labels, and its densities."""

from __future__ import annotations

import html
import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from ppl.dsl.labels import Labels
from ppl.errors import ModelError, listed
from ppl.graph import Array, Expr, Shape, as_array, const, evaluate, fingerprint
from ppl.statements import Deterministic, Observed, Term, Unknown, Variable
from ppl.target import AUTOMATIC, NATURAL, UNCONSTRAINED, Pass
from ppl.target.target import Target


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What a `@ppl.model` function returns. It is immutable and can be pickled.

    The mappings are keyed by name, in the order of the statements. A `point` is a dict with a
    value for each unknown, on its natural scale.
    """

    name: str
    unknowns: Mapping[str, Unknown]
    observed: Mapping[str, Observed]
    factors: Mapping[str, Term]
    deterministics: Mapping[str, Deterministic]
    coords: Mapping[str, Labels]
    constant_data: Mapping[str, Array]
    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, dict):
                vars(self)[name] = MappingProxyType(value)
        vars(self).update(compiled={}, compiling=threading.RLock())  # for its targets to share

    @property
    def terms(self) -> list[Term]:
        """Every part of the log posterior: priors, then likelihoods, then factors."""
        return [*self.unknowns.values(), *self.observed.values(), *self.factors.values()]

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        """All that a trace can hold: unknowns, then deterministics, then outcomes."""
        return MappingProxyType({**self.unknowns, **self.deterministics, **self.observed})

    @cached_property
    def gaps(self) -> Mapping[str, Observed]:
        """Each outcome, under the name that its missing entries have if they are unknowns."""
        return MappingProxyType({item.gaps.params: item for item in self.observed.values()})

    def require_declared_factors(self, caller: str) -> None:
        """Refuse a factor that may be prior or likelihood, for a caller that tells them apart."""
        unclear = [name for name, term in self.factors.items() if term.prior is None]
        if unclear and any(item.present.any() for item in self.observed.values()):
            raise ModelError(
                f"{caller} must know whether the factor {listed(unclear)} is part of the prior or "
                "of the likelihood. Give ppl.factor prior=True or prior=False."
            )

    def logp(self, point: Mapping[str, Any]) -> float:
        """The log of prior times likelihood, with normalised densities and no Jacobian."""
        return float(self._natural.logp(self.flatten(point)))

    def log_prior(self, point: Mapping[str, Any]) -> float:
        """The log prior density, with the factors that have `prior=True`."""
        return float(self._natural.log_prior(self.flatten(point)))

    def log_likelihood(self, point: Mapping[str, Any]) -> float:
        """The log likelihood of all the data, with the other factors."""
        return float(self._natural.log_likelihood(self.flatten(point)))

    def grad(self, point: Mapping[str, Any]) -> dict[str, Array]:
        """The gradient of `logp` for each continuous unknown."""
        _, slopes = self._natural.logp_and_grad(self.flatten(point))
        return {
            name: slopes[self._natural.slices[name]].reshape(unknown.shape)[()]
            for name, unknown in self.unknowns.items()
            if not unknown.support.discrete
        }

    def compile(
        self,
        transform: bool = True,
        *,
        centring: bool = False,
        passes: Sequence[Pass] | None = None,
    ) -> Target:
        """The log posterior as a native function of one flat vector.

        With `transform` the vector is unconstrained and the Jacobian is included; without, it
        holds the natural values. With `centring` it is rewritten as for the default sampler, with
        hierarchies in Gaussian coordinates. `passes` names the rewrites one by one instead.
        """
        if centring and not transform:
            raise ModelError("Centring is a transform, so it needs transform=True.")
        if passes is None:
            passes = AUTOMATIC if centring else UNCONSTRAINED if transform else NATURAL
        return Target(self, tuple(passes))

    def flatten(self, point: Mapping[str, Any]) -> Array:
        """A point as one vector of natural values."""
        return self.join(point, tuple(self.unknowns))

    def join(self, point: Mapping[str, Any], names: Sequence[str], rows: bool = False) -> Array:
        """The values of some unknowns, end to end. With `rows`, they may share leading axes."""
        if not isinstance(point, Mapping):
            raise ModelError(
                f"A point is a dict of values for {listed(names)}, not {type(point).__name__}."
            )
        if absent := [name for name in names if name not in point]:
            raise ModelError(f"The point has no value for {listed(absent)}.")
        if extra := point.keys() - self.unknowns.keys() - self.deterministics.keys():
            raise ModelError(
                f"{listed(key for key in point if key in extra)}: not in this model. Its unknowns "
                f"are {listed(self.unknowns)}."
            )
        arrays = {name: as_array(point[name], name) for name in names}
        leading = (
            x.shape[: max(x.ndim - len(self.unknowns[k].shape), 0)] for k, x in arrays.items()
        )
        batch = max(leading, key=len, default=()) if rows else ()
        values = [np.zeros((*batch, 0))]
        for name, value in arrays.items():
            unknown = self.unknowns[name]
            if value.shape not in ((), unknown.shape, batch + unknown.shape):
                raise ModelError(
                    f"{name} has shape {unknown.shape}, but was given shape {value.shape}."
                )
            for dim, index in zip(unknown.dims, Labels.axes_of(point[name]), strict=False):
                if dim in self.coords:
                    self.coords[dim].require_order(index, f"The value of {name}")
            spread = np.broadcast_to(value, batch + unknown.shape)
            values.append(spread.reshape(*batch, unknown.value.size))
        return np.concatenate(values, axis=-1)

    def explain(self, point: Mapping[str, Any]) -> str:
        """Which terms are not finite at a point, and where. Empty if all are finite."""
        inputs = {unknown.value: point[name] for name, unknown in self.unknowns.items()}
        values = evaluate([term.log_density for term in self.terms], inputs)
        faults = []
        for term, value in zip(self.terms, values, strict=True):
            if (bad := ~np.isfinite(value)).any():
                at = np.argwhere(bad)[0]
                if isinstance(term, Observed):
                    at = np.argwhere(term.present)[np.argmax(bad)]
                place = f"{term.name}{at.tolist() or ''}"
                law = f" ~ {term.dist}" if isinstance(term, Unknown | Observed) else ""
                faults.append(f"{place}{law} has log density {value[bad][0]}")
        return "; ".join(faults[:3])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the structure, data and labels, which a resumed run must match."""
        roots: list[Expr] = [term.log_density for term in self.terms]
        roots += [item.value for item in self.unknowns.values()]
        roots += [item.value for item in self.deterministics.values()]
        labels = repr({dim: labels.values.tolist() for dim, labels in self.coords.items()})
        return fingerprint([*roots, const(np.frombuffer(labels.encode(), np.uint8))])

    @cached_property
    def _natural(self) -> Target:
        return self.compile(passes=())

    def _table(self) -> list[tuple[str, str, str, str]]:
        rows = [("name", "shape", "role", "definition")]

        def add(name: str, shape: Shape, role: str, definition: Any) -> None:
            dims = self.variables[name].dims if name in self.variables else [""] * len(shape)
            sizes = zip(dims, shape, strict=True)
            axes = [f"{dim}: {n}" if dim in self.coords else str(n) for dim, n in sizes]
            rows.append((name, " x ".join(axes) or "scalar", role, str(definition)))

        for name, u in self.unknowns.items():
            add(name, u.shape, "prior", u.law)
        for name, d in self.deterministics.items():
            add(name, d.shape, "deterministic", d.value)
        for name, o in self.observed.items():
            notes = {
                f"{o.missing} missing": o.missing,
                "censored": o.ends,
                "weighted": o.weights is not None,
            }
            law = ", ".join([str(o.dist), *filter(notes.get, notes)])
            add(name, o.shape, "to predict" if o.to_predict else "likelihood", law)
        for name, f in self.factors.items():
            add(name, f.log_density.shape, "factor", f.log_density)
        return rows

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            # A notebook reads $...$ as mathematics, but not inside <code>.
            texts = (f"<code>{html.escape(cell)}</code>" for cell in cells)
            return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)

        header, *rows = self._table()
        body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
        return (
            f"<table><caption>Model <code>{html.escape(self.name)}</code></caption>"
            f"<thead><tr>{row('th', header)}</tr></thead><tbody>{body}</tbody></table>"
        )

    def __repr__(self) -> str:
        rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n  ".join([f"Model {self.name}", *lines])

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # functions and classes from a notebook go by value

        values = [getattr(self, field.name) for field in fields(self)]
        plain = [dict(value) if isinstance(value, Mapping) else value for value in values]
        return _unpickle, (cloudpickle.dumps(plain),)


def _unpickle(data: bytes) -> Model:
    return Model(*pickle.loads(data))


def require_model(model: Any, function: str) -> None:
    """Refuse anything else as the first argument of one of ppl's functions."""
    if not isinstance(model, Model):
        raise ModelError(
            f"The first argument of ppl.{function} must be a model, not a {type(model).__name__}. "
            "Call the @ppl.model function with its data."
        )
