"""Scores act as a field where they are named, are saved, and disturb nothing else."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import dynexplore as dx
from tests.support.data import write_robomimic, write_store
from tests.support.lerobot import write_lerobot

NAN = np.nan


def series(*rows):
    return pd.DataFrame(rows, columns=["trajectory", "step", "loss"]).set_index(["trajectory", "step"])[
        "loss"
    ]


@pytest.fixture(params=["store", "robomimic"])
def data(request, tmp_path):
    write = write_store if request.param == "store" else write_robomimic
    return dx.open_dataset(write(tmp_path / "set.hdf5", [4] * 3))


def scored(data):
    first, _, third = data.ids
    return data.with_scores(loss=series((third, 3, 8.0), (first, 2, 0.5), (first, 0, 1.5), (third, 1, 2.0)))


def losses(data):
    return [data.read(id, "loss") for id in data.ids]


EXPECTED = [[1.5, NAN, 0.5, NAN], [NAN] * 4, [NAN, 2, NAN, 8]]


def test_scores_are_a_field_and_two_columns(data):
    data = scored(data)
    for same in data, pickle.loads(pickle.dumps(data)), data.resplit(3):
        np.testing.assert_array_equal(losses(same), EXPECTED)
    np.testing.assert_array_equal(data.table()[["loss_mean", "loss_max"]], [[1, 1.5], [NAN, NAN], [5, 8]])
    assert data.trim({data.ids[2]: (0, 3)}).table()["loss_max"][2] == 2
    both = data.with_fields({"guess": lambda id: np.ones(4)})
    np.testing.assert_array_equal(losses(both), EXPECTED)
    assert both.read(data.ids[0], "guess").tolist() == [1] * 4
    taken = dx.Samples(data, {"loss": 0}, split=None, nan="keep").get_batch(range(12))
    np.testing.assert_array_equal(taken["loss"], np.ravel(EXPECTED))


def test_scoring_again_replaces_and_excluding_removes(data):
    again = scored(data).with_scores(loss=series((data.ids[1], 1, 7)))
    np.testing.assert_array_equal(losses(again), [[NAN] * 4, [NAN, 7, NAN, NAN], [NAN] * 4])
    removed = again.exclude(fields=["loss"])
    assert removed.fields == data.fields and removed.is_whole
    np.testing.assert_array_equal(losses(scored(removed)), EXPECTED)


def test_scores_come_back_from_the_file(data, tmp_path):
    scored(data).exclude([data.ids[1]]).save(path := tmp_path / "clean.json")
    back = dx.open_dataset(path)
    np.testing.assert_array_equal(losses(back), EXPECTED[::2])
    back.save(tmp_path / "again.json")
    assert path.read_text() == (tmp_path / "again.json").read_text()
    saved = json.loads(path.read_text())
    assert saved["dynexplore_curation"] == 2
    for scores, message in [
        ({"loss": {data.ids[0]: "AAAA"}}, "4 float32.*3 bytes"),
        ({"loss": {data.ids[0]: [1, 2, 3, 4]}}, "base64"),
        ({"loss": {"other": ""}}, "'other', which its dataset lacks"),
        ({"loss": 3}, "loss of the scores must be dict"),
    ]:
        path.write_text(json.dumps(saved | {"scores": scores}))
        with pytest.raises(dx.DatasetError, match=message):
            dx.open_dataset(path)


def test_scores_count_only_where_they_are_named(data, tmp_path):
    marked, field = scored(data), next(iter(data.fields))
    assert marked.fingerprint == data.fingerprint
    assert dx.audit_dataset(marked).findings == dx.audit_dataset(data).findings
    assert list(dx.statistics(marked, split=None)) == list(dx.statistics(data, split=None))
    for make in (
        lambda data: dx.Samples(data, {"x": dx.Take(field)}, split=None),
        lambda data: dx.DynamicsWindowDataset(data, data.splits[0], 1),
        lambda data: dx.presets.diffusion_policy(data, horizon=2, split=None),
    ):
        loader = make(marked).loader(2)
        loader.load_state_dict(make(data).loader(2).state_dict())
        assert list(loader)
    assert dx.open_dataset(dx.convert(marked, tmp_path / "copy")).fields.keys() == data.fields.keys()
    other = data.with_scores(loss=series((data.ids[0], 0, 1)))
    first, second = (
        dx.Samples(own, {"loss": 0}, split=None, nan="keep").loader(2) for own in (marked, other)
    )
    with pytest.raises(ValueError, match="fingerprint"):
        first.load_state_dict(second.state_dict())


def test_the_lerobot_preset_leaves_scores_out(tmp_path):
    data = dx.open_dataset(write_lerobot(tmp_path, [6]))
    marked = data.with_scores(loss=series((data.ids[0], 0, 1)))
    assert (
        dx.presets.lerobot(marked, {}, split=None)[1].keys()
        == dx.presets.lerobot(data, {}, split=None)[1].keys()
    )


def test_scores_that_do_not_fit_are_refused_by_place(tmp_path):
    data = dx.open_dataset(write_store(tmp_path, [4] * 3))
    for given, error, message in [
        ({"loss": series(("e0", 4, 1))}, ValueError, "'e0' has 4 steps.*step 4"),
        ({"loss": series(("e0", -1, 1))}, ValueError, "step -1"),
        (
            {"loss": series(("e0", 0, 1), ("e1", 2, 1), ("e1", 2, 3))},
            ValueError,
            "'e1' has more than one.*step 2",
        ),
        ({"loss": series((0, 1, 1))}, KeyError, "scores for 0.*such as 'e0'"),
        ({"loss": series(("e0", 0.5, 1))}, TypeError, "whole steps"),
        ({"loss": series(("e0", 0, "high"))}, TypeError, "numbers as its values"),
        ({"loss": pd.Series({"e0": 1})}, TypeError, "1 level.*with_metadata"),
        ({"q": series(("e0", 0, 1))}, ValueError, "no field or flag has"),
        ({"valid": series(("e0", 0, 1))}, ValueError, "no field or flag has"),
    ]:
        with pytest.raises(error, match=message):
            data.with_scores(**given)
