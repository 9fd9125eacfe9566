"""Expressions for the draws and pointwise densities of the rows that a reading shows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.distributions import Normal
from ppl.dsl import Model, Observed, Unknown
from ppl.dsl.gaps import filled
from ppl.errors import ModelError, say
from ppl.forward.reading import Reading
from ppl.forward.simulation import completion, outcome
from ppl.graph import Array, Expr, as_expr, ops, pick, variable
from ppl.target.summing import reach_past
from ppl.target.summing.pointwise import given_the_others, integrated_rows


class Outputs:
    """Expressions of a model's variables, and of the `extra` ones that only they need."""

    def __init__(
        self, reading: Reading, posterior: Mapping[Any, Any] = {}, fitted: bool = False
    ) -> None:
        self._fitted = fitted  # whether all the data is what was fitted
        self.reading, self.extra, self._posterior = reading, list[Unknown](), posterior
        self.model: Model = reading.model

    @cached_property
    def _rows(self) -> dict[str, Expr]:
        """Each term's log density, with every row summed over its discrete unknowns."""
        unknowns = [*self.model.unknowns.values()]
        outcomes = [item for item in self.model.observed.values() if not item.to_predict]
        draws = [self._posterior.get(u.name) for u in unknowns if u.support.discrete]
        reach = np.inf if any(x is None for x in draws) else reach_past(draws)
        summed = given_the_others if self._fitted else integrated_rows
        return summed(unknowns, [*outcomes, *self.model.factors.values()], reach)

    def _places(self, name: str) -> Array:
        return self.reading.alignment.places(self.reading.shown, self.model, name)

    def _shown(self, node: Expr, name: str) -> Expr:
        return node if self.reading.shown is self.model else pick(node, self._places(name))

    def draws(self, name: str) -> Expr:
        item = self.model.variables[name]
        if not isinstance(item, Observed):
            return self._shown(item.value, name)
        if name in self.reading.conditional:
            return self._shown(self._completed(item, self._fitted_rows(item)), name)
        if item.partial or (item.dist.any_length and not item.dist.proper and item.present.all()):
            copy = outcome(item)
            if not item.dist.proper:  # a series with a flat start is replicated from its own start
                later = np.arange(item.shape[-1]) >= getattr(item.dist, "order", 1)
                copy = self._completed(item, np.where(later, np.nan, item.data))
            gaps = filled(item.data, item.gaps) if item.partial else 0
            return self._shown(ops.where(np.isnan(item.data), gaps, copy), name)
        if (
            self.reading.shown is self.model
            or item.dist.event_ndim
            or item.gaps.params in self.model.unknowns
        ):
            return self._shown(outcome(item), name)
        places = self._places(name)  # the fitted rows need not be drawn
        value, law = (
            variable(("new rows", name), places.shape),
            item.dist.select(item.shape, places),
        )
        self.extra.append(Unknown(name, as_expr(0.0), law, value, (), law.support))
        return value

    def _fitted_rows(self, item: Observed) -> Array:
        data = item.data.copy()
        data.flat[self._places(item.name)] = np.nan
        return data

    def _completed(self, item: Observed, data: Array) -> Expr:
        rest, known = variable(("rest", item.name), (int(np.isnan(data).sum()),)), ~np.isnan(data)
        source = completion(rest, item.dist, as_expr(np.nan_to_num(data)), known)
        self.extra.append(replace(source, name=item.name))
        return filled(data, rest)

    def densities(self, name: str) -> tuple[Expr, Array]:
        """The pointwise log densities of a term, and which points have data; flat unless all do."""
        if name in self.model.factors:
            return self._shown(self._rows[name], name), np.array(True)
        item, shown = self.model.observed[name], self.reading.shown.observed[name]
        if name in self.reading.conditional:
            return self._held_out(item, shown), ~np.isnan(shown.data)
        one_vector = len(shown.shape) == shown.dist.event_ndim == 1 and item.weights is None
        if one_vector and self.reading.shown is self.model:
            known = ~np.isnan(item.data)
            if (law := item.dist if known.all() else item.dist.marginal(known)) is not None:
                each = law.leave_one_out(as_expr(item.data[known]))
            elif (each := item.dist.leave_one_out(filled(item.data, item.gaps))) is not None:
                each = each[known]
            if each is not None:
                if item.dist.any_length:
                    say(
                        f"Each entry of {name} is scored given the later ones too. So do not "
                        "compare it with a model that scores each row given its past alone."
                    )
                return each, known
        if self.reading.shown is self.model:
            return self._rows[name], item.present
        events = int(np.prod(item.shape[item.present.ndim :]))
        rows = self._places(name).reshape(*shown.present.shape, -1)[..., 0] // events
        numbers = (np.cumsum(item.present) - 1)[rows]
        return pick(
            self._rows[name], numbers if shown.present.all() else numbers[shown.present]
        ), shown.present

    def _held_out(self, item: Observed, shown: Observed) -> Expr:
        """Each new row's density given the fitted rows, but not given the other new ones."""
        data, present = self._fitted_rows(item), ~np.isnan(shown.data)
        known = ~np.isnan(data).any(tuple(range(data.ndim - 1)))
        law: Any = item.dist.given(as_expr(np.nan_to_num(data)), known)
        alike = (known == ~np.isnan(data)).all() and item.weights is None
        if not alike or not hasattr(law, "covariance"):
            raise ModelError(
                f"ppl cannot score new rows of {item.name} given the fitted ones. Give the history "
                "followed by the new rows, with their outcomes."
            )
        scale = np.sqrt(np.diagonal(law.covariance, 0, -2, -1))
        each = Normal(law.loc, scale).logp(np.nan_to_num(item.data)[..., ~known])
        each = as_expr(each)[..., -shown.shape[-1] :]
        return each if present.all() else each[present]
