"""RLDS datasets, written with protobuf's own library."""

import json
import struct

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from tests.support.lerobot import picture, png

EXAMPLE = """
name: "example.proto" syntax: "proto3"
message_type { name: "Bytes" field { name: "value" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
message_type { name: "Floats" field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Integers" field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Feature" field { name: "bytes" number: 1 type_name: "Bytes" }
  field { name: "floats" number: 2 type_name: "Floats" } field { name: "integers" number: 3 type_name: "Integers" } }
message_type { name: "Entry" field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "feature" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(EXAMPLE, descriptor_pb2.FileDescriptorProto()))
Example = message_factory.GetMessageClass(_pool.FindMessageTypeByName("Example"))


def crc(data):
    value = google_crc32c.value(data)
    return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) % 2**32)


def framed(data, size=None):
    length = struct.pack("<Q", len(data) if size is None else size)
    return length + crc(length) + data + crc(data)


def serialised(features):
    example = Example()
    for key, values in features.items():
        own = example.features.feature.add(key=key).value
        if isinstance(values, list):
            own.bytes.value.extend(values)
        else:
            (own.floats if values.dtype.kind == "f" else own.integers).value.extend(values.ravel().tolist())
    return example.SerializeToString()


def parsed_records(path):
    """Each record's lists by name."""
    content = path.read_bytes()
    while content:
        size = struct.unpack("<Q", content[:8])[0]
        entries, content = Example.FromString(content[12 : 12 + size]).features.feature, content[16 + size :]
        yield {e.key: [*e.value.bytes.value, *e.value.floats.value, *e.value.integers.value] for e in entries}


def episode(number, length, texts=None):
    steps = np.arange(length)
    return {
        "steps/action": np.stack([100.0 * number + steps, -steps], axis=1),
        "steps/count": -(2**62) + steps,
        "steps/language_instruction": [text.encode() for text in texts or ["lift"] * length],
        "steps/image": [png(picture(number, step)[:16, :16]) for step in steps],
    }


def write_rlds(root, shards):
    """``shards`` lists the bytes of each train file's records."""
    steps = {
        "action": {"tensor": {"shape": {"dimensions": ["2"]}, "dtype": "float32", "encoding": "none"}},
        "count": {"tensor": {"shape": {}, "dtype": "int64", "encoding": "none"}},
        "language_instruction": {"text": {}},
        "image": {"image": {"shape": {"dimensions": ["16", "16", "3"]}, "dtype": "uint8"}},
    }
    features = {
        "featuresDict": {
            "features": {"steps": {"sequence": {"feature": {"featuresDict": {"features": steps}}}}}
        }
    }
    info = {
        "name": "set",
        "splits": [{"name": "train", "shardLengths": [str(len(shard)) for shard in shards]}],
    }
    root.mkdir(exist_ok=True)
    (root / "features.json").write_text(json.dumps(features))
    (root / "dataset_info.json").write_text(json.dumps(info))
    for number, shard in enumerate(shards):
        (root / f"set-train.tfrecord-{number:05d}-of-{len(shards):05d}").write_bytes(b"".join(shard))
    return root
