"""Exports, through the real LeRobot's loader, tools and trainer. Run by ``make peers``."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets, split_dataset
from lerobot.datasets.language_render import active_at
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import dynexplore as dx
from tests.support import exports
from tests.support.lerobot import CAMERA, on_a_thread, picture
from tests.support.lerobot_train import TINY, in_forks, theirs

V21 = Path(sys.prefix) / "v21"  # `make peers` puts that release there.
SCRIPT = Path(exports.__file__).with_name("lerobot_v21.py")


@pytest.fixture(scope="module", params=exports.EDITABLE)
def export(request, tmp_path_factory):
    return exports.export(request.param, tmp_path_factory.mktemp("export"))


def load(root):
    return LeRobotDataset("local/set", root)


def assert_items(export, numbers, items, cameras, stats):
    """The items are those of the export's episodes with these numbers, and the statistics describe them."""
    episodes = [export.episodes[number] for number in numbers]
    assert [item["task"] for item in items] == [task for own in episodes for task in own["task"]]
    ends = np.cumsum([len(own["task"]) for own in episodes])[:-1]
    for key in episodes[0].keys() - {"task"}:
        found = np.stack([item[key] for item in items])
        found = np.rint(255 * np.moveaxis(found, 1, 3)) if key in cameras else found
        for number, rows in zip(numbers, np.split(found, ends), strict=True):
            export.assert_holds(number, key, rows)
        values = np.concatenate([own[key] for own in episodes]).astype(float) / (255 if key in cameras else 1)
        values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
        for name in ("mean", "std") if key in cameras else ("mean", "std", "min", "max"):
            expected, slack = getattr(values, name)(axis=0), 0.02 if key in cameras else 1e-5
            np.testing.assert_allclose(
                np.ravel(stats[key][name]), expected, atol=slack, err_msg=f"{name} of {key}"
            )


def assert_has(dataset, export, numbers, *, may_be_encoded=False):
    """LeRobot encodes a video again where it cannot cut it between groups of frames."""
    export = export._replace(lossy=set(dataset.meta.video_keys)) if may_be_encoded else export
    items = [dataset[index] for index in range(len(dataset))]
    assert_items(export, numbers, items, dataset.meta.camera_keys, dataset.meta.stats)
    assert all(own.keys() >= {"q01", "q10", "q50", "q90", "q99"} for own in dataset.meta.stats.values())


@pytest.mark.parametrize("make", exports.SOURCES)
def test_lerobot_loads_it_and_merges_it_with_another(make, tmp_path):
    export = exports.export(make, tmp_path)
    numbers = list(range(len(export.episodes)))
    assert_has(load(export.root), export, numbers)
    assert_has(
        merge_datasets([load(export.root)] * 2, "local/merged", tmp_path / "merged"), export, numbers * 2
    )


def test_deleting_an_episode_leaves_the_others_their_own_rows_and_pictures(export, tmp_path):
    rest = on_a_thread(delete_episodes, load(export.root), [1], tmp_path / "rest")
    assert_has(rest, export, [0, *range(2, len(export.episodes))], may_be_encoded=True)


def test_each_part_of_a_split_has_its_own_rows_pictures_and_statistics(export, tmp_path):
    numbers = {"val": [1], "train": [0, *range(2, len(export.episodes))]}
    for name, part in on_a_thread(split_dataset, load(export.root), numbers, tmp_path).items():
        assert_has(part, export, numbers[name], may_be_encoded=True)


def normalised_actions(root, *arguments):
    """The first action of each sample as the policy gets it, by the sample's ``index``, and the losses."""
    from lerobot.scripts import lerobot_train

    actions, update = [], lerobot_train.update_policy

    def updating(meters, policy, batch, *others, **options):
        actions.extend(batch["action"][:, 0].tolist())
        return update(meters, policy, batch, *others, **options)

    lerobot_train.update_policy = updating
    seen = theirs(root, None, *arguments)
    return [index for step in seen["trained"] for index in step], actions, seen["loss"]


def test_lerobot_trains_on_a_part_of_it_with_normalised_actions(export, tmp_path):
    on_a_thread(delete_episodes, load(export.root), [0], tmp_path / "rest")
    settings = "--steps=2", "--batch_size=4", "--num_workers=0", "--save_checkpoint=false"
    [(indices, actions, losses)] = in_forks(
        normalised_actions, tmp_path / "rest", *TINY["act"], *settings, f"--output_dir={tmp_path / 'run'}"
    )
    values = np.concatenate([own["action"] for own in export.episodes[1:]]).astype(float)
    expected = (values[indices] - values.mean(axis=0)) / (values.std(axis=0) + 1e-8)
    np.testing.assert_allclose(actions, expected, atol=1e-4)
    assert len(indices) == 8 and np.isfinite(losses).all()


def recorded(root, episodes):
    """By LeRobot's own writer."""
    features = {
        name: {"dtype": "float32", "shape": (2,), "names": None} for name in ("action", "observation.state")
    }
    features[CAMERA] = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create("local/set", 20, features, root=root)
    for episode in episodes:
        for step in range(len(episode["action"])):
            dataset.add_frame({key: episode[key][step] for key in features} | {"task": episode["task"]})
        dataset.save_episode()
    dataset.finalize()


