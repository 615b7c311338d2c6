"""Exports to LeRobot, read back here. ``make peers`` reads them with the real LeRobot."""

import errno
import itertools
import json
import os
import signal

import av
import numpy as np
import pytest
from click.testing import CliRunner

import dynexplore as dx
from dynexplore.cli import main
from tests.faults.jobs import watching_io
from tests.support import exports
from tests.support.data import contents, damage_array, repeats
from tests.support.exports import ARM
from tests.support.lerobot import CAMERA, decode_in_order, edit_info, write_lerobot, write_video
from tests.support.rotation import tag_rotation


def rows(data, name):
    return np.concatenate([data.read(id, name) for id in data.ids])


def video_bytes(root):
    return sum(path.stat().st_size for path in root.rglob("*.mp4"))


def features_of(root):
    return json.loads((root / "meta/info.json").read_text())["features"]


def assert_describes(said, values):
    """Against NumPy. A camera's are of a sample of its pixels."""
    is_camera = values.ndim == 4
    values = (values / 255 if is_camera else values).reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    values = values.astype(float)
    expected = {"mean": values.mean(axis=0), "std": values.std(axis=0)}
    if not is_camera:
        expected |= {"min": values.min(axis=0), "max": values.max(axis=0)}
        expected |= {f"q{n:02}": np.percentile(values, n, axis=0) for n in (1, 10, 50, 90, 99)}
    for name, value in expected.items():
        np.testing.assert_allclose(
            np.ravel(said[name]), value, 1e-6, 0.02 if is_camera else 1e-9, err_msg=name
        )


@pytest.mark.parametrize("format", ["lerobot", "lerobot-v2"])
@pytest.mark.parametrize("make", exports.SOURCES)
def test_values_tasks_and_statistics_are_the_sources(tmp_path, make, format):
    export = exports.export(make, tmp_path, format)
    data, overall = dx.open_dataset(export.root), json.loads((export.root / "meta/stats.json").read_text())
    assert data.problems == ()
    entries = exports.entries(export.root)
    if format == "lerobot-v2":
        lines = (export.root / "meta/episodes_stats.jsonl").read_text().splitlines()
        each = [json.loads(line)["stats"] for line in lines]
    else:
        each = [{k: {n: e[f"stats/{k}/{n}"] for n in own} for k, own in overall.items()} for e in entries]
    for number, expected in enumerate(export.episodes):
        spans = [span for span in data.spans(str(number)) if span.name == "task"]
        assert [span.value for span in spans for _ in range(span.start, span.stop)] == expected["task"]
        assert entries[number]["tasks"] == list(dict.fromkeys(expected["task"]))
        for key in expected.keys() - {"task"}:
            export.assert_holds(number, key, data.read(str(number), key))
            assert_describes(each[number][key], expected[key])
            assert each[number][key]["count"] == [len(expected[key])]
    for key in export.episodes[0].keys() - {"task"}:
        assert_describes(overall[key], np.concatenate([episode[key] for episode in export.episodes]))


def test_an_untrimmed_video_is_copied_bit_for_bit_with_tasks_names_and_splits(tmp_path):
    assert (
        CliRunner().invoke(main, ["convert", str(ARM), str(tmp_path), "--format", "lerobot"]).exit_code == 0
    )
    source, copy = dx.open_dataset(ARM), dx.open_dataset(tmp_path)
    assert contents(tmp_path / "videos") == contents(ARM / "videos")
    assert features_of(tmp_path) == features_of(ARM)
    assert (copy.splits, dict(copy.fields), copy.dt) == (source.splits, dict(source.fields), source.dt)
    assert copy.table()["task"].equals(source.table()["task"])


def test_the_report_names_held_out_splits_and_the_excluded_frames_that_a_copied_video_keeps(tmp_path):
    data = dx.open_dataset(ARM).select(["0", "1"])
    whole = dx.convert(data.resplit(validation=[]), tmp_path / "whole", format="lerobot")
    assert "splits" not in str(whole.left_out)
    trimmed = data.resplit(validation=["1"]).trim({"0": (11, 41), "1": (5, 30)})
    report = dx.convert(trimmed, tmp_path / "trimmed", format="lerobot")
    assert (
        'splits: LeRobot, openpi and GR00T train on all of them. For those, export data.select(split="train")'
        in str(report)
    )
    [video] = (report.path / "videos" / CAMERA).rglob("*.mp4")
    with av.open(str(video)) as container:
        unused = sum(1 for _ in container.decode(video=0)) - 55
    assert unused > 1 and f"{CAMERA}: its copied video keeps {unused} frames" in str(report)


