"""A graph compiled to one function: `double kernel(double *x, double *out, frame *)`."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph.analysis.cost import cost
from ppl.graph.blackbox import pending, raise_pending
from ppl.graph.data import Array, as_array
from ppl.graph.expr import Expr
from ppl.graph.loops.body import walk_inside
from ppl.graph.rewrites.batch import batched
from ppl.graph.rewrites.roll import rolled
from ppl.graph.traversal import variables
from ppl.native import memory, shards
from ppl.native.ir import INTEGER, POINTER, Code, Place, Value
from ppl.native.link import has_avx512, host_lanes, link
from ppl.native.memory import Memory, address_of, aligned
from ppl.native.program import Program
from ppl.process import once, one_blas_thread

_FLOAT, _NONE = np.dtype(np.float64), np.zeros(0)
BLOCK = 256  # points that a batched kernel takes at once
MANY = 8192  # points that are worth compiling one for
SEVERAL = 16  # points that are worth taking through each shard together
UNTHREADED = 500  # BLAS keeps to one thread by itself on a matrix of fewer numbers

# LLVM leaves spilled vectors unaligned, and one that straddles two pages can double a loop's time.
_KERNEL = """
define double @kernel(ptr %x, ptr %out, ptr %frame) nounwind alignstack(64)
  "min-legal-vector-width"="512" {{
{body}
}}
{declarations}
"""

# Runs any kernel on `count` points.
_BATCH = f"""
define void @kernel(ptr %x, ptr %out, ptr %frame, ptr %values, i64 %count) nounwind {{
entry:
  %function = load ptr, ptr %frame
  %x.size.at = getelementptr i64, ptr %frame, i64 {memory.INPUT_SIZE}
  %out.size.at = getelementptr i64, ptr %frame, i64 {memory.OUTPUT_SIZE}
  %x.size = load i64, ptr %x.size.at
  %out.size = load i64, ptr %out.size.at
  br label %point
point:
  %i = phi i64 [0, %entry], [%i.next, %point]
  %x.i = phi ptr [%x, %entry], [%x.next, %point]
  %out.i = phi ptr [%out, %entry], [%out.next, %point]
  %value = call double %function(ptr %x.i, ptr %out.i, ptr %frame)
  %value.at = getelementptr double, ptr %values, i64 %i
  store double %value, ptr %value.at
  %x.next = getelementptr double, ptr %x.i, i64 %x.size
  %out.next = getelementptr double, ptr %out.i, i64 %out.size
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i.next, %count
  br i1 %more, label %point, label %end
end:
  ret void
}}
"""


@once
def _batch() -> tuple[Any, Any]:
    library = link(_BATCH)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(library["kernel"]), library


def _laid_out(nodes: Sequence[Expr], start: Place) -> list[tuple[Expr, Place]]:
    offsets = accumulate((node.size for node in nodes), initial=0)
    return [(node, start + offset) for node, offset in zip(nodes, offsets, strict=False)]


def write(
    inputs: Sequence[Expr],
    outputs: Sequence[Expr],
    log_density: Expr | None,
    given: Sequence[Expr],
    lanes: int,
    parameters: Sequence[Expr] = (),
) -> tuple[str, Memory]:
    """A kernel's LLVM text, and the memory that it expects."""
    roots = [] if log_density is None else [log_density]
    densities, outputs, inputs, given, parameters = rolled(
        roots, outputs, inputs, given, parameters
    )
    code = Code(avx512=lanes == 8 and has_avx512())
    x, out, frame = (Place(Value(code, POINTER, 1, name)) for name in ("%x", "%out", "%frame"))
    layout = Memory(code, frame)
    places = dict(_laid_out(given, Place((frame + memory.GIVEN).load(kind=POINTER))))
    places |= _laid_out(parameters, Place((frame + memory.PARAMETERS).load(kind=POINTER)))
    places |= _laid_out(inputs, x)
    result = code.local(code.literal(0.0))
    results = _laid_out(outputs, out) + [(node, result) for node in densities]
    if missing := [node for node in variables(node for node, _ in results) if node not in places]:
        raise ModelError(f"`{missing[0]}` has no value here. Does it belong to another model?")
    Program(layout, places, lanes).run(results)
    value = result.load() + layout.failure.load()
    code.lines.append(f"br {value.equals(value)}, label %number, label %nan")
    code.lines += ["number:", f"ret {value}", "nan:"]
    count = Place((frame + memory.NAN_COUNTER).load(kind=POINTER))
    count.store(count.load(kind=INTEGER) + 1)
    code.lines.append(f"ret {code.literal(-np.inf)}")
    body, declarations = "\n".join(code.locals + code.lines), "\n".join(code.declarations.values())
    return _KERNEL.format(body=body, declarations=declarations), layout


