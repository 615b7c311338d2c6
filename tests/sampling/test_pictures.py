"""Pictures are the same however they are read and kept, and reading them ends cleanly."""

import gc
import itertools
import os
import signal
import threading
import time

import h5py
import numpy as np
import psutil
import pytest
import torch
import zarr

import dynexplore as dx
from tests.support.data import assert_same, damage_array, python, run_python, write_robomimic
from tests.support.formats import replay_buffer
from tests.support.lerobot import CAMERA, decode_in_order, picture, write_lerobot

LENGTHS = [17, 5, 31]
FRAME_BYTES = 64 * 96 * 3
CODECS = {
    "av1": ("libsvtav1", {"g": "2"}),
    "h264": ("libx264", {"x264-params": "open-gop=1:keyint=8:bframes=3:scenecut=0:b-adapt=0"}),
    "hevc": ("libx265", {"x265-params": "keyint=12:bframes=4:b-adapt=0:log-level=none"}),
}


def frames_of(root):
    """``[sample, 2, ...]``: each step's frame after the one before it, by a plain decode."""
    episodes = np.split(decode_in_order(next(root.rglob("*.mp4"))), np.cumsum(LENGTHS)[:-1])
    return np.stack([own[[max(step - 1, 0), step]] for own in episodes for step in range(len(own))])


def epoch(loader, key=CAMERA):
    """The batches of an epoch, put back in order."""
    pairs = [
        ((id, int(step)), own)
        for b in loader
        for id, step, own in zip(b["trajectory_id"], b["step"], b[key], strict=True)
    ]
    return torch.stack([own for _, own in sorted(pairs, key=lambda pair: pair[0])])


def camera(root, cache, **take):
    return dx.Samples(root, {CAMERA: dx.Take(CAMERA, [-1, 0], **take)}, cache=cache)


@pytest.mark.parametrize("codec", CODECS)
def test_frames_are_exact_with_any_cache_and_any_number_of_threads(tmp_path, codec):
    root = write_lerobot(tmp_path / "set", LENGTHS, video=CODECS[codec])
    expected, resized = (
        frames_of(root),
        camera(root, None, size=(20, 30)).get_batch(range(sum(LENGTHS)))[CAMERA],
    )
    for threads, size in itertools.product((0, 1, 5), (None, (20, 30))):
        part = 25 * (FRAME_BYTES if size is None else 1800)
        for cache in (
            None,
            dx.Cache(),
            dx.Cache("cpu", part),
            dx.Cache(tmp_path / "all"),
            dx.Cache(tmp_path / "part", part),
        ):
            loader = camera(root, cache, size=size).loader(7, threads=threads)
            for _ in range(2):
                assert_same(epoch(loader), resized if size else expected)


@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_frames_are_exact_in_workers_however_they_start(tmp_path, start):
    roots = {codec: write_lerobot(tmp_path / codec, LENGTHS, video=video) for codec, video in CODECS.items()}
    caches = (None, dx.Cache(), dx.Cache(tmp_path / "cache"))
    mixture = dx.mix(
        {codec: camera(root, cache) for (codec, root), cache in zip(roots.items(), caches, strict=True)}
    )
    expected = np.concatenate([frames_of(root) for root in roots.values()])
    assert_same(mixture.get_batch([3, 60, 120])[CAMERA], expected[[3, 60, 120]])
    loader = mixture.loader(8, num_workers=1 + (start == "fork"), multiprocessing_context=start)
    for batch, indices in zip(loader, list(mixture.order(8)), strict=True):
        assert_same(batch[CAMERA], expected[indices])


@pytest.mark.parametrize("where", ["cpu", "folder"])
def test_jpeg_gives_the_same_near_frames_whatever_had_room(tmp_path, where):
    root, place = write_lerobot(tmp_path / "set", LENGTHS), "cpu" if where == "cpu" else tmp_path / "cache"
    loaders = [camera(root, dx.Cache(place, size, jpeg_quality=95)).loader(7) for size in (0, 30_000, None)]
    first, *others = [epoch(loader) for loader in loaders * 2]
    assert (
        all(map(first.equal, others)) and 0 < np.abs(first.numpy() - frames_of(root).astype(int)).mean() < 4
    )


def test_float_pictures_in_chunks_come_back_exactly_and_are_read_once(tmp_path):
    replay_buffer(tmp_path)
    frames = np.stack([picture(0, step) for step in range(33)]).astype("f4")
    frames[20, 1, 2], frames[30, 0, 0] = 0.5, -0.0
    zarr.open_group(tmp_path).create_array("data/img", data=frames, chunks=(5, 64, 96, 3))
    samples = dx.Samples(tmp_path, {"img": 0})
    assert_same(samples[2]["img"], frames[2])
    (tmp_path / "data/img/0.0.0.0").unlink()  # The rest of its chunk was kept too.
    for _ in range(2):
        assert epoch(samples.loader(4), "img").numpy().tobytes() == frames.tobytes()


