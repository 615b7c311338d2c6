"""LeRobot v2 and v3, with their quirks."""

import json
import os
import pickle
import re
import shutil
import sys

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import dynexplore as dx
from tests.support.data import Payload, assert_same, everything, problems
from tests.support.lerobot import CAMERA, decode_in_order, picture, png, uneven_in_episode_1, write_lerobot
from tests.support.page import camera_pictures, click, text_of

LENGTHS = [17, 5, 31]


@pytest.fixture(params=[2, 3])
def root(request, tmp_path):
    return write_lerobot(tmp_path / "set", LENGTHS, request.param)


@pytest.fixture
def v2(tmp_path):
    return write_lerobot(tmp_path / "set", LENGTHS, 2)


def test_values_names_rate_and_tasks(root):
    data = pickle.loads(pickle.dumps(dx.open_dataset(root)))
    assert (data.ids, data.lengths.tolist(), data.dt, data.problems) == (("0", "1", "2"), LENGTHS, 0.1, ())
    assert (
        data.fields["transitions/action"].names == ("pan", "lift")
        and data.metadata_of("1")["task"] == "plaçe"
    )
    assert_same(
        data.read("2", "action", 3, 20), np.array([[200 + step, -step] for step in range(3, 20)], "f4")
    )
    assert_same(data.read("1", "wrist", 2), np.stack([picture(1, step) for step in range(2, 5)]))
    assert np.abs(data.read("2", CAMERA, 9, 10)[0] - picture(2, 9).astype(int)).mean() < 8


@pytest.mark.parametrize(
    "video",
    [
        (),
        ("libx264", {"x264-params": "open-gop=1:keyint=8:bframes=3:scenecut=0:b-adapt=0"}),
        ("libsvtav1", {"g": "2"}),
        ("mpeg4", {"g": "9", "bf": "2"}),
    ],
    ids=["h264", "open GOP", "av1", "mpeg4"],
)
def test_random_frames_of_a_shared_video_equal_a_sequential_decode(tmp_path, video):
    data = dx.open_dataset(write_lerobot(tmp_path, LENGTHS, video=video))
    frames = np.split(decode_in_order(next(tmp_path.rglob("*.mp4"))), np.cumsum(LENGTHS)[:-1])
    for episode, step in np.random.default_rng(0).permutation(
        [(n, step) for n in range(3) for step in range(LENGTHS[n])]
    ):
        assert_same(data.read(str(episode), CAMERA, step, step + 2), frames[episode][step : step + 2])
    windows = dx.DynamicsWindowDataset(data, data.splits[0], 2, fields=[CAMERA])
    for item in windows.__getitems__(np.random.default_rng(1).integers(len(windows), size=20)):
        assert_same(item["transitions"][CAMERA], frames[int(item["trajectory_id"])][item["start"] :][:2])


def test_reading_actions_decodes_no_image(root, monkeypatch):
    data = dx.open_dataset(root)
    monkeypatch.delattr(av, "open")
    monkeypatch.delattr(Image, "open")
    assert len(data.read("2", "action")) == 31 and data.fingerprint
    source = dx.TrajectorySource(data, obs="timestamp", actions="action", split=None)
    assert source.resolve_language(source.peek_context(1, 0, dx.SequenceSpecCfg(1, 1))) == {
        "task": [["plaçe"]]
    }


def test_episodes_2_and_0_are_the_same_in_a_subset(root):
    whole, spec = dx.open_dataset(root), dx.SequenceSpecCfg(3, 6)
    part = whole.select(["2", "0"])
    assert_same(everything(part), {id: everything(whole)[id] for id in part.ids})
    sources = [
        dx.TrajectorySource(data, obs=[CAMERA, "wrist"], actions="action", split=None)
        for data in (part, whole)
    ]
    assert_same(
        sources[0].peek_context([0, 1], [28, 1], spec), sources[1].peek_context([2, 0], [28, 1], spec)
    )


def test_a_folder_of_symbolic_links_opens(root, tmp_path):
    shutil.copytree(root, tmp_path / "snapshot", copy_function=os.symlink)
    assert_same(
        everything(dx.open_dataset(tmp_path / "snapshot")),
        everything(dx.open_dataset(root / "meta/info.json")),
    )


def test_metadata_with_a_byte_order_mark_crlf_and_blank_lines_reads_the_same(v2):
    clean = dx.open_dataset(v2)
    for path in (v2 / "meta").iterdir():
        path.write_text("\n" + path.read_text("utf-8").replace("\n", "\n \n"), "utf-8-sig", newline="\r\n")
    tasks = v2 / "meta/tasks.jsonl"
    tasks.write_bytes(tasks.read_bytes().replace(b": 1,", b': "1",'))
    saved = dx.open_dataset(v2)
    assert (saved.metadata, saved.problems) == (clean.metadata, ()) and saved.table().equals(clean.table())