class Kernel:
    """Native code from the flat `inputs` to a log density and the flat `outputs`.

    `given` and `parameters` are further inputs, read from two arrays that each frame points to. A
    log density that is NaN comes back as -inf, and is counted.

    It is optimised only if it does at least `least_work` operations for each line of its text.
    Otherwise it compiles in half the time, and its loops take up to twice as long to run.
    """

    def __init__(
        self,
        inputs: Sequence[Expr],
        outputs: Sequence[Expr] = (),
        *,
        log_density: Expr | None = None,
        given: Sequence[Expr] = (),
        parameters: Sequence[Expr] = (),
        least_work: float = 0,
    ) -> None:
        text, layout = write(inputs, outputs, log_density, given, host_lanes(), parameters)
        roots = [*outputs, *([] if log_density is None else [log_density])]
        optimise = not least_work or cost(roots) >= least_work * text.count("\n")
        self.input_size = sum(node.size for node in inputs)
        self.output_size = sum(node.size for node in outputs)
        self.given, self.parameters = given, parameters
        self.library, self.pool = link(text, optimise), layout.filled_pool()
        self.frame_size, self.borrowed = layout.frame_size, layout.borrowed
        self.header = np.zeros(memory.HEADER, np.int64)  # what all its frames have in common
        self.header[memory.FUNCTION] = self.library["kernel"]
        self.header[memory.POOL] = address_of(self.pool)
        self.header[memory.INPUT_SIZE] = self.input_size
        self.header[memory.OUTPUT_SIZE] = self.output_size
        self._has_density = log_density is not None
        self._graph = inputs, roots

    @functools.cached_property
    def batched(self) -> "Kernel | None":
        """This kernel for `BLOCK` points in columns, with any log density as a last output."""
        inputs, roots = self._graph
        empty = not (self.input_size and any(root.size for root in roots))
        graph = None if empty else batched(inputs, roots, BLOCK)
        return graph and Kernel(*graph, given=self.given, parameters=self.parameters)

    @functools.cached_property
    def stages(self) -> "list[Kernel] | None":
        """Kernels for what comes before the shards, for each of those, and for what follows."""
        inputs, roots = self._graph
        if not (found := shards.apart(roots)):
            return None
        packed, bodies, sums, roots = found
        kernel = functools.partial(Kernel, given=self.given, parameters=self.parameters)
        density = roots.pop() if self._has_density else None
        after = kernel([*inputs, sums], roots, log_density=density)
        return [kernel(inputs, [packed]), *(kernel(x.inputs, x.outputs) for x in bodies), after]

    @functools.cached_property
    def guard(self) -> Callable[[Any], Any]:
        """A wrapper for calls, which keeps BLAS to one thread if it could use more."""
        nodes = walk_inside(self._graph[1]) if self.borrowed else ()
        large = any(x.size > UNTHREADED for n in nodes if n.op.core_axes for x in (n, *n.args))
        return one_blas_thread() if large else lambda function: function

    def __call__(self, x: Any, given: Any = ()) -> tuple[Array, Array]:
        """The log density and the outputs, at a point or at each of a batch of points."""
        return Frame(self, as_array(given), np.zeros(1, np.int64))(x)


