"""LeRobot at a URL, which opens from ``meta`` alone and is checked as it is read."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dynexplore as dx
from tests.support import exports
from tests.support.data import assert_same, everything, problems
from tests.support.hub import hub_of
from tests.support.lerobot import CAMERA, edit_info
from tests.support.many_episodes import signal, write_many

PUBLIC = ["v30-cosmos-droid", "v21-studio-synthetic-image", "v30-studio-synthetic-video"]


@pytest.mark.parametrize("version", [2, 3])
def test_opening_fetches_only_meta_in_as_many_requests_for_many_episodes_as_for_few(tmp_path, version):
    requests = []
    for episodes in (3, 1100):
        root = write_many(tmp_path / str(episodes), [2] * episodes, version, [CAMERA] * (version == 2))
        with hub_of(root) as hub:
            assert len(hub.open()) == episodes
        assert all(path.startswith("meta/") for path, _ in hub.fetched)
        assert sum(size for _, size in hub.fetched) <= sum(p.stat().st_size for p in root.glob("meta/**/*.*"))
        requests.append([request for request in hub.requests if request[0] != "resolve"])
        assert len(hub.fetched) <= 3
    assert requests[0] == requests[1]


@pytest.mark.parametrize("format", ["lerobot", "lerobot-v2"])
@pytest.mark.parametrize("make", [exports.robomimic, exports.annotated])
def test_it_reads_as_the_same_files_do_on_disk(tmp_path, make, format):
    local = dx.open_dataset(exports.export(make, tmp_path, format).root)
    with hub_of(local.path) as hub:
        data = hub.open()
        assert all(path.startswith("meta/") for path, _ in hub.fetched)
        assert (dict(data.fields), data.problems, data.splits) == (dict(local.fields), (), local.splits)
        assert [(f.kind, f.role) for f in data.fields.values()] == [
            (f.kind, f.role) for f in local.fields.values()
        ]
        data = pickle.loads(pickle.dumps(data))
        assert_same(everything(data), everything(local))
        for id in data.ids:
            assert (data.metadata_of(id), data.spans(id)) == (local.metadata_of(id), local.spans(id))


def test_the_format_says_what_its_fields_are():
    data = dx.open_dataset(exports.ARM)
    found = {meaning: data.fields_of(meaning) for meaning in ("action", "state", "clock", "text")}
    names = "action", "observation.state", "timestamp", "task_index"
    assert list(found.values()) == [[f"transitions/{name}"] for name in names]
    assert len(data.fields_of("picture")) == 2


def test_reading_one_episode_of_a_shared_file_fetches_little_more_than_it(tmp_path):
    root = write_many(tmp_path / "set", [300] * 60, 3)
    with hub_of(root) as hub:
        assert_same(hub.open().read("41", "action"), signal(41, 300, "action"))
    assert sum(size for _, size in hub.fetched) < next(root.glob("data/*/*")).stat().st_size / 5


def lengths_swapped(root):
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    pq.write_table(pa.table(pq.read_table(path).to_pydict() | {"length": [4, 6, 5]}), path)


def cut_short(root):
    path = next(root.glob("data/*/*"))
    pq.write_table(pq.read_table(path)[:-1], path)


def declared(**feature):
    return lambda root: edit_info(root, lambda info: info["features"]["action"].update(feature))


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lengths_swapped, "episode 1 6 rows, but .* has 5 rows of episode 1.* 1 row of episode 2"),
        (cut_short, "puts 15 rows in .* which has 14"),
        (lambda root: next(root.glob("data/*/*")).unlink(), "file-000.parquet is missing"),
        (declared(shape=[7]), r"float32 \[7\] in meta/info.json, and float32 \[14\]"),
        (declared(dtype="int64"), r"int64 \[14\] in meta/info.json, and float32 \[14\]"),
    ],
)
def test_rows_that_are_not_as_meta_says_are_an_error_when_read_and_a_finding(tmp_path, harm, said):
    harm(root := write_many(tmp_path / "set", [4, 5, 6], 3))
    with hub_of(root) as hub:
        data = hub.open()
        with pytest.raises(dx.DatasetError, match=f"trajectory '1'.*{said}.*scan=True"):
            data.read("1", "action")
        findings = dx.audit_dataset(data, progress=False).findings
        assert "1" in {id for finding in findings if finding.code == "unreadable" for id in finding.offenders}
        if harm is lengths_swapped:
            assert_same(hub.open(scan=True).read("1", "action"), signal(1, 5, "action"))


def test_floats_come_in_their_declared_type_as_in_lerobot(tmp_path):
    declared(dtype="float16")(root := write_many(tmp_path / "set", [4], 3))
    with hub_of(root) as hub:
        assert_same(hub.open().read("0", "action"), signal(0, 4, "action").astype(np.float16))


def test_an_absent_camera_is_named_at_opening_and_an_absent_video_by_the_audit(tmp_path):
    root = write_many(tmp_path / "set", [4, 5, 6], 2, [CAMERA])
    edit_info(root, lambda info: info["features"].update(other=info["features"][CAMERA]))
    (root / f"videos/chunk-000/{CAMERA}/episode_000001.mp4").unlink()
    with hub_of(root) as hub:
        data = hub.open()
        assert "is missing" in problems(data)["other"] and len(data.read("2", CAMERA)) == 6
        findings = dx.audit_dataset(data.exclude(fields=["other"]), progress=False).findings
        assert {id for finding in findings if finding.code == "unreadable" for id in finding.offenders} == {
            "1"
        }


@pytest.mark.parametrize("name", ["demonstrations/groot-sim", *(f"real/lerobot/{own}" for own in PUBLIC)])
def test_a_public_dataset_gives_its_local_values(outside_data, name):
    local = dx.open_dataset(outside_data / name)
    with hub_of(local.path) as hub:
        data, id = hub.open(), local.ids[-1]
        is_scanned = any(path.startswith("data/") for path, _ in hub.fetched)
        assert is_scanned == ("v30" in name)  # Their meta does not say in which file an episode is.
        assert (data.ids, list(data.fields), data.spans(id)) == (
            local.ids,
            list(local.fields),
            local.spans(id),
        )
        for field in data.fields:
            np.testing.assert_allclose(data.read(id, field, 1, 3), local.read(id, field, 1, 3), rtol=1e-6)
