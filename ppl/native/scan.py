"""Write a scan over arrays as a loop around its step."""

from ppl.graph.expr import Expr
from ppl.graph.loops.scan import Scan
from ppl.native.scope import Scope


def write_scan(outer: Scope, node: Expr) -> None:
    """The carries take turns in two buffers, so that a step never overwrites its input."""
    body: Scan = node.params
    code, n, m = outer.code, len(body.carries), len(body.xs)
    args, result = [outer.place(arg) for arg in node.args], outer.allocate(node)
    size = body.offsets[n]
    pair = outer.memory.workspace(2 * size)
    for carry, offset, arg in zip(body.carries, body.offsets, args, strict=False):
        code.copy(pair + offset, arg, carry.size)
    with code.repeat(body.runs) as count:
        t = body.runs - 1 - count if body.backward else count
        old, new = pair + (count & 1) * size, pair + (1 - (count & 1)) * size
        inputs = [old + at for at in body.offsets[:n]]
        inputs += [arg + t * x.size for arg, x in zip(args[n:], body.xs, strict=False)]
        outputs = [new + at for at in body.offsets[:n]]
        outputs += [
            result + at + t * y.size for y, at in zip(body.ys, body.offsets[n:-1], strict=True)
        ]
        step = outer.nested(zip(body.inputs, inputs + args[n + m :], strict=True))
        step.run(list(zip(body.outputs, outputs, strict=True)))
    code.copy(result, pair + body.runs % 2 * size, size)
