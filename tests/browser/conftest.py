"""A real JupyterLab. The tests share one page and one kernel, so each file is in the xdist group "desk"."""

import pytest

from tests.support.lab import Desk, running_lab


@pytest.fixture(scope="package")
def shared_desk(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab")) as lab, lab.notebook(*Desk.CELLS, run=0) as page:
        yield Desk(lab, page)


@pytest.fixture
def desk(shared_desk):
    yield shared_desk
    assert shared_desk.clear() == []
