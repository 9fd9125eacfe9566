"""Passes that treat each unknown alone, by its support."""

from dataclasses import replace

from ppl.graph import Expr, as_expr, broadcast, ops, total, variable
from ppl.statements import Observed, Unknown
from ppl.target.posterior import Posterior


def rounded(posterior: Posterior) -> Posterior:
    """Round the discrete unknowns, so that a continuous move is valid there too."""
    discrete = [u for u in posterior.as_written() if u.support.discrete]
    free = {u.name: variable(("unrounded", u.name), u.shape) for u in discrete}
    back = {u.value: ops.rint(free[u.name]) for u in discrete}
    there = {free[u.name]: u.value for u in discrete}
    return posterior.changed(free, back, lambda: there) if discrete else posterior


def unconstrained(posterior: Posterior) -> Posterior:
    """Map each continuous unknown that is still as written onto the real line."""
    return _transformed(posterior, jacobian=True)


def unconstrained_without_jacobian(posterior: Posterior) -> Posterior:
    """The same map for an optimiser, which must find the maximum on the natural scale."""
    return _transformed(posterior, jacobian=False)


def without_priors(posterior: Posterior) -> Posterior:
    """The likelihood alone, of which the law of an outcome's gaps is part."""
    gaps = {name for item in gaps_of(posterior) for name in (item, f"{item}_prior")}
    prior = {k: posterior.prior[k] if k in gaps else as_expr(0.0) for k in posterior.prior}
    return replace(posterior, prior=prior)


def gaps_of(posterior: Posterior) -> list[str]:
    """The unknowns that stand for missing entries of an outcome."""
    names = (term.gaps.params for term in posterior.children if isinstance(term, Observed))
    return [name for name in names if name in posterior.free]


def _transformed(posterior: Posterior, jacobian: bool) -> Posterior:
    unknowns = [u for u in posterior.as_written() if not u.support.discrete]
    if not unknowns:
        return replace(posterior, unbounded=True)
    free = {u.name: variable(("free", u.name), u.support.free_shape(u.shape)) for u in unknowns}
    maps = [u.support.constrain(free[u.name], u.shape) for u in unknowns]
    found = posterior.express([as_expr(part) for pair in maps for part in pair])
    back = {u.value: value for u, value in zip(unknowns, found[::2], strict=True)}
    joint = [u for u in unknowns if not u.support.elementwise]  # whose tests no rewrite can prove
    tests = posterior.express([test for u in joint for test in u.support.conditions(u.value)])
    back = {test: broadcast(1.0, test.shape) for test in tests if test.value is None} | back
    prior = {
        u.name: posterior.prior[u.name] + total(log_jacobian)
        for u, log_jacobian in zip(unknowns, found[1::2], strict=True)
    }

    def there() -> dict[Expr, Expr]:
        return dict(zip(free.values(), posterior.express([*map(_inverse, unknowns)]), strict=True))

    result = posterior.changed(free, back, there, prior=prior if jacobian else {})
    return replace(result, unbounded=True)


def _inverse(unknown: Unknown) -> Expr:
    return as_expr(unknown.support.unconstrain(unknown.value))
