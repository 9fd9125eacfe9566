"""What a compiled function is made from: its code, and the helpers and constants that it reads.

Numba freezes these into the machine code, but its cache looks only at the function's own file.
"""

import dis
import enum
import functools
import hashlib
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"numba", "llvmlite", "numpy", "scipy", *sys.stdlib_module_names}
# These go into every function, though none names them: a target's methods, options and layouts.
_ALWAYS = [
    Path(__file__).parent / name
    for name in ("addresses.py", "bridge.py", "dispatch.py", "../memory.py")
]


class Sources:
    """All that a function reads, at this moment, directly or through the functions it calls."""

    def __init__(self, function: FunctionType) -> None:
        self.functions = [function]
        self.bindings: list[tuple[dict[str, Any], str, Any]] = []  # (namespace, name, value)
        self.parts: list[Any] = []
        for found in self.functions:  # which grows
            self._read(found)

    def changed(self) -> bool:
        """Whether a name has been given another value since."""
        return any(space.get(name) is not value for space, name, value in self.bindings)

    def digest(self) -> str:
        """The same in every process for the same content. Files count, for their overloads."""
        digest = hashlib.sha256(repr(self.parts).encode())
        files = [Path(function.__code__.co_filename) for function in self.functions]
        for path in dict.fromkeys(_ALWAYS + files):
            digest.update(path.read_bytes() if path.is_file() else b"")
        return digest.hexdigest()

    def _read(self, function: FunctionType) -> None:
        values: list[Any] = [function.__code__, function.__defaults__]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        for first, *attributes in _dotted_names(function.__code__):
            self.bindings.append((function.__globals__, first, function.__globals__.get(first)))
            value = self.bindings[-1][2]
            for name in attributes:
                if isinstance(value, ModuleType) and not _from_library(value.__name__):
                    self.bindings.append((vars(value), name, vars(value).get(name)))
                    value = getattr(value, name, None)
            values.append(value)
        self.parts.append(self._content(tuple(values)))

    def _content(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self._content(value.co_consts)
        if isinstance(value, tuple):
            return getattr(value, "_fields", ()), [self._content(item) for item in value]
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, enum.EnumType):
            return list(value)
        if isinstance(value, type):  # such as a named tuple's
            fields = getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})
            return value.__name__, fields
        inner = getattr(value, "__wrapped__", value) if callable(value) else None
        if isinstance(inner, FunctionType) and not _from_library(inner.__module__):
            if inner not in self.functions:
                self.functions.append(inner)
            return self.functions.index(inner)
        text = value.__name__ if isinstance(value, ModuleType) else repr(value)
        return text if " at 0x" not in text else getattr(value, "__name__", type(value).__name__)


def _from_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def _dotted_names(code: CodeType) -> list[tuple[str, ...]]:
    """Each global that some code reads, with the attributes that it goes on to read."""
    found: list[list[str]] = []
    following = False
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            found.append([step.argval])
            following = True
        elif following and step.opname == "LOAD_ATTR":
            found[-1].append(step.argval)
        elif step.opname != "EXTENDED_ARG":
            following = False
    inner = [x for c in code.co_consts if isinstance(c, CodeType) for x in _dotted_names(c)]
    return list(dict.fromkeys([*map(tuple, found), *inner]))