def test_numbers_past_the_budget_are_right_and_read_once(tmp_path):
    path = write_lerobot(tmp_path, LENGTHS) / "data/chunk-000/file-000.parquet"
    samples = dx.Samples(tmp_path, {"action": 0}, cache=dx.Cache("cpu", 100))
    expected = np.float32(
        [[100 * n + step, -step] for n, steps in enumerate(LENGTHS) for step in range(steps)]
    )
    assert_same(epoch(samples.loader(7), "action"), expected)
    path.unlink()
    assert_same(epoch(samples.loader(7), "action"), expected)


def test_plain_hdf5_is_mapped_and_the_rest_of_the_file_is_read(tmp_path):
    with h5py.File(path := tmp_path / "demo.hdf5", "w", userblock_size=1024) as file:
        for n, options in enumerate([{}, {"compression": "gzip"}, {"dtype": ">f8"}, {"dtype": "f4"}, {}]):
            file.create_dataset(f"data/demo_{n}/actions", data=n + np.arange(6.0).reshape(3, 2), **options)
    samples = dx.Samples(path, {"actions": range(3)}, cache=None)
    assert_same(
        samples.get_batch(range(0, 15, 3))["actions"], np.add.outer(range(5), np.arange(6.0).reshape(3, 2))
    )
    assert str(path) in {own.path for own in psutil.Process().memory_maps()}
    os.truncate(path, 2000)
    with pytest.raises(dx.DatasetChangedError):
        samples[0]


def test_an_error_in_a_thread_reaches_the_caller_with_its_place(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "demo.hdf5", [6] * 4), "r+") as file:
        file.update({f"data/demo_{n}/image": [picture(n, step) for step in range(6)] for n in range(4)})
    damage_array(path, "data/demo_2/image")
    samples, before = dx.Samples(path, {"image": 0}), threading.active_count()
    with pytest.raises(dx.DatasetError, match="'demo_2', transitions/image"):
        list(samples.loader(4, threads=3))
    assert threading.active_count() <= before
    assert_same(samples[23]["image"], picture(3, 5))


def test_threads_and_open_files_level_off_and_end_with_the_loader(tmp_path):
    def held():
        return process.num_threads(), process.num_fds()

    process, samples = psutil.Process(), camera(write_lerobot(tmp_path, [6] * 30, 2), None)
    list(samples.loader(8, threads=3))
    gc.collect()
    before, loader = held(), samples.loader(8, threads=3)
    during = np.array([held() for _ in range(4) for _ in loader])
    assert (during.max(axis=0) <= np.add(before, [8, 16])).all()
    next(batches := iter(loader))
    del batches
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dynexplore-")]
    assert process.num_fds() <= before[1]


def test_memory_stays_within_the_budget_at_ten_times_the_data(tmp_path):
    source = """
        import sys, psutil, dynexplore as dx
        def samples(cache):
            return dx.Samples(sys.argv[1], {sys.argv[2]: dx.Take(sys.argv[2], 0, size=(400, 400))}, cache=cache)
        samples(None)[0]
        memory = psutil.Process().memory_info
        before = memory().rss
        print(max(memory().rss for _ in samples(dx.Cache("cpu", 48e6)).loader(4, threads=2)) - before)
    """
    # The budget, what two decoders may have ready, and the batches. The data is 480 MB.
    assert 30e6 < int(run_python(source, write_lerobot(tmp_path, [25] * 40), CAMERA)) < 48e6 + 2 * 34e6 + 80e6


def test_ctrl_c_stops_a_batch_that_is_still_being_decoded(tmp_path):
    source = """
        import signal, sys, threading, dynexplore as dx
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
        cache = dx.Cache(sys.argv[3], jpeg_quality=1)
        samples = dx.Samples(sys.argv[1], {sys.argv[2]: dx.Take(sys.argv[2], 0, size=(2000, 2000))}, cache=cache)
        try:
            next(iter(samples.loader(8, threads=2)))
        except KeyboardInterrupt:
            print(sum(thread.name.startswith("dynexplore") for thread in threading.enumerate()))
    """
    root = write_lerobot(tmp_path / "set", [400], video=("libx264", {"g": "999", "sc_threshold": "0"}))
    with python(source, root, CAMERA, tmp_path / "cache") as child:
        while not any(path.stat().st_size > 10_000 for path in tmp_path.glob("cache/*.rows")):
            assert child.poll() is None
            time.sleep(0.01)
        child.send_signal(signal.SIGINT)
        assert child.stdout.read() == "0\n"
    entries = np.fromfile(next(tmp_path.glob("cache/*.rows")), "<u8", 3 * 400).reshape(
        -1, 3
    )  # Zeros if not kept.
    assert entries.any(axis=1).sum() < 200  # Under half of its one group of frames.