def test_the_data_wins_over_wrong_metadata(tmp_path):
    root = write_lerobot(tmp_path, LENGTHS, 2, total_frames=9, splits={"train": "0:1", "val": "2:70"})
    (root / "meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 3}\n{"episode_index": 8}')
    (root / "meta/tasks.jsonl").write_text("{oops")
    data = dx.open_dataset(root)
    assert (data.lengths.tolist(), data.splits, data.split_seed) == (
        LENGTHS,
        ("train", "test", "validation"),
        None,
    )
    said = " | ".join(map(str, data.problems))
    for part in (
        "total_frames says 9",
        "length says 3",
        "does not list 2",
        "lists the absent 1",
        "val is 2:70",
        "lists 1 in no split",
        "tasks.jsonl: left out",
    ):
        assert part in said


def test_rows_out_of_order_and_across_files_are_put_right(tmp_path):
    root = write_lerobot(tmp_path, LENGTHS)
    expected, path = everything(dx.open_dataset(root)), root / "data/chunk-000/file-000.parquet"
    table = pq.read_table(path)
    pq.write_table(pa.concat_tables([table[10:30], table[:10]]), path)
    pq.write_table(table[30:], path.with_name("file-001.parquet"))
    assert_same(everything(dx.open_dataset(root)), expected)
    pq.write_table(table[17:22], path.with_name("file-002.parquet"))
    data = dx.open_dataset(root)
    assert data.ids == ("0", "2") and re.search("file-000.*file-002", problems(data)["1"])


def test_text_pickles_and_gaps_in_columns(tmp_path):
    columns = {
        "blob": lambda *_: pickle.dumps(Payload(tmp_path / "ran")),
        "note": lambda *_: "text",
        "force": lambda _, step: None if step == 2 else 1.5,
        "pose": lambda *_: [[1, 2], [3, 4]],
        "grip": lambda _, step: None if step == 1 else [1.0, 2.0],
    }
    data = dx.open_dataset(write_lerobot(tmp_path / "set", [5], columns=columns))
    assert (
        problems(data) == dict.fromkeys(("blob", "note"), "left out: it is not numeric")
        and not (tmp_path / "ran").exists()
    )
    assert np.isnan(data.read("0", "force")).tolist() == [False, False, True, False, False]
    assert data.read("0", "pose").shape == (5, 2, 2)
    assert_same(data.read("0", "grip", 0, 3), np.array([[1, 2], [np.nan, np.nan], [1, 2]]))
    assert np.isnan(data.read("0", "grip", 1, 2)).all()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (lambda n, step: [1.0] * (2 + n), "different lengths|Its rows are"),
        (lambda n, step: [1.0] * (2 + (step > 6)), "different lengths"),
        (lambda n, step: None if step > 5 else 1, "values are missing"),
        (lambda n, step: None if (n, step) == (2, 8) else [1, 2], "lists are missing"),
    ],
)
def test_a_column_that_is_no_array_is_named_and_costs_no_episode(tmp_path, version, column, reason):
    data = dx.open_dataset(write_lerobot(tmp_path / "set", [9, 9, 9], version, columns={"odd.one": column}))
    assert re.search(reason, problems(data)["odd.one"])
    assert dx.convert(data, tmp_path / "store", fields=["action"]).trajectories == 3


def test_one_damaged_file_leaves_the_rest_readable(v2):
    os.truncate(v2 / "data/chunk-000/episode_000001.parquet", 900)
    os.truncate(v2 / f"videos/chunk-001/{CAMERA}/episode_000002.mp4", 1500)
    explorer = dx.explore(v2)
    data, explorer.trajectory = explorer.selection, "2"
    assert (
        data.ids == ("0", "2")
        and "no Parquet footer" in problems(data)["data/chunk-000/episode_000001.parquet"]
    )
    assert (
        len(data.read("0", CAMERA)) == 17
        and "damaged or truncated" in text_of(explorer)
        and not explorer.errors
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "episode_000000.mp4 is missing"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda path: path.write_text("ffconcat version 1.0\nfile episode_000001.mp4\n"), "damaged"),
    ],
)
def test_an_absent_video_is_a_problem_by_name_and_costs_only_its_own_frames(v2, tmp_path, damage, message):
    first, *others = sorted(v2.glob(f"videos/*/{CAMERA}/*.mp4"))
    expected = dx.open_dataset(v2).read("2", CAMERA)
    damage(first)
    data = pickle.loads(pickle.dumps(dx.open_dataset(v2)))
    assert "in 1 of 3 episodes (0)" in problems(data)[CAMERA] and message in problems(data)[CAMERA]
    assert_same(data.read("2", CAMERA), expected)
    assert len(data.read("0", "action")) == 17
    with pytest.raises(dx.DatasetError, match=f"trajectory '0', transitions/{CAMERA}: .*{message}"):
        data.read("0", CAMERA, 0, 1)
    explorer = dx.explore(data.select(["0"]))
    assert "cannot be read" in text_of(explorer.tab)
    explorer.open_tab("Trajectories")
    assert "trajectory '0'" in camera_pictures(explorer, "0")[CAMERA] and not explorer.errors
    explorer.close()
    converted = dx.convert(data, tmp_path / "store", reject_invalid=True)
    assert dx.open_dataset(converted).ids == ("1", "2")

    for path in others:
        damage(path)
    data = dx.open_dataset(v2)
    assert f"transitions/{CAMERA}" not in data.fields and message in problems(data)[CAMERA] and len(data) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"video_path": "../{video_key}.mp4"},
        {"video_path": "/tmp/x.mp4"},
        {"data_path": "data/../../x"},
        {"features": {"../../x": {"dtype": "video"}}},
    ],
)
def test_a_path_that_leaves_the_folder_is_refused(v2, change):
    (v2 / "meta/info.json").write_text(json.dumps(json.loads((v2 / "meta/info.json").read_text()) | change))
    with pytest.raises(dx.DatasetError, match="outside the dataset's folder"):
        dx.open_dataset(v2)


