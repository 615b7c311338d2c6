"""The format on disk, against golden files and against readers that know only its description."""

import hashlib
import json
import shutil
import subprocess

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import REPOSITORY, assert_same, contents, counting, edit_manifest, write_store


def test_golden_store_gives_the_golden_fingerprint_splits_and_windows(outside_data):
    root = outside_data / "golden/store-v1"
    golden = json.loads((outside_data / "golden/store-v1.json").read_text())
    assert dx.dataset_fingerprint(dx.load_manifest(root, verify=True)) == golden["fingerprint"]
    assert [[id, seed, dx.trajectory_split(id, seed)] for id, seed, _ in golden["splits"]] == golden["splits"]

    def as_lists(value):
        if isinstance(value, dict):
            return {key: as_lists(item) for key, item in value.items()}
        return value if isinstance(value, list) else value.tolist()

    assert len(golden["windows"]) == 18
    for case in golden["windows"]:
        windows = dx.DynamicsWindowDataset(
            root, case["split"], case["history_length"], include_prefix=case["include_prefix"]
        )
        assert (len(windows), windows.fingerprint) == (case["len"], golden["fingerprint"])
        if len(windows):
            assert as_lists(windows.get_batch(range(len(windows)))) == case["all_windows"]


@pytest.mark.parametrize("compression", [None, "lzf", "gzip"])
def test_plain_h5py_reads_a_store_by_the_description_alone(tmp_path, compression):
    root = write_store(tmp_path, [5, 1, 300], split=None, split_seed=3, compression=compression)
    text = (root / "manifest.json").read_text()
    manifest = json.loads(text)
    assert text == json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert set(manifest) == {"schema_version", "metadata", "split_seed", "fields", "shards"}
    assert manifest["fields"] == {
        "states": {"q": {"shape": [2], "dtype": "<f4"}},
        "transitions": {"action": {"shape": [1], "dtype": "<f8"}, "gear": {"shape": [], "dtype": "<i2"}},
    }
    assert [shard["file"] for shard in manifest["shards"]] == ["shard-000000.h5", "shard-000001.h5"]
    assert dx.dataset_fingerprint(manifest) == hashlib.sha256(text.encode()).hexdigest()
    seen = []
    for shard in manifest["shards"]:
        assert hashlib.sha256((root / shard["file"]).read_bytes()).hexdigest() == shard["sha256"]
        with h5py.File(root / shard["file"], "r") as file:
            for position, entry in enumerate(shard["trajectories"]):
                draw = int(hashlib.sha256(f"3:{entry['id']}".encode()).hexdigest()[:16], 16) / 2**64
                assert entry["split"] == ("train" if draw < 0.8 else "validation" if draw < 0.9 else "test")
                assert entry["group"] == str(position)
                expected = counting(len(seen), entry["length"])
                for kind, arrays in zip(("states", "transitions"), expected, strict=True):
                    group = file[f"{position}/{kind}"]
                    assert_same({name: array[()] for name, array in group.items()}, arrays)
                    assert {array.compression for array in group.values()} == {compression}
                seen.append(entry["length"])
    assert seen == [5, 1, 300]


def test_the_same_calls_give_the_same_bytes_and_no_clock_is_stored(tmp_path):
    first, second = (write_store(tmp_path / name, [4, 2, 7]) for name in "ab")
    assert contents(first) == contents(second)
    with h5py.File(first / "shard-000000.h5") as file:
        names = ["/"]
        file.visit(names.append)
        assert {h5py.h5g.get_objinfo(file.id, name.encode()).mtime for name in names} == {0}


