"""Every kind of decision, through everything that reads a set, against a slow loop."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.lerobot import CAMERA, write_lerobot

STEPS, IDS = 8, ("0", "1", "2")
ids = st.sampled_from(IDS[1:])  # The first stays as it is, so that something is left.
stretches = st.tuples(st.integers(0, STEPS - 1), st.integers(1, STEPS)).filter(lambda pair: pair[0] < pair[1])
decisions = st.one_of(
    st.tuples(st.just("cut"), ids, stretches),
    st.tuples(st.just("span"), ids, stretches),
    st.tuples(st.just("task"), ids, st.none()),
    st.tuples(st.just("shift"), ids, st.integers(-3, 3)),
)


def decided(chosen, dropped, invalid):
    """The set, and its usable steps as ``(action, state, task)``. An action tells its trajectory and step."""
    values = {id: (10 * int(id) + np.arange(STEPS, dtype="f4"))[:, None] for id in IDS}
    episodes = [
        {"action": own, "state": own, "spare": own, "valid": own[:, 0] != invalid, "task": f"stored {id}"}
        for id, own in values.items()
    ]
    data = dx.from_episodes(episodes, dt=0.1).exclude(fields="spare")
    cut, spans, tasks, shifts = set(), {}, {id: f"stored {id}" for id in IDS}, dict.fromkeys(IDS, 0)
    for number, (kind, id, detail) in enumerate(chosen):
        if kind == "cut":
            data = data.exclude(steps={id: [detail]})
            cut |= {(id, step) for step in range(*detail)}
        elif kind == "span":
            data = data.label(id, steps=detail, task=f"span {number}")
            spans |= {(id, step): f"span {number}" for step in range(*detail)}
        elif kind == "task":
            data, tasks[id] = data.label(id, task=f"label {number}"), f"label {number}"
        else:
            data, shifts[id] = data.shift({"state": detail}, [id]), detail
    return data.exclude(dropped), [
        (value, value - shifts[id], spans.get((id, step), tasks[id]))
        for id in IDS
        for step, value in enumerate(values[id][:, 0].tolist())
        if id not in dropped
        and (id, step) not in cut
        and 0 <= step - shifts[id] < STEPS
        and invalid not in (value, value - shifts[id])
        and (id, step - shifts[id]) not in cut
    ]


def from_samples(data, state="state"):
    samples = dx.Samples(data, {"action": 0, state: 0})
    batch = samples.get_batch(range(len(samples)))
    return list(
        zip(batch["action"].flatten().tolist(), batch[state].flatten().tolist(), batch["task"], strict=True)
    )


@settings(max_examples=20)
@given(st.lists(decisions, max_size=5), st.sets(ids, max_size=1), st.integers(10, 27))
def test_every_consumer_obeys_every_decision(chosen, dropped, invalid):
    data, expected = decided(chosen, dropped, invalid)
    assert from_samples(data) == from_samples(pickle.loads(pickle.dumps(data))) == expected
    assert dx.statistics(data)["state"].mean == pytest.approx(np.mean([state for _, state, _ in expected]))

    windows = dx.DynamicsWindowDataset(data, "train", 1)
    found = windows.get_batch(range(len(windows)))["transitions"]
    pairs = set(zip(found["action"].flatten().tolist(), found["state"].flatten().tolist(), strict=True))
    assert pairs == {row[:2] for row in expected} and "spare" not in found

    source = dx.TrajectorySource(data, obs="state", actions="action")
    batch = source.sample_context(500, dx.SequenceSpecCfg(1, 1))
    tasks = np.array(source.resolve_language(batch)["task"], object)[batch["valid"].numpy()]
    columns = (batch[key][batch["valid"]].flatten().tolist() for key in ("actions", "obs"))
    assert set(zip(*columns, tasks, strict=True)) == set(expected)

    with tempfile.TemporaryDirectory() as folder:
        for name, fields in (("all", None), ("some", ["action", "state"])):
            store = dx.open_dataset(dx.convert(data, Path(folder, name), fields=fields))
            assert from_samples(store) == expected and not store.has_field("spare")
        assert (
            from_samples(dx.convert(data, Path(folder, "hub"), format="lerobot"), "observation.state")
            == expected
        )


@pytest.mark.parametrize("by", [-3, 2])
@pytest.mark.parametrize("cache", [None, "auto"])
def test_a_shifted_camera_gives_the_pictures_of_other_steps(tmp_path, by, cache):
    stored = dx.open_dataset(write_lerobot(tmp_path / "set", [9, 12], 2))
    data, films = stored.shift({CAMERA: by}, ["1"]), [stored.read(id, CAMERA) for id in stored.ids]
    assert np.array_equal(data.read("1", CAMERA), films[1][np.clip(np.arange(12) - by, 0, 11)])
    for subject, rows in ((stored, slice(None)), (data, slice(-by, None) if by < 0 else slice(-by))):
        samples = dx.Samples(
            subject, {CAMERA: dx.Take(CAMERA, 0)}, **({"cache": None} if cache is None else {})
        )
        found = np.concatenate([batch[CAMERA] for batch in samples.loader(4, shuffle=False)])
        assert np.array_equal(found, np.concatenate([films[0], films[1][rows]]))
    assert stored.fingerprint == data.shift({CAMERA: 0}).fingerprint != data.fingerprint


def test_a_shift_takes_no_row_from_across_a_gap_in_time():
    times = np.append(np.arange(10), 600 + np.arange(10)) / 10
    data = dx.from_episodes([{"action": times, "state": times, "timestamp": times}], dt=0.1).shift(
        {"state": -2}
    )
    samples = dx.Samples(data, {"action": 0, "state": 0})
    batch = samples.get_batch(range(len(samples)))
    assert (batch["state"] - batch["action"]).tolist() == pytest.approx([0.2] * 16)


def test_a_shift_takes_no_row_from_steps_without_continuity():
    steps, continuity = np.arange(9.0), np.array([0, 0, 0, -1, -1, -1, 0, 0, 0])
    data = dx.from_episodes([{"action": steps, "state": steps, "continuity_id": continuity}]).shift(
        {"state": -1}
    )
    batch = dx.Samples(data, {"action": 0, "state": 0}).get_batch(range(4))
    assert (batch["action"].tolist(), batch["state"].tolist()) == ([0, 1, 6, 7], [1, 2, 7, 8])
    assert [cut[:2] for cut in data.decisions.cuts["0"]] == [(2, 3), (8, 9)]


def test_a_sample_has_the_task_that_a_stored_span_gives_its_step(tmp_path):
    spans = [{"start": 1, "stop": 3, "name": "task", "value": "reach"}]
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        rows = {"q": np.zeros((5, 1))}, {"action": np.zeros((4, 1))}
        writer.add_trajectory("0", *rows, split="train", metadata={"task": "stack", "spans": spans})
    data = dx.open_dataset(tmp_path)
    assert data.spans("0") == ((1, 3, "task", "reach"),)
    for subject, tasks in [
        (data, ["stack", "reach", "reach", "stack"]),
        (
            data.label("0", task="pour").label("0", steps=(2, 4), task="tilt"),
            ["pour", "pour", "tilt", "tilt"],
        ),
    ]:
        assert dx.Samples(subject, {"action": 0}).get_batch(range(4))["task"] == tasks


def test_a_shift_and_a_cut_are_taken_back_apart(store):
    data = dx.open_dataset(store).shift({"q": 2}, ["e4"]).exclude(steps={"e4": [(0, 3)]}, reason="idle")
    assert data.read("e4", "q")[2:].tolist() == dx.open_dataset(store).read("e4", "q")[:-2].tolist()
    assert data.shift({"q": 0}).decisions.cuts == {"e4": ((0, 3, "idle"),)}
    assert data.include(steps={"e4": [(0, None)]}).decisions.kept("e4", 12) == [(2, 12)]


def test_spans_lie_on_the_stored_tasks_and_can_be_taken_back(tmp_path):
    data = dx.open_dataset(write_lerobot(tmp_path / "set", [9], 2))
    [(_, _, _, stored)] = data.spans("0")
    data = data.label("0", steps=(2, 6), task="reach", grade=1).label("0", steps=(4, None), grade=2)
    assert data.spans("0") == (
        (0, 2, "task", stored),
        (2, 4, "grade", 1),
        (2, 6, "task", "reach"),
        (4, 9, "grade", 2),
        (6, 9, "task", stored),
    )
    assert data.unlabel("0", "task", steps=(0, 4)).decisions.spans["0"][1] == (4, 6, "task", "reach")
    with pytest.raises(KeyError, match="no label 'task'.* pass its steps"):
        data.unlabel("0", "task")


def test_a_store_s_fingerprint_tells_excluded_fields(store):
    data = dx.open_dataset(store)
    fewer = data.exclude(fields="gear")
    assert fewer.fingerprint != data.fingerprint == fewer.include(fields="gear").fingerprint
