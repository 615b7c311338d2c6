"""No module imports itself by way of others, not even late or only for its types, and none hides a public name."""

import graphlib
import pkgutil

import grimp
import pytest

import dynexplore as dx


def test_the_imports_have_no_circle():
    graph = grimp.build_graph("dynexplore", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


@pytest.mark.parametrize("package", [dx, dx.plots])
def test_no_public_name_is_also_a_module_that_would_hide_it(package):
    modules = {module.name for module in pkgutil.iter_modules(package.__path__)}
    assert modules & set(package.__all__) <= {"plots"}
