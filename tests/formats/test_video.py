"""Which frame a step gets, and what its pixels mean."""

import json
import os
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import dynexplore as dx
from tests.support.data import assert_same, run_python
from tests.support.hub import hub_of
from tests.support.lerobot import CAMERA, FPS, decode_in_order, edit_info, picture, write_lerobot, write_video
from tests.support.rotation import tag_rotation


def encode(
    path, planes, rate=FPS, stamps=None, form="yuv420p", codec=("libx264", {"qp": "0", "g": "5"}), **tags
):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec[0], rate, codec[1], width=96, height=64, pix_fmt=form)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number, plane in enumerate(planes):
            frame = av.VideoFrame.from_ndarray(plane, form)
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def plain(luma, blue=128, red=128):
    return np.repeat(np.uint8([luma, blue, red]), [64, 16, 16])[:, None].repeat(96, axis=1)


def numbered(path, frames, **options):
    """A video whose brightness says the frame's number."""
    encode(path, [plain(16 + 3 * number) for number in range(frames)], **options)


def numbers(data, id, camera=CAMERA):
    return np.rint(data.read(id, camera).mean(axis=(1, 2, 3)) * 219 / 255 / 3).astype(int).tolist()


def video_of(root):
    return min(root.rglob("*.mp4"))


def set_spans(root, spans):
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    rows = pq.read_table(path).to_pylist()
    for row, span in zip(rows, spans, strict=True):
        row[f"videos/{CAMERA}/from_timestamp"], row[f"videos/{CAMERA}/to_timestamp"] = span
    pq.write_table(pa.Table.from_pylist(rows), path)


def offenders(root):
    return {id for finding in dx.audit_dataset(root).findings for id in finding.offenders}


def test_a_video_faster_than_its_rows_gives_the_nearest_frames(tmp_path):
    numbered(video_of(write_lerobot(tmp_path, [4, 3])), 21, rate=30)
    data = dx.open_dataset(tmp_path)
    assert (numbers(data, "0"), numbers(data, "1")) == ([0, 3, 6, 9], [12, 15, 18])


def test_times_are_the_videos_own_where_it_does_not_start_at_zero(tmp_path):
    numbered(video_of(write_lerobot(tmp_path, [4, 3])), 7, stamps=range(5, 12))
    set_spans(tmp_path, [(0.5, 0.9), (0.9, 1.2)])
    assert numbers(dx.open_dataset(tmp_path), "1") == [4, 5, 6]


def test_a_step_without_a_frame_near_it_is_an_error(tmp_path):
    numbered(video_of(write_lerobot(tmp_path, [5], 2)), 4, stamps=[0, 1, 3, 4])
    data = dx.open_dataset(tmp_path)
    assert len(data.read("0", CAMERA, 3)) == 2 and offenders(tmp_path) == {"0"}
    with pytest.raises(dx.DatasetError, match=r"no frame at 0\.2000 s, for step 2"):
        data.read("0", CAMERA)


def test_a_short_span_never_gives_the_next_episodes_frames(tmp_path):
    numbered(video_of(write_lerobot(tmp_path, [6, 3])), 7)
    set_spans(tmp_path, [(0, 0.4), (0.4, 0.7)])
    data = dx.open_dataset(tmp_path)
    assert numbers(data, "1") == [4, 5, 6] and offenders(tmp_path) == {"0"}
    with pytest.raises(dx.DatasetError, match="within the episode's span"):
        data.read("0", CAMERA, 4, 5)


def test_spans_that_a_merge_shifted_past_the_videos_end_give_no_frame(tmp_path):
    set_spans(write_lerobot(tmp_path, [4, 4]), [(0.4, 0.8), (0.8, 1.2)])
    assert offenders(tmp_path) == {"0", "1"}
    with pytest.raises(dx.DatasetError, match="one another's frames"):
        dx.open_dataset(tmp_path).read("0", CAMERA)


