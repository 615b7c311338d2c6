"""Failing calls, full disks and kills. After each, the store is the old one or the new, and accepts more."""

import errno
import itertools
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import dynexplore as dx
from tests.faults.jobs import JOBS, Append, episodes_in, watching_io
from tests.support.data import REPOSITORY, repeats, write_store


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
@pytest.mark.parametrize("name", JOBS)
def test_each_io_call_fails_in_turn(tmp_path, name, lasting):
    for failing in itertools.count():
        job, calls = JOBS[name](tmp_path / str(failing)), itertools.count()

        def fail(*_, calls=calls, failing=failing):
            if (number := next(calls)) == failing or (lasting and number > failing):
                raise OSError(errno.EIO, "injected")

        try:
            with watching_io(fail):
                job.run()
        except (OSError, dx.DatasetError):
            pass
        job.check(job.target)
        job.recover()
        if next(calls) <= failing:
            break
    print(f"{failing} calls failed in turn")
    assert failing > 30 and job.promised


def in_private_mounts(script, *arguments):
    """Run a shell script where it may mount file systems that no one else sees."""
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs Linux with user namespaces")
    subprocess.run(
        ["unshare", "-rm", "sh", "-ec", script, "sh", sys.executable, *map(str, arguments)],
        cwd=REPOSITORY,
        check=True,
    )


def fill_the_disk(disk):
    """Each job, with less and less room left for it."""
    disk, failures = Path(disk), 0
    for name, room in itertools.product(JOBS, range(0, 41_000, repeats(8192, 4096))):
        job = JOBS[name](disk / "job")
        free = os.statvfs(disk)
        (disk / "ballast").write_bytes(bytes(free.f_bavail * free.f_frsize - room))
        try:
            job.run()
        except OSError as error:
            assert error.errno == errno.ENOSPC  # noqa: PT017 (with enough room it succeeds)
            failures += 1
        job.check(job.target)
        (disk / "ballast").unlink()
        job.recover()
        subprocess.run(["rm", "-r", disk / "job"], check=True)
    print(f"{failures} runs met a full disk")
    assert failures >= len(JOBS)


def test_a_real_disk_fills_up(tmp_path):
    run = "import sys, tests.faults.test_failing_io as here; here.fill_the_disk(sys.argv[1])"
    in_private_mounts('mount -t tmpfs -o size=1m tmpfs "$2"; "$1" -c "$3" "$2"', tmp_path, run)


def record_until_the_disk_is_full(root):
    context, number = dx.EpisodeContext(1), 0
    with (
        suppress(OSError),
        dx.EpisodeRecorder(context, dx.DynamicsShardWriter(root, {}), keep_rejected=0) as recorder,
    ):
        for number in itertools.count():
            with context.reset():
                recorder.start()
            recorder.step({"x": np.full((1, 8000), np.nan if number == 2 else float(number))})
            recorder.finish()
    data, ledger = dx.open_dataset(root), dx.load_manifest(root, verify=True)["generation_progress"]
    print(f"{len(data)} of {number - 1} accepted episodes were kept")
    assert len(data) >= 0.75 * number and (ledger["accepted"], ledger["rejected"]) == (len(data), 1)
    assert [data.read(id, "x")[0, -1] for id in data.ids] == [n for n in range(len(data) + 1) if n != 2]


def test_what_fits_on_a_full_disk_is_committed_with_a_ledger_that_agrees(tmp_path):
    run = "import sys, tests.faults.test_failing_io as here; here.record_until_the_disk_is_full(sys.argv[1])"
    in_private_mounts('mount -t tmpfs -o size=2m tmpfs "$2"; "$1" -c "$3" "$2/store"', tmp_path, run)


def test_a_read_only_folder_can_be_read(store):
    run = """
import os, sys, dynexplore as dx
assert not os.access(sys.argv[1], os.W_OK) and dx.load_manifest(sys.argv[1], verify=True)
assert dx.DynamicsWindowDataset(sys.argv[1], "train", 2)[-1]["transitions"]["gear"].tolist() == [410, 411]
assert not dx.explore(sys.argv[1]).errors"""
    in_private_mounts('mount --bind -o ro "$2" "$2"; "$1" -c "$3" "$2"', store, run)


def killed_after(seconds, job):
    """Whether a child that runs ``job`` was still at it when it was killed."""
    if (child := os.fork()) == 0:
        try:
            job()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    time.sleep(seconds)
    os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def test_the_writer_is_killed_at_random_moments(tmp_path):
    moments, sizes = random.Random(0), set()
    for number in range(kills := repeats(20, 200)):
        job = Append(tmp_path / str(number))
        assert killed_after(moments.uniform(0, 0.12), lambda job=job: job.run(10**6))
        job.check(job.target)
        sizes.add(len(episodes_in(job.target)))
        job.recover()
    print(f"{kills} kills, which left {min(sizes)} to {max(sizes)} episodes")
    assert len(sizes) > 1


@pytest.mark.parametrize("name", JOBS)
def test_a_kill_before_any_io_call_leaves_no_half_dataset(tmp_path, name):
    """Each child kills itself just before another of its I/O calls."""
    write_store(tmp_path / "warm", [1])
    for moment in itertools.count(step=repeats(7, 1)):
        job, calls = JOBS[name](tmp_path / str(moment)), itertools.count()
        if (child := os.fork()) == 0:
            try:
                with watching_io(lambda *_: next(calls) == moment and os.kill(os.getpid(), signal.SIGKILL)):  # noqa: B023
                    job.run()
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        job.check(job.target)
        job.recover()
        if not status:
            break
    print(f"killed at up to {moment} calls")
    assert moment > 30
