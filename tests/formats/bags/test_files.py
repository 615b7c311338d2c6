"""Recordings as files and folders: split, cut short, damaged, changed or at a URL."""

import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from rosbags.rosbag1 import Reader
from ruamel.yaml import YAML

import dynexplore as dx
from tests.support import bags
from tests.support.bags import START, TOPICS, frame, problems, teleoperation, write_mcap, write_ros2
from tests.support.data import ARM, assert_same, everything, repeats

EXPECTED = {
    "transitions/action": np.array([[n * 5 / 50, -n * 5 / 50] for n in range(20)]),
    "transitions/observation.images.top": np.stack([frame(n) for n in range(20)]),
    "transitions/observation.state": np.array([[n * 10 / 100, -n * 10 / 100] for n in range(20)]),
    "transitions/timestamp": np.arange(20) / 10,
}


def opened(path, **options):
    return dx.open_dataset(path, dt=0.1, topics=TOPICS, **options)


def data_file(path):
    return path if path.is_file() else next(own for own in path.iterdir() if own.suffix != ".yaml")


def assert_begins_right(data, at_least):
    [(id, found)] = everything(data).items()
    assert at_least <= data.length_of(id)
    assert_same(found, {name: rows[: data.length_of(id)] for name, rows in EXPECTED.items()})


@pytest.mark.parametrize("writer", bags.WRITERS)
def test_every_kind_of_file_gives_the_same_rows(tmp_path, writer):
    data = opened(bags.WRITERS[writer](tmp_path / "run", teleoperation()))
    assert_begins_right(pickle.loads(pickle.dumps(data)), 20)
    assert (data.format, data.ids, data.problems) == ("bag", ("run",), ())


def test_the_real_bag_equals_what_rosbags_reads(outside_data):
    path = outside_data / "bags/pr2-joint-states/joint_states_indexed.bag"
    store = bags.typestore(True)
    with Reader(
        path
    ) as reader:  # Its messages end in stray bytes, which only this function of rosbags lets pass.
        known = store.get_msgdef(bags.JOINTS)
        theirs = [known.deserialize_ros1(raw, 0, known.cls, store)[0] for _, _, raw in reader.messages()]
    data = dx.open_dataset(path)
    assert (
        data.dt == 0.01
        and not data.problems
        and list(data.fields_of("state")) == ["transitions/joint_states.position"]
    )
    by_log = dx.open_dataset(path, clock="log", dt=0.01)  # It was logged very unevenly.
    assert not by_log.problems and by_log.table()["stale_steps"][0] < 0.05 * by_log.lengths[0]
    for member in ("position", "velocity", "effort"):
        assert data.fields[f"transitions/joint_states.{member}"].names == tuple(theirs[0].name)
        found = data.read(data.ids[0], f"joint_states.{member}")
        np.testing.assert_array_equal(found, [getattr(message, member) for message in theirs])


def test_bags_from_ros_own_writer_open_even_if_it_was_killed():
    data = dx.open_dataset(
        Path(__file__).with_name("written_by_rosbag"), topics={"q": "/joints[pan, lift]", "rgb": "/camera"}
    )
    assert data.ids == ("killed", "lz4", "none") and data.lengths[1:].tolist() == [20, 20]
    for id, steps in zip(data.ids, data.lengths, strict=True):
        assert data.read(id, "q").tolist() == [[n, -n] for n in range(steps)]
        assert data.read(id, "rgb")[:, 1, 1].tolist() == [[255, 0, n] for n in range(steps)]
    [loss] = data.losses
    assert 10 <= data.lengths[0] <= 17 and loss.ids == ("killed",)
    assert "killed.bag.active was cut short" in loss.reason and "rosbag reindex" in loss.reason


def test_a_folder_may_mix_formats_and_depths(tmp_path):
    write_mcap(
        tmp_path / "day1/run_10", teleoperation(seed=1), metadata={"episode": {"operator": "left rig"}}
    )
    bags.write_ros1(tmp_path / "day1/run_9", teleoperation(seed=2))
    write_ros2(tmp_path / "run_3", teleoperation(seed=3))
    (tmp_path / "broken.mcap").write_bytes(b"nothing")
    data = opened(tmp_path)
    assert data.ids == ("day1/run_9", "day1/run_10", "run_3")
    assert [data.read(id, "action")[0, 0] for id in data.ids] == [2, 1, 3]
    assert data.metadata_of("day1/run_10")["episode"] == {"operator": "left rig"}
    assert [(loss.place, loss.episodes) for loss in data.losses] == [("broken", 1)]
    assert (
        opened(tmp_path / "run_3/metadata.yaml").ids == opened(tmp_path / "run_3/run_3.db3").ids == ("run_3",)
    )


