"""No module imports itself by way of others, not even late or only for its types."""

import graphlib

import grimp


def test_the_imports_have_no_circle():
    graph = grimp.build_graph("dynexplore", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100
