"""A log posterior as a native function of one flat vector."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from threading import get_ident
from typing import Any

import numpy as np

from ppl.graph import Array, Expr, as_expr
from ppl.native import Frame, Kernel
from ppl.native.memory import METHODS
from ppl.statements import Term, kind_of, unpacked
from ppl.target.density import Density, Form


class Target:
    """What a sampler works on. `model.compile()` makes one.

    Its methods take one point of `dim` values or rows of them, and are safe to call from several
    threads. A log density that is NaN comes back as -inf and adds to `nan_count`. Numba functions
    take a target as an argument and call the same methods on one point, without the GIL; there a
    method with an array to return fills its last argument, `out`, instead.

    Thousands of rows of a small model run several at a time, which can change a result's last bit.
    """

    vectorise = True  # off for a Markov chain, whose results must not depend on its batches

    def __init__(self, model: Any, names: tuple[str, ...], form: Form) -> None:
        if (names, form) not in model._densities:
            model._densities[names, form] = Density(model, names, form)
        self.model, self.names, self._form = model, names, form
        density: Density = model._densities[names, form]
        self._density = density
        self.transform = density.transform
        ends = list(accumulate((free.size for free in density.free), initial=0))
        self.dim: int = ends[-1]
        self.slices = dict(zip(names, map(slice, ends, ends[1:]), strict=True))
        self.discrete = density.slots(lambda unknown: unknown.support.discrete)
        self._given = np.zeros(sum(node.size for node in density.given))
        self._extra: tuple[Kernel, ...] = ()
        self._nans = np.zeros(1, np.int64)
        self._frames: dict[tuple[int, int], Frame] = {}
        self._tables: dict[int, Any] = {}

    def logp(self, x: Any) -> Any:
        """The log posterior density, up to the evidence."""
        return self._frame(0)(x)[0]

    __call__ = logp

    def logp_and_grad(self, x: Any, out: Array | None = None) -> Any:
        """`(logp, gradient)`; or `logp` alone, with the gradient written to `out`."""
        value, slope = self._frame(1)(x, out)
        return (value, slope) if out is None else value

    def log_likelihood(self, x: Any) -> Any:
        """`logp` without the priors of this target's unknowns, and without the Jacobian."""
        return self._frame(2)(x)[0]

    def log_prior(self, x: Any) -> Any:
        """The rest of `logp`."""
        return self._frame(3)(x)[0]

    def constrain(self, x: Any, out: Array | None = None) -> Any:
        """A dict of natural values; or nothing, with the values written end to end to `out`."""
        flat = self._frame(4)(x, out)[1]
        if out is not None:
            return None
        pairs = zip(self._density.unknowns, unpacked(flat, self._density.values), strict=True)
        return {u.name: value.astype(kind_of(u), copy=False)[()] for u, value in pairs}

    def unconstrain(self, point: Any, out: Array | None = None) -> Array:
        """The vector for a dict of natural values, or for the values end to end."""
        flat = self.model.join(point, self.names) if isinstance(point, Mapping) else point
        return self._frame(5)(flat, out)[1]

    @property
    def natural_size(self) -> int:
        """The length of the natural values end to end. A simplex makes it more than `dim`."""
        return sum(value.size for value in self._density.values)

    @property
    def differentiable(self) -> bool:
        """Whether `logp_and_grad` works. The gradient is zero in discrete slots."""
        return not isinstance(self._density.differentiated, str)

    @property
    def cost(self) -> int:
        """Roughly how many operations one `logp_and_grad` takes. It is counted, not timed."""
        return self._density.cost

    @property
    def nan_count(self) -> int:
        """How many points had a NaN density, here and in the targets derived from this one."""
        return int(self._nans[0])

    @property
    def children(self) -> list[Term]:
        """The terms that make up `log_likelihood`."""
        return list(self._density.children)

    @property
    def expressions(self) -> tuple[list[Expr], Expr, Expr]:
        """The variables that make up the vector, and `log_prior` and `log_likelihood` in them."""
        return list(self._density.free), self._density.log_prior, self._density.log_likelihood

    def conditional(
        self, names: Sequence[str], state: Array, transform: bool = True, standardise: bool = False
    ) -> Target:
        """The target for some unknowns, with only the terms that touch them.

        It reads the other unknowns from `state`, laid out as by `model.flatten`, at each call.
        With `standardise`, the transform also takes x ~ Normal(m, s), or the like, to (x - m) / s
        wherever s is unknown.
        """
        ordered = tuple(sorted(names, key=self._order.__getitem__))
        form: Form = "standard block" if standardise else "block"
        result = Target(self.model, ordered, form if transform else "natural block")
        result._given, result._nans, result.vectorise = state, self._nans, self.vectorise
        return result

    @cached_property
    def _order(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.model.unknowns)}

    def kernel(
        self, outputs: Sequence[Any], inputs: Sequence[Expr] | None = None, check: Any = 0.0
    ) -> Kernel:
        """Compile some expressions of the unknowns as a function of this target's vector.

        With `inputs`, they are a function of those variables instead, and a conditional target
        reads every other unknown from its state. A call adds to `nan_count` if `check` is NaN.
        """
        return self._density.custom_kernel([as_expr(x) for x in outputs], inputs, as_expr(check))

    def attach(self, *kernels: Kernel) -> Target:
        """A copy whose `evaluate(k, x)` runs the k-th of these kernels."""
        result = object.__new__(Target)
        vars(result).update(vars(self), _extra=kernels, _frames={}, _tables={})
        return result

    def evaluate(self, k: int, x: Any, out: Array | None = None) -> Array:
        """The outputs of an attached kernel, end to end."""
        return self._frame(len(METHODS) + range(len(self._extra))[k])(x, out)[1]

    @property
    def centring(self) -> Array:
        """Two rows that may be changed in place, with a column for each of `centred_slots`.

        They are each element's weight, from 0 (non-centred) to 1 (centred), and the log of a
        typical value of its scale.
        """
        return (self._given if self._form == "centred" else np.zeros(0)).reshape(2, -1)

    @cached_property
    def centred_slots(self) -> Array:
        """The slots whose centring can be adjusted."""
        sites = self._density.sites if self._form == "centred" else {}
        return self._density.slots(lambda unknown: unknown.name in sites).nonzero()[0]

    def sites(self, x: Any, out: Array | None = None) -> Array:
        """Four rows for `centred_slots`, end to end.

        They are the standardised values, their priors' slopes, the locations and the log scales.
        """
        return self._frame(6)(x, out)[1]

    def _frame(self, slot: int) -> Frame:
        try:
            return self._frames[get_ident(), slot]
        except KeyError:
            frame = self._frames[get_ident(), slot] = self._new_frame(slot)
            return frame

    def _new_frame(self, slot: int) -> Frame:
        extra = slot - len(METHODS)
        kernel = self._extra[extra] if extra >= 0 else self._density.kernel(METHODS[slot])
        return Frame(kernel, self._given, self._nans, self.vectorise)

    @property
    def handle(self) -> int:
        """This target as an integer that native code can hold, valid while the target lives.

        Each thread that asks gets its own, and a handle serves one thread at a time.
        """
        if get_ident() not in self._tables:
            from ppl.native.bridge import Table

            slots = len(METHODS) + len(self._extra)
            table = Table(self.dim, slots, weakref.WeakMethod(self._new_frame))
            for slot, name in enumerate(METHODS):  # so that native code need not wait for the GIL
                if name in self._density.compiled:
                    table.fill(slot)
            self._tables[get_ident()] = table
        return int(self._tables[get_ident()].address)

    @property
    def _numba_type_(self) -> Any:
        from ppl.native.bridge import target_type

        return target_type

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.model, self.names, self._form), {"_given": self._given}

    def __repr__(self) -> str:
        return f"Target({self.model.name}, dim={self.dim}, transform={self.transform})"
