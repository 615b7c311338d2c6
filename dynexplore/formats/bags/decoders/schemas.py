"""The decoder for a schema."""

from functools import lru_cache

from dynexplore.errors import DatasetError
from dynexplore.formats.bags.decoders.columns import MessageDecoder
from dynexplore.formats.bags.decoders.objects import JsonDecoder, ProtobufDecoder
from dynexplore.formats.bags.decoders.ros import RosDecoder
from dynexplore.formats.bags.files.index import Schema


@lru_cache(256)  # The recordings of a dataset share their schemas.
def decoder_for(schema: Schema) -> MessageDecoder:
    """DatasetError, with a reason that follows the topic's name, if its messages cannot be read."""
    match schema.encoding:
        case "cdr" | "ros1":
            return RosDecoder(schema)
        case "protobuf":
            return ProtobufDecoder(schema)
        case "json":
            return JsonDecoder()
    raise DatasetError(f"its messages are {schema.encoding!r}; CDR, ROS 1, protobuf and JSON are read.")
