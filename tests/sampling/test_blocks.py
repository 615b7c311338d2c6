"""shuffle="blocks": its order against a slow loop, and what it saves in decoding."""

import itertools
import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import assert_same
from tests.support.lerobot import CAMERA, decode_in_order, write_lerobot

BLOCK = 16  # Where there are no pictures.
LENGTHS = st.lists(st.integers(1, 150), min_size=1, max_size=40)


def numbered(lengths, first=0):
    """Samples whose ``n`` is their index."""
    episodes = np.split(first + np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return dx.Samples(dx.from_episodes({str(id): {"n": own} for id, own in enumerate(episodes)}), {"n": 0})


def batches(loader):
    return [batch["n"].tolist() for batch in loader]


def slow_blocks(lengths):
    blocks, first = [], 0
    for length in lengths:
        pieces = -(-length // BLOCK)
        edges = [first + length * piece // pieces for piece in range(pieces + 1)]
        blocks += [list(range(*pair)) for pair in itertools.pairwise(edges)]
        first += length
    return blocks


def slow_order(lengths, batch_size, pool_size, seed):
    """The first epoch, a sample at a time, without the last shuffle within each round."""
    blocks, count = slow_blocks(lengths), sum(lengths)
    [shuffled] = dx.WindowSampler(len(blocks), len(blocks), seed=seed)
    line = iter([sample for number in shuffled for sample in blocks[number]])
    per_position = max(1, min(pool_size, count // 2) // (batch_size * BLOCK))
    lanes = max(1, min(batch_size * per_position, count // BLOCK))
    period = max(lanes, batch_size)
    lane_at = [place % period * lanes // period for place in range(count)]
    queues = {
        lane: iter([next(line) for _ in range(size)]) for lane, size in sorted(Counter(lane_at).items())
    }
    return [next(queues[lane]) for lane in lane_at]


def slow_rounds(count, batch_size, pool_size):
    most = pool_size // batch_size
    first, size = 0, max(1, most // 8)
    while first < count:
        yield slice(first, first := first + size * batch_size)
        size = min(2 * size, most)


@given(lengths=LENGTHS, batch_size=st.integers(1, 24), pooled=st.integers(1, 70), seed=st.integers(0, 99))
@example(lengths=[150] * 40, batch_size=4, pooled=70, seed=0)
def test_the_order_is_that_of_a_slow_loop_shuffled_within_each_block_and_round(
    lengths, batch_size, pooled, seed
):
    pool_size = pooled * batch_size
    loader = numbered(lengths).loader(batch_size, shuffle="blocks", pool_size=pool_size, seed=seed)
    found, expected = (
        list(itertools.chain(*batches(loader))),
        slow_order(lengths, batch_size, pool_size, seed),
    )
    block_of = {sample: number for number, block in enumerate(slow_blocks(lengths)) for sample in block}
    assert sorted(found) == list(range(sum(lengths)))
    assert [block_of[sample] for sample in found] == [block_of[sample] for sample in expected]
    for places in slow_rounds(len(found), batch_size, pool_size):
        assert sorted(found[places]) == sorted(expected[places])
    if len(found) > batch_size * (BLOCK + 1):
        for first in range(0, len(found), batch_size):
            blocks = [block_of[sample] for sample in found[first : first + batch_size]]
            assert len(set(blocks)) == len(blocks)


def test_neighbours_come_in_no_order_and_each_epoch_has_its_own():
    loader = numbered([160] * 40).loader(8, shuffle="blocks", pool_size=512)
    first, second = (np.argsort(np.concatenate(batches(loader))) for _ in range(2))
    assert 0.4 < (np.diff(first) > 0).mean() < 0.65 and abs(np.corrcoef(first, second)[0, 1]) < 0.15


@given(
    lengths=LENGTHS,
    share=st.integers(1, 5),
    ranks=st.integers(1, 4),
    stop=st.floats(0, 0.9),
    mixed=st.booleans(),
)
def test_a_run_resumes_on_any_world_size_with_the_same_global_batches(lengths, share, ranks, stop, mixed):
    size = share * ranks
    samples = numbered([*lengths, 2 * size])
    if mixed:
        samples = dx.mix({"a": samples, "b": numbered([40, 9], first=10**6)}, {"a": 2, "b": 1})
    options = {"shuffle": "blocks", "pool_size": 9 * size, "drop_last": True}
    unbroken, stopped = samples.loader(size, **options), samples.loader(size, **options)
    expected, seen = (
        batches(unbroken) + batches(unbroken),
        batches(itertools.islice(stopped, int(stop * len(stopped)))),
    )
    shares = []
    for rank in range(ranks):
        resumed = samples.loader(size, rank=rank, world_size=ranks, **options)
        resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
        shares.append(batches(resumed) + batches(resumed))
    assert seen + [list(itertools.chain(*step)) for step in zip(*shares, strict=True)] == expected


def test_a_mixture_keeps_its_shares_and_finishes_a_part_before_it_repeats_any():
    mixture = dx.mix({"a": numbered([90] * 20), "b": numbered([50, 27], first=10**6)}, {"a": 3, "b": 1})
    stream = np.concatenate(batches(mixture.loader(8, shuffle="blocks", pool_size=400)))
    is_b = stream >= 10**6
    assert np.abs(is_b.cumsum() - np.arange(1, len(stream) + 1) / 4).max() < 1
    laps = stream[is_b][: 6 * 77].reshape(6, 77) - 10**6
    assert (np.sort(laps) == np.arange(77)).all()


def test_a_rank_reads_blocks_of_its_own():
    samples = numbered([160] * 40)
    blocks = [
        set(np.concatenate(batches(samples.loader(8, shuffle="blocks", rank=rank, world_size=2))) // BLOCK)
        for rank in range(2)
    ]
    assert len(blocks[0] & blocks[1]) <= 2 * 25  # One where each two of the 200 lanes meet, at the most.


@pytest.mark.parametrize(("group", "threads"), [(2, 2), (25, 0), (25, 3)])
def test_each_frame_is_decoded_about_once_without_a_cache(tmp_path, group, threads):
    video = "libx264", {"g": str(group), "sc_threshold": "0", "preset": "ultrafast"}
    root = write_lerobot(tmp_path, [250] * 4, video=video)
    frames, samples = (
        decode_in_order(next(root.rglob("*.mp4"))),
        dx.Samples(root, {CAMERA: [-1, 0]}, cache=None),
    )
    loader = samples.loader(4, shuffle="blocks", pool_size=64, threads=threads)
    for batch in loader:
        steps = 250 * torch.tensor(list(map(int, batch["trajectory_id"]))) + batch["step"]
        assert_same(batch[CAMERA], frames[torch.stack([steps - (batch["step"] > 0).long(), steps], 1)])
    assert 1 <= 2 * loader.profile()["decoded_per_frame"].item() <= 1.25


def test_other_settings_are_refused_by_name():
    samples = numbered([50] * 4)
    state = samples.loader(4, shuffle="blocks", pool_size=40).state_dict()
    with pytest.raises(ValueError, match="pool_size was 40 and is now 80"):
        samples.loader(4, shuffle="blocks", pool_size=80).load_state_dict(state)
    with pytest.raises(ValueError, match="shuffle was 'blocks' and is now True"):
        samples.loader(4).load_state_dict(state)
    with pytest.raises(ValueError, match="shuffle must be one of True, False, 'blocks'; got 'block'"):
        samples.loader(4, shuffle="block")
    with pytest.raises(ValueError, match='pool_size is for shuffle="blocks"'):
        samples.loader(4, pool_size=40)
    with pytest.raises(ValueError, match="pool_size must be an integer of at least 4"):
        samples.loader(4, shuffle="blocks", pool_size=3)
