"""Contexts, their explanations and their coverage."""

import collections
import itertools
import json
import tempfile

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

import dynexplore as dx
from tests.support.contexts import SCHEMA, episodes, seeded, slow_context, slow_fault, source_of, stored
from tests.support.data import REPOSITORY, assert_same, write_robomimic

SPEC = dx.SequenceSpecCfg(2, 3)


def test_every_golden_context_matches(outside_data):
    golden = json.loads((outside_data / "golden/contexts.json").read_text())
    data = TensorDict({key: torch.tensor(value) for key, value in golden["data"].items()}, [4, 10])
    source = dx.TensorDataSource(data, schema=golden["schema"], source_id=golden["source_id"])
    assert (
        dx.data_schema_fingerprint(golden["schema"]) == golden["schema_fingerprint"]
        and len(golden["cases"]) == 18
    )
    for case in golden["cases"]:
        reach = case["history_length"], case["prediction_horizon"]
        spec = dx.SequenceSpecCfg(
            *reach, case["sampling_mode"], case["generations"] and tuple(case["generations"])
        )
        anchors = list(map(dx.coverage(source, spec).anchor, source.trajectories.ids))
        assert np.argwhere(anchors).tolist() == case["anchors"]
        peeked = source.peek_context(*zip(*case["anchors"], strict=True), spec)
        assert {key: value.tolist() for key, value in peeked.items()} == case["contexts"]
        drawn = source.sample_context(200, spec, generator=seeded())
        which = [case["anchors"].index(ids[1:]) for ids in drawn["frame_ids"][:, reach[0] - 1].tolist()]
        assert_same(drawn, peeked[which])


@st.composite
def layouts(draw):
    rows, steps = draw(st.integers(1, 3)), draw(st.integers(1, 9))

    def grid(*values):
        return draw(
            st.lists(
                st.lists(st.sampled_from(values), min_size=steps, max_size=steps),
                min_size=rows,
                max_size=rows,
            )
        )

    flags = {
        "valid": grid(1, 1, 1, 1, 0),
        "segment_id": grid(0, 0, 0, 1, -1),
        "generations": grid(1, 1, 1, 2),
    }
    flags["valid"][0][draw(st.integers(0, steps - 1))] = 1
    flags |= {"continuity_id": grid(0, 0, 0, 0, 1, -1)} if draw(st.booleans()) else {}
    return flags | ({"segment_accepted": grid(1, 1, 1, 0)} if draw(st.booleans()) else {})


SPECS = st.builds(
    dx.SequenceSpecCfg,
    st.integers(1, 5),
    st.integers(1, 6),
    st.sampled_from(["episode", "segment"]),
    st.sampled_from([None, None, (1,), (2, 1)]),
    weighting=st.sampled_from(["episode", "frame"]),
)


@settings(max_examples=150)
@given(flags=layouts(), spec=SPECS)
def test_masks_reasons_and_coverage_equal_the_slow_loop(flags, spec):
    source = source_of(episodes(**flags))
    rows = [{key: values[row] for key, values in flags.items()} for row in range(len(flags["valid"]))]
    faults = [[slow_fault(own, spec, frame, frame) for frame in range(len(own["valid"]))] for own in rows]
    counts = [own.count(None) for own in faults]
    expected = {name: np.zeros(source.data.shape) for name in ("drawn", "seen", "supervised")}
    padding = collections.Counter()
    for row, anchor in np.ndindex(*source.data.shape):
        if fault := faults[row][anchor]:
            with pytest.raises(ValueError, match=f"Row {row}, step {anchor} cannot be an anchor: {fault}"):
                dx.explain_context(source, spec, row, anchor)
            continue
        slots, table = slow_context(rows[row], spec, anchor), dx.explain_context(source, spec, row, anchor)
        assert [
            (r, None if b is pd.NA else b) for r, b in zip(table["reason"], table["blocked_at"], strict=True)
        ] == slots
        frames, context = table["frame"].tolist(), source.peek_context([row], [anchor], spec)[0]
        real, loss = [blocked is None for _, blocked in slots], [reason == "target" for reason, _ in slots]
        assert context["valid"].tolist() == table["valid"].tolist() == real
        assert context["loss_mask"].tolist() == table["loss_mask"].tolist() == loss
        assert context["obs"][:, 0].tolist() == [
            (100 * row + f + 1) * r for f, r in zip(frames, real, strict=True)
        ]
        chance = 1 / sum(counts) if spec.weighting == "frame" else 1 / counts[row] / np.count_nonzero(counts)
        expected["drawn"][row, anchor] += chance
        expected["seen"][row, np.array(frames)[real]] += chance
        expected["supervised"][row, np.array(frames)[loss]] += chance
        for reason, blocked in slots:
            padding[reason] += chance / len(slots) * (blocked is not None)
    coverage = dx.coverage(source, spec)
    for name, chances in expected.items():
        np.testing.assert_allclose(list(map(getattr(coverage, name), source.trajectories.ids)), chances)
    assert coverage.padding_by_reason.to_dict() == pytest.approx({why: n for why, n in padding.items() if n})
    never = {
        (source.trajectories.index(r.trajectory), frame): r.reason
        for r in coverage.never_trained.itertuples()
        for frame in range(r.first, r.last + 1)
    }
    assert never == {
        (row, frame): fault.replace("after_end", "invalid_frame")
        for row, own in enumerate(faults)
        for frame, fault in enumerate(own)
        if fault and (fault != "after_end" or not any(rows[row]["valid"]))
    }


