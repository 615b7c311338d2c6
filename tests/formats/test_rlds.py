"""RLDS, against protobuf's own parser, a dataset that TFDS wrote, and a real one."""

import io
import json
import random
import tracemalloc
from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import dynexplore as dx
from tests.support.data import assert_same, everything, problems, repeats
from tests.support.rlds import episode, framed, parsed_records, serialised, write_rlds

WRITTEN_BY_TFDS = Path(__file__).with_name("written_by_tfds")


@pytest.fixture
def bridge(outside_data):
    return outside_data / "real/rlds/bridge-debug"


def records(*lengths):
    return [framed(serialised(episode(number, length))) for number, length in enumerate(lengths)]


def test_the_real_set_matches_its_ground_truth(bridge):
    data = dx.open_dataset(bridge)
    assert (data.format, data.split_counts(), set(data.lengths), data.problems) == (
        "rlds",
        "25 train, 25 validation, 0 test",
        {10},
        (),
    )
    sums = [data.read(id, "action").sum() for id in data.ids[:3]]
    assert (
        sums == pytest.approx([9.06555, 9.15125, 8.17016], abs=1e-4)
        and not data.read("val/3", "is_last").any()
    )
    for number, expected in enumerate(parsed_records(next(bridge.rglob("*-val.tfrecord*")))):
        id = f"val/{number}"
        assert data.metadata_of(id)["task"] == expected["steps/language_instruction"][0].decode()
        assert data.metadata_of(id)["file_path"] == expected["episode_metadata/file_path"][0].decode()
        for name, field in data.fields.items():
            values = expected["steps/" + name.partition("/")[2].replace(".", "/")]
            values = (
                [np.asarray(Image.open(io.BytesIO(blob))) for blob in values] if field.is_image else values
            )
            assert_same(data.read(id, name), np.array(values, field.dtype).reshape(10, *field.shape))


def test_the_real_set_shows_its_leaks_trains_and_exports(bridge, tmp_path):
    data = dx.open_dataset(bridge)
    leaks = [(f.trajectory, f.other) for f in dx.audit_dataset(data).findings if f.code == "split_leak"]
    assert [copy for copy, _ in leaks] == [f"val/{number}" for number in range(25)]
    assert all(
        np.array_equal(*(data.read(id, "action") for id in pair)) and "train" in pair[1] for pair in leaks
    )
    samples = dx.Samples(data, {"image": dx.Take("observation.image_0", [-1, 0]), "action": range(4)})
    batch = next(iter(samples.loader(16)))
    id, step = batch["trajectory_id"][5], int(batch["step"][5])
    assert_same(batch["image"][5, 1].numpy(), data.read(id, "observation.image_0")[step])
    assert batch["task"][5] == data.metadata_of(id)["task"]
    copy = dx.open_dataset(dx.convert(data, tmp_path / "out", format="lerobot", dt=0.2))
    assert_same(copy.read("2", "action"), data.read("train/2", "action"))
    assert copy.splits == data.splits and copy.metadata_of("2")["task"] == data.metadata_of("train/2")["task"]


def test_every_kind_of_feature_reads_as_tfds_reads_it():
    data = dx.open_dataset(WRITTEN_BY_TFDS / "kinds")
    with np.load(WRITTEN_BY_TFDS / "expected.npz") as expected:
        assert {name.partition("/")[2] for name in data.fields} == {*expected, "task_index"}
        for name in expected:
            assert_same(np.concatenate([data.read(id, name) for id in data.ids]), expected[name])
    assert [problem.place for problem in data.problems] == ["ragged"] and not data.losses
    assert data.metadata_of("train/0")["score"] == 0.5
    assert dx.Samples(data, {"action": 0}).get_batch(range(3))["task"] == ["reach", "reach", "grasp"]


def test_a_damaged_record_is_named_and_costs_only_itself(tmp_path):
    first, second, third = records(3, 4, 5)
    flipped = second[:-30] + bytes([second[-30] ^ 1]) + second[-29:]  # Within a picture.
    data = dx.open_dataset(write_rlds(tmp_path, [[first, flipped, third]]))
    with pytest.raises(
        dx.DatasetError,
        match=f"'train/1'.*record 1 of .*00001, at byte {len(first):,}, is damaged: it fails its checksum",
    ):
        data.read("train/1", "action")
    assert [finding.offenders for finding in dx.audit_dataset(data).findings] == [("train/1",)]
    assert data.read("train/2", "action")[:, 0].tolist() == [200, 201, 202, 203, 204]


def test_a_missing_or_truncated_file_is_a_loss_and_the_other_ids_stay(tmp_path):
    first, second, third = records(3, 4, 5)
    write_rlds(tmp_path, [[first], [second, third[:-9]], [first]])
    (tmp_path / "set-train.tfrecord-00000-of-00003").unlink()
    data = dx.open_dataset(tmp_path)
    assert data.ids == ("train/1", "train/3") and [problem.episodes for problem in data.losses] == [1, 1]
    assert "Record 1 is damaged: it is truncated" in str(problems(data))