def test_a_video_cut_short_after_its_index_costs_only_the_episodes_at_its_end(tmp_path):
    path = video_of(write_lerobot(tmp_path / "set", [20, 20]))
    expected = dx.open_dataset(tmp_path / "set").read("0", CAMERA)
    with (
        av.open(path.rename(tmp_path / "old.mp4")) as old,
        av.open(path, "w", options={"movflags": "faststart"}) as new,
    ):
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = stream
            new.mux(packet)
    os.truncate(path, path.stat().st_size - 200)
    assert_same(dx.open_dataset(tmp_path / "set").read("0", CAMERA), expected)
    assert offenders(tmp_path / "set") == {"1"}


def test_groot_takes_frames_by_index_and_names_channels_by_modality(tmp_path):
    columns = {"observation.state": lambda n, step: [0.5, step, n]}
    numbered(video_of(write_lerobot(tmp_path, [4], 2, columns=columns)), 4, rate=30)
    slices = {"arm": {"start": 0, "end": 2}, "grip": {"start": 2, "end": 3}}
    (tmp_path / "meta/modality.json").write_text(json.dumps({"state": slices, "action": slices}))
    data = dx.open_dataset(tmp_path)
    assert numbers(data, "0") == [0, 1, 2, 3]
    assert data.fields["transitions/observation.state"].names == ("arm[0]", "arm[1]", "grip")
    assert [p.reason for p in data.problems] == [
        "action.grip is the slice 2:3 of action, which has 2 channels"
    ]


