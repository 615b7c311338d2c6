"""Operations against SciPy and a slow loop, their inverses without the dataset, and their statistics."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation, Slerp

import dynexplore as dx
from dynexplore import ops
from tests.support.data import assert_same

JOINTS = ["pan", "lift", "elbow", "gripper.pos"]
WRITE = {
    "quat_xyzw": lambda turns: turns.as_quat(canonical=True),
    "quat_wxyz": lambda turns: np.roll(turns.as_quat(canonical=True), 1, -1),
    "rotvec": Rotation.as_rotvec,
    "euler_xyz": lambda turns: turns.as_euler("xyz"),
    "matrix": lambda turns: turns.as_matrix().reshape(-1, 9),
    "6d": lambda turns: turns.as_matrix()[:, :2].reshape(-1, 6),
}
READ = {
    "quat_xyzw": Rotation.from_quat,
    "quat_wxyz": lambda rows: Rotation.from_quat(np.roll(rows, -1, -1)),
    "rotvec": Rotation.from_rotvec,
    "euler_xyz": lambda rows: Rotation.from_euler("xyz", rows),
    "matrix": lambda rows: Rotation.from_matrix(rows.reshape(-1, 3, 3)),
    "6d": lambda rows: Rotation.from_matrix(
        np.stack([rows[:, :3], rows[:, 3:], np.cross(rows[:, :3], rows[:, 3:])], 1)
    ),
}


def turns(seed, count=40):
    """Random ones, and those of no angle, nearly none, nearly π and nearly a gimbal lock."""
    random = np.random.default_rng(seed)
    axes = Rotation.from_quat(random.normal(size=(6, 4))).apply([1, 0, 0])
    hard = Rotation.from_rotvec(
        axes * np.array([0, 1e-9, 1e-3, np.pi - 1e-3, np.pi - 1e-7, np.pi - 1e-5])[:, None]
    )
    locked = Rotation.from_euler("xyz", [[0.3, sign * (np.pi / 2 - 1e-3), 2] for sign in (-1, 1)])
    return Rotation.concatenate([hard, locked, Rotation.from_quat(random.normal(size=(count - 8, 4)))])


def whole(samples):
    return samples.get_batch(range(len(samples)))


def on_the_robot(samples, **options):
    state = json.loads(json.dumps(samples.normalizer.state_dict(), allow_nan=False))
    return dx.Normalizer.from_state_dict(state, **options)


def named(root, lengths=(9, 14, 5), state_names=JOINTS, dtype="f4", dt=0.1):
    """The last trajectory is held out, and far from the others."""
    random, names = np.random.default_rng(0), {"action": JOINTS, "state": state_names}
    with dx.DynamicsShardWriter(root, {"dt": dt, "channel_names": names}) as writer:
        for number, length in enumerate(lengths):
            rows = {
                name: random.normal(size=(length, len(own))).cumsum(0).astype(dtype)
                for name, own in names.items()
            }
            is_held_out = number == len(lengths) - 1
            rows["action"] += 50 * is_held_out
            writer.add_trajectory(str(number), {}, rows, split="validation" if is_held_out else "train")
    return dx.open_dataset(root)


@pytest.mark.parametrize("source", WRITE)
def test_every_conversion_of_rotations_equals_scipys_and_comes_back(source, device):
    truth, others = turns(1), np.random.default_rng(0).normal(size=(40, 3))
    stored = np.concatenate([others[:, :2], WRITE[source](truth), others[:, 2:]], 1)
    channels = range(2, stored.shape[1] - 1)
    takes = {target: dx.Take("x", 0, ops=[ops.Rotation(channels, source, target)]) for target in WRITE}
    samples = dx.Samples(dx.from_episodes([{"x": stored}]), takes, cache=dx.Cache(device))
    batch, robot = whole(samples), on_the_robot(samples)
    for target, write in WRITE.items():
        expected = np.concatenate([others[:, :2], write(truth), others[:, 2:]], 1)
        np.testing.assert_allclose(batch[target].cpu(), expected, atol=1e-8, err_msg=target)
        np.testing.assert_allclose(
            robot.invert(target, batch[target]).cpu(), stored, atol=1e-8, err_msg=target
        )


@pytest.mark.parametrize("target", WRITE)
def test_float32_a_half_turn_and_a_gimbal_lock_give_the_same_rotation(target):
    exact = Rotation.from_euler(
        "xyz", [[np.pi, 0, 0], [0, 0, np.pi], [0.4, np.pi / 2, 1], [0.4, -np.pi / 2, 1]]
    )
    truth = Rotation.concatenate([turns(2), exact])
    data = dx.from_episodes([{"x": WRITE["matrix"](truth).astype("f4")}])
    found = whole(
        dx.Samples(data, {"x": dx.Take("x", [0, 1], pad=0, ops=[ops.Rotation(range(9), "matrix", target)])})
    )
    assert found["x"].dtype == torch.float32 and found["x"].isfinite().all()
    assert (READ[target](found["x"][:, 0].double().numpy()) * truth.inv()).magnitude().max() < 2e-6


@given(seed=st.integers(0, 99), form=st.sampled_from(list(WRITE)), to_form=st.sampled_from(list(WRITE)))
def test_a_relative_pose_is_the_product_of_matrices_and_comes_back(seed, form, to_form):
    (own, present), (places, origins) = (
        (turns(seed, 12), turns(seed + 1, 12)),
        np.random.default_rng(seed).normal(size=(2, 12, 3)),
    )
    action = np.concatenate([np.arange(12.0)[:, None], WRITE[form](own), places], 1)
    state, width = np.concatenate([origins, WRITE[to_form](present)], 1), action.shape[1]
    where = {"position": range(width - 3, width), "rotation": range(1, width - 3), "form": form}
    op = ops.RelativePose("state", **where, to_channels=range(state.shape[1]), to_form=to_form)
    take = dx.Take("action", [0, 2], ops=[op], normalize="min_max")
    samples = dx.Samples(
        dx.from_episodes([{"action": action, "state": state}]),
        {"a": take, "raw": dx.Take("action", [0, 2], ops=[op])},
    )
    batch, steps = whole(samples), np.minimum(np.arange(12) + 2, 11)
    found = batch["raw"][:, 1].numpy()
    np.testing.assert_allclose(found[:, -3:], present.inv().apply(places[steps] - origins), atol=1e-9)
    assert (READ[form](found[:, 1:-3]).inv() * present.inv() * own[steps]).magnitude().max() < 1e-7
    back = on_the_robot(samples).invert("a", batch["a"], anchor={"state": state})[:, 1].numpy()
    np.testing.assert_allclose(back[:, [0, -3, -2, -1]], action[steps][:, [0, -3, -2, -1]], atol=1e-5)
    assert (READ[form](back[:, 1:-3]).inv() * own[steps]).magnitude().max() < 1e-5


@st.composite
def chains(draw):
    """Operations on four channels, each with what it does to one row, given the state at the anchor."""
    chain = []
    for kind in draw(
        st.lists(st.sampled_from(["order", "relative", "affine", "own"]), min_size=1, max_size=4)
    ):
        if kind == "order":
            order = draw(st.permutations(range(4)))
            chain.append((ops.Channels(order), lambda row, _, order=order: row[order]))
        elif kind == "relative":
            keep = draw(st.lists(st.integers(0, 3), max_size=3, unique=True))
            moved = [channel for channel in range(4) if channel not in keep]
            op = ops.Relative("state", keep, to_channels=moved)
            chain.append((op, lambda row, state, moved=moved: row - state * np.isin(range(4), moved)))
        elif kind == "affine":
            scale = draw(st.lists(st.sampled_from([-2, 0.5, 3]), min_size=4, max_size=4))
            chain.append((ops.Affine(scale, 1), lambda row, _, scale=scale: row * scale + 1))
        else:
            chain.append((ops.Apply(torch.asinh, torch.sinh), lambda row, _: np.arcsinh(row)))
    return chain


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return named(tmp_path_factory.mktemp("arm"), dtype="f8")


@given(
    chain=chains(),
    offsets=st.lists(st.integers(-3, 4), min_size=1, max_size=4),
    pad=st.sampled_from(["edge", 0]),
    per_slot=st.booleans(),
    split=st.sampled_from(["train", "validation"]),
)
def test_the_pipeline_equals_a_slow_loop_and_a_saved_normalizer_undoes_it(
    arm, chain, offsets, pad, per_slot, split
):
    def slow(part):
        """``[sample, slot]``: the padded row, that after the operations, the state, and whether the slot is real."""
        for id in part.ids:
            actions, states = part.read(id, "action"), part.read(id, "state")
            for anchor in range(len(actions)):
                for step in anchor + np.array(offsets):
                    is_real = 0 <= step < len(actions)
                    stored = row = actions[np.clip(step, 0, len(actions) - 1)] * (is_real or pad == "edge")
                    for _, function in chain:
                        row = function(row, states[anchor])
                    yield stored, row, states[anchor], np.full(4, is_real)

    stored, expected, states, _ = (
        np.array(list(slow(arm.select(split=split)))).reshape(-1, len(offsets), 4, 4).transpose(2, 0, 1, 3)
    )
    _, train, _, real = (
        np.array(list(slow(arm.select(split="train")))).reshape(-1, len(offsets), 4, 4).transpose(2, 0, 1, 3)
    )
    train, axes = np.where(real, train, np.nan), 0 if per_slot else (0, 1)
    take = dx.Take(
        "action", offsets, pad=pad, ops=[op for op, _ in chain], normalize="mean_std", per_slot=per_slot
    )
    samples = dx.Samples(arm, {"a": take}, split=split)
    found, measured = whole(samples)["a"], dx.statistics(samples)["a"]
    np.testing.assert_allclose(
        found, (expected - np.nanmean(train, axes)) / np.nanstd(train, axes), 1e-4, 1e-4
    )
    np.testing.assert_allclose(
        [measured.q01, measured.max], np.nanquantile(train, [0.01, 1], axes), 1e-9, 1e-9
    )
    robot = on_the_robot(samples, own={"a": [op for op in take.ops if isinstance(op, ops.Apply)]})
    assert_same(robot.apply("a", torch.from_numpy(stored), anchor={"state": states[:, 0]}), found)
    np.testing.assert_allclose(robot.invert("a", found, anchor={"state": states[:, 0]}), stored, 1e-3, 1e-3)
    np.testing.assert_allclose(
        robot.invert("a", found[3].numpy(), anchor={"state": states[3, 0]}), stored[3], 1e-3, 1e-3
    )


def test_named_channels_are_matched_by_name_and_joined_fields_by_their_own(tmp_path):
    data = named(tmp_path, state_names=["elbow", "torque", "pan", "lift", "base"])
    takes = {
        "a": dx.Take("action", [1], ops=[ops.Relative("state", keep=["gripper"])]),
        "picked": dx.Take(
            "action", 0, ops=[ops.Channels(["elbow", "pan"]), ops.Clip([None, -0.5], [np.inf, 0.5])]
        ),
        "joined": dx.Take(["action", "state"], 0, ops=[ops.Channels("state"), ops.Channels([-1])]),
    }
    samples, (action, state) = dx.Samples(data, takes), (data.read("0", name) for name in ("action", "state"))
    item, robot = samples[2], on_the_robot(samples)
    assert_same(item["a"][0], action[3] - np.append(state[2, [2, 3, 0]], np.float32(0)))
    assert (
        item["picked"].tolist() == [action[2, 2], action[2, 0].clip(-0.5, 0.5)]
        and item["joined"] == state[2, 4]
    )
    assert_same(robot.invert("picked", item["picked"]), item["picked"])
    assert dx.statistics(samples).table().loc["picked"].index.tolist() == ["elbow", "pan"]


def test_float64_comes_back_in_float64():
    places = 5.4e6 + np.random.default_rng(0).normal(size=(50, 2))
    samples = dx.Samples(dx.from_episodes([{"x": places}]), {"x": dx.Take("x", 0, normalize="mean_std")})
    np.testing.assert_allclose(
        on_the_robot(samples).invert("x", whole(samples)["x"]), places, rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("between", ["linear", "nearest"])
def test_times_between_steps_are_interpolated_and_pictures_take_the_nearest(between):
    values, seconds = np.random.default_rng(0).normal(size=8), np.array([-0.13, 0, 0.04, 0.2, 0.27])
    pictures = np.arange(8, dtype="u1").repeat(12).reshape(8, 2, 2, 3)
    takes = {name: dx.Take(name, seconds=seconds, between=between) for name in ("x", "image")}
    batch = whole(dx.Samples(dx.from_episodes([{"x": values, "image": pictures}], dt=0.1), takes))
    exact = np.arange(8)[:, None] + seconds / 0.1
    steps = exact if between == "linear" else exact.round()
    np.testing.assert_allclose(batch["x"], np.interp(steps, range(8), values), atol=1e-12)
    assert_same(batch["mask"]["x"], (steps >= 0) & (steps <= 7))
    assert batch["image"][..., 0, 0, 0].tolist() == exact.round().clip(0, 7).tolist()


@pytest.mark.parametrize("colours_first", [False, True])
@pytest.mark.parametrize(("fit", "scaled"), [("pad", (20, 15)), ("crop", (26, 20)), ("stretch", (20, 20))])
def test_a_picture_is_padded_or_cropped_about_its_centre_also_on_the_robot(fit, scaled, colours_first):
    frames = np.random.default_rng(0).integers(50, 256, (3, 48, 64, 3), "u1")
    resized = np.stack([Image.fromarray(frame).resize(scaled, Image.Resampling.BILINEAR) for frame in frames])
    expected = (
        np.pad(resized, [(0, 0), (2, 3), (0, 0), (0, 0)])
        if fit == "pad"
        else resized[:, :, 3 * (fit == "crop") :][:, :, :20]
    )
    frames, expected = (np.moveaxis(own, 3, 1).copy() if colours_first else own for own in (frames, expected))
    takes = {
        "raw": dx.Take("image", 0, size=(20, 20), fit=fit),
        "scaled": dx.Take("image", [0], size=(20, 20), fit=fit, normalize="min_max"),
    }
    samples = dx.Samples(dx.from_episodes([{"image": frames}]), takes)
    batch, robot = whole(samples), on_the_robot(samples)
    assert np.abs(batch["raw"].numpy().astype(int) - expected).max() <= 1
    assert_same(robot.apply("raw", frames), batch["raw"].numpy())
    assert_same(robot.apply("scaled", frames[1]), batch["scaled"][1, 0].numpy())
    assert fit == "stretch" or [batch["scaled"].min(), batch["scaled"].max()] == [-1, 1]


def test_a_channel_at_rest_that_quantiles_would_blow_up_is_refused_with_its_place():
    values = np.random.default_rng(0).normal(0, 1e-3, (1000, 2))
    values[612:615, 1] = 20
    data = dx.from_episodes({"calm": {"u": values[:600]}, "moved": {"u": values[600:]}})
    with pytest.raises(ValueError, match=r"channel \[1\] at step 12 of trajectory 'moved'.*min_max.*Clip"):
        dx.Samples(data, {"u": dx.Take("u", 0, normalize="quantile")})
    clipped = dx.Take("u", 0, normalize="quantile", ops=[ops.Clip(-0.01, 0.01)])
    assert 1 < whole(dx.Samples(data, {"u": clipped}))["u"].abs().max() < 10


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ops.Channels(["wrist"]), "Channels: which has 'wrist', which is no channel. They are pan, lift"),
        (ops.Channels([4]), "the channel 4, but there are only 4"),
        (ops.Channels([1, "lift"]), "names a channel twice"),
        (ops.Relative("state"), "no single channel named elbow, gripper.pos.*to_channels=range"),
        (ops.Relative("state", to_channels=[0]), "4 channels are relative, but to_channels names 1"),
        (
            ops.Rotation(range(4), "euler_xyz", "6d"),
            "'euler_xyz' has 3 channels, but channels names 4.*'quat_xyzw'",
        ),
        (ops.Rotation(range(4), "quat", "6d"), "must be one of 'quat_xyzw'"),
        (
            ops.RelativePose("state", position=[0], rotation=[1, 2, 3], form="rotvec"),
            "position must name x, y and z",
        ),
        (ops.Affine([1, 2]), r"scale has 2 numbers, but a slot is \(4,\)"),
        (ops.Affine(0), "could not be undone"),
        (ops.Clip(1, 0), "low is above high"),
        (ops.Apply(torch.sum), "it must return one"),
    ],
)
def test_an_operation_that_does_not_fit_is_refused_at_once_with_the_way_out(tmp_path, op, message):
    with pytest.raises(ValueError, match=f"key 'a': .*{message}"):
        dx.Samples(named(tmp_path, state_names=["pan", "lift"]), {"a": dx.Take("action", ops=[op])})


def test_the_robot_is_told_what_it_must_supply(arm):
    takes = {
        "a": dx.Take(
            "action", range(3), ops=[ops.Relative("state"), ops.Apply(torch.abs)], normalize="min_max"
        )
    }
    samples, chunk = dx.Samples(arm, takes), np.ones((5, 3, 4))
    with pytest.raises(ValueError, match="has an Apply.*Hand it over again"):
        on_the_robot(samples)
    with pytest.raises(ValueError, match="relative to state. Pass its present row"):
        samples.normalizer.apply("a", chunk)
    with pytest.raises(
        ValueError, match=r"The anchor of state is \[3, 4\]. It must be one row of \[4\] for each"
    ):
        samples.normalizer.apply("a", chunk, anchor={"state": np.ones((3, 4))})
    with pytest.raises(ValueError, match="its Apply has no inverse"):
        samples.normalizer.invert("a", chunk, anchor={"state": np.ones((5, 4))})
    with pytest.raises(ValueError, match="the statistics are for the operations"):
        dx.Samples(arm, {"a": dx.Take("action", normalize="min_max")}, normalizer=samples.normalizer)
    other = dx.Samples(arm, {"a": dx.Take("action", ops=[ops.Affine(2)])})
    with pytest.raises(ValueError, match="takes was"):
        dx.Samples(arm, {"a": dx.Take("action", ops=[ops.Affine(3)])}).loader(4).load_state_dict(
            other.loader(4).state_dict()
        )


@pytest.mark.parametrize("form", WRITE)
def test_a_rotation_between_two_steps_turns_the_short_way(form):
    truth = Rotation.from_euler("xyz", [[3 + 0.1 * step, 0.2, -3 - 0.07 * step] for step in range(6)])
    rows = WRITE[form](truth) * (np.array([1, -1] * 3)[:, None] if "quat" in form else 1)
    data = dx.from_episodes([{"pose": np.c_[np.arange(6.0), rows]}], dt=0.1)
    width = rows.shape[1]
    turned = [ops.Channels([*range(1, 1 + width), 0]), ops.Rotation(range(width), form, "matrix")]
    take = dx.Take("pose", seconds=[0.03], between="linear", ops=turned)
    found = dx.Samples(data, {"a": take}).get_batch(range(5))["a"][:, 0].numpy()
    times = np.arange(5) + 0.3
    np.testing.assert_allclose(found, np.c_[WRITE["matrix"](Slerp(range(6), truth)(times)), times], atol=1e-9)
    with pytest.raises(ValueError, match="Put that first"):
        dx.Samples(
            data, {"a": dx.Take("pose", seconds=[0.03], between="linear", ops=[ops.Affine(2), *turned])}
        )


@pytest.mark.parametrize("offsets", [0, range(3)])
def test_your_own_function_gets_the_same_axes_on_the_robot(tmp_path, offsets):
    data = named(tmp_path)
    own = ops.Apply(lambda x: x.cumsum(1).flip(2), lambda x: x.flip(2).diff(dim=1, prepend=0 * x[:, :1]))
    samples = dx.Samples(data, {"a": dx.Take("action", offsets, ops=[own], normalize="mean_std")})
    fed, stored = whole(samples)["a"], whole(dx.Samples(data, {"action": offsets}))["action"]
    robot = on_the_robot(samples, own={"a": own})
    for rows in (2, slice(5)):
        torch.testing.assert_close(robot.apply("a", stored[rows]), fed[rows])
        torch.testing.assert_close(robot.invert("a", fed[rows]), stored[rows])


def test_statistics_are_reused_only_for_values_that_mean_the_same(tmp_path):
    def samples(data, offsets=range(2), keep=(), per_slot=True, **options):
        take = dx.Take(
            "action", offsets, ops=[ops.Relative("state", keep)], normalize="mean_std", per_slot=per_slot
        )
        return dx.Samples(data, {"a": take}, **options)

    first, other = samples(named(tmp_path / "a")), named(tmp_path / "b", state_names=JOINTS[::-1])
    saved = on_the_robot(first)
    assert samples(other, normalizer=saved).normalizer.digest() == first.normalizer.digest()
    for change in ({"keep": "gripper"}, {"offsets": [0, 5]}, {"per_slot": False}):
        with pytest.raises(ValueError, match="but the statistics are for"):
            samples(other, normalizer=saved, **change)


def test_unnamed_channels_in_another_order_are_not_matched_by_a_guess():
    data = dx.from_episodes([{"q": np.arange(12.0).reshape(4, 3) ** 2}])

    def samples(**options):
        return dx.Samples(
            data, {"a": dx.Take("q", 0, ops=[ops.Channels([2, 1, 0]), ops.Relative("q", **options)])}
        )

    with pytest.raises(ValueError, match=r"to_channels=\[2, 1, 0\]"):
        samples()
    assert not whole(samples(to_channels=[2, 1, 0]))["a"].any()


def test_a_pose_is_relative_to_itself_in_a_form_of_another_width():
    position, truth = np.arange(120.0).reshape(40, 3), turns(2)
    data = dx.from_episodes([{form: np.c_[position, WRITE[form](truth)] for form in ("6d", "euler_xyz")}])
    op = ops.RelativePose(
        "euler_xyz", position=range(3), rotation=range(3, 9), form="6d", to_form="euler_xyz"
    )
    found = whole(dx.Samples(data, {"a": dx.Take("6d", 0, ops=[op])}))["a"]
    np.testing.assert_allclose(found, [[0, 0, 0, 1, 0, 0, 0, 1, 0]] * 40, atol=1e-9)


def test_a_picture_with_its_colours_elsewhere_is_refused_on_the_robot():
    data = dx.from_episodes([{"image": np.zeros((2, 32, 32, 3), "u1")}])
    robot = on_the_robot(dx.Samples(data, {"a": dx.Take("image", 0, size=(16, 16))}))
    with pytest.raises(ValueError, match=r"must be \[H, W, 3\]"):
        robot.apply("a", torch.zeros(3, 48, 64))
