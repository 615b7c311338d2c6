"""Whatever happens to a folder cache, it never gives a wrong frame."""

import os
import random

import av
import numpy as np
import pytest

import dynexplore as dx
from tests.faults.test_failing_io import in_private_mounts, killed_after
from tests.support.data import assert_same, repeats
from tests.support.lerobot import CAMERA, decode_in_order, picture, write_lerobot, write_video


@pytest.fixture
def root(tmp_path):
    keep_truth(root := write_lerobot(tmp_path / "set", [20, 20, 20]))
    return root


def keep_truth(root):
    """Decoded beforehand, since plain PyAV hangs in a fork."""
    np.save(root / "truth.npy", decode_in_order(next(root.rglob("*.mp4"))))


def check(root, folder, seed=0):
    samples = dx.Samples(root, {CAMERA: 0}, cache=dx.Cache(folder))
    order = np.random.default_rng(seed).permutation(60)
    found = np.stack([samples[index][CAMERA] for index in order])
    assert_same(found, np.load(root / "truth.npy")[order])


def check_loader(root, folder, max_bytes=None):
    loader = dx.Samples(root, {CAMERA: 0}, cache=dx.Cache(folder, max_bytes)).loader(
        7, shuffle=False, threads=2
    )
    for _ in range(2):
        assert_same(np.concatenate([batch[CAMERA] for batch in loader]), np.load(root / "truth.npy"))


def test_a_folder_stays_within_its_budget(root, tmp_path):
    check_loader(root, tmp_path / "cache", budget := 400_000)
    assert 0.9 * budget < sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) < 1.1 * budget


def test_a_write_that_was_cut_short_and_a_truncation_in_use_cost_only_time(root, tmp_path):
    samples, truth = (
        dx.Samples(root, {CAMERA: 0}, cache=dx.Cache(tmp_path / "cache")),
        np.load(root / "truth.npy"),
    )
    samples.get_batch(range(20))
    with (path := next((tmp_path / "cache").iterdir())).open("ab") as file:
        file.write(b"half a frame")
    assert_same(samples.get_batch(range(60))[CAMERA], truth)
    os.truncate(path, 30_000)
    assert_same(samples.get_batch(range(59, -1, -1))[CAMERA], truth[::-1])


def test_data_in_memory_leaves_a_folder_alone(tmp_path):
    frames = np.stack([picture(0, step) for step in range(9)])
    samples = dx.Samples(dx.from_episodes([{"image": frames}]), {"image": 0}, cache=dx.Cache(tmp_path))
    assert_same(next(iter(samples.loader(9, shuffle=False)))["image"], frames)
    assert not list(tmp_path.iterdir())


def test_a_later_run_and_another_split_decode_nothing(root, tmp_path, monkeypatch):
    check(root, tmp_path / "cache")
    data, expected = dx.open_dataset(root).resplit(test=["2"]), dx.open_dataset(root).read("2", CAMERA)
    monkeypatch.delattr(av, "Packet")
    samples = dx.Samples(data, {CAMERA: 0}, split="test", cache=dx.Cache(tmp_path / "cache"))
    assert_same(samples.get_batch(range(20))[CAMERA], expected)


def test_a_changed_source_replaces_what_was_kept_of_it(root, tmp_path):
    check(root, tmp_path / "cache")
    before, video = set((tmp_path / "cache").iterdir()), next(root.rglob("*.mp4"))
    times = video.stat().st_atime_ns, video.stat().st_mtime_ns
    write_video(video, [picture(7, step) for step in range(60)])
    os.utime(video, ns=times)
    keep_truth(root)
    check(root, tmp_path / "cache")
    assert len(before) == 1 and not before & set((tmp_path / "cache").iterdir())


def test_kills_and_damaged_files_cost_only_time(root, tmp_path):
    chance, killed = random.Random(0), 0
    check(root, tmp_path / "warm")
    for number in range(repeats(12, 200)):
        folder = tmp_path / str(number)
        killed += killed_after(chance.uniform(0, 0.08), lambda folder=folder: check(root, folder))
        check(root, folder)
        path = chance.choice(sorted(folder.iterdir()))
        content = bytearray(path.read_bytes())
        for at in chance.sample(range(len(content)), 20):
            content[at] ^= 1 << chance.randrange(8)
        path.write_bytes(content[: chance.randrange(2 * len(content))])
        check(root, folder)
    print(f"{killed} kills")
    assert killed


def test_processes_fill_it_at_once(root, tmp_path):
    children = []
    for seed in range(3):
        if (child := os.fork()) == 0:
            try:
                check(root, tmp_path / "cache", seed)
                os._exit(0)
            finally:
                os._exit(1)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
    check(root, tmp_path / "cache")


def test_a_full_disk_falls_back_to_decoding_and_refuses_a_conversion(root, tmp_path):
    run = """
import pathlib, shutil, sys, pytest, dynexplore as dx, tests.faults.test_folder_cache as here
root, disk = map(pathlib.Path, sys.argv[1:])
with pytest.raises(OSError, match=r"would take 2.21MB.*Nothing was converted.*fields="):
    dx.convert(root, disk / "store")
here.check(root, disk), here.check(root, disk, 1), here.check_loader(root, disk)
assert shutil.disk_usage(disk).free == 0"""
    (tmp_path / "disk").mkdir()
    in_private_mounts(
        'mount -t tmpfs -o size=200k tmpfs "$3"; "$1" -c "$4" "$2" "$3"', root, tmp_path / "disk", run
    )
