"""What a conversion makes of labels, spans, language, shifts and invalid steps."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import dynexplore as dx
from tests.support import exports
from tests.support.lerobot import CAMERA

FORMATS = ["store", "lerobot", "lerobot-v2"]


def texts(data, name):
    """For each trajectory, the value of its spans at every step."""
    found = [[None] * length for length in data.lengths]
    for id, steps in zip(data.ids, found, strict=True):
        for span in data.spans(id):
            if span.name == name:
                steps[span.start : span.stop] = [span.value] * (span.stop - span.start)
    return found


def sampled(data, field="action"):
    samples = dx.Samples(data, {"x": dx.Take(field, [0, 1])})
    return samples.get_batch(range(len(samples)))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("fields", [None, ["action", "observation.state"]])
def test_tasks_and_subtasks_are_those_of_each_step_that_is_kept(tmp_path, format, fields):
    data, *_ = exports.annotated(tmp_path)
    data = data.label("0", task="corrected").exclude(fields=[CAMERA, "wrist"])
    copy = dx.open_dataset(dx.convert(data, tmp_path / "out", format=format, fields=fields))
    assert copy.lengths.tolist() == [8, 17, 9, 18]
    assert (
        sampled(copy)["task"]
        == ["corrected"] * 8 + ["plaçe"] * 2 + ["wipe"] * 5 + ["plaçe"] * 10 + ["lift"] * 27
    )
    assert texts(copy, "subtask") == [
        ["reach"] * 4 + ["grasp"] * 4,
        ["reach"] * 2 + ["rest"] * 5 + ["grasp"] * 10,
        ["reach"] * 9,
        ["reach"] * 3 + ["grasp"] * 15,
    ]
    assert texts(copy, "phase")[0] == ["early"] * 3 + ["late"] * 5
    said = [copy.metadata_of(id) for id in copy.ids]
    assert [[row["step"] for row in own["language_events"]] for own in said] == [[5], [3], [], [4]]
    assert said[0]["language_events"][0]["tool_calls"] == [exports.SAY]
    assert [own.get("operator") for own in said] == [None, None, "b", "b"]
    assert all(any(row["content"] == "tidy up" for row in own["language_persistent"]) for own in said)


def test_a_span_with_no_successor_ends_in_the_language_column_too(tmp_path):
    data = dx.from_episodes([{"action": np.ones((10, 1))}] * 2, dt=0.25)
    report = dx.convert(data.label(data.ids[0], steps=(2, 5), subtask="reach"), tmp_path, format="lerobot")
    cells = pq.read_table(next(tmp_path.glob("data/*/*.parquet")))["language_persistent"].to_pylist()
    assert [(row["timestamp"], row["content"]) for row in cells[9]] == [(0.5, "reach"), (1.25, "")]
    assert texts(dx.open_dataset(report), "subtask") == [[None] * 2 + ["reach"] * 3 + [None] * 5, [None] * 10]


def test_a_store_gives_a_labelled_task_to_samples_and_sources(tmp_path):
    data = dx.open_dataset(exports.ARM).select(["1"]).label("1", task="corrected")
    store = dx.convert(data, tmp_path, fields=["action", "observation.state", "task_index"])
    source = dx.TrajectorySource(store, obs="observation.state", actions="action", split=None)
    assert source.resolve_language(source.peek_context(0, 0, dx.SequenceSpecCfg(1, 1))) == {
        "task": [["corrected"]]
    }
    assert set(sampled(store)["task"]) == {"corrected"}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "breaks",
    [
        {"valid": np.arange(20) % 7 != 3},
        {"continuity_id": np.repeat([0, -1, 1, 2], 5)},
        {"timestamp": np.arange(20) / 10 + (np.arange(20) > 11)},
    ],
    ids=lambda breaks: next(iter(breaks)),
)
def test_choosing_fields_makes_no_step_usable_and_joins_none(tmp_path, format, breaks):
    data = dx.from_episodes([{"action": np.arange(20.0)[:, None], **breaks}], dt=0.1)
    data = data.shift({"action": -2}).exclude(steps={data.ids[0]: [(0, 1)]})
    before, after = sampled(data), sampled(dx.convert(data, tmp_path, format=format, fields=["action"]))
    assert before["x"].flatten().tolist() == after["x"].flatten().tolist()
    assert before["x"][0, 0] == (4 if "valid" in breaks else 3)  # Step 1 would take the invalid row 3.
    assert before["mask"]["x"].equal(after["mask"]["x"]) and (~before["mask"]["x"]).sum() > 1
