"""From a graph to fused, vectorised machine code."""

from ppl.native.kernel import Frame, Kernel

__all__ = ["Frame", "Kernel"]