@pytest.mark.parametrize(("unit", "scale", "use_log"), [("m", 1, True), ("mm", 1000, False)])
def test_depth_keeps_every_level_in_its_unit(tmp_path, unit, scale, use_log):
    levels = np.arange(64 * 96, dtype="u2").reshape(64, 96) % 4096
    # With B-frames, x265 leaves the times of so short a video unset.
    codec = "libx265", {"x265-params": "lossless=1:bframes=0:log-level=none"}
    encode(video_of(write_lerobot(tmp_path, [2])), [levels] * 2, form="gray12le", codec=codec)
    about = {"is_depth_map": True, "depth_unit": unit, "video.use_log": use_log, "video.depth_max": 4}
    edit_info(tmp_path, lambda info: info["features"][CAMERA].update(info=about))
    data = dx.open_dataset(tmp_path)
    metres = np.geomspace(3.51, 7.5, 4096) - 3.5 if use_log else np.linspace(0.01, 4, 4096)
    np.testing.assert_allclose(
        data.read("0", CAMERA)[1], scale * metres[levels][..., None], atol=3e-6 * scale
    )
    assert data.fields[f"transitions/{CAMERA}"].unit == unit


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize(("colorspace", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
def test_colours_follow_the_streams_matrix_and_range(tmp_path, colorspace, red, blue, is_full):
    path = video_of(write_lerobot(tmp_path, [2]))
    encode(path, [plain(100, 100, 190)] * 2, colorspace=colorspace, color_range=1 + is_full)
    y, u, v = (100 / 255, -28 / 255, 62 / 255) if is_full else (84 / 219, -28 / 224, 62 / 224)
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = 255 * np.array([r, (y - red * r - blue * b) / (1 - red - blue), b])
    assert np.abs(dx.open_dataset(tmp_path).read("0", CAMERA) - expected).max() < 3


def test_diffusion_policys_videos_are_cameras_of_its_buffer(tmp_path):
    group = zarr.open_group(tmp_path / "replay_buffer.zarr", mode="w", zarr_format=2)
    group.create_array("data/timestamp", data=1e9 + np.array([0, 0.1, 0.2, 9, 9.1]))
    group.create_array("meta/episode_ends", data=np.array([3, 5]))
    for episode, frames in enumerate([9, 6]):
        numbered(tmp_path / f"videos/{episode}/1.mp4", frames, rate=30)
    data = dx.open_dataset(tmp_path)
    assert (numbers(data, "0", "camera_1"), numbers(data, "1", "camera_1")) == ([0, 3, 6], [0, 3])


def test_forked_workers_read_after_the_parent_and_its_own_pyav_have_decoded(tmp_path):
    source = """
        import sys, av, torch, dynexplore as dx
        samples = dx.Samples(sys.argv[1], {sys.argv[2]: 0}, cache=None)
        own = av.open(sys.argv[3])
        frame = next(own.decode(video=0))
        frame.to_ndarray(format="rgb24")
        expected = torch.stack([samples[n][sys.argv[2]] for n in range(12)])
        loader = samples.loader(4, shuffle=False, num_workers=2, multiprocessing_context="fork", timeout=60)
        print(torch.cat([batch[sys.argv[2]] for batch in loader]).equal(expected))
    """
    assert run_python(source, write_lerobot(tmp_path, [12]), CAMERA, video_of(tmp_path)) == "True"


def test_a_long_videos_index_is_kept_until_the_video_changes(tmp_path, cache_folder):
    video = next(write_lerobot(tmp_path, [30]).rglob("*.mp4"))
    for episode, group in ((1, "12"), (2, "7")):
        frames = [picture(episode, step % 50) for step in range(2000)]
        write_video(video, frames, options={"g": group, "preset": "ultrafast"})
        expected = decode_in_order(video)[:30]
        for _ in range(2):
            assert_same(dx.open_dataset(tmp_path).read("0", CAMERA), expected)
        assert len(list(cache_folder.rglob("*.json"))) == episode


def test_a_span_may_end_on_its_last_frame_unless_the_next_starts_there(tmp_path):
    numbered(video_of(write_lerobot(tmp_path, [4, 3])), 7)
    set_spans(tmp_path, [(0, 0.3), (0.4, 0.6)])
    data = dx.open_dataset(tmp_path)
    assert (numbers(data, "0"), numbers(data, "1"), data.problems) == ([0, 1, 2, 3], [4, 5, 6], ())
    set_spans(tmp_path, [(0, 0.3), (0.3, 0.6)])
    assert offenders(tmp_path) == {"0"}


def test_a_span_that_is_much_longer_than_its_episode_is_noted(tmp_path):
    numbered(video_of(write_lerobot(tmp_path, [4, 3])), 15)
    set_spans(tmp_path, [(0, 1.2), (1.2, 1.5)])
    [note] = dx.open_dataset(tmp_path).problems
    assert (note.ids, note.is_damage) == (("0",), False) and "much longer" in note.reason


@pytest.mark.parametrize("interval", [2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20])
def test_any_frame_of_h264_with_open_groups_can_be_read_alone(tmp_path, interval):
    path = video_of(write_lerobot(tmp_path, [44]))
    options = {"x264-params": f"keyint={interval}:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
    write_video(path, [picture(0, step) for step in range(44)], options=options)
    data, expected = dx.open_dataset(tmp_path), decode_in_order(path)
    for step in [*range(43, -1, -1), *range(10, 44)]:
        assert_same(data.read("0", CAMERA, step, step + 1)[0], expected[step])


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_video_with_a_rotation_tag_is_upright_wherever_it_is_read(tmp_path, degrees):
    path = video_of(root := write_lerobot(tmp_path / "set", [14, 3]))
    upright = np.rot90(decode_in_order(path), degrees // 90, axes=(1, 2))
    tag_rotation(path, degrees)
    data = dx.open_dataset(root, scan=True)
    assert_same(data.read("1", CAMERA), upright[14:])
    takes = {"whole": dx.Take(CAMERA), "small": dx.Take(CAMERA, size=(32, 32), fit="pad")}
    found, expected = (
        dx.Samples(own, takes).get_batch([13, 2]) for own in (data, dx.from_episodes([{CAMERA: upright}]))
    )
    assert_same([found[key] for key in takes], [expected[key] for key in takes])
    with hub_of(root) as hub:
        assert_same(hub.open(scan=True).read("1", CAMERA), upright[14:])
