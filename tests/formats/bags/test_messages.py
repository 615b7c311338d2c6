"""What becomes of each kind of message, in each encoding."""

import json
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

import dynexplore as dx
from dynexplore._base import machine
from tests.support import bags
from tests.support.bags import COMPRESSED, RAW, Message, encoded, frame, problems, stamp, ticks, write_mcap

ENCODINGS = ["mcap zstd", "mcap big-endian", "mcap protobuf", "mcap json", "ros1"]
TIMES = ticks(10, 1)


def stamped(topic, type, values, times=TIMES, at="header"):
    """``values(n)`` at each time. The log's times are uneven, so that only the stamps give regular steps."""
    return [
        Message(
            topic,
            type,
            time + n % 2 * 3 * 10**7,
            {at: {"stamp": stamp(time)} if at == "header" else stamp(time)} | values(n),
        )
        for n, time in enumerate(times)
    ]


def hand(n):
    fingers = [{"touches": k == n % 2, "force": n + k / 2, "label": "x" * (n + k)} for k in range(2)]
    return {"mode": -n, "fingers": fingers, "bias": [n, 0.5, -1], "raw": list(range(n % 3 + 1)), "ticks": n}


@pytest.mark.parametrize("writer", ENCODINGS)
def test_any_numeric_member_is_read_by_its_path(tmp_path, writer):
    pose = {"position": {"x": 1, "y": 2, "z": 3}, "orientation": {"w": 1}}
    messages = [
        *(Message("/hand", "lab/msg/Hand", time, hand(n)) for n, time in enumerate(TIMES)),
        *stamped(
            "/odom", "nav_msgs/msg/Odometry", lambda n: {"pose": {"pose": pose, "covariance": [n] * 36}}
        ),
        *stamped("/ft", "geometry_msgs/msg/WrenchStamped", lambda n: {"wrench": {"torque": {"z": n}}}),
        *stamped("/scan", "sensor_msgs/msg/LaserScan", lambda n: {"ranges": np.arange(600) + n}),
    ]
    topics = {
        "force": "/hand.fingers[1].force",
        "fingers": "/hand.fingers",
        "bias": "/hand.bias[2, 0]",
        "joined": ["/hand.mode", "hand.ticks", "/ft.wrench.torque[z]"],
        "pose": "/odom.pose",
        "covariance": "/odom.pose.covariance",
        "wrench": "/ft",
        "scan": "/scan.ranges",
    }
    data = dx.open_dataset(bags.WRITERS[writer](tmp_path / "run", messages), dt=0.1, topics=topics)
    expected = {
        "force": lambda n: n + 0.5,
        "fingers": lambda n: [n % 2 == 0, n, n % 2 == 1, n + 0.5],
        "bias": lambda n: [-1, n],
        "joined": lambda n: [-n, n, n],
        "pose": lambda n: [1, 2, 3, 0, 0, 0, 1],
        "covariance": lambda n: [n] * 36,
        "wrench": lambda n: [0, 0, 0, 0, 0, n],
        "scan": lambda n: list(range(n, n + 600)),
    }
    for name, row in expected.items():
        assert data.read("run", name).tolist() == [row(n) for n in range(10)], name
    names = {name.partition("/")[2]: field.names for name, field in data.fields.items()}
    assert names["pose"][:4] == (
        "pose.position.x",
        "pose.position.y",
        "pose.position.z",
        "pose.orientation.x",
    )
    assert names["joined"] == ("hand.mode", "hand.ticks", "z") and not data.problems
    assert names["fingers"] == ("[0].touches", "[0].force", "[1].touches", "[1].force")


