"""Compile a body as a function of its own, for a routine to call."""

from ppl.graph.loops.body import Body
from ppl.native.ir import POINTER, Code, Place, Value
from ppl.native.link import link
from ppl.native.memory import FUNCTION, POOL, Memory
from ppl.native.scope import Scope

_FUNCTION = """
define void @kernel({parameters}) nounwind alignstack(64) "min-legal-vector-width"="512" {{
{lines}
ret void
}}
{declarations}
"""


def write_subroutine(outer: Scope, body: Body) -> Place:
    """Its frame, within the caller's. It takes each input, room for the outputs, and that frame."""
    code = Code(outer.code.avx512)
    names = [*(f"%input{i}" for i in range(len(body.inputs))), "%out", "%frame"]
    *inputs, out, frame = (Place(Value(code, POINTER, 1, name)) for name in names)
    memory, results = Memory(code, frame), []
    for output in body.outputs:
        results.append((output, out))
        out += output.size
    type(outer)(memory, dict(zip(body.inputs, inputs, strict=True)), outer.lanes).run(results)
    library = link(
        _FUNCTION.format(
            parameters=", ".join(f"ptr noalias {name}" for name in names),
            lines="\n".join(code.locals + code.lines),
            declarations="\n".join(code.declarations.values()),
        )
    )
    outer.memory.borrowed += [library, *memory.borrowed]
    place = outer.memory.workspace(memory.frame_size)
    (place + FUNCTION).store(outer.memory.pointer_to(library["kernel"]))
    (place + POOL).store(outer.memory.data(memory.filled_pool()).pointer())
    return place
