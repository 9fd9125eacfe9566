"""What users install, and what the built-in plugins may import."""

import ast
import importlib
import re
from pathlib import Path

from helpers import output_of, start_python

PLUGINS = Path(__file__).parents[1] / "plugins"


def test_plugins_use_only_public_names():
    private = []
    for path in PLUGINS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            used = []
            if isinstance(node, ast.ImportFrom):
                used = [(node.module, alias.name) for alias in node.names]
            elif isinstance(node, ast.Import):
                used = [alias.name.rpartition(".")[::2] for alias in node.names]
            elif isinstance(node, ast.Attribute):
                used = [(getattr(node.value, "id", ""), node.attr)]
                if node.attr.startswith("_") and used[0][0] != "self" and "__" not in node.attr:
                    private.append(f"{path.name}: .{node.attr}")
            for module, name in used:
                if module.partition(".")[0] == "ppl" and not (
                    module in ("ppl", "ppl.graph", "ppl.native", "ppl.target", "ppl.testing")
                    and name in importlib.import_module(module).__all__
                ):
                    private.append(f"{path.name}: {module}.{name}")
    assert private == []


def test_numbas_internals_are_used_in_one_package():
    root, inside = PLUGINS.parent, re.compile(r"(from|import) (numba\.|llvmlite)")
    paths = [*(root / "ppl").rglob("*.py"), *PLUGINS.rglob("*.py")]
    users = {path for path in paths if inside.search(path.read_text("utf-8"))}
    assert users - set(root.glob("ppl/native/jitted/*.py")) == {root / "ppl/native/link.py"}


def test_importing_ppl_loads_no_heavy_library():
    out, _ = output_of(start_python("import sys, ppl; print(*sys.modules)"))
    heavy = {
        "arviz",
        "llvmlite",
        "matplotlib",
        "numba",
        "pandas",
        "ppl_samplers",
        "scipy",
        "xarray",
    }
    assert "ppl" in out.split()
    assert heavy & set(out.split()) == set()
