"""The order of fsyncs and renames, against a disk that keeps only what it was told to. A kill cannot show that."""

import itertools
import os
import shutil
import stat

import pytest

from tests.faults.jobs import JOBS, watching_io


class ForgetfulDisk:
    """A file holds what it had at its last fsync. Each name in a folder is as of its last fsync, or as of now."""

    def __init__(self, root):
        self.root, self.synced, self._descriptors = root.stat().st_ino, {}, {}
        for path in [root, *root.rglob("*")]:
            self.sync(os.open(path, os.O_RDONLY), close=True)

    def sync(self, descriptor, close=False):
        inode = self._hold(os.dup(descriptor))
        self.synced[inode] = self._now(inode)
        if close:
            os.close(descriptor)

    def outcomes(self):
        """Every state that a power cut could leave now, as nested dicts of bytes."""
        return self._outcomes(self.root)

    def close(self):
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _hold(self, descriptor):
        """An open descriptor keeps an inode's number from being used again."""
        inode = os.fstat(descriptor).st_ino
        if self._descriptors.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def _now(self, inode):
        descriptor = self._descriptors[inode]
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return os.pread(descriptor, 1 << 24, 0)
        names = (name for name in os.listdir(descriptor) if not name.startswith(".") and name != "sources")  # noqa: PTH208
        return {name: self._hold(os.open(name, os.O_RDONLY, dir_fd=descriptor)) for name in names}

    def _outcomes(self, inode):
        now = self._now(inode)
        if isinstance(now, bytes):
            return [self.synced.get(inode, b"")]
        before = self.synced.get(inode, {})
        names = sorted({*before, *now})
        choices = [
            [
                own
                for child in {before.get(name), now.get(name)}
                for own in (self._outcomes(child) if child else [None])
            ]
            for name in names
        ]
        return [
            {n: own for n, own in zip(names, chosen, strict=True) if own is not None}
            for chosen in itertools.product(*choices)
        ]


def lay_out(path, content):
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.mkdir()
        for name, own in content.items():
            lay_out(path / name, own)


def cut_the_power_everywhere(tmp_path, name, skipped=None):
    """Check every outcome before every call and at the end. Return the numbers of outcomes and of fsyncs."""
    (tmp_path / "disk").mkdir(parents=True)
    job, seen, fsyncs = JOBS[name](tmp_path / "disk"), set(), itertools.count()
    disk = ForgetfulDisk(tmp_path / "disk")

    def check():
        for outcome in disk.outcomes():
            if (key := repr((outcome, job.promised))) not in seen:
                seen.add(key)
                shutil.rmtree(tmp_path / "after", ignore_errors=True)
                lay_out(tmp_path / "after", outcome)
                job.check(tmp_path / "after/store")

    def before(call, arguments):
        check()
        if call == "fsync" and next(fsyncs) != skipped:
            disk.sync(arguments[0])

    try:
        with watching_io(before):
            job.run()
        check()
    finally:
        disk.close()
    return len(seen), next(fsyncs)


@pytest.mark.parametrize("name", JOBS)
def test_no_power_cut_damages_a_store_or_takes_back_a_commit(tmp_path, name):
    outcomes, fsyncs = cut_the_power_everywhere(tmp_path, name)
    print(f"{outcomes} distinct outcomes over {fsyncs} fsyncs")
    assert outcomes > 2


def test_the_model_notices_any_missing_fsync_of_a_commit(tmp_path):
    _, fsyncs = cut_the_power_everywhere(tmp_path / "all", "append")
    assert fsyncs == 11  # Three for each commit, and five for rewriting the manifest.
    # 6 makes 5 good. The others keep the seal current, and a store without its seal still reads rightly.
    for skipped in sorted(set(range(fsyncs)) - {5, 6, 9, 10}):
        with pytest.raises((AssertionError, ValueError)):
            cut_the_power_everywhere(tmp_path / str(skipped), "append", skipped)
