"""LeRobot with many files, which opens from ``meta``, and with a row group for each episode."""

import json
import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dynexplore as dx
from tests.support.data import assert_same, problems
from tests.support.lerobot import CAMERA, edit_info
from tests.support.many_episodes import TASKS, episode_table, signal, write_many

LENGTHS = [5 + n % 4 for n in range(260)]
ODD = "data/chunk-000/episode_000003.parquet"  # Of 8 steps. Opening does not look into it.


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write_many(tmp_path_factory.mktemp("many") / "set", LENGTHS, 2, [CAMERA])


@pytest.fixture
def root(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "set")


def rewritten(change):
    return lambda path: pq.write_table(change(pq.read_table(path)), path)


def with_column(name, values):
    return rewritten(lambda table: table.set_column(table.column_names.index(name), name, pa.array(values)))


IN_FLOAT64 = with_column("action", np.full((8, 14), 0.1).tolist())
HARMS = {
    "no Parquet footer": lambda path: os.truncate(path, 2000),
    "8 rows, but .* has 6 rows of episode 3": rewritten(lambda table: table[:6]),
    "has none": rewritten(lambda table: table[:0]),
    "has 8 rows of episode 7": lambda path: pq.write_table(episode_table(7, 8), path),
    "4 rows of episode 3.* 4 rows of episode 3": rewritten(lambda t: pa.concat_tables([t[4:], t[:4]])),
    "task_index 0, but .* has 9": with_column("task_index", [0] * 7 + [9]),
    r"float32 \[14\] in the other files, and absent": rewritten(lambda table: table.drop_columns("action")),
    r"and float32 \[7\]": with_column("action", pa.array([[1] * 7] * 8, pa.list_(pa.float32()))),
    r"and float64 \[14\]": IN_FLOAT64,
}


def test_meta_gives_what_a_scan_does(sound):
    data, scanned = pickle.loads(pickle.dumps(dx.open_dataset(sound))), dx.open_dataset(sound, scan=True)
    assert data.table().equals(scanned.table()) and data.metadata_of("4")["task"] == TASKS[1]
    assert (data.fields, data.problems, data.fingerprint) == (scanned.fields, (), scanned.fingerprint)
    assert_same(data.read("3", "action"), signal(3, 8, "action"))
    assert_same(data.read("3", CAMERA), scanned.read("3", CAMERA))


@pytest.mark.parametrize("said", HARMS)
def test_a_file_that_is_not_as_listed_is_an_error_when_read_and_a_finding(root, said):
    HARMS[said](root / ODD)
    data = dx.open_dataset(root)
    assert data.lengths.tolist() == LENGTHS
    with pytest.raises(dx.DatasetError, match=f"trajectory '3', .*{said}.* scan=True"):
        data.read("3", "action", 0, 1)
    assert_same(data.read("2", "action"), signal(2, 7, "action"))
    report = dx.audit_dataset(data.select(["3", "4", "5"]), progress=False)
    assert {id for f in report.findings if f.code == "unreadable" for id in f.offenders} == {"3"}
    assert len(dx.Samples(data.select(["2", "3"]).exclude(["3"]), {"action": 0})) == 7


def test_a_video_goes_by_the_timestamps_of_its_own_episode(root):
    frames = dx.open_dataset(root).read("3", CAMERA)
    with_column("timestamp", np.array([0, 2, 2, 3, 4, 5, 6, 7], "f4") / 10)(root / ODD)
    assert_same(dx.open_dataset(root).read("3", CAMERA, 0, 4), frames[[0, 2, 2, 3]])
    os.truncate(root / ODD, 2000)
    with pytest.raises(dx.DatasetError, match="no Parquet footer"):
        dx.open_dataset(root).read("3", CAMERA)


def test_a_file_that_changes_before_its_first_read_is_noticed(root):
    data = dx.open_dataset(root)
    with_column("index", np.arange(8) + 10**12)(root / ODD)
    with pytest.raises(dx.DatasetChangedError):
        data.read("3", "action")


def test_decisions_that_were_made_on_a_scan_open_without_asking_for_one(root, tmp_path):
    IN_FLOAT64(root / ODD)
    dx.open_dataset(root, scan=True).select(["2", "3"]).save(tmp_path / "kept.json")
    assert_same(dx.open_dataset(tmp_path / "kept.json").read("3", "action"), np.full((8, 14), 0.1))


def list_two_tasks(root):
    path = root / "meta/episodes.jsonl"
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    entries[3]["tasks"].insert(0, TASKS[1])
    path.write_text("\n".join(map(json.dumps, entries)))


@pytest.mark.parametrize(
    "doubt",
    [
        lambda root: edit_info(root, lambda info: info.update(total_frames=5)),
        lambda root: (root / "data/chunk-000/episode_000005.parquet").unlink(),
        lambda root: (root / "data/chunk-000/episode_000005.parquet").write_bytes(b""),
        lambda root: pq.write_table(episode_table(260, 5), root / "data/chunk-000/episode_000260.parquet"),
        lambda root: IN_FLOAT64(root / "data/chunk-000/episode_000259.parquet"),
        list_two_tasks,
    ],
    ids=["totals", "absent", "empty", "unlisted", "the last file differs", "several tasks"],
)
def test_any_doubt_of_meta_has_the_files_scanned(root, doubt):
    rewritten(lambda table: table[:6])(root / ODD)
    doubt(root)
    data = dx.open_dataset(root)
    assert data.length_of("3") == 6 and "length says 8" in problems(data)["3"]
    assert data.metadata_of("3")["task"] == TASKS[0]


def test_reading_ahead_gives_each_episode_its_own_rows_and_its_own_damage(tmp_path):
    root = write_many(tmp_path, LENGTHS[:40], 3)
    [path] = root.glob("data/*/*.parquet")
    chunk = pq.read_metadata(path).row_group(20).column(1)
    with path.open("r+b") as stream:
        stream.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        stream.write(b"\xff" * 40)
    data = dx.open_dataset(root)
    for n in [*range(20), *range(21, 40), 5]:
        rows = data.read(str(n), "action")
        assert_same(rows, signal(n, LENGTHS[n], "action"))
        rows[:] = 0
    with pytest.raises(dx.DatasetError, match=r"trajectory '20'.* damaged"):
        data.read("20", "action")
    data.save(tmp_path / "all.json")
    assert dx.open_dataset(tmp_path / "all.json").ids == data.ids