def test_a_datasets_invalid_end_and_wholly_invalid_trajectories_are_never_trained_on(tmp_path):
    root = stored(episodes([[1, 1, 0, 0], [0, 0, 0, 0]]), tmp_path)
    assert dx.coverage(root, SPEC).never_trained.to_numpy().tolist() == [
        ["0", 2, 3, 2, "invalid_frame"],
        ["1", 0, 3, 4, "invalid_frame"],
    ]


@given(flags=layouts(), spec=SPECS, seed=st.integers(0, 99))
def test_the_two_sources_give_identical_batches(flags, spec, seed):
    data = episodes(**flags)
    with tempfile.TemporaryDirectory() as root:
        on_disk = dx.TrajectorySource(stored(data, root), obs="obs", actions="actions")
        sources = on_disk, source_of(data, source_id=on_disk.source_id)
        if dx.coverage(on_disk, spec).table()["contexts"].any():
            assert_same(*(source.sample_context(9, spec, generator=seeded(seed)) for source in sources))
            return
        for source in sources:
            with pytest.raises(dx.DataUnavailableError):
                source.sample_context(9, spec)


@pytest.mark.parametrize(
    ("weighting", "chances"), [("episode", [1 / 3, 1 / 6, 1 / 6, *[1 / 15] * 5]), ("frame", [1 / 8] * 8)]
)
def test_draws_follow_the_stated_distribution(weighting, chances):
    source = source_of(episodes([[0, 0, 1, 0, 0, 0], [1, 0, 0, 0, 0, 1], [0] * 6, [1, 1, 1, 0, 1, 1]]))
    drawn = source.sample_context(60_000, dx.SequenceSpecCfg(1, 1, weighting=weighting), generator=seeded())
    values, counts = drawn["obs"].unique(return_counts=True)
    expected = 60_000 * np.array(chances)
    assert values.tolist() == [3, 101, 106, 301, 302, 303, 305, 306]
    assert ((counts.numpy() - expected) ** 2 / expected).sum() < 24.3  # Chi-squared, 7 degrees, p is 0.001.


def test_any_numeric_key_passes_through_with_its_padding():
    data = episodes([[1, 1]], task_index=[[4, 5]], ods_stamp=[[8, 9]], continuity_id=[[3, 3]])
    camera = torch.full((1, 2, 4, 4), 9, dtype=torch.uint16)
    data["obs"] = TensorDict(
        {"arm": data["obs"].bfloat16(), "eyes": {"left": camera.transpose(2, 3)}}, [1, 2]
    )
    source = source_of(data, copy_data=False)
    context = source.peek_context(0, 0, SPEC)[0]
    assert context["obs", "arm"].dtype == torch.bfloat16 and context["obs", "arm"][:, 0].tolist() == [
        0,
        1,
        2,
        0,
    ]
    assert context["obs", "eyes", "left"][:, 0, 0].tolist() == [0, 9, 9, 0]
    assert [context[key].tolist() for key in ("task_index", "ods_stamp", "continuity_id")] == [
        [-1, 4, 5, -1],
        [-1, 8, 9, -1],
        [0, 3, 3, 0],
    ]
    context["actions"].zero_()
    assert source.data["actions"].all()


def test_a_generator_leaves_the_global_state_alone_whatever_the_default_device():
    source, before = source_of(episodes([[1] * 5])), torch.get_rng_state()
    expected = source.sample_context(4, SPEC, generator=seeded())
    with torch.device("meta"):
        assert_same(source.sample_context(4, SPEC, generator=torch.Generator("cpu").manual_seed(0)), expected)
    assert torch.equal(torch.get_rng_state(), before)


def test_edits_are_noticed_and_validated():
    data = episodes([[1, 1, 1]])
    with torch.inference_mode():
        source = source_of(data)

    def anchors():
        return set(source.sample_context(50, SPEC, generator=seeded())["obs"][:, 1, 0].tolist())

    data["valid"][0, 0] = False
    assert anchors() == {1, 2, 3}
    source.data["valid"][0, 0] = False
    assert anchors() == {2, 3}
    source.data["valid"] = torch.tensor([[True, False, True]])
    assert anchors() == {1, 3}
    source.data["valid"].numpy()[0, 2] = False
    source.refresh()
    assert anchors() == {1}
    source.data["valid"].zero_()
    with pytest.raises(dx.DataUnavailableError):
        anchors()
    source.data["valid"][0, 0], source.data["actions"][0, 0] = True, torch.inf
    for _ in range(2):
        with pytest.raises(ValueError, match="actions is non-finite at row 0, step 0"):
            anchors()