@pytest.mark.parametrize("writer", ENCODINGS)
def test_a_message_with_a_list_of_another_length_is_skipped_and_never_mixed_in(tmp_path, writer):
    rows = [[n, n] if n not in (3, 6) else [99] * (n // 2) + [99] * (n > 3) for n in range(10)]
    messages = [
        Message("/v", "std_msgs/msg/Float32MultiArray", t, {"data": row})
        for t, row in zip(TIMES, rows, strict=True)
    ]
    data = dx.open_dataset(bags.WRITERS[writer](tmp_path / "run", messages), dt=0.1)
    assert data.read("run", "v")[:, 1].tolist() == [0, 1, 2, 2, 4, 5, 5, 7, 8, 9]
    assert "it skips 2 messages with other than the usual 2 numbers" in problems(data)


@pytest.mark.parametrize("is_ros1", [False, True])
def test_stray_bytes_after_the_last_member_are_ignored(tmp_path, is_ros1):
    messages = [bags.joints("/j", time, {"x": n}, effort=[-n]) for n, time in enumerate(TIMES)]
    padded = [
        own._replace(values=bags.serialized(own, is_ros1) + b"\xff" * n) for n, own in enumerate(messages)
    ]
    data = dx.open_dataset((bags.write_ros1 if is_ros1 else write_mcap)(tmp_path / "run", padded))
    assert data.read("run", "j.effort")[:, 0].tolist() == [-n for n in range(10)] and not data.problems


def test_topics_that_are_no_signal_are_listed_and_left_out(tmp_path):
    others = {
        "/found": ("std_msgs/msg/Float32MultiArray", lambda n: {"data": [1] * n}),
        "/sound": ("std_msgs/msg/UInt8MultiArray", lambda n: {"data": bytes(600 + 8 * n)}),
        "/tf": ("tf2_msgs/msg/TFMessage", lambda n: {"transforms": [{}]}),
        "/urdf": ("std_msgs/msg/String", lambda n: {"data": "x" * 2000}),
        "/zap": ("std_msgs/msg/Empty", lambda n: {}),
    }
    messages = [
        Message(name, type, t, values(n))
        for name, (type, values) in others.items()
        for n, t in enumerate(TIMES)
    ]
    data = dx.open_dataset(write_mcap(tmp_path / "run", messages + bags.teleoperation(1)))
    assert len(data.fields) == 4 and ", ".join(others) in problems(data)


def test_numbers_that_are_left_out_beside_joints_or_a_long_list_are_named(tmp_path):
    contents = {
        "/arm": {"name": ["pan"], "position": [0.5], "gripper": 1},
        "/scan": {"ranges": list(range(600)), "intensities": [1] * 600},
    }
    messages = [
        Message(topic, topic, time, json.dumps(content).encode())
        for topic, content in contents.items()
        for time in TIMES
    ]
    data = dx.open_dataset(
        write_mcap(tmp_path / "run", messages, encoding=("json", "", None, bags.serialized))
    )
    assert data.read("run", "scan").tolist() == [list(range(600))] * 10
    assert data.read("run", "arm.position").tolist() == [[0.5]] * 10
    assert problems(data).splitlines() == [
        "/arm: left out: its gripper. topics= reads any member",
        "/scan: left out: its intensities. topics= reads any member",
    ]


def test_a_bare_list_of_changing_length_is_not_taken_for_a_text(tmp_path):
    messages = [Message("/found", "Boxes", time, str([1.5] * n).encode()) for n, time in enumerate(TIMES)]
    messages += [Message("/x", "Number", time, b"1.5") for time in TIMES]
    data = dx.open_dataset(
        write_mcap(tmp_path / "run", messages, encoding=("json", "", None, bags.serialized))
    )
    assert list(data.fields) == ["transitions/timestamp", "transitions/x"]
    assert "no signal, picture or instruction: /found" in problems(data)


def test_a_text_and_a_number_that_would_share_a_name_are_told_of(tmp_path):
    messages = [Message("/task", "std_msgs/msg/String", TIMES[0], {"data": "reach"})]
    messages += [bags.number("/task_index", time, 7.0) for time in TIMES]
    path = write_mcap(tmp_path / "run", messages + bags.teleoperation(1))
    data = dx.open_dataset(path)
    assert dx.Samples(data, {"leader.position": 0})[0]["task"] == "reach"
    assert "/task_index: left out: another field is called task_index" in problems(data)
    with pytest.raises(dx.DatasetError, match="Two keys of topics make the field task_index"):
        dx.open_dataset(path, topics={"task": "/task", "task_index": "/task_index"})


def test_members_that_change_with_every_message_are_refused_before_they_fill_memory(tmp_path):
    messages = [
        Message("/ids", "Tracks", time, f'{{"id{n}": 1}}'.encode()) for n, time in enumerate(ticks(10**4, 1))
    ]
    encoding = "json", "", None, bags.serialized
    path = write_mcap(tmp_path / "run", messages, encoding=encoding, chunk_size=10**6)
    with pytest.raises(dx.DatasetError, match="more members than the limit of 6,710"):
        dx.open_dataset(path, topics={"ids": "/ids"})


def test_schemas_may_be_idl(tmp_path):
    text = (
        "=" * 80
        + "\nIDL: std_msgs/msg/Float64\nmodule std_msgs { module msg { struct Float64 { double data; }; }; };"
    )
    encoding = "cdr", "ros2idl", lambda type: text.encode(), bags.serialized
    path = write_mcap(
        tmp_path / "run", [bags.number("/x", t, n) for n, t in enumerate(TIMES)], encoding=encoding
    )
    assert dx.open_dataset(path).read("run", "x").tolist() == list(range(10))


def test_a_topic_of_texts_gives_the_task(tmp_path):
    said = [
        Message("/say", "std_msgs/msg/String", TIMES[n], {"data": text})
        for n, text in ((0, "reach"), (6, "lift"))
    ]
    path = write_mcap(tmp_path / "run", bags.teleoperation(1) + said)
    data = dx.open_dataset(path, dt=0.1, topics={"action": "/leader", "task": "/say"})
    samples = dx.Samples(data, {"action": 0})
    assert [samples[n]["task"] for n in range(10)] == ["reach"] * 6 + ["lift"] * 4


@pytest.mark.parametrize("writer", ENCODINGS)
def test_a_transform_is_read_by_its_frame_wherever_a_message_lists_it(tmp_path, writer):
    def message(time, **frames):
        transforms = [
            {"child_frame_id": name, "transform": {"translation": {"x": x}, "rotation": {"w": 1}}}
            for name, x in frames.items()
        ]
        return Message("/tf", "tf2_msgs/msg/TFMessage", time, {"transforms": transforms})

    arm = [
        message(t, tool=n, elbow=-n) if n % 2 else message(t, elbow=-n, tool=n) for n, t in enumerate(TIMES)
    ]
    path = bags.WRITERS[writer](tmp_path / "run", arm + [message(t - 10**6, marker=99) for t in TIMES])
    data = dx.open_dataset(path, topics={"tool": "/tf[tool]", "both": ["/tf[elbow]", "/tf[tool]"]})
    assert data.read("run", "tool").tolist() == [[n, 0, 0, 0, 0, 0, 1] for n in range(10)]
    assert data.read("run", "both")[:, [0, 7]].tolist() == [[-n, n] for n in range(10)]
    assert data.fields["transitions/tool"].names[::3] == ("translation.x", "rotation.x", "rotation.w")
    assert data.dt == 0.1 and not data.problems
    for wrong in ("/tf", "/tf.transforms[0].transform"):
        with pytest.raises(dx.DatasetError, match=r"elbow, marker, tool. Name one, as in '/tf\[elbow\]'"):
            dx.open_dataset(path, topics={"tool": wrong})
    with pytest.raises(dx.DatasetError, match="no transform of /tf has the child frame 'hand'"):
        dx.open_dataset(path, topics={"tool": "/tf[hand]"})


def test_a_command_and_a_state_get_their_joints_in_one_order(tmp_path):
    def command(n):
        names = list("xyz" if n < 5 else "yzx")
        return {"joint_names": names, "points": [{"positions": list(map(ord, names))}]}

    messages = stamped("/command", "trajectory_msgs/msg/JointTrajectory", command)
    messages += [bags.joints("/state", time, {name: ord(name) for name in "zxy"}) for time in TIMES]
    path = write_mcap(tmp_path / "run", messages)
    for state, order in (("/state", "xyz"), ("/state[y, x, z]", "yxz")):
        data = dx.open_dataset(path, topics={"state": state, "action": "/command"})
        for name in ("state", "action"):
            assert data.read("run", name).tolist() == [list(map(ord, order))] * 10


def test_efforts_that_are_not_measured_make_no_field(tmp_path):
    messages = [bags.joints("/j", t, {"x": n}, velocity=[1], effort=[np.nan]) for n, t in enumerate(TIMES)]
    data = dx.open_dataset(write_mcap(tmp_path / "run", messages))
    assert [name.partition("/")[2] for name in data.fields] == ["j.position", "j.velocity", "timestamp"]


RGB = frame(0, (16, 18))
DEPTH = np.random.default_rng(0).integers(1, 60_000, size=(16, 18, 1), dtype=np.uint16)
GREY = np.full((16, 18, 3), 128, np.uint8)


def raw(encoding, pixels, padding=0):
    rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(16, -1), [(0, 0), (0, padding)])
    sizes = {
        "height": 16,
        "width": 18,
        "step": rows.shape[1],
        "is_bigendian": int(pixels.dtype.byteorder == ">"),
    }
    return RAW, {"encoding": encoding, "data": rows.tobytes(), **sizes}


def depth(encoding, header):
    data = struct.pack("<iff", 0, *header) + encoded(DEPTH[..., 0])
    return COMPRESSED, {"format": f"{encoding}; compressedDepth png", "data": data}


PICTURES = {
    "rgb": (raw("rgb8", RGB, padding=2), RGB, None),
    "bgr": (raw("bgr8", RGB[..., ::-1]), RGB, None),
    "bgra": (raw("bgra8", RGB[..., [2, 1, 0, 0]]), RGB, None),
    "mono": (raw("mono8", RGB[..., :1]), RGB[..., :1], None),
    "millimetres": (raw("16UC1", DEPTH.astype(">u2")), DEPTH, "mm"),
    "metres": (raw("32FC1", DEPTH / np.float32(1000), padding=4), DEPTH / np.float32(1000), "m"),
    "png": ((COMPRESSED, {"format": "bgr8; png compressed bgr8", "data": encoded(RGB)}), RGB, None),
    "jpeg": ((COMPRESSED, {"format": "jpeg", "data": encoded(GREY, "jpeg")}), GREY, None),
    "packed millimetres": (depth("16UC1", (0, 0)), DEPTH, "mm"),
    "packed metres": (depth("32FC1", (10100, -1009)), np.float32(10100) / (DEPTH + np.float32(1009)), "m"),
}


@pytest.mark.parametrize("writer", ["mcap plain", "mcap protobuf", "mcap json", "ros1", "ros2 sqlite"])
def test_pictures_come_as_rgb_or_as_depth(tmp_path, writer):
    messages = [
        own
        for name, ((type, values), *_) in PICTURES.items()
        for own in stamped(f"/{name}".replace(" ", "_"), type, lambda n, values=values: values, TIMES[:3])
    ]
    data = dx.open_dataset(bags.WRITERS[writer](tmp_path / "run", messages))
    for name, (_, expected, unit) in PICTURES.items():
        field = data.fields[data.full_name(name := name.replace(" ", "_"))]
        assert (field.kind, field.dtype, field.unit) == ("picture", expected.dtype, unit), name
        np.testing.assert_array_equal(data.read("run", name), [expected] * 3, name)
    assert data.read("run", "timestamp").tolist() == [0, 0.1, 0.2] and not data.problems


@pytest.mark.parametrize(
    ("encoding", "tile"),
    [
        ("yuv422", [[[90, 81], [240, 81]]]),
        ("yuv422_yuy2", [[[81, 90], [81, 240]]]),
        ("bayer_rggb8", [[[255], [0]], [[0], [0]]]),
        ("bayer_gbrg8", [[[0], [0]], [[255], [0]]]),
    ],
)
def test_red_stays_red_in_yuv_and_bayer(tmp_path, encoding, tile):
    type, values = raw(encoding, np.tile(np.array(tile, np.uint8), (16 // len(tile), 9, 1)))
    data = dx.open_dataset(write_mcap(tmp_path / "run", stamped("/c", type, lambda n: values)))
    np.testing.assert_allclose(data.read("run", "c", 0, 1).reshape(-1, 3).mean(axis=0), [255, 0, 0], atol=4)


def test_a_picture_of_another_size_is_an_error_by_place(tmp_path):
    messages = [bags.compressed("/c", time, frame(n, (8, 8 + (n == 6)))) for n, time in enumerate(TIMES)]
    data = dx.open_dataset(write_mcap(tmp_path / "run", messages))
    np.testing.assert_array_equal(data.read("run", "c", 7, 8)[0], frame(7, (8, 8)))
    with pytest.raises(dx.DatasetError, match=r"'run'.*message 6 of /c is uint8 \(8, 9, 3\); the first was"):
        data.read("run", "c")


ENCODERS = {
    "h264": ("libx264", {"x264-params": "keyint=8:min-keyint=8:scenecut=0:bframes=0"}),
    "h265": (
        "libx265",
        {"x265-params": "keyint=8:min-keyint=8:scenecut=0:bframes=0:open-gop=0:log-level=none"},
    ),
    "vp9": ("libvpx-vp9", {"g": "8", "keyint_min": "8", "lag-in-frames": "0"}),
    "av1": ("libsvtav1", {"g": "8", "svtav1-params": "pred-struct=1"}),
}


def video(format, frames=32):
    """Frame n is grey at 7 n, and every eighth is a key frame."""
    name, options = ENCODERS[format]
    context = av.CodecContext.create(name, "w")
    context.width, context.height, context.pix_fmt, context.time_base = 64, 64, "yuv420p", Fraction(1, 10)
    context.options, packets = options, []
    with machine.keeping_priority():
        context.open()
    for n in range(frames):
        picture = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 7 * n, np.uint8), "rgb24")
        picture.pts = n
        packets += context.encode(picture)
    packets += context.encode(None)
    return stamped(
        "/v",
        bags.VIDEO,
        lambda n: {"format": format, "data": bytes(packets[n])},
        ticks(10, frames / 10),
        "timestamp",
    )


@pytest.mark.parametrize(
    ("format", "encoding"),
    [("h264", "protobuf"), ("h264", "json"), ("h265", "cdr"), ("vp9", "cdr"), ("av1", "cdr")],
)
def test_video_gives_each_step_its_frame_and_none_that_depends_on_a_lost_one(tmp_path, format, encoding):
    messages = [own for n, own in enumerate(video(format)) if n >= 3 and n != 18]
    data = dx.open_dataset(write_mcap(tmp_path / "run", messages, encoding=encoding), dt=0.1)
    shown = [*range(8, 18), *[17] * 6, *range(24, 32)]
    assert (data.read("run", "v").mean(axis=(1, 2, 3)) / 7).round().tolist() == shown
    assert round(data.read("run", "v", 21, 22).mean() / 7) == 29 and "it skips 10 frames" in problems(data)
    samples = dx.Samples(data, {"v": 0})
    assert samples.anchors.steps.tolist() == [*range(12), *range(16, 24)]
    [batch] = samples.loader(20, shuffle=False)
    assert (batch["v"].float().mean(dim=(1, 2, 3)) / 7).round().tolist() == shown[:12] + shown[16:]


@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        (
            {"topics": {"a": "/leder.position"}},
            dx.DatasetError,
            "no such topic in run. Did you mean '/leader'",
        ),
        (
            {"topics": {"a": "/leader.postion"}},
            dx.DatasetError,
            "no numbers at postion. Did you mean 'position'",
        ),
        (
            {"topics": {"a": "/leader.effort"}},
            dx.DatasetError,
            "its effort is empty. These have numbers: .*position",
        ),
        ({"topics": {"a": "/leader.position[tilt]"}}, dx.DatasetError, "has no tilt. It has pan, lift"),
        ({"topics": {"a": ["/leader", "/top/image"]}}, dx.DatasetError, "Give /top/image a field of its own"),
        ({"on_change": ["/grip"]}, dx.DatasetError, "on_change is '/grip', but there is no such topic"),
        ({"topics": ["/leader"]}, TypeError, "topics must map each field's name to a topic"),
        ({"topics": {"/leader": "action"}}, ValueError, "Each key of topics is a field's name"),
        ({"clock": "wall"}, ValueError, "clock must be"),
        ({"dt": 0.1, "steps_from": "/leader"}, ValueError, "in place of dt"),
        ({"ends": "done"}, ValueError, "ends= is for the format 'npz'"),
    ],
)
def test_a_wrong_argument_names_the_cause_and_the_way_out(tmp_path, options, error, said):
    with pytest.raises(error, match=said):
        dx.open_dataset(write_mcap(tmp_path / "run", bags.teleoperation(0.5)), **options)


