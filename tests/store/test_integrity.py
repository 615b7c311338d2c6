"""Damage never reaches a model, and a commit costs what it adds."""

import json
import os
import shutil

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import dynexplore as dx
from dynexplore.cli import main
from tests.support.data import assert_same, contents, counting, run_python, write_robomimic, write_store


def flip(path, values):
    content = bytearray(path.read_bytes())
    content[content.index(values.tobytes()) + 3] ^= 0x40
    path.write_bytes(content)


def listed_by_another_program(root):
    return [
        e["id"]
        for shard in json.loads((root / "manifest.json").read_text())["shards"]
        for e in shard["trajectories"]
    ]


def killed_writer(root, count):
    source = """
        import os, sys, dynexplore as dx
        from tests.support.data import counting
        writer = dx.DynamicsShardWriter(sys.argv[1], {}, 1)
        for n in range(int(sys.argv[2])):
            writer.manifest["generation_progress"].setdefault("rejections", []).append({"id": f"r{n}"})
            writer.add_trajectory(f"e{n}", *counting(n, 3))
        os._exit(0)
    """
    run_python(source, root, count)
    return root


READS = {
    "read": lambda data: data.read("e3", "q", 4, 5),
    "windows": lambda data: dx.DynamicsWindowDataset(data, "train", 2).get_batch(range(25)),
    "preloading": lambda data: dx.DynamicsWindowDataset(data, "train", 2).enable_device_cache("cpu", 1e6),
    "samples": lambda data: list(dx.Samples(data, {"q": 0}).loader(8)),
    "contexts": lambda data: dx.TrajectorySource(data, obs="q", actions="action", step_dt=1).peek_context(
        3, 0, dx.SequenceSpecCfg(1, 1)
    ),
    "statistics": dx.statistics,
    "figure": lambda data: dx.plots.trajectory(data, "e3"),
    "convert": lambda data: dx.convert(data, data.path.with_name("copy")),
}


@pytest.mark.parametrize("has_sums", [True, False], ids=["with sums", "older"])
@pytest.mark.parametrize("how", READS)
def test_a_flipped_bit_is_an_error_with_its_place_on_every_read_path(tmp_path, how, has_sums):
    root = write_store(tmp_path / "store", [6] * 5, per_shard=3)
    flip(root / "shard-000001.h5", counting(3, 6)[0]["q"])
    if not has_sums:
        (root / "shard-000001.h5.sums").unlink()
    data = dx.open_dataset(root)
    with pytest.raises(dx.DatasetError, match=r"'e3', \w+/\w+: .*shard-000001.h5 has a checksum mismatch"):
        READS[how](data)
    assert_same(data.read("e4" if has_sums else "e2", "q"), counting(4 if has_sums else 2, 6)[0]["q"])


def test_only_the_blocks_that_a_read_touches_are_checked(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(40, 300, 300, 3), dtype="u1")
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("e", None, {"image": frames}, split="train")
    flip(tmp_path / "shard-000000.h5", frames[30])
    samples, counters = dx.Samples(tmp_path, {"image": [0, 1]}), psutil.Process().io_counters
    samples[0]
    before = counters().read_chars
    assert_same(samples[28]["image"], frames[28:30])
    assert counters().read_chars - before < 3 * frames[0].nbytes
    with pytest.raises(dx.DatasetError, match="rows 30 to 30"):
        samples[29]


