"""Data, schemas and specs that a source refuses, each by its cause."""

import pytest
import torch
from tensordict import TensorDict

import dynexplore as dx
from tests.support.contexts import SCHEMA, episodes, source_of
from tests.support.data import HOPPER

SPEC = dx.SequenceSpecCfg(2, 3)


def ids(*rows):
    return torch.tensor(rows)


GOOD = [[7, 0, 0], [7, 0, 1], [7, 0, 2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"obs": None}, "lacks obs"),
        ({"valid": None}, "lacks valid"),
        ({"valid": torch.ones(2, 3)}, "valid must be torch.bool"),
        ({"valid": torch.zeros(2, 3, dtype=torch.bool)}, "valid must be true somewhere"),
        ({"actions": torch.ones(2, 3)}, r"actions must be floating, \[E, T, A\]"),
        ({"actions": torch.ones(2, 3, 0)}, "A > 0"),
        ({"actions": torch.ones(2, 3, 1, dtype=torch.int64)}, "actions must be floating"),
        (
            {"obs": {"arm": torch.tensor([[0, 0, 0], [0, 0, torch.nan]])}},
            "obs.arm is non-finite at row 1, step 2",
        ),
        ({"segment_id": torch.zeros(2, 3, dtype=torch.int32)}, "segment_id must be torch.int64"),
        ({"segment_accepted": torch.zeros(2, 3, 1, dtype=torch.bool)}, "segment_accepted must be"),
        ({"note": "text"}, "note must be a dense numeric tensor"),
        ({"extra": torch.zeros(2, 3, device="meta")}, "extra must be on the CPU"),
        ({"loss_mask": torch.ones(2, 3)}, "loss_mask is made by the sampler"),
        ({"frame_ids": torch.zeros(2, 3, dtype=torch.int64)}, r"frame_ids must be torch.int64 \[E, T, 3\]"),
        (
            {"frame_ids": ids(GOOD, [[7, 1, 0], [7, 1, -1], [7, 1, 2]])},
            "frame_ids .* row 1, step 1, .* not be negative",
        ),
        (
            {"frame_ids": ids(GOOD, [[7, 1, 0], [7, 1, 1], [7, 2, 2]])},
            "frame_ids .* row 1, step 2, .* one run and episode",
        ),
        (
            {"frame_ids": ids(GOOD, [[7, 1, 4], [7, 1, 4], [7, 1, 5]])},
            "frame_ids .* row 1, step 1, .* must increase",
        ),
        (
            {"frame_ids": ids(GOOD, [[7, 1, 0], [7, 1, 1], [7, 1, 3]])},
            "frame_ids .* row 1, step 2, .* differ by 1",
        ),
        ({"frame_ids": ids(GOOD, GOOD)}, "frame_ids .* row 1, step 0, but an earlier row"),
    ],
)
def test_invalid_data_is_refused_by_key_row_and_step(change, message):
    entries = {
        key: value for key, value in {**episodes([[1] * 3] * 2), **change}.items() if value is not None
    }
    with pytest.raises(ValueError, match=message):
        source_of(TensorDict(entries, [2, 3]))


def test_frame_numbers_may_jump_where_continuity_or_validity_parts_them():
    numbers = [[[3, 9, frame] for frame in (0, 5, 8, -4, 20)]]
    source = source_of(episodes([[1, 1, 1, 0, 1]], continuity_id=[[0, 1, -1, 0, 0]], frame_ids=numbers))
    assert source.peek_context(0, 1, SPEC)["frame_ids"][0, 1].tolist() == [3, 9, 5]


@pytest.mark.parametrize("data", [episodes([[1]])[0], episodes([[1]])[:0], {"obs": 1}])
def test_the_container_must_be_a_tensordict_of_episodes(data):
    with pytest.raises(ValueError, match="TensorDict|batch axes"):
        source_of(data)


@pytest.mark.parametrize(
    ("action", "observation", "message"),
    [
        ({"semantics": " "}, {}, "action.semantics"),
        ({"step_dt": 0}, {}, "action.step_dt"),
        ({"step_dt": True}, {}, "action.step_dt"),
        ({"step_dt": float("inf")}, {}, "step_dt"),
        ({"names": []}, {}, "action.names"),
        ({}, {"names": ["a", "a"]}, "observation.names"),
        ({"dtype": "Tensor"}, {}, "action.dtype"),
        ({"version": 0}, {}, "action.version"),
        ({}, {"timing": "post_action"}, "observation.timing"),
        ({"names": ["a", "b"]}, {}, "action.names has 2 names"),
        ({}, {"dtype": "float64"}, "observation.dtype is float64, but obs is torch.float32"),
    ],
)
def test_a_bad_schema_is_refused_by_key(action, observation, message):
    with pytest.raises(ValueError, match=message):
        source_of(episodes([[1]]), schema={"action": SCHEMA["action"] | action, "observation": observation})


def test_names_cannot_describe_a_nested_obs():
    data = episodes([[1]])
    schema = {
        "action": {"representation": "delta", "step_dt": 1},
        "observation": {"names": ["x"]},
        "version": "2",
    }
    dx.validate_data_schema(schema)
    with pytest.raises(ValueError, match="nested obs"):
        source_of(data.set("obs", {"x": data["obs"]}), schema=schema)


@pytest.mark.parametrize(
    "arguments",
    [
        (0, 1),
        (1, True),
        (2.0, 1),
        (1, 1, "clip"),
        (1, 1, "episode", ()),
        (1, 1, "episode", (0,)),
        (1, 1, "episode", [1]),
        (10**9, 1),
    ],
)
def test_a_bad_spec_is_refused(arguments):
    with pytest.raises(ValueError, match="must be|may have"):
        dx.SequenceSpecCfg(*arguments)


@pytest.mark.parametrize(
    ("options", "key"), [({"sampling_mode": "segment"}, "segment_id"), ({"generations": (1,)}, "generations")]
)
def test_a_mode_or_filter_needs_its_key(options, key):
    with pytest.raises(ValueError, match=f"needs {key}"):
        source_of(episodes([[1]])).sample_context(1, dx.SequenceSpecCfg(**options))


def test_skipping_a_loaders_contexts_is_refused_with_the_way_out():
    from accelerate import skip_first_batches

    source = dx.TrajectorySource(HOPPER, obs="q", actions="action")
    loader = dx.SequenceDataset(source, dx.SequenceSpecCfg(2, 2), batch_size=4, max_batches=5).loader()
    with pytest.raises(TypeError, match="skip_first_batches.*load_state_dict"):
        next(iter(skip_first_batches(loader, 2)))
