"""What GR00T's and openpi's loaders take from a v2.1 export, read here in the way that they read it."""

import json

import numpy as np
import pandas as pd
import pytest

import dynexplore as dx
from tests.support import exports
from tests.support.lerobot import CAMERA, decode_in_order, edit_info, write_lerobot


def meta(root, name):
    text = (root / "meta" / name).read_text()
    return [json.loads(line) for line in text.splitlines()] if name.endswith("l") else json.loads(text)


def slices(modality, section):
    return [(name, part["start"], part["end"]) for name, part in modality[section].items()]


@pytest.mark.parametrize("make", [exports.robomimic, exports.reordered, exports.annotated])
def test_groot_finds_every_part_frame_and_text(tmp_path, make):
    export = exports.export(make, tmp_path, "lerobot-v2")
    info, modality, stats = (meta(export.root, f"{name}.json") for name in ("info", "modality", "stats"))
    tasks = {line["task_index"]: line["task"] for line in meta(export.root, "tasks.jsonl")}
    for section, key in (("state", "observation.state"), ("action", "action")):
        channels = [n for _, start, end in slices(modality, section) for n in range(start, end)]
        assert channels == list(range(*info["features"][key]["shape"]))
        assert {len(values) for values in stats[key].values()} == {len(channels)}
    assert all(own.keys() >= {"min", "max", "mean", "std", "q01", "q99"} for own in stats.values())
    cameras = [camera["original_key"] for camera in modality["video"].values()]
    assert set(cameras) >= {key for key in export.episodes[0] if "images" in key}
    for number, expected in enumerate(export.episodes):
        names = {"episode_chunk": number // info["chunks_size"], "episode_index": number}
        rows = pd.read_parquet(export.root / info["data_path"].format(**names))
        export.assert_holds(number, "observation.state", np.stack(rows["observation.state"]))
        for annotation in modality["annotation"].values():
            assert rows[annotation["original_key"]].map(tasks).tolist() == expected["task"]
        for key in expected.keys() & cameras:  # Frame i is step i, and there are no others.
            frames = decode_in_order(export.root / info["video_path"].format(video_key=key, **names))
            export.assert_holds(number, key, frames)
            assert info["features"][key]["info"]["video.channels"] == 3


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["shoulder_pan.pos", "elbow_flex.pos", "gripper.pos"], [("single_arm", 0, 2), ("gripper", 2, 3)]),
        (
            ["left_waist", "left_gripper", "right_waist", "right_elbow", "left_wrist"],
            [("left_arm", 0, 1), ("left_gripper", 1, 2), ("right_arm", 2, 4), ("left_arm_2", 4, 5)],
        ),
        (["joint1", "joint2", "eef.pos[0]", "eef.pos[1]"], [("joint", 0, 2), ("eef_pos", 2, 4)]),
    ],
)
def test_the_parts_come_from_the_channel_names(tmp_path, names, expected):
    root = write_lerobot(tmp_path / "set", [3], columns={"action": lambda *_: [0.0] * len(names)})
    edit_info(root, lambda info: info["features"]["action"].update(shape=[len(names)], names=names))
    out = dx.convert(root, tmp_path / "out", format="lerobot-v2", fields=["action"]).path
    assert slices(meta(out, "modality.json"), "action") == expected


@pytest.mark.parametrize("through_a_store", [False, True])
def test_a_groot_source_keeps_its_parts_and_annotations_and_takes_a_corrected_task(tmp_path, through_a_store):
    told, judged = "annotation.human.action.task_description", "annotation.human.validity"
    root = write_lerobot(
        tmp_path / "set", [4, 4, 4], 2, columns={told: lambda n, _: n % 2, judged: lambda *_: 1}
    )
    edit_info(
        root,
        lambda info: info["features"].update({k: {"dtype": "int64", "shape": [1]} for k in (told, judged)}),
    )
    own = {
        "action": {"head": {"start": 0, "end": 2, "absolute": False}},
        "video": {"ego": {"original_key": CAMERA}},
    }
    (root / "meta/modality.json").write_text(json.dumps(own))
    data = dx.open_dataset(dx.convert(root, tmp_path / "store") if through_a_store else root)
    data = data.select(["2", "1"]).label("2", task="corrected").label("1", steps=(1, 3), subtask="go")
    out = dx.convert(
        data, tmp_path / "out", format="lerobot-v2", fields=["action", CAMERA, told, judged]
    ).path
    modality, tasks = meta(out, "modality.json"), [line["task"] for line in meta(out, "tasks.jsonl")]
    assert modality.items() >= own.items()
    assert modality["annotation"]["human.validity"] == {"original_key": judged}
    rows = pd.concat(map(pd.read_parquet, sorted(out.glob("data/*/*.parquet"))))
    assert [tasks[n] for n in rows[told]] == ["corrected"] * 4 + ["plaçe"] * 4
    assert {tasks[n] for n in rows[judged]} == {"plaçe"}
    assert meta(out, "episodes.jsonl")[1]["sub_tasks"] == [{"start": 1, "end": 3, "text": "go"}]
