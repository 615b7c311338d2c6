import gc
import multiprocessing
import os
import tempfile
import uuid
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.support.data import write_store
from tests.support.manual import example_runner

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail any skipped test that does not need a GPU")


def pytest_configure(config):
    """For kernels and servers that outlive one test."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_DATA_HOME"] = folder.name


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks through all that was imported.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("torch_files") and torch.__version__ < "2.10":
        pytest.skip("needs PyTorch 2.10 to load .pt files")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Each test has an empty one, and none touches the user's own."""
    folder = tmp_path_factory.getbasetemp() / f"cache-{uuid.uuid4().hex}"
    monkeypatch.setenv("DYNEXPLORE_CACHE_DIR", str(folder))
    monkeypatch.setenv("XDG_DATA_HOME", str(folder.with_suffix(".data")))  # The explorer's drafts go there.
    return folder


@pytest.fixture(autouse=True)
def usual_start_method():
    """Importing TorchRL makes every worker a spawned one, which takes seconds and is not what users get."""
    multiprocessing.set_start_method(None, force=True)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def outside_data():
    """The folder of golden and public datasets, which are not part of the repository."""
    if "DYNEXPLORE_TEST_DATA" not in os.environ:
        pytest.skip("DYNEXPLORE_TEST_DATA does not name the folder of golden and public datasets")
    return Path(os.environ["DYNEXPLORE_TEST_DATA"]).resolve()


@pytest.fixture(scope="module")
def run_examples():
    with example_runner() as run:
        yield run


@pytest.fixture
def lift(outside_data):
    return outside_data / "real/robomimic/robosuite-lift/demo.hdf5"


@pytest.fixture
def store(tmp_path):
    """Five training trajectories that count, of 5, 1, 9, 3 and 12 steps, in three shards."""
    return write_store(tmp_path / "store", [5, 1, 9, 3, 12])
