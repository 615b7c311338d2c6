"""Every way to damage or remove one file, array or episode of a sound dataset, in every format."""

import itertools
import os
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

import dynexplore as dx
from tests.support.data import assert_same, damage_array, everything
from tests.support.formats import FORMATS, LENGTHS, WRITERS

# What is left is a sound dataset that its own tool could have written: nothing records that more was there.
TRACELESS = {
    "aloha": r"remove episode_[03]\.hdf5",
    **dict.fromkeys(("mcap", "ros 1", "ros 2 mcap", "ros 2 sqlite"), r"remove episode_\d(/|\.mcap|\.bag)"),
    "motion clips": r"remove subject\S*",
    "nerd": r"remove data/traj_lengths .*",
    "zarr 2": r"remove data/(action|state)/",
    "zarr 3": r"remove data/(action|state)/",
}


@dataclass
class Harm:
    name: str
    file: Path  # Relative to the dataset.
    apply: object


def drop_hdf5(name, path):
    with h5py.File(path, "r+") as file:
        del file[name]


def shorten_hdf5(name, path):
    with h5py.File(path, "r+") as file:
        file[name] = file.pop(name)[:-2]


def edit_table(change, path):
    pq.write_table(change(pq.read_table(path)), path)


def edit_tensors(change, name, path):
    content = torch.load(path)
    change(content, name)
    torch.save(content, path)


def edit_database(statement, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def harms_inside(path):
    if path.suffix in (".h5", ".hdf5"):
        with h5py.File(path) as file:
            found = []
            file.visititems(lambda name, node: found.append((name, isinstance(node, h5py.Dataset))))
        for name, is_array in found:
            yield f"remove {name}", partial(drop_hdf5, name)
            if is_array:
                yield f"shorten {name}", partial(shorten_hdf5, name)
                yield f"garble {name}", partial(damage_array, name=name)
    elif path.suffix == ".parquet" and "episode_index" in (table := pq.read_table(path)).column_names:
        for name in table.column_names:
            yield f"remove {name}", partial(edit_table, lambda table, name=name: table.drop_columns(name))
        for n in set(table["episode_index"].to_pylist()):
            others = pc.field("episode_index") != n
            yield f"remove episode {n}", partial(edit_table, lambda table, kept=others: table.filter(kept))
    elif path.suffix == ".db3":
        for table in ("messages", "topics", "message_definitions"):
            yield f"remove {table}", partial(edit_database, f"DROP TABLE {table}")
        for topic in (1, 2, 3):
            yield (
                f"remove topic {topic}",
                partial(edit_database, f"DELETE FROM messages WHERE topic_id = {topic}"),
            )
            yield (
                f"garble topic {topic}",
                partial(edit_database, f"UPDATE messages SET data = x'0001' WHERE topic_id = {topic}"),
            )
    elif path.suffix in (".pt", ".motion"):
        for name in (name for name, value in torch.load(path).items() if torch.is_tensor(value)):
            yield f"remove {name}", partial(edit_tensors, dict.pop, name)
            yield (
                f"shorten {name}",
                partial(edit_tensors, lambda own, key: own.update({key: own[key][:-2]}), name),
            )


def harms(root):
    for path in sorted(root.rglob("*")):
        file = path.relative_to(root)
        if path.is_dir():
            yield Harm(f"remove {file}/", file, shutil.rmtree)
        elif path.stat().st_size:
            yield Harm(f"remove {file}", file, os.remove)
            yield Harm(f"truncate {file}", file, lambda path: os.truncate(path, path.stat().st_size // 2))
            yield from (Harm(f"{what} in {file}", file, apply) for what, apply in harms_inside(path))


def readable(data):
    """All that can be read. Any other read must be an error that names the place."""
    found = {id: {} for id in data.ids}
    for id, name in itertools.product(data.ids, data.fields):
        try:
            found[id][name] = data.read(id, name)
        except dx.DatasetError as error:
            if repr(id) not in str(error) and str(data.path) not in str(error):
                raise
    return found


def bystanders(harm, ids):
    """The trajectories that a harm to a single one must leave whole."""
    owner = re.search(r"(?:episode_|episode |demo_|traj_|walk|data/)0*(\d)\b", harm.name)
    return [id for id in ids if owner and id[-1] != owner[1]]


def check(root, harm, sound):
    truth = everything(sound)
    try:
        data = dx.open_dataset(root)
    except dx.DatasetError as error:
        if str(root) not in str(error) or bystanders(harm, truth):
            raise
        return
    found = readable(data)
    for id, arrays in found.items():
        assert_same(arrays, {name: truth[id][name][: len(rows)] for name, rows in arrays.items()})
    for id in bystanders(harm, truth):
        assert found[id].keys() == truth[id].keys()
    is_whole = {id: set(arrays) for id, arrays in found.items()} == {id: set(sound.fields) for id in truth}
    is_harmless = is_whole and data.table().equals(sound.table()) and data.metadata == sound.metadata
    assert is_harmless or not dx.audit_dataset(data).ok


@pytest.mark.parametrize("format", FORMATS)
def test_any_one_damage_gives_right_values_or_a_named_error_and_fails_the_audit(tmp_path, format):
    WRITERS[format](tmp_path / "sound")
    sound = dx.open_dataset(tmp_path / "sound")
    assert sound.lengths.sum() == sum(LENGTHS) and dx.audit_dataset(sound).findings == ()
    for harm in harms(tmp_path / "sound"):
        if not re.fullmatch(TRACELESS.get(format, ""), harm.name):
            root = shutil.copytree(tmp_path / "sound", tmp_path / "harmed")
            harm.apply(root / harm.file)
            try:
                check(root, harm, sound)
            except Exception as error:
                error.add_note(f"After: {harm.name}")
                raise
            shutil.rmtree(root)
