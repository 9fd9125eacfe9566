"""A log posterior as a native function of one flat vector."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from threading import get_ident
from typing import Any

import numpy as np

from ppl.graph import Array, Expr, as_expr
from ppl.native import Frame, Kernel
from ppl.native.memory import METHODS
from ppl.process import no_collection, one_blas_thread
from ppl.statements import Term, kind_of, unpacked
from ppl.target import adaptation
from ppl.target.kernels import Kernels
from ppl.target.pipeline import AUTOMATIC, NATURAL, UNCONSTRAINED, Passes
from ppl.target.posterior import Posterior
from ppl.target.stored import as_stored

CACHED = 1 << 15  # so many values stay in the processor's cache while a batch is recovered
MANY_NORMALS = (
    128  # for each draw, from which a compiled loop repays the 3 ms that it takes to load
)


class Target:
    """What a sampler works on. `model.compile()` makes one.

    Its methods take one point of `dim` values or rows of them, and are safe to call from several
    threads. A log density that is NaN comes back as -inf and adds to `nan_count`. Numba functions
    take a target as an argument and call the same methods on one point, without the GIL; there a
    method with an array to return fills its last argument, `out`, instead.

    Thousands of rows of a small model run several at a time, which can change a result's last bit.
    """

    vectorise = True  # off for a Markov chain, whose results must not depend on its batches

    def __init__(
        self,
        model: Any,
        passes: Passes,
        block: tuple[str, ...] | None = None,
        state: Array | None = None,
    ) -> None:
        self.model, self._recipe = model, (passes, block, state)
        self._kernels = kernels = _kernels_for(model, passes, block)
        self.posterior = posterior = kernels.posterior
        self.names, self.transform = tuple(posterior.free), posterior.unbounded
        ends = list(accumulate((free.size for free in kernels.free), initial=0))
        self.dim: int = ends[-1]
        self.slices = dict(zip(self.names, map(slice, ends, ends[1:]), strict=True))
        self.discrete = self._slots(lambda name: posterior.unknowns[name].support.discrete)
        self._state = np.zeros(0) if state is None else state
        self.parameters = np.zeros(sum(x.size for x in posterior.parameters))  # that `adapt` sets
        self._extra: tuple[Kernel, ...] = ()
        self._nans = np.zeros(1, np.int64)
        self._frames: dict[tuple[int, str | Kernel], Frame] = {}
        self._tables: dict[int, Any] = {}
        if self.adaptive:
            self._settle(shared=block is None)

    def _settle(self, shared: bool) -> None:
        """Set the first parameters. Those of a block depend on its chain's state."""
        with self._kernels.lock, one_blas_thread():
            if shared and self._kernels.first_parameters is not None:
                self.parameters[:] = self._kernels.first_parameters
                return
            arguments = self.home[0], self.centred_slots, self.logp_and_grad, self._compile
            adaptation.settle(self.posterior, self.parameters, *arguments)
            self._kernels.first_parameters, self._nans[0] = self.parameters.copy(), 0

    def logp(self, x: Any) -> Any:
        """The log posterior density, up to the evidence."""
        return self._frame("logp")(x)[0]

    __call__ = logp

    def logp_and_grad(self, x: Any, out: Array | None = None) -> Any:
        """`(logp, gradient)`; or `logp` alone, with the gradient written to `out`."""
        value, slope = self._frame("logp_and_grad")(x, out)
        return (value, slope) if out is None else value

    def log_likelihood(self, x: Any) -> Any:
        """`logp` without the priors of this target's unknowns, and without the Jacobian."""
        return self._frame("log_likelihood")(x)[0]

    def log_prior(self, x: Any) -> Any:
        """The rest of `logp`."""
        return self._frame("log_prior")(x)[0]

    def constrain(self, x: Any, out: Array | None = None) -> Any:
        """A dict of natural values; or nothing, with the values written end to end to `out`.

        An unknown that was integrated or summed out gets a typical value. `recover` draws one.
        """
        flat = self._frame("constrain")(x, out)[1]
        if out is not None:
            return None
        pairs = zip(self.posterior.outputs, unpacked(flat, self._kernels.values), strict=True)
        return {u.name: value.astype(kind_of(u), copy=False)[()] for u, value in pairs}

    def unconstrain(self, point: Any, out: Array | None = None) -> Array:
        """The vector for a dict of natural values, or for the values end to end."""
        if isinstance(point, Mapping):
            point = self.model.join(point, [u.name for u in self.posterior.outputs], rows=True)
        return self._frame("unconstrain")(point, out)[1]

    def recover(
        self,
        points: Array,
        rng: np.random.Generator,
        expressions: Sequence[Expr] | None = None,
        out: Array | None = None,
    ) -> Array:
        """The natural values end to end, or else these expressions, for each row of points.

        Whatever was integrated or summed out is drawn from its conditional distribution.
        """
        outputs = self._kernels.values if expressions is None else expressions
        frame = self._frame(self._kernels.of_point_and_noise(outputs))
        if not self.posterior.noise:
            return frame(points, out)[1]
        out = np.empty((len(points), frame.out.size)) if out is None else out
        count = CACHED // frame.x.size + 1
        for start in range(0, len(points), count):
            rows = points[start : start + count]
            frame(self._with_noise(rows, rng), out[start : start + count])
        return out

    def _with_noise(self, points: Array, rng: np.random.Generator) -> Array:
        """All of one kind, row by row, so that a row's noise does not depend on the batches."""
        size, uniform = self._noise_slots
        if uniform.size == size:
            return np.hstack([points, rng.random((len(points), size))])
        rows = np.empty((len(points), self.dim + size))
        rows[:, : self.dim] = points
        if size < MANY_NORMALS:
            rows[:, self.dim :] = rng.standard_normal((len(points), size))
        else:
            from ppl.target.noise import fill_normal

            fill_normal(rng, rows, self.dim)
        if uniform.size:
            from scipy.special import ndtr

            rows[:, uniform] = ndtr(rows[:, uniform])
        return rows

    @cached_property
    def _noise_slots(self) -> tuple[int, Array]:
        """How many follow a point's own, and which of them are uniform."""
        noise = self.posterior.noise
        uniform = np.repeat([kind == "uniform" for kind in noise.values()], [x.size for x in noise])
        return uniform.size, self.dim + np.flatnonzero(uniform)

    @property
    def natural_size(self) -> int:
        """The length of the natural values end to end. A simplex makes it more than `dim`."""
        return sum(value.size for value in self._kernels.values)

    @property
    def differentiable(self) -> bool:
        """Whether `logp_and_grad` works. The gradient is zero in discrete slots."""
        return not isinstance(self._kernels.differentiated, str)

    @property
    def cost(self) -> int:
        """Roughly how many operations one `logp_and_grad` takes. It is counted, not timed."""
        return self._kernels.cost

    @property
    def nan_count(self) -> int:
        """How many points had a NaN density, here and in the targets derived from this one."""
        return int(self._nans[0])

    @property
    def children(self) -> list[Term]:
        """The terms that make up `log_likelihood`."""
        return [term for term in self.posterior.children if term.name in self.posterior.likelihood]

    @property
    def expressions(self) -> tuple[list[Expr], Expr, Expr]:
        """The variables that make up the vector, and `log_prior` and `log_likelihood` in them."""
        return list(self._kernels.free), self.posterior.log_prior, self.posterior.log_likelihood

    def conditional(
        self, names: Sequence[str], state: Array, transform: bool = True, standardise: bool = False
    ) -> Target:
        """The target for some unknowns, with only the terms that touch them.

        It reads the other unknowns from `state`, laid out as by `model.flatten`, at each call.
        With `standardise`, the transform also puts hierarchical effects in Gaussian coordinates.
        """
        ordered = tuple(sorted(names, key=self._order.__getitem__))
        passes = NATURAL if not transform else AUTOMATIC if standardise else UNCONSTRAINED
        result = Target(self.model, passes, ordered, state)
        result._nans, result.vectorise = self._nans, self.vectorise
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
        nodes, checked = [as_expr(x) for x in outputs], as_expr(check)
        unknown = checked if checked.value is None else None
        if inputs is None:
            return self._kernels.of_point(nodes, unknown)
        return self._kernels.of_inputs(nodes, inputs, unknown)

    def attach(self, *kernels: Kernel) -> Target:
        """A copy whose `evaluate(k, x)` runs the k-th of these kernels."""
        result = object.__new__(Target)
        vars(result).update(vars(self), _extra=kernels, _frames={}, _tables={})
        return result

    def evaluate(self, k: int, x: Any, out: Array | None = None) -> Array:
        """The outputs of an attached kernel, end to end."""
        return self._frame(self._extra[k])(x, out)[1]

    @property
    def adaptive(self) -> bool:
        """Whether the coordinates have `parameters` for `adapt` to learn. Those may be copied."""
        return bool(self.posterior.parameters)

    def adapt(self, points: Array) -> Array:
        """Fit the coordinates to rows of recent draws, and return those in the new coordinates.

        That changes the meaning of every point, so it is for warm-up only.
        """
        return adaptation.adapted(self.posterior, self.parameters, points, self._compile)

    def at_prior_means(self, points: Array) -> Array:
        """Rows of an adaptive target, with the effects moved to where their priors put them."""
        return adaptation.at_prior_means(self.posterior, points, self._compile)

    def _compile(self, outputs: Sequence[Expr], inputs: Sequence[Expr]) -> Callable[[Array], Array]:
        frame = self._frame(self._kernels.of_inputs(outputs, inputs, seldom=True))
        return lambda rows: frame(rows)[1]

    @cached_property
    def centred_slots(self) -> Array:
        """The slots of effects that a pass has standardised."""
        return self._slots(self.posterior.standardised.__contains__).nonzero()[0]

    @cached_property
    def home(self) -> tuple[Array, Array]:
        """Where to look for a start: about 0, or a known prior location, and how widely."""
        centre, spread = np.zeros(self.dim), np.ones(self.dim)
        for name, unknown in self.posterior.unknowns.items():
            plain = not (unknown.ordered or name in self.posterior.standardised)
            form = unknown.dist.location_scale() if plain else None
            if form and form.loc.value is not None and form.scale.value is not None:
                for array, value in (centre, form.loc.value), (spread, form.scale.value):
                    array[self.slices[name]] = np.broadcast_to(value, unknown.shape).ravel()
        return centre, np.minimum(spread, 1)

    def _slots(self, test: Callable[[str], bool]) -> Array:
        return np.array([*map(test, self.names)], bool).repeat([x.size for x in self._kernels.free])

    def _frame(self, kernel: str | Kernel) -> Frame:
        try:
            return self._frames[get_ident(), kernel]
        except KeyError:
            frame = self._frames[get_ident(), kernel] = self._new_frame(kernel)
            return frame

    def _new_frame(self, kernel: str | Kernel) -> Frame:
        found = self._kernels.method(kernel) if isinstance(kernel, str) else kernel
        return Frame(found, self._state, self._nans, self.vectorise, self.parameters)

    def _slot_frame(self, slot: int) -> Frame:
        kernels: list[str | Kernel] = [*METHODS, *self._extra]
        return self._new_frame(kernels[slot])

    @property
    def handle(self) -> int:
        """This target as an integer that native code can hold, valid while the target lives.

        Each thread that asks gets its own, and a handle serves one thread at a time.
        """
        if get_ident() not in self._tables:
            from ppl.native.jitted.bridge import Table

            slots = len(METHODS) + len(self._extra)
            table = Table(self.dim, slots, weakref.WeakMethod(self._slot_frame))
            for slot, name in enumerate(METHODS):  # so that native code need not wait for the GIL
                if name in self._kernels.compiled:
                    table.fill(slot)
            self._tables[get_ident()] = table
        return int(self._tables[get_ident()].address)

    @property
    def _numba_type_(self) -> Any:
        from ppl.native.jitted.bridge import target_type

        return target_type

    def __reduce__(self) -> tuple[Any, ...]:
        return Target, (self.model, *self._recipe), self.parameters

    def __setstate__(self, parameters: Array) -> None:
        self.parameters[:] = parameters

    def __repr__(self) -> str:
        return f"Target({self.model.name}, dim={self.dim}, transform={self.transform})"


def _kernels_for(model: Any, passes: Passes, block: tuple[str, ...] | None) -> Kernels:
    """The model keeps the result of each pass, for other targets that begin the same way."""
    with model.compiling:
        if (passes, block) not in model.compiled:
            if passes:
                before = _kernels_for(model, passes[:-1], block)
                with no_collection():
                    posterior = passes[-1](before.posterior)
                kernels = before if posterior is before.posterior else Kernels(posterior)
            else:
                kernels = Kernels(_as_written(model, block))
            model.compiled[passes, block] = kernels
        return model.compiled[passes, block]  # type: ignore[no-any-return]


def _as_written(model: Any, block: tuple[str, ...] | None) -> Posterior:
    unknowns = [model.unknowns[name] for name in (model.unknowns if block is None else block)]
    own, values = set(unknowns), {unknown.value for unknown in unknowns}
    children = [term for term in model.terms if term not in own]
    if block is None:
        return Posterior.of(unknowns, children)
    children = [as_stored(term) for term in children if not values.isdisjoint(term.inputs)]
    return Posterior.of(unknowns, children, [unknown.value for unknown in model.unknowns.values()])
