"""The models in ppl, each as a statistician first writes it: centred, with nothing summed out.

A port takes the data of its Stan program, has the same posterior, and keeps the program's names.
"""

from collections.abc import Callable

import ppl
from benchmarks.inputs import Data
from benchmarks.ports import classic, discrete, dynamics, easy, fields, regressions


def find(name: str) -> Callable[[Data], ppl.Model]:
    modules = easy, regressions, fields, dynamics, discrete, classic
    return next(getattr(module, name) for module in modules if hasattr(module, name))
