import errno
import os

import pytest

import dynexplore as dx
from tests.support.data import assert_same, contents, everything, write_robomimic, write_store


@pytest.fixture
def other(tmp_path):
    return write_store(tmp_path / "other", [2, 6, 4], first=5, split="test", compression="lzf")


def test_a_merged_store_verifies_equals_its_sources_and_merges_again(tmp_path, store, other):
    before = contents(store), contents(other)
    merged = dx.merge([store, write_store(tmp_path / "empty", []), other], tmp_path / "merged")
    dx.load_manifest(merged.path, verify=True)
    assert_same(everything(merged), everything(dx.open_dataset(store)) | everything(dx.open_dataset(other)))
    assert merged.splits == ("train",) * 5 + ("test",) * 3 and (merged.path / "shard-000003.h5").samefile(
        other / "shard-000000.h5"
    )
    again = dx.merge([merged.path, store], tmp_path / "again", prefix_ids=True)
    write_store(again.path, [3], first=9, resume=True)
    assert again.ids[-1] == "store/e4" and len(dx.open_dataset(again.path)) == 14
    assert (contents(store), contents(other)) == before


def test_ledgers_and_their_evidence_are_joined(tmp_path):
    options = {"episodes": 3, "checks": [dx.checks.min_length(20)], "progress": False}
    parts = [dx.record("Hopper-v5", tmp_path / str(seed), seed=seed, **options) for seed in (0, 1)]
    merged = dx.merge(parts, tmp_path / "merged", prefix_ids=["", "b-"])
    table, ledger = dx.rejections(merged), dx.load_manifest(merged.path)["generation_progress"]
    assert table["id"].tolist() == [*dx.rejections(parts[0])["id"], *("b-" + dx.rejections(parts[1])["id"])]
    assert (ledger["accepted"], ledger["rejected"], ledger["next_candidate"]) == (
        6,
        len(table),
        6 + len(table),
    )
    last = table["id"].iloc[-1]
    assert table["candidate"].is_monotonic_increasing
    assert_same(
        dx.rejected_episode(merged, last).read(last, "q"),
        dx.rejected_episode(parts[1], last[2:]).read(last[2:], "q"),
    )


def test_converted_files_merge_also_across_file_systems(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    stores = [dx.convert(write_robomimic(tmp_path / f"{name}.hdf5", [4]), tmp_path / name) for name in "ab"]
    merged = dx.merge(stores, tmp_path / "merged", prefix_ids=True)
    assert merged.ids == ("a/demo_0", "b/demo_0") and len(merged.read("b/demo_0", "actions")) == 4
    assert [origin["name"] for origin in merged.metadata["converted_from"]] == ["a.hdf5", "b.hdf5"]


def damaged(root):
    os.truncate(write_store(root, [2], first=7) / "shard-000000.h5", 9000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: write_store(root, [2]), "duplicate IDs 'e0' are in .*store and .*second"),
        (
            lambda root: write_store(root, [2], first=7, metadata={"dt": 1}),
            r"metadata\['dt'\] is absent in .*store and 1 in",
        ),
        (
            lambda root: dx.convert(write_store(root.with_name("x"), [2], first=7), root, fields=["gear"]),
            "field states/q is",
        ),
        (damaged, "second has a checksum mismatch"),
    ],
)
def test_a_refused_merge_names_the_cause_and_leaves_nothing(tmp_path, store, make, message):
    make(tmp_path / "second")
    before = contents(tmp_path), sorted(tmp_path.iterdir())
    with pytest.raises(ValueError, match=message):
        dx.merge([store, tmp_path / "second"], tmp_path / "merged")
    assert (contents(tmp_path), sorted(tmp_path.iterdir())) == before


def test_the_destination_must_be_free_and_outside_the_sources(store, other):
    with pytest.raises(FileExistsError):
        dx.merge([store], other)
    with pytest.raises(ValueError, match="is a selection"):
        dx.merge([dx.open_dataset(store).select(["e0"])], store.with_name("new"))
    with pytest.raises(ValueError, match="inside the source"):
        dx.merge([store, other], store / "merged")
