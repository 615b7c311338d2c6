"""Recordings, written by the libraries of their formats, and a slow loop that lines up their messages."""

import base64
import dataclasses
import io
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mcap.writer import CompressionType, IndexType
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

SECOND = 10**9
START = 1_700_000_000 * SECOND
JOINTS, COMPRESSED, RAW = (f"sensor_msgs/msg/{name}" for name in ("JointState", "CompressedImage", "Image"))
VIDEO = "foxglove_msgs/msg/CompressedVideo"
OWN_TYPES = {
    VIDEO: "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",  # ROS 1's store lacks it.
    "lab/msg/Finger": "bool touches\nfloat64 force\nstring label",
    "lab/msg/Hand": "int8 mode\nlab/Finger[] fingers\nfloat32[3] bias\nint16[] raw\nuint64 ticks",
}


class Message(NamedTuple):
    """``logged`` is in nanoseconds. A member that ``values`` lacks is zero or empty."""

    topic: str
    type: str
    logged: int
    values: dict


def stamp(time):
    return {"sec": int(time) // SECOND, "nanosec": int(time) % SECOND}


def joints(topic, time, positions, *, logged=None, **more):
    values = {"name": list(positions), "position": list(positions.values()), **more}
    return Message(topic, JOINTS, int(logged or time), {"header": {"stamp": stamp(time)}, **values})


def encoded(pixels, format="png", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def compressed(topic, time, pixels, *, logged=None, format="png"):
    values = {"header": {"stamp": stamp(time)}, "format": format, "data": encoded(pixels, format)}
    return Message(topic, COMPRESSED, int(logged or time), values)


def number(topic, time, value):
    return Message(topic, "std_msgs/msg/Float64", int(time), {"data": value})


def ticks(rate, seconds, start=0):
    return [START + round((start + n / rate) * SECOND) for n in range(round(seconds * rate))]


def problems(data):
    return "\n".join(map(str, data.problems))


def latest(times, step):
    """The number of the latest of ``times`` at or before a step, by a plain search."""
    earlier = [(time, n) for n, time in enumerate(times) if time <= step]
    return max(earlier)[1] if earlier else None


@cache
def typestore(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, text in OWN_TYPES.items():
        store.register(get_types_from_msg(text, name))
    return store


def built(store, type, values):
    members = {}
    for name, (kind, detail) in store.fielddefs[type][1]:
        given = values.get(name)
        if kind == Nodetype.NAME:
            members[name] = built(store, detail, given or {})
        elif kind == Nodetype.BASE:
            members[name] = given if given is not None else "" if detail[0] == "string" else 0
        else:
            (item_kind, item), length = detail
            given = [0] * length * (kind == Nodetype.ARRAY) if given is None else given
            if item_kind == Nodetype.NAME:
                members[name] = [built(store, item, own) for own in given]
            elif isinstance(given, bytes):
                members[name] = np.frombuffer(given, np.uint8)
            else:
                members[name] = given if item[0] == "string" else np.array(given, item[0])
    return store.types[type](**members)


def serialized(message, is_ros1=False, **options):
    if isinstance(message.values, bytes):
        return message.values
    store = typestore(is_ros1)
    serialize = store.serialize_ros1 if is_ros1 else store.serialize_cdr
    return bytes(serialize(built(store, message.type, message.values), message.type, **options))


def in_log_order(messages):
    return sorted(messages, key=lambda message: message.logged)


def _write_with_rosbags(writer, messages, is_ros1):
    with writer:
        connections = {
            topic: writer.add_connection(topic, type, typestore=typestore(is_ros1))
            for topic, type in {message.topic: message.type for message in messages}.items()
        }
        for message in in_log_order(messages):
            writer.write(connections[message.topic], message.logged, serialized(message, is_ros1))


def write_ros1(path, messages, *, compression=None, chunk_size=2000):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = rosbag1.Writer(path := path.with_suffix(".bag"))
    writer.chunk_threshold = chunk_size
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    _write_with_rosbags(writer, messages, True)
    return path


def write_ros2(path, messages, *, storage="SQLITE3", compression=None):
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    _write_with_rosbags(writer, messages, False)
    return path


def _cdr(**options):
    def encode(message):
        return serialized(message, **options)

    return "cdr", "ros2msg", lambda type: typestore(False).generate_msgdef(type, 2)[0].encode(), encode


def _plain(message):
    """As nested dicts and lists."""

    def plain(value):
        if dataclasses.is_dataclass(value):
            members = typestore(False).fielddefs[value.__msgtype__][1]
            return {name: plain(getattr(value, name)) for name, _ in members}
        if isinstance(value, np.ndarray):
            return base64.b64encode(value).decode() if value.dtype == np.uint8 else value.tolist()
        return [plain(own) for own in value] if isinstance(value, list) else value

    return plain(built(typestore(False), message.type, message.values))


@cache
def _protobuf_class(type):
    """A protobuf type with the members of a ROS type, and its schema."""
    from google.protobuf import descriptor_pb2, message_factory  # The peers' environment does without.

    kinds = {"float64": 1, "float32": 2, "uint64": 4, "bool": 8, "string": 9, "uint32": 13}
    file, waiting = descriptor_pb2.FileDescriptorProto(name="all.proto", syntax="proto3"), [type]
    for name in waiting:
        described = file.message_type.add(name=name.replace("/", "_"))
        for place, (member, (kind, detail)) in enumerate(typestore(False).fielddefs[name][1], 1):
            is_list = kind in (Nodetype.ARRAY, Nodetype.SEQUENCE)
            kind, detail = detail[0] if is_list else (kind, detail)
            field = described.field.add(name=member, number=place, label=3 if is_list else 1)
            if kind == Nodetype.NAME:
                field.type, field.type_name = 11, detail.replace("/", "_")
                waiting += [] if detail in waiting else [detail]
            elif is_list and detail[0] == "uint8":
                field.type, field.label = 12, 1
            else:
                field.type = kinds.get(detail[0], 5)
    schema = descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString()
    return message_factory.GetMessages([file])[type.replace("/", "_")], schema


def _protobuf(message):
    from google.protobuf import json_format

    return json_format.ParseDict(_plain(message), _protobuf_class(message.type)[0]()).SerializeToString()


# The encoding of messages, that of schemas, the schema of a type, and the bytes of a message.
ENCODINGS = {
    "cdr": _cdr(),
    "big-endian": _cdr(little_endian=False),
    "json": ("json", "jsonschema", lambda type: b"{}", lambda message: json.dumps(_plain(message)).encode()),
    "protobuf": ("protobuf", "protobuf", lambda type: _protobuf_class(type)[1], _protobuf),
}


def write_mcap(
    path, messages, *, encoding="cdr", compression="ZSTD", chunk_size=2000, metadata=None, **options
):
    path.parent.mkdir(parents=True, exist_ok=True)
    name, language, define, encode = ENCODINGS[encoding] if isinstance(encoding, str) else encoding
    with (path := path.with_suffix(".mcap")).open("wb") as stream:
        writer, channels = McapWriter(stream, chunk_size, CompressionType[compression], **options), {}
        writer.start("ros2" if name == "cdr" else "")
        for key, entries in (metadata or {}).items():
            writer.add_metadata(key, entries)
        for message in in_log_order(messages):
            if message.topic not in channels:
                type = message.type.replace("/", "_") if name == "protobuf" else message.type
                schema = writer.register_schema(type, language, define(message.type)) if language else 0
                channels[message.topic] = writer.register_channel(message.topic, name, schema)
            writer.add_message(channels[message.topic], message.logged, encode(message), message.logged)
        writer.finish()
    return path


def _with(write, **options):
    return lambda path, messages: write(path, messages, **options)


WRITERS = {
    "mcap zstd": write_mcap,
    "mcap lz4": _with(write_mcap, compression="LZ4"),
    "mcap plain": _with(write_mcap, compression="NONE"),
    "mcap without chunks": _with(write_mcap, use_chunking=False),
    "mcap without index": _with(write_mcap, index_types=IndexType.NONE),
    "mcap without message index": _with(write_mcap, index_types=IndexType.CHUNK),
    "mcap without repeats": _with(write_mcap, repeat_channels=False, repeat_schemas=False),
    "mcap big-endian": _with(write_mcap, encoding="big-endian"),
    "mcap protobuf": _with(write_mcap, encoding="protobuf"),
    "mcap json": _with(write_mcap, encoding="json"),
    "ros2 sqlite": write_ros2,
    "ros2 sqlite packed": _with(write_ros2, compression="MESSAGE"),
    "ros2 mcap": _with(write_ros2, storage="MCAP"),
    "ros1": write_ros1,
    "ros1 bz2": _with(write_ros1, compression="BZ2"),
    "ros1 lz4": _with(write_ros1, compression="LZ4"),
}


def frame(n, size=(24, 32)):
    """A picture that tells its number. It is noise, so that its message is long."""
    return np.random.default_rng(n).integers(256, size=(*size, 3), dtype=np.uint8)


def teleoperation(seconds=2, dropout=(), seed=0):
    """A leader at 50 Hz, a follower at 100 Hz, and a camera at 10 Hz that lacks the frames in ``dropout``."""
    messages = [
        joints(topic, time, {"pan": seed + n / rate, "lift": -n / rate}, logged=time + 10**6)
        for topic, rate in (("/leader", 50), ("/follower", 100))
        for n, time in enumerate(ticks(rate, seconds))
    ]
    return messages + [
        compressed("/top/image", time, frame(1000 * seed + n), logged=time + 20 * 10**6)
        for n, time in enumerate(ticks(10, seconds))
        if n not in dropout
    ]


TOPICS = {
    "observation.state": "/follower.position",
    "action": "/leader",
    "observation.images.top": "/top/image",
}
SAMPLES = Path(__file__).parents[2] / "data_samples/bags"
SAMPLE_TOPICS = {
    "observation.state": "/follower/joint_states.position",
    "action": "/leader/joint_states.position",
    "observation.images.top": "/top/image_raw/compressed",
    "task": "/task",
}
