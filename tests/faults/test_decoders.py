"""The decoding processes do the work, and whatever happens leaves no process, hang or wrong row."""

import gc
import itertools
import os
import shutil
import signal
import time

import numcodecs
import numpy as np
import psutil
import pytest
import zarr

import dynexplore as dx
from tests.faults.test_failing_io import in_private_mounts
from tests.support.data import assert_same, python
from tests.support.lerobot import CAMERA, decode_in_order, picture, write_lerobot

STEPS, SAMPLES = 60, 2400  # Several times what a loader reads ahead.


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = write_lerobot(tmp_path_factory.mktemp("decoders"), [STEPS] * (SAMPLES // STEPS))
    np.save(root / "truth.npy", decode_in_order(next(root.rglob("*.mp4"))))
    return root


def check(root, batches):
    """How many samples there were. Each must hold its own frame."""
    truth, count = np.load(root / "truth.npy"), 0
    for batch in batches:
        rows = STEPS * np.array(batch["trajectory_id"], int) + batch["step"].numpy()
        assert_same(batch[CAMERA], truth[rows])
        count += len(rows)
    return count


def until(condition):
    while not (found := condition()):  # pytest's timeout ends a wait in vain.
        time.sleep(0.01)
    return found


def decoders_of(pid):
    """The leader and its workers."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            found += [process] * ("dynexplore._base.processes" in " ".join(process.cmdline()))
        except psutil.NoSuchProcess:
            continue
    return found


def running(pid=None, workers=2):
    """The leader and its workers, once they all wait for work or have some."""
    return until(lambda: len(found := decoders_of(pid)) == workers + 1 and found)


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def begun(root, **options):
    """An epoch whose processes have started, while nearly all of its frames are still to be decoded."""
    batches = iter(dx.Samples(root, {CAMERA: 0}, cache=None, **options).loader(4, threads=2))
    check(root, [next(batches)])
    return batches, running()


def test_the_processes_decode_with_a_lambda_as_transform_and_end_with_the_epoch(root):
    batches, processes = begun(root, transform=lambda batch: batch)
    before = [process.io_counters().read_count for process in processes[1:]]
    assert check(root, itertools.islice(batches, 200)) == 800
    reads = sum(process.io_counters().read_count for process in processes[1:]) - sum(before)
    assert reads > 100 and check(root, batches) == SAMPLES - 804
    assert not any(process.is_running() for process in processes)


@pytest.mark.parametrize("where", ["cpu", "folder", "jpeg", "half", "none"])
def test_processes_give_the_pixels_that_the_caller_would(root, tmp_path, where):
    def samples():
        cache = {
            "cpu": lambda: dx.Cache(),
            "folder": lambda: dx.Cache(tmp_path),
            "jpeg": lambda: dx.Cache("cpu", jpeg_quality=80),
            "half": lambda: dx.Cache("cpu", SAMPLES // 2 * 20 * 30 * 3),
            "none": lambda: None,
        }[where]()
        return dx.Samples(
            root, {CAMERA: dx.Take(CAMERA, [-1, 0], size=(20, 30) if where == "half" else None)}, cache=cache
        )

    expected = samples().get_batch(range(SAMPLES))[CAMERA]
    for path in tmp_path.iterdir():
        path.unlink()
    gc.collect()
    loader = samples().loader(6, threads=2, rank=1, world_size=2)
    with pytest.MonkeyPatch.context() as patch:
        # Until the processes are ready, the threads would do the work themselves.
        patch.setattr("multiprocessing.connection.Connection.poll", lambda _: True)
        patch.delattr("av.Packet")
        for batch in itertools.chain(loader, loader):
            assert_same(
                batch[CAMERA], expected[STEPS * np.array(batch["trajectory_id"], int) + batch["step"].numpy()]
            )


def test_an_abandoned_iterator_leaves_nothing(root):
    batches, processes = begun(root)
    del batches
    assert not any(process.is_running() for process in processes)


@pytest.mark.parametrize("victim", ["worker", "all"])
def test_a_dead_decoder_is_an_error_and_the_next_epoch_is_sound(root, victim):
    batches, processes = begun(root)
    for process in processes[1:2] if victim == "worker" else processes:
        process.kill()
    with pytest.raises(RuntimeError, match="A decoding process was killed by SIGKILL. .* memory runs out"):
        check(root, batches)
    until(lambda: have_ended(processes))
    assert check(root, dx.Samples(root, {CAMERA: 0}).loader(50)) == SAMPLES


TRAINING = """
    import os, signal, sys, time, dynexplore as dx
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    batches = iter(dx.Samples(sys.argv[1], {sys.argv[2]: 0}, cache=None).loader(4, threads=2))
    next(batches)
    if not (fork := os.fork()):  # As a DataLoader's worker would, it holds on to all that its parent had open.
        os.setsid()
        sys.stdin.read()
        os._exit(0)
    print(flush=True)
    sys.stdin.readline()
"""


@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_no_decoder_outlives_the_training_process(root, how):
    with python(TRAINING, root, CAMERA, stdin=-1, stderr=-1, process_group=0) as child:
        child.stdout.readline()
        processes = running(child.pid)
        os.killpg(child.pid, signal.SIGKILL if how == "kill" else signal.SIGINT)
        assert child.wait() == -(signal.SIGKILL if how == "kill" else signal.SIGINT)
        until(lambda: have_ended(processes))
        child.stdin.close()
        assert child.stderr.read().count("Traceback") == (how == "ctrl-c")  # The decoders print nothing.


def test_a_tiny_dev_shm_and_a_machine_that_is_short_of_memory(root, tmp_path):
    run = """
import pathlib, shutil, sys, dynexplore as dx, tests.faults.test_decoders as here
root, meminfo = map(pathlib.Path, sys.argv[1:])
for available, hits in ((1000, 0), (10**9, 1)):
    meminfo.write_text(f"MemAvailable: {available} kB")
    loader = dx.Samples(root, {here.CAMERA: 0}).loader(50, threads=2)
    assert here.check(root, loader) == here.check(root, loader) == here.SAMPLES
    assert loader.profile()["cache_hits"].iloc[-1] == hits
assert shutil.disk_usage("/dev/shm").used == 0"""
    (meminfo := tmp_path / "meminfo").touch()
    script = (
        'mount -t tmpfs -o size=64k tmpfs /dev/shm; mount --bind "$3" /proc/meminfo; "$1" -c "$4" "$2" "$3"'
    )
    in_private_mounts(script, root, meminfo, run)


def test_a_suspended_process_that_was_decoding_holds_nobody_up(root, tmp_path, monkeypatch):
    monkeypatch.setattr("dynexplore.sampling.fetch.decoding.PATIENCE_SECONDS", 0.05)
    samples = dx.Samples(root, {CAMERA: 0}, cache=dx.Cache(tmp_path))
    source = """
        import fcntl, sys
        fcntl.lockf(file := open(sys.argv[1], "r+"), fcntl.LOCK_EX)
        print(flush=True)
        input()
    """
    with python(source, next(tmp_path.iterdir()), stdin=-1) as holder:
        holder.stdout.readline()
        assert check(root, [samples.get_batch(range(0, 600, 50))]) == 12
        holder.kill()


class Reversed(numcodecs.abc.Codec):
    codec_id = "reversed in a test"

    def encode(self, buffer):
        return numcodecs.compat.ensure_bytes(buffer)[::-1]

    def decode(self, buffer, out=None):
        return numcodecs.compat.ndarray_copy(self.encode(buffer), out)


def test_data_that_only_this_process_can_read_is_decoded_on_its_threads(tmp_path, monkeypatch):
    numcodecs.register_codec(Reversed)
    frames, group = (
        np.stack([picture(0, step) for step in range(20)]),
        zarr.open_group(tmp_path, zarr_format=2),
    )
    group.create_array("data/img", data=frames, chunks=(2, 64, 96, 3), compressors=Reversed())
    group.create_array("meta/episode_ends", data=np.array([20]))
    monkeypatch.setattr("multiprocessing.connection.Connection.poll", lambda _: True)
    with pytest.warns(RuntimeWarning, match="Only this process can read"):
        [batch] = dx.Samples(tmp_path, {"img": 0}).loader(20, shuffle=False)
    assert_same(batch["img"], frames)


def test_a_cache_folder_may_be_deleted_during_a_run(root, tmp_path, monkeypatch):
    samples = dx.Samples(root, {CAMERA: 0}, cache=dx.Cache(tmp_path / "cache"))
    samples.get_batch(range(100))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr("multiprocessing.connection.Connection.poll", lambda _: True)
    assert check(root, samples.loader(200)) == SAMPLES


def test_leaving_an_epoch_early_frees_its_memory_without_the_garbage_collector(root):
    loader = dx.Samples(root, {CAMERA: 0}, cache=None).loader(4, shuffle="blocks")
    next(iter(loader))
    gc.collect()
    gc.disable()
    try:
        before = psutil.Process().num_fds()
        for _ in range(3):
            next(iter(loader))
        assert psutil.Process().num_fds() == before
    finally:
        gc.enable()