def test_language_is_resolved_with_none_for_padding():
    data = episodes([[1, 1]], task_index=[[0, 1]], subtask_index=[[2, 2]])
    source = source_of(
        data, metadata={"language": {"task": {0: "lift", "1": "place"}, "subtask": {2: "grip"}}}
    )
    batch = source.peek_context(0, 0, SPEC)
    assert source.resolve_language(batch) == {
        "task": [[None, "lift", "place", None]],
        "subtask": [[None, "grip", "grip", None]],
    }
    with pytest.raises(ValueError, match="task_index 1 is unknown"):
        source_of(data, metadata={"language": {"task": {0: "lift"}}}).resolve_language(batch)
    with pytest.raises(ValueError, match="no texts"):
        source_of(data).resolve_language(batch)
    with pytest.raises(ValueError, match="not drawn from the source 'other'"):
        source_of(
            data, source_id="other", metadata={"language": {"task": {0: "a", 1: "b"}}}
        ).resolve_language(batch)


def test_a_dataset_supplies_flags_gaps_tasks_and_a_schema(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {"dt": 0.1, "channel_names": {"q": ["x"]}}) as writer:
        for number, task in enumerate(["lift", "place", "lift"]):
            steps = {
                "u": np.arange(5, dtype="i2"),
                "timestamp": [0, 0.1, 0.24, 0.4, 0.5],
                "segment_id": [[0.0]] * 5,
            }
            split = "test" if number == 0 else "train"
            writer.add_trajectory(
                f"e{number}", {"q": np.arange(6.0)[:, None]}, steps, split=split, metadata={"task": task}
            )
    source = dx.TrajectorySource(tmp_path, obs="q", actions="u")
    batch = source.peek_context([0, 1], [2, 4], SPEC)
    assert "2 of 3 episodes" in repr(source) and batch["frame_ids"][:, 1, 1].tolist() == [1, 2]
    assert batch["obs"][..., 0].tolist() == batch["actions"][..., 0].tolist() == [[1, 2, 0, 0], [3, 4, 0, 0]]
    assert (batch["actions"].dtype, batch["segment_id"].dtype) == (torch.int16, torch.int64)
    assert batch["continuity_id"].tolist() == [[0, 0, 0, 0], [1, 1, 0, 0]] and "time_gap" not in batch
    last = dx.explain_context(source, SPEC, 0, 2).iloc[-1]
    assert (last["reason"], last["gap"]) == ("time_gap", pytest.approx(0.16))
    assert [texts[1] for texts in source.resolve_language(batch)["task"]] == ["place", "lift"]
    assert source.schema["action"] == {"semantics": "as_recorded", "step_dt": 0.1, "dtype": "int16"}
    subset = dx.TrajectorySource(
        dx.open_dataset(tmp_path).select(["e2"]), obs=["q", "timestamp"], actions="u"
    )
    assert_same(subset.peek_context(0, 4, SPEC).exclude("obs"), batch[1:].exclude("obs"))
    assert set(subset.sample_context(1, SPEC)["obs"].keys()) == {"q", "timestamp"}


def test_faults_in_a_dataset_are_named(tmp_path):
    path = write_robomimic(tmp_path / "demo.hdf5", [9])
    options = {"obs": "obs.joint_pos", "actions": "actions", "split": None}
    with pytest.raises(ValueError, match="Pass step_dt"):
        dx.TrajectorySource(path, **options)
    with h5py.File(path, "r+") as file:
        file["data/demo_0/actions"][7] = np.nan
    source = dx.TrajectorySource(path, step_dt=0.05, **options)
    assert source.peek_context(0, 4, SPEC)["valid"].all()
    with pytest.raises(ValueError, match="'demo_0': transitions/actions is nan at step 7"):
        source.peek_context(0, 5, SPEC)
    kept = dx.TrajectorySource(path, step_dt=0.05, nan="keep", **options).peek_context(0, 5, SPEC)
    assert kept["actions"][0].isnan().any(-1).tolist() == [False, False, False, True]
    with h5py.File(path, "r+") as file:
        file["data/demo_0/segment_id"] = np.arange(9) / 2
    with pytest.raises(ValueError, match="'demo_0': segment_id is 0.5 at step 1"):
        dx.TrajectorySource(path, step_dt=0.05, **options)