def first_entry(manifest):
    return manifest["shards"][0]["trajectories"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(schema_version=2), "version 2 is unknown"),
        (lambda m: m.update(schema_version=True), "schema_version"),
        (lambda m: m.pop("shards"), "shards of the top level must be a list"),
        (lambda m: m.update(fields=None), "fields"),
        (lambda m: m["metadata"].update(dt=float("nan")), "NaN is not a finite number"),
        (lambda m: m["fields"]["states"]["q"].update(dtype="|O"), "dtype of states/q"),
        (lambda m: m["fields"]["states"]["q"].update(shape=[-1]), "shape of states/q"),
        (lambda m: m["shards"][0].update(file="../shard-000000.h5"), "plain file name"),
        (lambda m: m["shards"][0].update(file="/etc/hostname"), "plain file name"),
        (lambda m: m["shards"][0].update(file="shard-000001.h5"), "listed once"),
        (lambda m: m["shards"][0].update(file="gone.h5"), "missing 1 listed shard: gone.h5"),
        (lambda m: m["shards"][0].update(sha256="0" * 64), "checksum mismatch in shard-000000.h5"),
        (lambda m: first_entry(m).update(id="e1"), "listed once"),
        (lambda m: first_entry(m).update(group="../1"), "group of 'e0'"),
        (lambda m: first_entry(m).update(length=0), "length of 'e0'"),
        (lambda m: first_entry(m).update(split="dev"), "split of 'e0'"),
    ],
)
def test_a_bad_manifest_is_refused_by_its_cause(store, change, message):
    edit_manifest(store, change)
    with pytest.raises(ValueError, match=message):
        dx.load_manifest(store, verify=True)


@pytest.mark.parametrize("text", ['{"schema_version": 1', "[]", "", "[" * 100_000])
def test_text_that_is_no_manifest_is_refused(store, text):
    (store / "manifest.json").write_text(text)
    with pytest.raises(ValueError, match="malformed"):
        dx.open_dataset(store)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_by_an_editor_reads_the_same(store, encoding):
    manifest = dx.load_manifest(store)
    (store / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n\n", encoding, newline="\r\n")
    assert dx.open_dataset(store).fingerprint == dx.dataset_fingerprint(manifest)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: first_entry(m).update(length=6),
        lambda m: first_entry(m).update(group="7"),
        lambda m: m["fields"]["states"]["q"].update(dtype="<i4"),
        lambda m: m["fields"]["states"]["q"].update(shape=[1, 2]),
    ],
)
def test_a_manifest_that_misdescribes_a_shard_is_an_error_on_reading(store, change):
    edit_manifest(store, change)
    with pytest.raises(dx.DatasetError, match="the manifest lists states/q of trajectory 'e0'"):
        dx.DynamicsWindowDataset(store, "train", 2)[0]


def assert_reads_as_h5py_does(root):
    windows = dx.DynamicsWindowDataset(root, "train", 5)
    with h5py.File(root / "shard-000000.h5") as file:
        expected = file["0/states/q"][()]
    for _ in range(2):  # The first read learns where the array lies, and the second uses that.
        assert_same(windows[0]["states"]["q"], expected)
        assert_same(windows.data.read("e0", "q"), expected)


@pytest.mark.skipif(not shutil.which("h5repack"), reason="needs h5repack, from the HDF5 tools")
@pytest.mark.parametrize(
    "options", [[], ["-l", "COMPA"], ["-f", "GZIP=1", "-m", "1"], ["-t", "1", "-a", "512"]]
)
def test_a_repacked_shard_reads_the_same(store, options):
    subprocess.run(["h5repack", *options, store / "shard-000000.h5", store / "new.h5"], check=True)
    (store / "new.h5").replace(store / "shard-000000.h5")
    assert_reads_as_h5py_does(store)


def sign_again(root):
    """As if another writer had made the first shard as it is now."""
    edit_manifest(
        root, lambda manifest: manifest["shards"][0].update(sha256=contents(root)["shard-000000.h5"])
    )


def test_hdf5_is_the_truth_after_an_edit_that_keeps_the_file_size(tmp_path):
    root = write_store(tmp_path, [5, 5])
    with h5py.File(root / "shard-000000.h5", "r+") as file:
        file.move("0", "x")
        file.move("1", "0")
        file.move("x", "1")
    with pytest.raises(dx.DatasetError, match="checksum mismatch"):
        dx.open_dataset(root).read("e0", "q")
    sign_again(root)
    assert_reads_as_h5py_does(root)
    assert dx.open_dataset(root).read("e0", "q")[0, 0] == 100


