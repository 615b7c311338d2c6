"""The ways to write a store, and what must hold after a fault in any of them."""

import io
import itertools
import os
from contextlib import contextmanager
from unittest import mock

import dynexplore as dx
from tests.support.data import assert_same, contents, counting, write_robomimic, write_store

STEPS = 6
CALLS = (
    "open",
    "pwrite",
    "pread",
    "preadv",
    "ftruncate",
    "fsync",
    "replace",
    "rename",
    "link",
    "mkdir",
    "unlink",
)


@contextmanager
def watching_io(before):
    """Call ``before(name, arguments)`` ahead of every I/O call."""
    inside = []

    def watched(name, call):
        def wrapper(*arguments, **options):
            if not inside:
                inside.append(name)
                try:
                    if before(name, arguments) == "skip":
                        return None
                finally:
                    inside.pop()
            return call(*arguments, **options)

        return wrapper

    with (
        mock.patch.multiple(os, **{name: watched(name, getattr(os, name)) for name in CALLS}),
        mock.patch.object(io, "open", watched("open", io.open)),
    ):
        yield


def episodes_in(root):
    """The episodes of a store that verifies and holds the right values, or None if there is no store."""
    if not (root / "manifest.json").exists():
        return None
    dx.load_manifest(root, verify=True)
    data = dx.open_dataset(root)
    numbers = [int(id.lstrip("edmo_/")) for id in data.ids]
    for id, number in zip(data.ids, numbers, strict=True):
        action = next(name for name in data.fields if "action" in name)
        assert_same(data.read(id, action), counting(number, data.length_of(id))[1]["action"])
    return numbers


class Append:
    """Adds to a store that has two episodes, or with ``fresh`` to none. ``promised`` were reported committed."""

    def __init__(self, folder, fresh=False, compression=None):
        self.target, self.first, self.compression = folder / "store", 2 * (not fresh), compression
        self.promised = list(range(self.first))
        if not fresh:
            write_store(self.target, [STEPS] * 2)

    def run(self, count=3):
        with dx.DynamicsShardWriter(
            self.target, {}, 2, resume=bool(self.first), compression=self.compression
        ) as writer:
            for number in itertools.islice(itertools.count(self.first), count):
                writer.add_trajectory(f"e{number}", *counting(number, STEPS))
                self.promised = list(range(len(writer.committed_ids)))
        self.promised = list(range(self.first + count))

    def check(self, target):
        found = episodes_in(target) or []
        assert found == list(range(len(found))) and len(found) >= len(self.promised)

    def recover(self):
        found = episodes_in(self.target)
        write_store(self.target, [STEPS], first=len(found or ()), resume=found is not None)
        assert episodes_in(self.target) == list(range(len(found or ()) + 1))


class Copy:
    """Converts a file, or merges two stores, into ``target``."""

    def __init__(self, folder, merging, count=4, in_place=False):
        self.target, self.sources, self.merging, self.count = (
            folder / "store",
            folder / "sources",
            merging,
            count,
        )
        self.sources.mkdir(parents=True)
        self.in_place = in_place
        if in_place:
            self.target.mkdir()
        for first in (0, count // 2) if merging else ():
            write_store(self.sources / str(first), [STEPS] * (count // 2), first=first)
        if not merging:
            write_robomimic(self.sources / "demo.hdf5", [STEPS] * count)
        self.before, self.promised = contents(self.sources), False

    def run(self):
        if self.merging:
            dx.merge([self.sources / "0", self.sources / str(self.count // 2)], self.target)
        else:
            dx.convert(self.sources, self.target, progress=False)
        self.promised = True

    def check(self, target):
        assert contents(self.sources) == self.before
        exists = (target / "manifest.json").exists() if self.in_place else target.exists()
        assert episodes_in(target) == list(range(self.count)) if exists else not self.promised

    def recover(self):
        if not (self.target / "manifest.json").exists():
            self.run()
        self.check(self.target)
        dx.DynamicsShardWriter(self.target, dx.open_dataset(self.target).metadata, resume=True).close()


JOBS = {
    "create": lambda folder: Append(folder, fresh=True),
    "append": Append,
    "append compressed": lambda folder: Append(folder, compression="gzip"),
    "convert": lambda folder: Copy(folder, merging=False),
    "convert in place": lambda folder: Copy(folder, merging=False, in_place=True),
    "merge": lambda folder: Copy(folder, merging=True),
}
