"""No modules import each other in a circle, even inside a function or under TYPE_CHECKING."""

import graphlib

import grimp


def test_modules_import_each_other_in_one_direction():
    graph = grimp.build_graph("ppl", "ppl_samplers", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())  # which names any circle
    assert order.index("ppl.graph.expr") < order.index("ppl") < order.index("ppl_samplers.nuts")