def test_a_trimmed_video_keeps_its_size_per_frame_and_a_resized_one_is_encoded(tmp_path):
    data = dx.open_dataset(ARM).trim({str(n): (11, 41) for n in range(24)})
    dx.convert(data, tmp_path / "trimmed", format="lerobot")
    assert 0.4 < video_bytes(tmp_path / "trimmed") / video_bytes(ARM) < 0.6  # 720 of 1,530 steps.
    few, expected = (
        data.select(["0", "5"]),
        dx.Samples(data.select(["0", "5"]), {"x": dx.Take(CAMERA, 0, size=(64, 80))}),
    )
    for format, error in (("lerobot", 5), ("store", 0)):
        small = dx.open_dataset(dx.convert(few, tmp_path / format, format=format, size=(64, 80)))
        assert (
            np.abs(rows(small, CAMERA) - expected.get_batch(range(60))["x"].numpy().astype(int)).mean()
            <= error
        )


@pytest.mark.parametrize("make", [exports.reordered, exports.trimmed, exports.annotated])
def test_copied_video_is_in_episode_order_and_in_lerobots_time_base(tmp_path, make):
    export = exports.export(make, tmp_path)
    entries, fps = exports.entries(export.root), 1 / dx.open_dataset(export.root).dt
    ends = [own[f"videos/{CAMERA}/{end}_timestamp"] for own in entries for end in ("from", "to")]
    assert not export.lossy and ends == sorted(ends)
    [path] = export.root.glob(f"videos/{CAMERA}/*/*.mp4")
    frames = decode_in_order(path)
    for number, entry in enumerate(entries):
        export.assert_holds(number, CAMERA, frames[round(ends[2 * number] * fps) :][: entry["length"]])
    write_video(tmp_path / "fresh.mp4", frames[:2], rate=round(fps))
    with av.open(path) as ours, av.open(tmp_path / "fresh.mp4") as fresh:
        assert ours.streams.video[0].time_base == fresh.streams.video[0].time_base
        assert ours.streams.video[0].duration * ours.streams.video[0].time_base * round(fps) == len(frames)


OPEN_GROUPS = "libx264", {"x264-params": "open-gop=1:keyint=8:bframes=3:scenecut=0:b-adapt=0"}


@pytest.mark.parametrize(
    ("video", "turned", "options", "why"),
    [
        (OPEN_GROUPS, 0, {}, "open groups"),
        (("mpeg4", {"g": "9"}), 0, {}, "its codec is mpeg4"),
        ((), 180, {}, "turned by a tag"),
        ((), 0, {"cameras": "av1"}, "its codec is h264"),
    ],
)
def test_video_that_lerobot_could_not_cut_is_encoded_and_described_afresh(
    tmp_path, video, turned, options, why
):
    root = write_lerobot(tmp_path / "set", [9, 12], video=video)
    if turned:
        tag_rotation(next(root.rglob("*.mp4")), turned)
    stale = {"info": {"video.pix_fmt": "yuv444p", "video.preset": "fast"}, "video_info": {"video.codec": "x"}}
    edit_info(root, lambda info: info["features"][CAMERA].update(stale))
    report = dx.convert(root, tmp_path / "out", format="lerobot", **options)
    assert why in repr(report)
    said = features_of(report.path)[CAMERA]
    size = {"video.height": 64, "video.width": 96, "video.fps": 10}
    assert said["info"] == features_of(ARM)[CAMERA]["info"] | size and "video_info" not in said
    assert (
        np.abs(rows(dx.open_dataset(report), CAMERA) - rows(dx.open_dataset(root), CAMERA).astype(int)).mean()
        < 5
    )


def test_a_long_episode_is_encoded_in_parts_that_join_exactly(tmp_path):
    levels = np.arange(340) * 37 % 220 + 16
    camera = np.broadcast_to(levels[:, None, None, None], (340, 16, 16, 3)).astype(np.uint8)
    data = dx.from_episodes([{"image": camera, "action": np.ones((340, 1))}] * 2, dt=1 / 29.97)
    for format in ("lerobot", "lerobot-v2"):
        copy = dx.open_dataset(dx.convert(data, tmp_path / format, format=format, cameras="h264"))
        assert np.abs(copy.read("1", "observation.images.image").mean(axis=(1, 2, 3)) - levels).max() < 4
        assert sorted(path.name for path in copy.path.iterdir()) == ["data", "meta", "videos"]


