"""Any file system of fsspec's opens. These are its own."""

import contextlib
import functools
import http.server
import shutil
import uuid

import fsspec
import pytest

import dynexplore as dx
from tests.support.data import assert_same, everything, write_store
from tests.support.lerobot import write_lerobot
from tests.support.servers import Handler, serving


def in_memory(folder, stack):
    fsspec.filesystem("memory").put(str(folder), root := f"/{uuid.uuid4().hex}/set", recursive=True)
    return f"memory:/{root}", {}


def archived(kind, folder, stack):
    return f"{kind}://set", {"fo": shutil.make_archive(folder.with_name("all"), kind, folder.parent, "set")}


def by_reference(folder, stack):
    members = (path for path in folder.rglob("*") if path.is_file())
    places = {str(path.relative_to(folder.parent)): [str(path), 0, path.stat().st_size] for path in members}
    return "reference://set", {"fo": places, "remote_protocol": "file"}


def on_the_web(folder, stack):
    class Pages(Handler, http.server.SimpleHTTPRequestHandler):
        """A folder is a page of links, as web servers list it."""

        def do_GET(self):
            if (path := folder.parent / self.path.lstrip("/")).is_file():
                return self.answer_with_file(path.read_bytes(), path.stat().st_mtime_ns)
            return super().do_GET()

        do_HEAD = do_GET

    return f"{stack.enter_context(serving(functools.partial(Pages, directory=folder.parent))).url}/set", {}


SYSTEMS = {
    "memory": in_memory,
    "local": lambda folder, _: (f"local://{folder}", {}),
    "dir": lambda folder, _: ("dir://set", {"path": str(folder.parent), "target_protocol": "file"}),
    "zip": functools.partial(archived, "zip"),
    "tar": functools.partial(archived, "tar"),
    "reference": by_reference,
    "http": on_the_web,
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_it_gives_the_local_values_and_never_those_of_another_dataset_of_that_name(system, tmp_path):
    for number, lengths in enumerate(([4, 3], [3, 4])):
        folder = write_lerobot(tmp_path / str(number) / "set", lengths)
        with contextlib.ExitStack() as stack:
            url, options = SYSTEMS[system](folder, stack)
            data = dx.open_dataset(url, storage_options=options)
            assert_same(everything(data), everything(dx.open_dataset(folder)))


def test_a_file_system_that_spells_a_time_in_two_ways_still_shows_a_change(tmp_path):
    url, _ = in_memory(write_store(tmp_path / "set", [5, 1, 9]), None)
    data, system = dx.open_dataset(url), fsspec.filesystem("memory")
    assert len(data.read("e0", "action")) == 5
    system.pipe(f"{url}/shard-000001.h5", system.cat(f"{url}/shard-000001.h5")[::-1])
    with pytest.raises(dx.DatasetChangedError):
        data.read("e2", "action")