@pytest.mark.parametrize("kind", ["unallocated", "link", "storage", "virtual"])
def test_arrays_that_are_not_plain_bytes_are_read_through_hdf5(store, kind):
    expected = replace_first_array(store, kind, store / "side")
    sign_again(store)
    windows = dx.DynamicsWindowDataset(store, "train", 5)
    for _ in range(2):
        batch = windows.get_batch([1, 0, 1])["states"]["q"]
        assert_same(batch[1], expected)
        assert_same(batch[2], counting(2, 5)[0]["q"])


@pytest.mark.parametrize("kind", ["link", "storage", "virtual", "linked group", "soft link"])
def test_arrays_outside_the_folder_are_refused(store, kind):
    replace_first_array(store, kind, store.parent / "side")
    with pytest.raises(dx.DatasetError, match="leads outside"):
        dx.open_dataset(store).read("e0", "q")


def replace_first_array(root, kind, side):
    values = np.full((6, 2), 7, np.float32)
    written = side.name if side.parent == root else f"../{side.name}"
    if kind == "storage":
        side.write_bytes(values.tobytes())
    else:
        with h5py.File(side, "w") as file:
            file["q"] = values
    with h5py.File(root / "shard-000000.h5", "r+") as file:
        states = file["0/states"]
        del states["q"]
        match kind:
            case "unallocated":
                states.create_dataset("q", (6, 2), "f4", fillvalue=7)
            case "link":
                states["q"] = h5py.ExternalLink(written, "q")
            case "storage":
                states.create_dataset("q", (6, 2), "f4", external=[(written, 0, values.nbytes)])
            case "virtual":
                layout = h5py.VirtualLayout((6, 2), "f4")
                layout[:] = h5py.VirtualSource(written, "q", (6, 2))
                states.create_virtual_dataset("q", layout)
            case "linked group":
                del file["0/states"]
                file["0/states"] = h5py.ExternalLink(written, "/")
            case "soft link":
                file["door"] = h5py.ExternalLink(written, "/")
                states["q"] = h5py.SoftLink("/door/q")
    return values


def test_a_big_endian_store_reads_in_native_order_and_can_be_resumed(tmp_path):
    root = write_store(tmp_path, [5])
    with h5py.File(root / "shard-000000.h5", "r+") as file:
        file["0/states/q"] = file["0/states"].pop("q")[()].astype(">f4")

    def describe(manifest):
        manifest["fields"]["states"]["q"]["dtype"] = ">f4"
        manifest["shards"][0]["sha256"] = contents(root)["shard-000000.h5"]

    edit_manifest(root, describe)
    write_store(root, [5], first=1, resume=True)
    batch = dx.DynamicsWindowDataset(root, "train", 5).get_batch([0, 1])
    assert_same(batch["states"]["q"], np.stack([counting(episode, 5)[0]["q"] for episode in (0, 1)]))


@pytest.mark.parametrize("compression", ["lzf", "gzip"])
def test_arrays_that_did_and_did_not_shrink_read_alike(tmp_path, compression):
    noise = np.random.default_rng(0).random((6, 40, 3), "f4")
    noise[::2] = noise[::2].round()
    with dx.DynamicsShardWriter(tmp_path, {}, compression=compression) as writer:
        for number, rows in enumerate(noise):
            writer.add_trajectory(str(number), {}, {"u": rows}, split="train")
    windows = dx.DynamicsWindowDataset(tmp_path, "train", 40)
    for _ in range(2):
        assert_same(windows.get_batch(range(6))["transitions"]["u"], noise)


def test_a_store_of_format_1_opens_whole():
    root = REPOSITORY / "tests/released/format-1"
    assert dx.dataset_fingerprint(dx.load_manifest(root, verify=True)) == (
        "18c5b2da2808fae57df0a37f7e5614c53ba0eccad92e8d89ff83fd04359378bd"
    )
    data, rejected = dx.open_dataset(root), dx.rejected_episode(root, "e1")
    assert (data.ids, data.fields["states/q"].names) == (("e0", "e2", "e3"), ("x", "y"))
    for episode, length in enumerate([4, 2, 3, 5]):
        states, transitions = counting(episode, length)
        for name, rows in (states | transitions).items():
            assert_same((rejected if episode == 1 else data).read(f"e{episode}", name), rows)