def test_a_result_that_no_policy_could_train_on_is_refused_with_the_call(tmp_path):
    data, *_ = exports.robomimic(tmp_path)
    call = r'state=\["obs.gripper_qpos", "obs.joint_pos"\] \(--state obs.gripper_qpos --state obs.joint_pos\)'
    with pytest.raises(ValueError, match=f"{call}.*state=\\[\\]"):
        dx.convert(data, tmp_path / "out", format="lerobot", dt=0.1)
    with pytest.raises(ValueError, match="cannot hold pictures"):
        dx.convert(data, tmp_path / "out", format="lerobot", dt=0.1, state="obs.left.rgb")
    assert "observation.state: there is none" in repr(
        dx.convert(data, tmp_path / "out", format="lerobot", dt=0.1, state=[])
    )
    one = dx.convert(data, tmp_path / "one", format="lerobot", dt=0.1, fields=["actions", "obs.gripper_qpos"])
    assert features_of(one.path)["observation.state"]["shape"] == [2]


def test_a_sources_own_index_fields_labels_and_other_spans_are_carried(tmp_path):
    own = {"task_index": np.full(6, 7), "timestamp": 1000 + np.arange(6) / 10, "index": np.arange(6) * 2}
    data = dx.from_episodes([{"action": np.ones((6, 2)), **own}] * 2, dt=0.1)
    first, second = data.ids
    labels = {"operator": "a", "grade": 3, "length": "long", "tags": ["x", 1], "mixed": 1}
    data = data.label(first, **labels).label(second, mixed="one").label(first, steps=(1, 4), slip=0.5)
    for format in ("lerobot", "lerobot-v2"):
        report = dx.convert(data.trim({first: (2, 6)}), tmp_path / format, format=format)
        copy = dx.open_dataset(report)
        assert "task_index: it is called source.task_index" in repr(report)
        for name, values in own.items():
            np.testing.assert_array_equal(copy.read("0", f"source.{name}"), values[2:])
        assert copy.metadata_of("0").items() >= labels.items() and "grade" not in copy.metadata_of("1")
        assert (0, 2, "slip", 0.5) in copy.spans("0") and copy.metadata_of("1")["mixed"] == "one"


def test_statistics_pass_over_what_is_not_finite_and_keep_a_constant_exact(tmp_path):
    values = np.array([[0.1, np.nan, 1], [0.1, np.nan, np.inf], [0.1, np.nan, 3]], "f4")
    data = dx.from_episodes([{"action": values}, {"action": values[1:2]}], dt=0.1)
    said = json.loads((dx.convert(data, tmp_path, format="lerobot").path / "meta/stats.json").read_text())[
        "action"
    ]
    assert (said["mean"], said["std"], said["min"][2]) == ([float(values[0, 0]), 0, 2], [0, 0, 1], 1)


def test_a_loss_stops_it_unless_it_may_go_on(tmp_path):
    root = write_lerobot(tmp_path / "set", [4, 5, 6], 2)
    os.truncate(root / "data/chunk-000/episode_000001.parquet", 900)
    with pytest.raises(dx.DatasetError, match="lost data.*reject_invalid=True"):
        dx.convert(root, tmp_path / "out", format="lerobot")
    report = dx.convert(root, tmp_path / "out", format="lerobot", reject_invalid=True)
    assert report.steps == 10 and "episode_000001.parquet" in repr(report)


def test_encoding_does_not_leave_the_caller_real_time(tmp_path):
    """The AV1 encoder asks for that, and gets it as root, which is the usual user in a container."""
    dx.convert(dx.open_dataset(ARM).select(["0"]), tmp_path / "out", format="lerobot", size=(64, 80))
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


def test_a_source_without_a_rate_is_refused(store, tmp_path):
    with pytest.raises(ValueError, match="Pass dt"):
        dx.convert(store, tmp_path / "out", format="lerobot")