def shift(batch):
    return batch.set("obs", batch["obs"] + 1000).set("frame_ids", batch["frame_ids"].abs())


@pytest.mark.parametrize("batch_size", [None, 8])
def test_padding_is_restored_after_a_transform(batch_size):
    stream = dx.SequenceDataset(
        source_of(episodes([[1]])), SPEC, batch_size=batch_size, transform=shift, max_batches=3
    )
    items = [item.reshape(-1, 4)[0] for item in stream]
    assert [item["obs"][:, 0].tolist() for item in items] == [[0, 1001, 0, 0]] * 3
    assert items[0]["frame_ids"][:, 2].tolist() == [-1, 0, -1, -1]


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"multiprocessing_context": "spawn"}])
def test_workers_repeat_neither_one_another_nor_an_epoch(options):
    source = source_of(episodes([[1] * 90] * 9))
    stream = dx.SequenceDataset(source, SPEC, batch_size=8, generator=seeded(), max_batches=5)
    loader = stream.loader(num_workers=2, **options)
    batches = [tuple(batch["obs"][:, 1, 0].tolist()) for _ in range(2) for batch in loader]
    assert len(set(batches)) == len(batches) == 10


def test_every_reason_occurs_in_the_sample():
    coverage = dx.coverage(REPOSITORY / "data_samples/faulty", dx.SequenceSpecCfg(4, 12, "segment", (1,)))
    found = {*coverage.padding, *coverage.never_trained["reason"]}
    unfiltered = dx.coverage(REPOSITORY / "data_samples/faulty", SPEC).padding
    assert found | set(unfiltered) >= {
        *("before_start", "after_end", "invalid_frame", "generation_filtered"),
        *("continuity_break", "segment_boundary", "segment_rejected"),
    }


def test_a_seeded_stream_is_repeatable_with_workers():
    def anchors():
        stream = dx.SequenceDataset(source_of(episodes([[1] * 90])), SPEC, generator=seeded(), max_batches=6)
        return [item["obs"][1].item() for item in stream.loader(num_workers=1)]

    first = anchors()
    assert len(set(first)) > 3 and anchors() == first


def test_timestamps_in_nanoseconds_a_wrong_rate_and_a_datasets_own_task_index(tmp_path):
    seconds = np.r_[0:10, 12:15] / 10
    for name, times in (("ns", (seconds * 1e9).round().astype(int) + 17 * 10**17), ("s", seconds)):
        with dx.DynamicsShardWriter(tmp_path / name, {"dt": 0.1, "language": "en"}) as writer:
            steps = {"u": seconds, "timestamp": times, "task_index": [7] * 13}
            writer.add_trajectory("a", {}, steps, split="train", metadata={"task": "lift"})
        source = dx.TrajectorySource(tmp_path / name, obs="u", actions="u")
        assert source.resolve_language(source.peek_context(0, 8, SPEC)) == {"task": [["lift"] * 3 + [None]]}
    with pytest.raises(ValueError, match="usually advance by 0.1, but step_dt is 0.05"):
        dx.TrajectorySource(tmp_path / "s", obs="u", actions="u", step_dt=0.05)


def test_a_step_dt_that_contradicts_the_datasets_rate_is_refused(tmp_path):
    root, options = (
        stored(episodes([[1] * 3]), tmp_path, {"dt": 1 / 30}),
        {"obs": "obs", "actions": "actions"},
    )
    assert dx.TrajectorySource(root, step_dt=0.033, **options).schema["action"]["step_dt"] == 0.033
    for wrong in ({"step_dt": 0.1}, {"step_dt": 0.01}, {"schema": SCHEMA}):
        with pytest.raises(ValueError, match="has a step every 0.0333333 s"):
            dx.TrajectorySource(root, **wrong, **options)


@pytest.mark.parametrize(("quota", "workers"), [(False, 0), (False, 2), (True, 0)])
def test_a_stream_resumes_to_the_same_batches(quota, workers):
    def loader(seed, **options):
        source = source_of(episodes([[1] * 90] * 4))
        if quota:
            source.configure_sampling_budget(20, 20)
        stream = dx.SequenceDataset(source, SPEC, batch_size=8, generator=seeded(seed), max_batches=5)
        return stream.loader(**options)

    def anchors(batches):
        return [batch["obs"][:, 1, 0].tolist() for batch in batches]

    unbroken, stopped, resumed = loader(0), loader(0, num_workers=workers), loader(1, num_workers=workers)
    seen = anchors(itertools.islice(stopped, 2))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert seen + anchors(resumed) + anchors(resumed) == anchors(unbroken) + anchors(unbroken)
    other = dx.SequenceDataset(source_of(episodes([[1]])), SPEC, batch_size=4, max_batches=5).loader()
    with pytest.raises(ValueError, match="batch_size was 8 and is now 4"):
        other.load_state_dict(stopped.state_dict())