class Frame:
    """A kernel with a workspace, for one thread at a time. It reads `given` where that lies.

    With `vectorise`, a large batch runs several points at a time, which can change the last bit.
    """

    def __init__(
        self,
        kernel: Kernel,
        given: Array,
        nan_counter: Array,
        vectorise: bool = False,
        parameters: Array = _NONE,
    ) -> None:
        for array, nodes in (given, kernel.given), (parameters, kernel.parameters):
            size = sum(node.size for node in nodes)
            if array.dtype != float or not array.flags.c_contiguous or array.shape != (size,):
                raise ModelError(f"Expected {size} given values, as a flat float64 array.")
        self.kernel, self.given, self.parameters = kernel, given, parameters
        self.nan_counter, self.vectorise = nan_counter, vectorise
        self.header = aligned(kernel.frame_size).view(np.int64)
        self.header[: memory.HEADER] = kernel.header
        self.header[memory.GIVEN] = address_of(given)
        self.header[memory.PARAMETERS] = address_of(parameters)
        self.header[memory.NAN_COUNTER] = address_of(nan_counter)
        self.address = address_of(self.header)
        self.x, self.out = np.empty(kernel.input_size), np.empty(kernel.output_size)

    @functools.cached_property
    def run(self) -> Any:
        """A single point goes through `x` and `out`, since asking NumPy for an address is slow."""
        kernel = self.kernel
        # Handing over the GIL takes longer than a small kernel does.
        small = kernel.frame_size + kernel.pool.size < 20_000 and not kernel.borrowed
        prototype = ctypes.PYFUNCTYPE if small else ctypes.CFUNCTYPE
        pointers = map(ctypes.c_void_p, (address_of(self.x), address_of(self.out), self.address))
        function = prototype(ctypes.c_double)(kernel.library["kernel"])
        return functools.partial(kernel.guard(function), *pointers)

    def __call__(self, x: Any, out: Array | None = None) -> tuple[Any, Array]:
        if type(x) is not np.ndarray or x.dtype != _FLOAT:
            x = as_array(x, "x")
        if x.shape == self.x.shape:
            self.x[:] = x
            value, result = self.run(), self.out.copy()
        elif x.shape[-1:] == self.x.shape:
            value, result = self._rows(x)
        else:
            raise ModelError(
                f"Expected a point of {self.x.size} values, or rows of them, not shape {x.shape}."
            )
        if pending.error is not None:
            raise_pending()
        if out is not None:
            np.copyto(out, result)
        return value, result

    def _rows(self, x: Array) -> tuple[Array, Array]:
        if self.vectorise and x.size >= MANY * self.x.size and self.kernel.batched:
            return self._blocks(x)
        if self.vectorise and x.size >= SEVERAL * self.x.size and self.kernel.stages:
            return self._shard_by_shard(x)
        x = np.require(x, requirements=["C", "A"])
        value, result = np.empty(x.shape[:-1]), np.empty((*x.shape[:-1], self.out.size))
        if value.size:
            arrays = address_of(x), address_of(result), self.address, address_of(value)
            self.kernel.guard(_batch()[0])(*arrays, value.size)
        return value, result

    def _frame_for(self, kernel: Kernel) -> "Frame":
        return Frame(kernel, self.given, self.nan_counter, False, self.parameters)

    @functools.cached_property
    def _stage_frames(self) -> list["Frame"]:
        return [self._frame_for(kernel) for kernel in self.kernel.stages or ()]

    def _shard_by_shard(self, x: Array) -> tuple[Array, Array]:
        """Each shard's data is then fetched from memory once, and not once for each point."""
        before, *parts, after = self._stage_frames
        packed = before._rows(x)[1]
        return after._rows(np.concatenate([x, *(part._rows(packed)[1] for part in parts)], -1))

    @functools.cached_property
    def _block_frame(self) -> "Frame":
        assert self.kernel.batched
        return self._frame_for(self.kernel.batched)

    def _blocks(self, x: Array) -> tuple[Array, Array]:
        rows = x.reshape(-1, self.x.size)
        count, blocks = len(rows), -(-len(rows) // BLOCK)
        if count % BLOCK:
            rows = np.concatenate([rows, rows[: -count % BLOCK]])
        columns = rows.reshape(blocks, BLOCK, -1).mT.reshape(blocks, -1)
        found = self._block_frame._rows(columns)[1].reshape(blocks, -1, BLOCK)
        width = self.out.size
        result = found[:, :width].mT.reshape(blocks * BLOCK, width)[:count]
        value = found[:, width].reshape(-1)[:count] if width < found.shape[1] else np.zeros(count)
        if (undefined := np.isnan(value)).any():
            self.nan_counter += undefined.sum()
            value[undefined] = -np.inf
        return value.reshape(x.shape[:-1]), result.reshape(*x.shape[:-1], self.out.size)
