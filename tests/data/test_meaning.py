"""What a field is taken for, where its format does not say."""

import numpy as np
import pytest

import dynexplore as dx


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "kind"),
    [
        ("top", (8, 8, 3), "u1", "picture"),
        ("obs", (3, 32, 32), "f4", "picture"),
        ("obs", (84, 84), "u1", "picture"),
        ("wrist_depth", (48, 64), "f4", "picture"),
        ("point_cloud", (32, 1024, 3), "f4", "numbers"),
        ("camera_points", (1024, 64), "f4", "numbers"),
        ("image_tokens", (256, 512), "f4", "numbers"),
        ("mass", (50, 50), "f8", "numbers"),
    ],
)
def test_only_pictures_are_pictures(name, shape, dtype, kind):
    data = dx.from_episodes([{"action": np.zeros((2, 1)), name: np.zeros((2, *shape), dtype)}])
    field = data.fields[data.full_name(name)]
    assert (field.kind, field.is_image) == (kind, kind == "picture")


def test_of_several_candidates_the_usual_one_has_the_role():
    names = [
        "action",
        "action.raw",
        "obs",
        "state",
        "reward",
        "next.reward",
        "timestamp",
        "frame_index",
        "success",
    ]
    data = dx.from_episodes([dict.fromkeys(names, np.zeros(3))])
    assert [data.fields[data.full_name(name)].role for name in names] == (
        ["action", None, None, "state", None, "reward", "clock", "index", "flag"]
    )
    assert data.with_fields({"actions": lambda id: np.ones(3)}).fields_of("action") == ["transitions/action"]