def test_a_ros_2_folder_may_be_named_like_a_file_and_hold_a_copy_or_renamed_files(tmp_path):
    file = data_file(write_ros2(tmp_path / "run.bag", teleoperation(), storage="MCAP"))
    shutil.copy(file, file.with_name("copy.mcap"))
    for _ in range(2):
        data = opened(tmp_path)
        assert (data.ids, data.problems) == (("run.bag",), ()) and dx.topic_table(data)[
            "messages"
        ].sum() == 320
        file.unlink(missing_ok=True)


def test_another_dataset_in_the_folder_comes_first_unless_topics_are_given(tmp_path):
    write_mcap(tmp_path / "run", teleoperation())
    np.savez(tmp_path / "calibration.npz", matrix=np.eye(3))
    assert (dx.open_dataset(tmp_path).format, opened(tmp_path).format) == ("npz", "bag")
    assert "left out: 1 recording (MCAP or ROS bags). Pass topics=" in problems(dx.open_dataset(tmp_path))
    with pytest.raises(ValueError, match="topics= is for the format 'bag', and arm is 'lerobot'"):
        dx.open_dataset(ARM, topics=TOPICS)


def write_split(folder, storage):
    """Three files, with the metadata that ROS 2 writes for them."""
    messages, names = teleoperation(), []
    folder.mkdir()
    for n in range(3):
        own = [message for message in messages if (message.logged - START) // (7 * 10**8) == n]
        part = write_ros2(folder.with_name(f"part{n}"), own, storage=storage)
        names.append(data_file(part).rename(folder / f"run_{n}{data_file(part).suffix}").name)
    said = YAML(typ="safe").load(part / "metadata.yaml")
    said["rosbag2_bagfile_information"] |= {"relative_file_paths": names, "message_count": len(messages)}
    YAML().dump(said, folder / "metadata.yaml")
    return [folder / name for name in names]


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_split_recording_is_one_trajectory_and_a_missing_part_is_stale(tmp_path, storage):
    parts = write_split(tmp_path / "run", storage)
    assert_begins_right(opened(tmp_path / "run"), 20)
    parts[1].unlink()
    data = opened(tmp_path / "run")
    assert f"lists {parts[1].name}, which is missing" in str(*data.losses)
    with pytest.warns(dx.DataLossWarning):
        assert dx.Samples(data, {"action": 0}).anchors.steps.tolist() == [*range(8), *range(14, 20)]


def test_a_file_of_humble_has_no_schemas_so_ros_own_types_are_used(tmp_path):
    own = [bags.Message("/hand", "lab/msg/Hand", time, {}) for time in bags.ticks(10, 2)]
    path = write_ros2(tmp_path / "run", teleoperation() + own)
    with closing(sqlite3.connect(data_file(path))) as database:
        database.execute("DROP TABLE message_definitions")
    assert_begins_right(opened(path), 20)
    assert "/hand: left out: the file has no schema for its type lab/msg/Hand" in problems(
        dx.open_dataset(path)
    )


@pytest.mark.parametrize(
    "writer", ["mcap zstd", "mcap plain", "mcap without chunks", "ros1", "ros1 lz4", "ros2 sqlite"]
)
def test_a_recording_that_was_cut_short_keeps_its_beginning_and_reports_the_loss(tmp_path, writer):
    path = data_file(bags.WRITERS[writer](tmp_path / "run", teleoperation()))
    size = path.stat().st_size
    for share, at_least in ((0.8, 12), (0.6, 6)):
        os.truncate(path, int(size * share))
        data = opened(path)
        assert_begins_right(data, at_least)
        assert data.lengths[0] < 20 and data.losses[0].ids == ("run",)
        assert f"{path} " in problems(data) and "was cut short" in problems(data)
    os.truncate(path, 40)
    with pytest.raises(dx.DatasetError, match=f"{path} .*(cut short|damaged)"):
        opened(path)


def garble(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 0x55
    path.write_bytes(content)


@pytest.mark.parametrize("compression", ["ZSTD", "LZ4", "NONE"])
def test_a_damaged_chunk_is_named_and_the_rest_is_kept(tmp_path, compression):
    path = write_mcap(tmp_path / "run", teleoperation(), compression=compression, chunk_size=15_000)
    with path.open("rb") as stream:
        chunk = make_reader(stream).get_summary().chunk_indexes[2]
    garble(path, chunk.chunk_start_offset + chunk.chunk_length - 100)
    data = opened(path)
    assert f"the chunk at byte {chunk.chunk_start_offset + 49 + len(chunk.compression):,} of {path}" in str(
        *data.losses
    )
    with pytest.warns(dx.DataLossWarning):
        steps = dx.Samples(data, {"action": 0}).anchors.steps
    assert 14 <= len(steps) < 20
    np.testing.assert_array_equal(data.read("run", "action")[steps], EXPECTED["transitions/action"][steps])


def test_the_checksum_of_a_chunk_that_opening_only_peeked_into_is_checked_before_its_values_are_given(
    tmp_path,
):
    messages = [bags.compressed("/c", time, frame(n, (100, 100))) for n, time in enumerate(bags.ticks(10, 1))]
    messages += [bags.number("/x", time + 1, 1.2345) for time in bags.ticks(10, 1)]
    path = write_mcap(tmp_path / "run", messages, compression="NONE", chunk_size=100_000)
    garble(path, path.read_bytes().rindex(np.float64(1.2345).tobytes(), 0, 200_000))
    data = dx.open_dataset(path)
    for name in ("x", "c"):
        with pytest.raises(
            dx.DatasetError, match=f"'run', transitions/{name}: the chunk at byte .* checksum"
        ):
            data.read("run", name)


@pytest.mark.parametrize(
    "writer", ["mcap zstd", "mcap plain", "mcap without chunks", "ros1", "ros1 bz2", "ros2 sqlite"]
)
def test_any_changed_byte_gives_a_dataset_or_a_named_error(tmp_path, writer):
    sound = data_file(bags.WRITERS[writer](tmp_path / "sound", teleoperation(0.5)))
    has_checksums, random = writer in ("mcap zstd", "mcap plain"), np.random.default_rng(0)
    for at in random.choice(np.flatnonzero(np.fromfile(sound, np.uint8)), repeats(40, 1500)):
        garble(path := shutil.copy(sound, tmp_path / f"run{sound.suffix}"), at)
        try:
            found = everything(data := opened(path))["run"]
        except dx.DatasetError as error:
            assert "run" in str(error)  # noqa: PT017
        else:
            if has_checksums and not data.losses:
                assert_same(found, {name: rows[:5] for name, rows in EXPECTED.items()})


def test_a_type_whose_name_is_no_text_is_damage(tmp_path):
    path = data_file(write_ros2(tmp_path / "run", teleoperation(0.5)))
    path.write_bytes(path.read_bytes().replace(b"JointState", b"Joint\xfftate"))
    with pytest.raises(dx.DatasetError, match=f"{path} is damaged"):
        opened(path)


def test_a_file_that_is_compressed_whole_says_how_to_open_it(tmp_path):
    with pytest.raises(dx.DatasetError, match=r"run.db3.zstd is compressed as a whole.*`zstd -d`"):
        opened(write_ros2(tmp_path / "run", teleoperation(), compression="FILE"))


@pytest.mark.parametrize("field", ["action", "observation.images.top"])
def test_a_file_that_changed_after_opening_is_noticed(tmp_path, field):
    data = opened(write_mcap(tmp_path / "run", teleoperation()))
    write_mcap(tmp_path / "run", teleoperation(3))
    with pytest.raises(dx.DatasetChangedError):
        data.read("run", field)


@pytest.mark.parametrize("writer", ["mcap plain", "ros1 lz4", "ros2 sqlite"])
def test_a_url_opens_like_a_path(tmp_path, writer):
    import fsspec

    bags.WRITERS[writer](tmp_path / "set/run", teleoperation())
    (memory := fsspec.filesystem("memory")).put(
        str(tmp_path / "set"), url := f"memory://{tmp_path.name}", recursive=True
    )
    try:
        assert_begins_right(opened(url), 20)
    finally:
        memory.rm(url, recursive=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dt": 0.05, "topics": {"a": ["/leader", "/follower[pan]"]}, "clock": "log", "on_change": "/leader"},
    ],
)
def test_decisions_save_the_topics_and_the_rate(tmp_path, options):
    data = dx.open_dataset(write_mcap(tmp_path / "run", teleoperation()), **options).trim({"run": (2, None)})
    data.save(saved := tmp_path / "decisions.json")
    again = dx.open_dataset(saved)
    assert (again.dt, again.fingerprint, again.metadata) == (data.dt, data.fingerprint, data.metadata)
    with pytest.raises(ValueError, match="holds decisions, which say how their dataset is opened"):
        dx.open_dataset(saved, topics=TOPICS)


def test_a_folder_of_cached_pictures_tells_two_rates_apart(tmp_path):
    path, cache = write_mcap(tmp_path / "run", teleoperation()), dx.Cache(tmp_path / "cache")
    for dt, shown in ((0.1, 4), (0.2, 8)):
        samples = dx.Samples(dx.open_dataset(path, dt=dt, topics={"c": "/top/image"}), {"c": 0}, cache=cache)
        assert samples[4]["c"].sum() == frame(shown).sum()