def test_without_locators_a_video_is_used_only_if_it_mirrors_its_data_file(tmp_path):
    root = write_lerobot(tmp_path, LENGTHS)
    expected = dx.open_dataset(root).read("2", CAMERA)
    shutil.rmtree(root / "meta/episodes")
    assert_same(dx.open_dataset(root).read("2", CAMERA), expected)
    path = root / "data/chunk-000/file-000.parquet"
    pq.write_table(pq.read_table(path)[17:], path)
    assert "does not say where" in problems(dx.open_dataset(root))[CAMERA]


def test_an_empty_dataset_opens_and_an_unfinalised_one_says_so(tmp_path, monkeypatch):
    assert "no episodes" in str(dx.open_dataset(write_lerobot(tmp_path / "empty", [], 2)).problems)
    root = write_lerobot(tmp_path / "set", [4])
    os.truncate(root / "data/chunk-000/file-000.parquet", 2000)
    with pytest.raises(dx.DatasetError, match="never finalised"):
        dx.open_dataset(root)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match=r"pip install .*\[formats\]"):
        dx.open_dataset(root)


def test_a_damaged_episode_is_a_finding_and_can_be_rejected(tmp_path):
    root = write_lerobot(tmp_path / "set", LENGTHS, 2, columns={"u": uneven_in_episode_1})
    assert [f.offenders for f in dx.audit_dataset(root).findings if f.code == "unreadable"] == [("1",)]
    splits = dx.SplitsTab(root)
    splits.field.value = "transitions/u"
    assert not splits.errors
    with pytest.raises(dx.DatasetError, match="'1', transitions/u"):
        dx.convert(root, tmp_path / "store")
    assert dx.rejections(dx.convert(root, tmp_path / "store", reject_invalid=True))["id"].tolist() == ["1"]


def test_a_copy_whose_video_is_lost_is_still_a_finding(tmp_path):
    columns = {"action": lambda n, step: [float(step**2), 1.5]}
    root = write_lerobot(
        tmp_path, [12, 12], 2, columns=columns | {"wrist": lambda _, step: png(picture(0, step))}
    )
    assert dx.audit_dataset(root).ok  # The videos differ.
    os.truncate(root / f"videos/chunk-000/{CAMERA}/episode_000001.mp4", 900)
    report = dx.audit_dataset(root)
    assert [{f.trajectory, f.other} for f in report.findings if f.other] == [{"0", "1"}]
    assert "pictures cannot be read" in str(report.notes)


def test_files_that_store_a_column_differently_still_share_it(tmp_path):
    columns = {"u": lambda n, step: [0.5] if n else 0.5, "index": lambda n, step: float(step) if n else step}
    data = dx.open_dataset(
        write_lerobot(tmp_path, LENGTHS, 2, columns=columns, splits={"train": "0:2", "holdout": "2:3"})
    )
    assert data.read("0", "u")[:5].tolist() == data.read("1", "u").tolist() == [0.5] * 5
    assert data.read("0", "index").dtype == np.float64 and data.splits == ("train",) * 3


def test_files_found_lost_at_opening_are_findings_until_a_selection_avoids_them(v2):
    def unreadable(data):
        return [f for f in dx.audit_dataset(data).findings if f.code == "unreadable"]

    os.truncate(v2 / "data/chunk-000/episode_000001.parquet", 900)
    (v2 / f"videos/chunk-001/{CAMERA}/episode_000002.mp4").unlink()
    table, *_, video = unreadable(v2)
    assert "episode_000001.parquet" in table.message and video.offenders == ("2",)
    assert "cannot be read" in text_of(dx.SplitsTab(v2))
    tab = dx.AuditTab(v2)
    click(tab, "Exclude every offender")
    assert tab.selection.ids == ("0",) and not unreadable(tab.selection) and not tab.errors


def test_a_column_without_values_in_one_file_is_nan_there(v2):
    path = v2 / "data/chunk-000/episode_000001.parquet"
    table = pq.read_table(path)
    pq.write_table(
        table.drop_columns("action").append_column("action", pa.nulls(5, pa.list_(pa.float32()))), path
    )
    assert np.isnan(dx.open_dataset(v2).read("1", "action")).all()
    assert [(f.code, f.offenders) for f in dx.audit_dataset(v2).findings] == [("nonfinite", ("1",))]