def test_verify_lists_all_damage_and_convert_saves_the_rest(tmp_path):
    root = write_store(tmp_path / "store", [6] * 8)
    flip(root / "shard-000000.h5", counting(1, 6)[0]["q"])
    flip(root / "shard-000003.h5", counting(6, 6)[1]["action"])
    (root / "shard-000001.h5").unlink()
    result = CliRunner().invoke(main, ["verify", str(root)])
    assert result.exit_code and all(
        part in result.output for part in ("e1 (states/q)", "e6 (transitions/action)", "e2, e3")
    )
    saved = dx.open_dataset(dx.convert(root, tmp_path / "saved", reject_invalid=True))
    assert saved.ids == ("e0", "e4", "e5", "e7") and len(dx.rejections(saved)) == 4


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest["metadata"].update(dt=0.3),
        lambda manifest: manifest["shards"][0]["trajectories"][0].update(split="test"),
        lambda manifest: manifest["shards"][0]["trajectories"].pop(),
        lambda manifest: manifest["shards"].pop(),
    ],
)
def test_an_edited_manifest_is_refused_until_it_is_accepted(store, change):
    change(manifest := dx.load_manifest(store))
    (store / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(dx.DatasetError, match=r"was changed after it was written.*verify --accept"):
        dx.open_dataset(store)
    assert CliRunner().invoke(main, ["verify", "--accept", str(store)]).exit_code == 0
    assert dx.open_dataset(store).fingerprint == dx.dataset_fingerprint(manifest)


def test_another_programs_append_is_no_damage_and_is_sealed_by_our_next_commit(tmp_path):
    root, other = write_store(tmp_path / "ours", [3] * 2), write_store(tmp_path / "theirs", [3] * 4)
    shutil.copy(other / "shard-000001.h5", root)
    manifest = dx.load_manifest(other) | {"generation_progress": {"next": 4}}
    (root / "manifest.json").write_text(json.dumps(manifest, indent=2))
    assert dx.load_manifest(root, verify=True) == manifest
    write_store(root, [3], first=4, resume=True)
    (root / "manifest.json").write_text((root / "manifest.json").read_text().replace('"e3"', '"e7"'))
    with pytest.raises(dx.DatasetError, match="was changed"):
        dx.open_dataset(root)


def test_a_killed_writers_commits_are_seen_and_closing_lists_them_for_everyone(tmp_path):
    root = killed_writer(tmp_path, 120)
    ids, earlier = [f"e{n}" for n in range(120)], listed_by_another_program(root)
    data = dx.open_dataset(root)
    assert list(data.ids) == ids and 0 < len(earlier) < 120 and earlier == ids[: len(earlier)]
    assert dx.load_manifest(root)["generation_progress"]["rejections"] == [
        {"id": f"r{n}"} for n in range(120)
    ]
    dx.DynamicsShardWriter(root, {}, resume=True).close()
    assert listed_by_another_program(root) == ids and dx.open_dataset(root).fingerprint == data.fingerprint


def test_every_changed_byte_of_a_journal_or_of_sums_gives_every_commit_or_an_error(tmp_path):
    root, refused = killed_writer(tmp_path, 2), 0
    truth = dx.load_manifest(root)
    for path in (root / "manifest.journal", root / "shard-000001.h5.sums"):
        original = path.read_bytes()
        for at in range(len(original)):
            path.write_bytes(original[:at] + bytes([original[at] ^ 1 << at % 8]) + original[at + 1 :])
            try:
                assert dx.load_manifest(root) == truth
                assert_same(dx.open_dataset(root).read("e1", "q"), counting(1, 3)[0]["q"])
            except dx.DatasetError:
                refused += 1
        path.write_bytes(original)
    assert refused == (root / "manifest.journal").stat().st_size


def test_a_journal_cut_anywhere_gives_an_earlier_commit_and_resumes(tmp_path):
    root = killed_writer(tmp_path / "whole", 3)
    original, sizes = (root / "manifest.journal").read_bytes(), set()
    for end in range(0, len(original), 37):
        copy = shutil.copytree(root, tmp_path / str(end))
        (copy / "manifest.journal").write_bytes(original[:end])
        sizes.add(size := len(dx.open_dataset(copy)))
        assert len(dx.open_dataset(write_store(copy, [3], first=size, resume=True))) == size + 1
    assert sizes == {0, 1, 2}


def test_the_bytes_written_grow_with_the_store_and_its_ledger(tmp_path):
    def written(count):
        before = psutil.Process().io_counters().write_chars
        with dx.DynamicsShardWriter(tmp_path / str(count), {}, 1) as writer:
            rejections = writer.manifest["generation_progress"].setdefault("rejections", [])
            for number in range(count):
                rejections.append({"reason": "x" * 2000})
                writer.add_trajectory(str(number), None, {"a": [1.0]}, metadata={"note": "x" * 2000})
        return psutil.Process().io_counters().write_chars - before

    assert written(200) < 6 * written(40)


def test_committed_ids_are_a_set_as_of_the_call(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}, 1) as writer:
        writer.add_trajectory("a", None, {"x": [1.0]})
        before = writer.committed_ids
        writer.add_trajectory("b", None, {"x": [1.0]})
    assert before == {"a"} and {"a", "b"} - before == {"b"} and before.union("c") == {"a", "c"}


def test_large_trajectories_are_committed_by_their_bytes(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        for number in range(2):
            writer.add_trajectory(str(number), None, {"image": np.zeros((130, 1 << 20), "u1")})
            assert len(writer.committed_ids) == 2 * number


def test_a_resumed_recording_has_the_fingerprint_of_an_unbroken_one(tmp_path):
    options = {"trajectories_per_shard": 2, "resume": True}
    dx.record("CartPole-v1", tmp_path / "parts", episodes=2, **options)
    parts, whole = (
        dx.record("CartPole-v1", tmp_path / name, episodes=5, **options) for name in ("parts", "whole")
    )
    assert parts.fingerprint == whole.fingerprint


def test_an_empty_destination_is_filled_in_place_and_two_files_of_one_task_merge(tmp_path, monkeypatch):
    files = [write_robomimic(tmp_path / f"{n}.hdf5", [4] * n, total=4 * n, env="Lift") for n in (2, 3)]
    stores = [dx.convert(file, file.with_suffix("")) for file in files]
    (tmp_path / "out").mkdir(mode=0o700)
    monkeypatch.chdir(tmp_path / "out")
    merged = dx.merge(stores, ".", prefix_ids=True)
    assert (len(merged), merged.metadata["env"], (tmp_path / "out").stat().st_mode & 0o777) == (
        5,
        "Lift",
        0o700,
    )
    assert [own["metadata"] for own in merged.metadata["merged_from"]] == [{"total": 8}, {"total": 12}]
    assert set(os.listdir()) == set(contents(tmp_path / "out"))  # noqa: PTH208


def test_merging_does_not_make_an_open_reader_hash_its_shards(tmp_path):
    data, counters = dx.open_dataset(write_store(tmp_path / "store", [50_000])), psutil.Process().io_counters
    data.read("e0", "q", 0, 1)
    dx.merge([data], tmp_path / "merged")
    before = counters().read_chars
    data.read("e0", "q", 0, 1)
    assert counters().read_chars - before < 10_000
