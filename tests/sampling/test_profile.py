"""What is decoded when, who shares it, and what the loader says about that."""

import itertools
import time
import warnings

import av
import pytest
import torch

import dynexplore as dx
from dynexplore._base import machine
from dynexplore.sampling.fetch.budget import Budget
from dynexplore.sampling.fetch.file_cache import FileCache
from tests.faults.test_decoders import until
from tests.support.data import assert_same, run_python
from tests.support.lerobot import CAMERA, write_lerobot

FRAME_BYTES = 64 * 96 * 3


@pytest.fixture
def root(tmp_path):
    return write_lerobot(tmp_path / "set", [48] * 5, video=("libx264", {"g": "12", "sc_threshold": "0"}))


def test_each_frame_is_decoded_once_and_later_epochs_decode_nothing(root):
    loader = dx.Samples(root, {CAMERA: [-1, 0]}).loader(8, threads=3)
    assert len(list(loader)) == len(list(loader)) == 30
    table = loader.profile()
    assert table[["cache_hits", "decoded_per_frame"]].to_dict("index") == {
        0: {"cache_hits": 0.5, "decoded_per_frame": 0.5},
        1: {"cache_hits": 1, "decoded_per_frame": 0},
    }
    assert table["advice"][1] in repr(table) and table["advice"][0] in table._repr_html_()


def test_the_cache_is_filled_while_the_consumer_is_busy(root, tmp_path):
    batches = iter(dx.Samples(root, {CAMERA: 0}, cache=dx.Cache(tmp_path / "cache")).loader(2, threads=1))
    next(batches)
    [path] = (tmp_path / "cache").iterdir()
    until(lambda: path.stat().st_size >= 240 * FRAME_BYTES)
    assert len(list(batches)) == 119 and path.stat().st_size < 241 * FRAME_BYTES


def test_other_processes_and_workers_share_one_copy_in_memory(root, monkeypatch):
    samples = dx.Samples(root, {CAMERA: 0})
    expected = torch.cat([batch[CAMERA] for batch in torch.utils.data.DataLoader(samples, 60, num_workers=2)])
    monkeypatch.delattr(av, "Packet")
    assert_same(samples.get_batch(range(240))[CAMERA], expected)
    source = """
        import av, sys, dynexplore as dx
        samples = dx.Samples(sys.argv[1], {sys.argv[2]: 0})
        del av.Packet
        print(int(samples.get_batch(range(240))[sys.argv[2]].sum()))
    """
    assert int(run_python(source, root, CAMERA)) == expected.sum()


def test_cameras_share_a_budget(root):
    cache = dx.Cache("cpu", 120 * FRAME_BYTES)
    loader = dx.Samples(root, {CAMERA: 0, "wrist": 0}, cache=cache).loader(8, threads=0)
    assert len(list(loader)) == len(list(loader))
    assert 116 / 480 <= loader.profile()["cache_hits"][1] <= 120 / 480


def test_the_decoders_of_a_large_machine_keep_within_the_budget(tmp_path, monkeypatch):
    """Each FileCache stands for a process. All begin before any has written much."""
    monkeypatch.setattr(machine, "cores", lambda: 128)
    budget, row, rows = Budget(8 << 20, tmp_path, is_in_memory=False), bytes(4096), itertools.count()
    writers = [FileCache(budget, 8192, "place", "content") for _ in range(128)]
    while writers:
        writers = [writer for writer in writers if writer.keep(next(rows), row)]
    [path] = tmp_path.iterdir()
    assert path.stat().st_size == pytest.approx(8 << 20, rel=0.05)


def test_a_loader_that_has_not_run_is_tried_and_keeps_its_place(root):
    calls = []
    loader = dx.Samples(root, {CAMERA: 0}, cache=None, transform=calls.append).loader(8)
    state, table = loader.state_dict(), loader.profile()
    assert table["cache_hits"].item() == 0 and table["decoded_per_frame"].item() > 2
    assert 'shuffle="blocks"' in table["advice"].item()
    assert loader.state_dict() == state and not calls and len(list(loader)) == 30


def test_the_advice_follows_where_the_time_goes(store, monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))

    def work(batch=None):
        return sum(itertools.islice(clock, 1000))

    loader = dx.Samples(store, {"q": 0}).loader(4)
    assert [work() for _ in loader] and "Nothing to change" in loader.profile()["advice"].item()
    assert loader.profile()["waited"].item() < 0.01
    loader = dx.Samples(store, {"q": 0}, transform=work).loader(4)
    assert list(loader) and "The transform takes most" in loader.profile()["advice"].item()


@pytest.mark.parametrize(
    ("cache", "shuffle", "said"), [(None, True, 1), (None, "blocks", 0), ("cpu", True, 0)]
)
def test_it_says_once_what_would_help_a_shuffle_that_the_cache_cannot_hold(
    root, monkeypatch, cache, shuffle, said
):
    clock = itertools.count(step=5)
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    loader = dx.Samples(root, {CAMERA: 0}, cache=cache and dx.Cache(cache)).loader(8, shuffle=shuffle)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len([*loader, *loader]) == 60
    assert ['shuffle="blocks"' in str(warning.message) for warning in caught] == [True] * said
