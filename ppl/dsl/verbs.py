"""The statements of the model language."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.dsl.densities import log_density_of, unknown_of
from ppl.dsl.gaps import density_of_the_rest, filled, offer_gaps, variable_for_gaps
from ppl.dsl.labels import Labels, distinct, has_other_order
from ppl.dsl.ordering import is_arbitrary
from ppl.dsl.outcomes import censored_density, checked_ends, checked_weights, stand_ins
from ppl.dsl.tracing import Draft, LabelsNeeded, current
from ppl.errors import ModelError, TooFewEntries
from ppl.graph import Array, Expr, Shape, as_array, as_expr, const, ops, variable
from ppl.graph.expr import holds_expr
from ppl.graph.loops.body import in_body
from ppl.graph.traversal import substitute
from ppl.statements import Between, Deterministic, Observed, Term

type Dims = str | Sequence[str] | None


def prior(
    name: str,
    dist: Distribution,
    *,
    shape: int | Shape | None = None,
    dims: Dims = None,
    ordered: bool = False,
) -> Expr:
    """Declare an unknown with this prior, and return it.

    Its shape comes from `shape`, from `dims`, or from the distribution. With `ordered`, it
    increases along its last axis.
    """
    draft = _begin("prior", name, dist)
    if shape is None:
        shape = draft.shape_of(dims, dist.shape)
    try:
        shape = np.broadcast_shapes(shape)
    except (TypeError, ValueError):
        raise ModelError(
            f"{name} cannot have shape={shape!r}. Give whole numbers, or names as dims=."
        ) from None
    advice = ""
    if dims is not None and any(f"{dim}_index" in draft.codes for dim in np.atleast_1d(dims)):
        advice = (
            "ppl.index declares only the labels in these rows. If other data has an entry for "
            "every group, declare all the labels before it, with ppl.dim(name, labels)."
        )
    _require_fit(name, dist, shape, "is declared with", advice)
    if dist.mixed:
        raise ModelError(
            f"{name} ~ {dist} mixes point masses with a density, which no sampler can move in. "
            "Declare the continuous value as the unknown, and clip it or switch it off afterwards."
        )
    if ordered and not shape:
        raise ModelError(f"{name} is a scalar, but ordered=True needs a vector: give it a shape.")
    unknown = unknown_of(name, dist, shape, draft.dims_for(name, shape, dims), ordered)
    draft.depend(name, [*dist.parameters.values()])
    draft.add([unknown.log_density])
    draft.statements[name] = unknown
    return unknown.value


def observe(
    name: str,
    dist: Distribution | Callable[[Expr], Distribution],
    data: Any,
    *,
    dims: Dims = None,
    weights: Any = None,
) -> Any:
    """State that `data` came from this distribution, and return the data.

    NaN marks a missing entry, and `data=None` an outcome to predict. Missing entries are left out
    of the likelihood, unless the model uses the returned value: then they become the unknown
    `<name>_missing`. For a series that depends on its own past, `dist` is a function from the
    whole series to its distribution, in which each row uses only earlier rows.

    Censored data is a `ppl.Between`. `weights` multiply each observation's log likelihood.
    """
    if isinstance(data, Distribution):
        raise ModelError(f"The distribution comes first: ppl.observe({name!r}, {data}, data).")
    series = None
    if callable(dist) and not isinstance(dist, Distribution | type):
        if isinstance(data, Between):
            raise ModelError(f"{name} depends on its own past, so it cannot be censored.")
        shape = current("observe").shape_of(dims) if data is None else np.shape(data)
        if not shape:
            raise ModelError(f"{name} is a series, so it needs rows: give data, with NaN for gaps.")
        dist = dist(series := variable(("series", name), shape))
    draft = _begin("observe", name, dist)
    assert isinstance(dist, Distribution)
    given = data
    if (
        isinstance(data, Between)
        and data.lower is None
        and not np.isfinite(as_array(data.upper)).any()
    ):
        data = None  # the ends were made from an outcome to predict
    ends = None
    if isinstance(data, Between):
        ends = checked_ends(
            name, dist, *(_numbers(name, x, dims) for x in (data.lower, data.upper))
        )
        values = stand_ins(ends, dist.support.discrete)
    elif data is None:
        values = np.full(draft.shape_of(dims, dist.shape), np.nan)
    else:
        values = _numbers(name, data, dims)
    if draft.replay.simulate or np.isnan(values).all():
        values, ends, weights = np.full(values.shape, np.nan), None, None
    _require_fit(name, dist, values.shape, "has data of")
    draft.depend(name, [*dist.parameters.values()])
    dist.check(name, np.where(ends.lower == ends.upper, values, np.nan) if ends else values)
    values.flags.writeable = False

    holes = variable_for_gaps(draft, name, dist, values, series is not None)
    result: Any = filled(values, holes) if holes.size else values
    if series is not None:
        dist = dist.map(lambda parameter: substitute([parameter], {series: as_expr(result)})[0])
        draft.add([*dist.parameters.values()])
    if ends:
        density = censored_density(dist, ends)
        offer_gaps(draft, holes, dist, np.isnan(values))
    elif holes.size:
        density = density_of_the_rest(draft, name, dist, values, holes)
    else:
        density = log_density_of(name, dist, const(values))
    if weights is not None:
        present = ~np.isnan(values).all(tuple(range(-dist.event_ndim, 0)))
        weights = checked_weights(name, _numbers(f"{name}'s weights", weights, dims), present)
        density = ops.times(weights[present].reshape(density.shape), density)
    draft.add([density])
    axes = draft.dims_for(name, values.shape, dims)
    draft.statements[name] = Observed(
        name, density, dist, values, axes, holes, data is None, ends=ends, weights=weights
    )
    return given if isinstance(given, Between) else result


def _numbers(name: str, data: Any, dims: Dims) -> Array:
    """Data as an array, with its axes in the order of `dims` if it names them."""
    if holds_expr(data) and as_expr(data).value is None:
        raise ModelError(
            f"The data of {name} depends on an unknown. Move the unknown into the distribution, or "
            "use ppl.factor(name, dist.logp(value)) and add any Jacobian yourself."
        )
    order = () if dims is None or isinstance(dims, str) else tuple(dims)
    transposed = order and set(getattr(data, "dims", ())) == set(order)
    return as_array(data.transpose(*order) if transposed else data, name)


def deterministic(name: str, value: Any, *, dims: Dims = None) -> Expr:
    """Record a value in the trace, and return it."""
    draft = _begin("deterministic", name)
    result = as_expr(value, name)
    draft.depend(name, [result])
    draft.statements[name] = Deterministic(name, result, draft.dims_for(name, result.shape, dims))
    return result


def factor(name: str, log_density: Any, *, prior: bool | None = None) -> None:
    """Add terms to the log posterior: to the prior if `prior` is True, else to the likelihood.

    They stay pointwise in `ppl.log_likelihood`. If `prior` is left out and the model also has
    outcomes, a call that must tell prior from likelihood, such as `ppl.find_mle`, refuses it.
    """
    draft = _begin("factor", name)
    if not isinstance(prior, bool | np.bool_ | None):
        raise ModelError(f"The factor {name} needs prior=True or prior=False, not {prior!r:.80}.")
    terms = as_expr(log_density, name)
    draft.depend(name, [terms])
    draft.statements[name] = Term(name, terms, prior=None if prior is None else bool(prior))


def dim(name: str, labels: Any) -> None:
    """Declare a dimension with these labels, in this order. A number n means 0 to n - 1."""
    draft = current("dim")
    new = Labels.of(name, range(labels) if isinstance(labels, int | np.integer) else labels)
    if draft.replay.later is None and name in draft.replay.labels:
        new = draft.replay.labels[name].followed_by(new)
    if draft.replay.later is None and not new.index.is_unique:
        raise ModelError(
            f"Dimension {name!r} has the label {new.index[new.index.duplicated()][0]!r} twice. To "
            "find the groups in a column of labels, use ppl.index."
        )
    if name not in draft.coords:
        draft.claim(name)
        draft.coords[name] = new
    elif not draft.coords[name].index.equals(new.index):
        raise ModelError(f"Dimension {name!r} is already declared, with other labels.")


def index(name: str, values: Any) -> Array:
    """The integer code of each label in `values`, for indexing unknowns along dimension `name`.

    The first use declares the dimension, in a Categorical's order or else sorted. Later uses look
    the labels up.
    """
    draft = current("index")
    if new := name not in draft.coords:
        draft.claim(name)
        own, as_text = distinct(name, values)
        known = draft.further.get(name) or draft.replay.labels.get(name, own)
        draft.coords[name] = known.followed_by(own)
        draft.indexed.add(name)
        fitted = len(draft.replay.labels[name].values) if name in draft.replay.labels else 0
        if as_text and is_arbitrary(draft.coords[name].values, fitted):
            draft.alphabetical.add(name)
    given = Labels.of(name, values)
    codes = draft.coords[name].find(given)
    if new and has_other_order(own, codes):
        draft.resorted.add(name)
    if (codes < 0).any():
        if name in draft.indexed and (name in draft.replay.labels or draft.replay.later):
            wider = draft.coords[name].followed_by(distinct(name, values)[0])
            if len(wider.values) > len(draft.coords[name].values):
                raise LabelsNeeded({name: wider})
        raise TooFewEntries(
            f"{given.index[codes < 0][0]!r} is not a label of dimension {name!r}. Declare all of "
            "its labels first, with ppl.dim."
        )
    if (later := (draft.replay.later or {}).get(len(codes))) is not None:
        codes = np.where(later, draft.coords[name].find(given, last=True), codes)
    if hasattr(values, "__array__") or np.isscalar(values):
        codes = codes.reshape(np.shape(values))
    if hasattr(values, "to_numpy"):
        draft.labelled.append((values, codes.astype(float)))
    draft.lookups.append((name, codes))
    draft.codes.setdefault(f"{name}_index", codes.copy())
    return codes


def constant(array: Any) -> Expr:
    """Data that an unknown can index: `ppl.constant(rates)[z]`."""
    return as_expr(array)


def _begin(verb: str, name: str, *dists: Any) -> Draft:
    draft = current(verb)
    draft.claim(name)
    if body := in_body.get():
        raise ModelError(
            f"{name} is declared inside {body}, which is traced only once. Declare it outside, as "
            "a vector if it changes along the way, and record results from what the call returns."
        )
    for dist in dists:
        if not isinstance(dist, Distribution):
            raise ModelError(
                f"{name} needs a ppl distribution such as ppl.Normal(0, 1), not {dist!r:.80}."
            )
    return draft


def _require_fit(name: str, dist: Distribution, shape: Shape, verb: str, advice: str = "") -> None:
    """The parameters may be broadcast to the value, but never the value to the parameters."""
    if not dist.fits(shape):
        fix = "use np.ravel on a column, or index a per-group value by each row's group"
        if dist.any_length:
            fix = "a parameter has an entry for each element, or for each row, as in scale[:, None]"
        raise ModelError(
            f"{name} {verb} shape {shape}, but its distribution {dist} has shape {dist.shape}. "
            f"Make them agree: {fix}. {advice}".rstrip()
        )