@pytest.mark.parametrize("fault", ["kill", "full disk"])
@pytest.mark.parametrize("in_place", [False, True])
def test_an_export_appears_whole_or_not_at_all(store, tmp_path, fault, in_place):
    def export(target):
        return dx.convert(store, target, format="lerobot", dt=0.1, action=[], progress=False)

    def strike():
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError(errno.ENOSPC, "injected")

    expected = contents(export(tmp_path / "whole").path)
    for moment in itertools.count(step=repeats(29, 1)):
        target, calls = tmp_path / str(moment), itertools.count()
        if in_place:
            target.mkdir()
        if (child := os.fork()) == 0:
            try:
                with watching_io(lambda *_: next(calls) == moment and strike()):  # noqa: B023
                    export(target)
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        if not (target / "meta").exists():
            export(target)
        assert contents(target).items() >= expected.items()
        if not status and moment > 50:
            break


def test_a_matrix_that_is_named_as_a_state_is_flattened(tmp_path):
    data, *_ = exports.matrices(tmp_path)
    copy = dx.open_dataset(dx.convert(data, tmp_path, format="lerobot", dt=0.1, environment_state="pose"))
    expected = data.read(data.ids[1], "pose").reshape(-1, 6)
    np.testing.assert_array_equal(copy.read("1", "observation.environment_state"), expected)


@pytest.mark.parametrize("version", [2, 3])
def test_any_order_cuts_and_shifts_of_copied_video_keep_every_frame_exact(tmp_path, monkeypatch, version):
    video = "libx264", {"g": "7", "bf": "3", "sc_threshold": "0"}
    source = dx.open_dataset(write_lerobot(tmp_path / "set", [20, 1, 23, 16], version, video=video))
    random = np.random.default_rng(version)
    for trial in range(8):
        if trial == 6:  # From here on, each stretch of video and each episode's rows get a file of their own.
            monkeypatch.setattr("dynexplore.export.lerobot.videos.VIDEO_FILE_MB", 0)
            monkeypatch.setattr("dynexplore.sampling.as_lerobot.dataset.DATA_FILE_MB", 0)
        data = source.select(random.permutation(source.ids).tolist())
        cuts = {id: [(start, start + 2) for start in random.integers(14, size=2).tolist()] for id in "023"}
        data = data.exclude(steps=cuts).shift({CAMERA: int(random.integers(-2, 3))}, ids=["0", "3"])
        report = dx.convert(data, tmp_path / str(trial), format="lerobot", fields=["action", CAMERA])
        copy = dx.open_dataset(report)
        assert "lossy" not in repr(report) and not copy.problems
        for id in copy.ids:
            origin, start = (copy.metadata_of(id)[name] for name in ("origin_id", "origin_start"))
            for name in ("action", CAMERA):
                expected = data.read(origin, name, start, start + copy.length_of(id))
                np.testing.assert_array_equal(copy.read(id, name), expected)
    assert len(list(report.path.glob("data/*/*"))) == len(copy) and len(list(report.path.rglob("*.mp4"))) > 1


@pytest.mark.parametrize("cameras", ["h264", "png"])
def test_a_picture_that_cannot_be_read_stops_it_by_name_and_leaves_nothing(tmp_path, cameras):
    data, _, options = exports.robomimic(tmp_path)
    damage_array(data.path, "data/demo_2/obs/left/rgb")
    with pytest.raises(dx.DatasetError, match="demo_2.*obs.left.rgb"):
        dx.convert(data.path, tmp_path / "out", format="lerobot", dt=0.1, cameras=cameras, **options)
    assert list(tmp_path.iterdir()) == [data.path]


def test_depth_that_cannot_be_copied_is_encoded_without_loss(tmp_path):
    root = write_lerobot(
        tmp_path / "set", [9, 12], video=OPEN_GROUPS
    )  # Its brightness stands for the levels.
    edit_info(
        root, lambda info: info["features"][CAMERA].update(info={"is_depth_map": True, "video.depth_max": 4})
    )
    data = dx.open_dataset(root).trim({"0": (3, 5)})
    copy = dx.open_dataset(dx.convert(data, tmp_path / "out", format="lerobot"))
    np.testing.assert_array_equal(
        rows(copy, CAMERA), np.delete(rows(data, CAMERA), [0, 1, 2, 5, 6, 7, 8], axis=0)
    )
    with pytest.raises(ValueError, match=r"v2.1 cannot hold the depth video"):
        dx.convert(data, tmp_path / "v2", format="lerobot-v2")
