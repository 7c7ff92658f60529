"""The rule that .importlinter can't state."""

from graphlib import TopologicalSorter

import grimp


def test_modules_have_no_import_cycle():
    graph = grimp.build_graph("subjob", cache_dir=None)
    # The package itself only re-exports names, which it imports lazily.
    imports = {
        module: graph.find_modules_directly_imported_by(module) for module in graph.modules - {"subjob"}
    }
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
