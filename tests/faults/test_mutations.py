"""Damaged manifests, offset tables and shards give right values or a clear error, and never a crash."""

import itertools
import json
import random
import resource
from pathlib import Path

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import counting, repeats, run_python, write_store

LENGTHS = [4, 4, 7]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    5,
    2**31,
    2**40,
    2**64,
    1.5,
    "",
    "1",
    "<f8",
    ">f4",
    "../x",
    [],
    [2**31 - 1] * 3,
    [0],
    {},
]


def is_read_rightly(root):
    """True for right values by every way of reading, False for a clear error. Anything else fails."""
    try:
        data = dx.open_dataset(root)
        for id in data.ids:
            episode = data.metadata_of(id).get("episode")
            rows = {name: data.read(id, name) for name in data.fields}
            [episode] = {int(array.flat[0]) // 100 for array in rows.values()} or [episode]
            states, transitions = counting(episode, LENGTHS[episode])
            assert all(
                np.array_equal(a, (states | transitions)[name.partition("/")[2]]) for name, a in rows.items()
            )
            assert id == f"e{episode}" or id not in ("e0", "e1", "e2")
        windows = dx.DynamicsWindowDataset(data, "train", 3)
        for item in windows.__getitems__(range(len(windows))) if len(windows) else ():
            for name, values in item["transitions"].items():
                assert np.array_equal(
                    values, data.read(item["trajectory_id"], name, item["start"], item["start"] + 3)
                )
    except ValueError as error:
        assert isinstance(error, dx.DatasetError) or "the limit" in str(error), repr(error)  # noqa: PT017
        return False
    return True


def is_other_shard_read_rightly(root):
    return np.array_equal(dx.open_dataset(root).read("e2", "q"), counting(2, LENGTHS[2])[0]["q"])


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


def mutate_manifest(text, chance):
    if chance.random() < 0.4:
        at = chance.randrange(len(text))
        return text[:at] + bytes([text[at] ^ 1 << chance.randrange(8)]) + text[at + 1 :]
    manifest = json.loads(text)
    parent, key = chance.choice(list(places_in(manifest)))
    if chance.random() < 0.2:
        del parent[key]
    else:
        parent[key] = chance.choice(ODD_VALUES)
    return json.dumps(manifest).encode()


def regions(path):
    """The places of the offset table's bytes, and of all bytes that are not array data."""
    structure, table = set(range(path.stat().st_size)), []
    with h5py.File(path) as file:

        def visit(name, node):
            if isinstance(node, h5py.Dataset):
                own = range(node.id.get_offset(), node.id.get_offset() + node.nbytes)
                table.extend(own) if "/" not in name else structure.difference_update(own)

        file.visititems(visit)
    return table, sorted(structure)


def mutate(root, kind, times):
    """Runs in a process of its own, with little memory to spare."""
    root, times = Path(root), int(times)
    path = write_store(root, LENGTHS) / ("manifest.json" if "manifest" in kind else "shard-000000.h5")
    if kind == "older manifest":
        (root / "manifest.journal").unlink()
    if kind == "older shard":
        (root / "shard-000000.h5.sums").unlink()
    original, chance, (table, structure) = (
        path.read_bytes(),
        random.Random(0),
        regions(root / "shard-000000.h5"),
    )
    assert is_read_rightly(root)
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, -1))
    # A reader that refused whatever was touched would pass the rest, so a change that does no harm must be read.
    path.write_bytes(json.dumps(json.loads(original), indent=3).encode() if "manifest" in kind else original)
    assert is_read_rightly(root)
    right = spared = 0
    for _ in range(times):
        changed = bytearray(original)
        if "manifest" in kind:
            changed = mutate_manifest(original, chance)
        elif kind == "table":
            at = chance.choice(table[::8])
            changed[at : at + 8] = (
                chance.choice([0, 8, 2**40, 2**63, 2**64 - 8, chance.randrange(len(original))])
            ).to_bytes(8, "little")
        elif kind == "data":
            changed[chance.choice(sorted(set(range(len(original))) - set(structure)))] ^= (
                1 << chance.randrange(8)
            )
        elif chance.random() < 0.1:
            changed = changed[: chance.randrange(len(changed))]
        else:
            for at in chance.sample(structure, chance.choice([1, 1, 4])):
                changed[at] = chance.randrange(256)
        path.write_bytes(changed)
        right += is_read_rightly(root)
        spared += "manifest" not in kind and is_other_shard_read_rightly(root)
    print(right, spared)


@pytest.mark.parametrize("kind", ["manifest", "older manifest", "table", "shard", "older shard", "data"])
def test_right_values_or_a_clear_error(tmp_path, kind):
    source = "import sys, tests.faults.test_mutations as here; here.mutate(*sys.argv[1:])"
    right, spared = map(int, run_python(source, tmp_path, kind, times := repeats(150, 2000)).split())
    print(f"{times} mutations: {right} read rightly, {times - right} refused")
    # The offset table is only a shortcut. A manifest without a seal cannot tell an edit of its metadata.
    least, most = {"table": (1, 1), "data": (0, 0), "older manifest": (0.03, 0.9)}.get(kind, (0, 0.5))
    assert least * times <= right <= most * times
    assert spared == (0 if "manifest" in kind else times)


@pytest.mark.parametrize("compression", [None, "lzf"])
def test_verify_finds_every_flipped_byte_of_a_shard(tmp_path, compression):
    path = write_store(tmp_path, [2], compression=compression) / "shard-000000.h5"
    original = path.read_bytes()
    with path.open("r+b", buffering=0) as shard:
        for at in range(0, len(original), repeats(7, 1)):
            shard.seek(at)
            shard.write(bytes([original[at] ^ 1 << at % 8]))
            with pytest.raises(dx.DatasetError, match="checksum mismatch"):
                dx.load_manifest(tmp_path, verify=True)
            shard.seek(at)
            shard.write(original[at : at + 1])
    print(f"{len(original)} bytes")
    dx.load_manifest(tmp_path, verify=True)


def test_every_flipped_byte_of_the_manifest_is_refused(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {"dt": 0.1}) as writer:
        writer.manifest["generation_progress"]["next"] = 12
        writer.add_trajectory("e0", *counting(0, 3))
    original = (path := tmp_path / "manifest.json").read_bytes()
    for at, bit in itertools.product(range(len(original)), range(0, 8, repeats(4, 1))):
        path.write_bytes(original[:at] + bytes([original[at] ^ 1 << bit]) + original[at + 1 :])
        with pytest.raises(dx.DatasetError):
            dx.open_dataset(tmp_path)
    print(f"{len(original)} bytes")
