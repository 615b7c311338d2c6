"""A real JupyterLab under two hash seeds, since the order of a widget's messages can depend on the seed."""

import pytest

from tests.support.lab import Desk, running_lab

SEEDS = [pytest.param(seed, marks=pytest.mark.xdist_group(f"browser-{seed}")) for seed in (0, 3)]


@pytest.fixture(scope="package", params=SEEDS)
def shared_desk(request, tmp_path_factory):
    with (
        running_lab(tmp_path_factory.mktemp("lab"), request.param) as lab,
        lab.notebook(*Desk.CELLS, run=0) as page,
    ):
        yield Desk(lab, page)


@pytest.fixture
def desk(shared_desk):
    yield shared_desk
    assert shared_desk.clear() == []