@pytest.mark.parametrize(
    ("size", "said"), [(2**60, "the limit is 2,147,483,647"), (2**30, "it is truncated")]
)
def test_a_length_past_the_limits_is_refused_before_anything_is_allocated(tmp_path, size, said):
    write_rlds(tmp_path, [[*records(3), framed(b"", size)]])
    tracemalloc.start()
    data = dx.open_dataset(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert said in str(data.losses) and data.ids == ("train/0",) and peak < 20e6


def test_a_shape_past_the_limit_is_left_out(tmp_path):
    path = write_rlds(tmp_path, [records(3)]) / "features.json"
    path.write_text(path.read_text().replace('["2"]', json.dumps(["99999999"] * 3)))
    assert "the limit is" in str(dx.open_dataset(tmp_path).problems)


def test_the_index_is_kept_until_its_file_changes(tmp_path, cache_folder):
    before = everything(dx.open_dataset(write_rlds(tmp_path, [records(3, 4)])))
    [index] = (cache_folder / "fetched").iterdir()
    made = index.stat().st_ino
    assert_same(everything(dx.open_dataset(tmp_path)), before)
    assert index.stat().st_ino == made
    index.write_bytes(index.read_bytes().replace(b'"steps": 3', b'"steps": 2'))
    assert dx.open_dataset(tmp_path).lengths.tolist() == [3, 4]
    assert dx.open_dataset(write_rlds(tmp_path, [records(4, 3)])).lengths.tolist() == [4, 3]


@pytest.mark.parametrize("is_resealed", [False, True])
def test_a_mutated_record_gives_its_true_values_or_a_refusal(tmp_path, is_resealed):
    """With its checksum made anew, the parser itself meets the damage, and must agree with protobuf's."""
    chance, sound, refused = random.Random(0), serialised(episode(1, 3) | {"steps/image": [b"x"] * 3}), 0
    compared = 0
    for _ in range(repeats(500, 20_000)):
        data = bytearray(sound if is_resealed else framed(sound))
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(data))
            data[place : place + chance.choice([0, 1, 1, 1, 4])] = chance.choice(
                [b"", b"\xff" * 9, chance.randbytes(1)]
            )
        root = write_rlds(tmp_path, [[framed(bytes(data)) if is_resealed else bytes(data)]])
        opened, expected = dx.open_dataset(root), episode(1, 3)
        if is_resealed:
            expected = {}
            # protobuf also refuses what we never look at, such as a name that is not UTF-8.
            with suppress(Exception):
                [expected] = parsed_records(next(root.glob("*.tfrecord*")))
        for name in ("action", "count"):
            try:
                found = opened.read("train/0", name)
            except (dx.DatasetError, KeyError):
                refused += 1
            else:
                if expected:
                    np.testing.assert_array_equal(found.ravel(), np.ravel(expected[f"steps/{name}"]))
                    compared += 1
    assert refused > 0 and (compared > 0 or not is_resealed)


def with_feature(root, name, described, values):
    write_rlds(root, [[framed(serialised(episode(0, 3, [""] * 3) | {f"steps/{name}": values}))]])
    schema = json.loads((root / "features.json").read_text())
    schema["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"][name] = (
        described
    )
    (root / "features.json").write_text(json.dumps(schema))
    return dx.open_dataset(root)


def test_an_instruction_in_character_codes_is_the_task_and_tokens_are_not(tmp_path):
    described = {"tensor": {"shape": {"dimensions": ["8"]}, "dtype": "int32"}}
    codes = np.array([list(text.encode().ljust(8, b"\0")) for text in ("push", "push", "drück")])
    data = with_feature(tmp_path / "codes", "instruction", described, codes)
    assert dx.Samples(data, {"action": 0}).get_batch(range(3))["task"] == ["push", "push", "drück"]
    assert data.read("train/0", "instruction").tolist() == codes.tolist()
    assert not with_feature(tmp_path / "tokens", "instruction", described, 9 * codes).metadata_of("train/0")[
        "task"
    ]


def test_a_colour_picture_of_16_bits_keeps_them_all(tmp_path):
    pixels = np.random.default_rng(0).integers(2**16, size=(8, 8, 3), dtype="u2")
    described = {"image": {"shape": {"dimensions": ["8", "8", "3"]}, "dtype": "uint16"}}
    data = with_feature(tmp_path, "depth", described, [imagecodecs.png_encode(pixels)] * 3)
    assert_same(data.read("train/0", "depth")[1], pixels)


def test_a_file_that_is_declared_empty_is_no_damage(tmp_path):
    data = dx.open_dataset(write_rlds(tmp_path, [records(3), [], records(4)]))
    assert (data.ids, data.problems) == (("train/0", "train/1"), ())


def test_any_text_that_changes_within_an_episode_is_kept_per_step(tmp_path):
    data = with_feature(tmp_path, "phase", {"text": {}}, [b"reach", b"reach", b"grasp"])
    texts = data.metadata["language"]["phase"]
    assert [texts[str(number)] for number in data.read("train/0", "phase_index")] == [
        "reach",
        "reach",
        "grasp",
    ]