def test_an_encoded_export_has_what_lerobots_writer_gives_and_merges_with_it(tmp_path):
    random = np.random.default_rng(0)
    episodes = [
        {name: random.random((150, 2), "f4") for name in ("action", "observation.state")}
        | {CAMERA: np.stack([picture(n, step) for step in range(150)]), "task": f"task {n}"}
        for n in range(2)
    ]
    on_a_thread(recorded, tmp_path / "own", episodes)
    dx.convert(dx.from_episodes(episodes, dt=0.05), tmp_path / "out", format="lerobot", cameras="av1")
    own, ours = load(tmp_path / "own"), load(tmp_path / "out")
    assert ours.meta.info == own.meta.info
    for expected, found in zip(*(exports.entries(one.root) for one in (own, ours)), strict=True):
        for name, value in expected.items():
            if name.startswith("stats/"):  # Its quantiles are values of the data, and ours lie between two.
                assert np.shape(found[name]) == np.shape(value)
                np.testing.assert_allclose(
                    found[name], value, atol=1 if "index" in name else 0.05, err_msg=name
                )
            else:
                assert found[name] == value, name
    merged = merge_datasets([own, ours], "local/merged", tmp_path / "merged")
    for index in range(0, 300, 7):
        assert torch.equal(merged[300 + index][CAMERA], ours[index][CAMERA])
        assert (merged[300 + index][CAMERA] - own[index][CAMERA]).abs().mean() < 0.01


def test_copied_video_merges_with_its_source(tmp_path):
    export = exports.export(exports.trimmed, tmp_path)
    own = load(shutil.copytree(exports.ARM, tmp_path / "own"))
    merged = merge_datasets([own, load(export.root)], "local/merged", tmp_path / "merged")
    frames = [merged[len(own) + step][CAMERA] for step in range(len(export.episodes[0]["task"]))]
    export.assert_holds(0, CAMERA, np.rint(255 * np.moveaxis(np.stack(frames), 1, 3)))


def test_parts_of_a_video_with_b_frames_merge_in_any_order(tmp_path):
    """Alone, a key frame needs no decoding ahead, and the longer part does."""
    data, parts = dx.open_dataset(exports.write_annotated(tmp_path / "set")).select(["0"]), []
    for number, steps in enumerate([(0, 1), (0, 20), (8, 9)]):
        parts.append(load(dx.convert(data.trim({"0": steps}), tmp_path / str(number), format="lerobot").path))
    merged = merge_datasets(parts, "local/merged", tmp_path / "merged")
    frames = np.stack([merged[index][CAMERA] for index in range(22)])
    expected = data.read("0", CAMERA)[[0, *range(20), 8]]
    np.testing.assert_array_equal(np.rint(255 * np.moveaxis(frames, 1, 3)), expected)


def test_lerobot_finds_each_steps_subtask_and_speech_also_after_its_tools(tmp_path):
    export = exports.export(exports.annotated, tmp_path)
    rest = on_a_thread(delete_episodes, load(export.root), [0, 2, 3], tmp_path / "rest")
    items = [rest[index] for index in range(len(rest))]
    rows = [
        active_at(float(i["timestamp"]), persistent=i["language_persistent"], style="subtask") for i in items
    ]
    assert [row["content"] for row in rows] == ["reach"] * 2 + ["rest"] * 5 + ["grasp"] * 10
    said = {step: item["language_events"] for step, item in enumerate(items) if item["language_events"]}
    assert list(said) == [3] and said[3][0]["tool_calls"] == [exports.SAY]
    assert [item["phase"] for item in items] == ["early"] + ["late"] * 16
    assert [span.value for span in dx.open_dataset(rest.root).spans("0") if span.name == "subtask"] == [
        "reach",
        "rest",
        "grasp",
    ]


def test_the_last_lerobot_for_v21_loads_each_kind_as_openpi_asks_for_it(tmp_path):
    made = []
    for make in exports.SOURCES:
        (folder := tmp_path / make.__name__).mkdir()
        made.append(exports.export(make, folder, "lerobot-v2"))
    (tmp_path / "png").mkdir()
    made.append(exports.export(exports.robomimic, tmp_path / "png", "lerobot-v2", cameras="png"))
    subprocess.run(
        [sys.executable, "-P", SCRIPT, *(export.root for export in made)],
        env=os.environ | {"PYTHONPATH": str(V21), "HF_HOME": str(tmp_path / "cache")},
        check=True,
    )
    for export in made:
        found = pickle.loads(export.root.with_suffix(".pickle").read_bytes())
        chunks = np.stack([item["action"] for item in found["items"]])
        np.testing.assert_array_equal(chunks[0], export.episodes[0]["action"][:3].astype(chunks.dtype))
        items = [
            item | {"action": item["action"][0], "task": found["tasks"][int(item["task_index"])]}
            for item in found["items"]
        ]
        assert_items(export, range(len(export.episodes)), items, found["cameras"], found["stats"])
