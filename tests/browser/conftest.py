"""A real JupyterLab. The tests share one page and one kernel, so each file is in the xdist group "desk"."""

import pytest

from tests.support.lab import Desk, Lab, running_lab, serving


@pytest.fixture(scope="package")
def shared_desk(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab, lab.notebook(*Desk.CELLS, run=0) as page:
        yield Desk(lab, page)


@pytest.fixture
def desk(shared_desk):
    yield shared_desk
    assert shared_desk.clear() == []


@pytest.fixture(params=["seed 0", "seed 3"])
def desk_of_either_seed(request, shared_desk, tmp_path):
    """For a test of the order of a widget's messages, which can depend on the kernel's hash seed."""
    if request.param == "seed 0":
        yield request.getfixturevalue("desk")
        return
    with serving(tmp_path, hash_seed=3) as address:
        lab = Lab(shared_desk.lab.browser, address, tmp_path / "dynexplore-lab")
        with lab.notebook(*Desk.CELLS, run=0) as page:
            yield (desk := Desk(lab, page))
            assert desk.clear() == []