def defined_as(text, language="ros2msg", encoding="cdr"):
    """Only the type ``lab/msg/Odd`` is defined so. Its messages are given as bytes."""
    sound = bags.ENCODINGS["cdr"]
    return encoding, language, lambda type: text.encode() if "Odd" in type else sound[2](type), sound[3]


SEPARATOR = "=" * 80
TREE = "".join(f"{SEPARATOR}\nMSG: lab/N{n}\nlab/N{n + 1} a\nlab/N{n + 1} b\n" for n in range(30))


@pytest.mark.parametrize(
    ("encoding", "said"),
    [
        (defined_as("", language=""), "the file has no schema for its type.*ros2 bag convert"),
        (defined_as("lab/Other other"), "its schema uses lab/msg/Other, and does not define it"),
        (defined_as("float64 ["), "cannot be parsed as ros2msg"),
        (defined_as("lab/Odd inner"), "nests deeper than the limit of 32"),
        (defined_as(f"lab/N0 top\n{TREE}{SEPARATOR}\nMSG: lab/N30\nuint8 x"), "more members than the limit"),
        (defined_as("float64[99] x"), "its messages are not lab/msg/Odd in cdr"),
        (defined_as("string[] x"), "its messages are not lab/msg/Odd in cdr"),
    ],
)
def test_a_topic_that_cannot_be_decoded_is_named_and_the_others_are_kept(tmp_path, encoding, said):
    odd = [Message("/odd", "lab/msg/Odd", time, b"\0\1\0\0" + b"\xff" * 8) for time in TIMES]
    path = write_mcap(tmp_path / "run", odd, encoding=encoding)
    with pytest.raises(dx.DatasetError, match=said):
        dx.open_dataset(path, topics={"odd": "/odd"})
    if encoding[1]:
        data = dx.open_dataset(write_mcap(tmp_path / "run", odd + bags.teleoperation(1), encoding=encoding))
        assert len(data.fields) == 4 and problems(data).startswith("/odd: left out: ")
